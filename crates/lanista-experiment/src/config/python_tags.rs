//! Reads the Python objects that PyYAML tags, as in the `configuration.yaml` of older ML-Agents, as plain data.
//! Nothing that a tag names is looked up or called.

use saphyr_parser::Tag;

use super::yaml::{Map, Node, Value};

/// The plain form of a node with this tag.
pub fn untag(tag: &Tag, node: Node) -> Value {
    let Some(python) = tag.suffix.strip_prefix("python/") else { return node.value };
    let (kind, class) = python.split_once(':').unwrap_or((python, ""));
    match kind {
        "none" | "name" | "module" => Value::Null,
        "object/apply" | "object/new" => constructed(class, node),
        // Tuples, and objects that are written as their attributes.
        _ => node.value,
    }
}

/// An object that is written as a call: either a list of arguments, or a map of those and of what was added later.
fn constructed(class: &str, mut node: Node) -> Value {
    if let Value::Map(_) = node.value {
        for contents in ["dictitems", "listitems", "state"] {
            if let Some(contents) = node.take(contents) {
                return contents.value;
            }
        }
        node = node.take("args").unwrap_or(Node::null(node.line));
    }
    let mut arguments = node.into_items();
    if class.to_lowercase().ends_with("dict") {
        return Value::Map(pairs(arguments));
    }
    // A member of an enum is made from its value.
    if arguments.len() == 1 { arguments.remove(0).value } else { Value::List(arguments) }
}

/// The entries that a dictionary was given as lists of key and value.
fn pairs(arguments: Vec<Node>) -> Map {
    let mut entries = Map::new();
    for pair in arguments.into_iter().flat_map(Node::into_items) {
        if let Ok([Node { value: Value::Text(key), .. }, value]) = <[Node; 2]>::try_from(pair.into_items()) {
            entries.insert(key, value);
        }
    }
    entries
}
