//! A YAML file as a tree whose nodes know their lines, with aliases and merge keys resolved.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::problem::{Problem, Warnings};
use super::python_tags::untag;

pub const MAX_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 32;
/// Counted with every alias written out, and a long text as one for every 64 bytes.
const MAX_NODES: usize = 200_000;

#[derive(Clone, Debug)]
pub struct Node {
    /// For the value of a key, the key's line.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(Rc<str>),
    List(Vec<Node>),
    Map(Map),
}

pub type Map = IndexMap<Rc<str>, Node>;

impl Node {
    pub fn null(line: usize) -> Node {
        Node { line, value: Value::Null }
    }

    pub fn text(line: usize, text: &str) -> Node {
        Node { line, value: Value::Text(text.into()) }
    }

    pub fn map<'k>(line: usize, entries: impl IntoIterator<Item = (&'k str, Node)>) -> Node {
        Node { line, value: Value::Map(entries.into_iter().map(|(key, node)| (key.into(), node)).collect()) }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// The value of a key, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        if let Value::Map(map) = &self.value { map.get(key).filter(|node| !node.is_null()) } else { None }
    }

    /// As [`Node::get`], for changing.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Value::Map(map) = &mut self.value else { return None };
        map.get_mut(key).filter(|node| !node.is_null())
    }

    /// The items of a list. Anything else has none.
    pub fn into_items(self) -> Vec<Node> {
        if let Value::List(items) = self.value { items } else { Vec::new() }
    }

    /// The entries of a map. Anything else has none.
    pub fn into_entries(self) -> Map {
        if let Value::Map(map) = self.value { map } else { Map::new() }
    }

    /// The entries, for changing. Null counts as having none.
    pub fn entries_mut(&mut self) -> Option<&mut Map> {
        if self.is_null() {
            self.value = Value::Map(Map::new());
        }
        if let Value::Map(map) = &mut self.value { Some(map) } else { None }
    }

    /// Removes a key, and returns its value unless that is null.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        self.entries_mut()?.shift_remove(key).filter(|node| !node.is_null())
    }

    pub fn set(&mut self, key: &str, node: Node) {
        if let Some(map) = self.entries_mut() {
            map.insert(key.into(), node);
        }
    }

    /// Whether every key of a dotted path is written.
    pub fn has_path(&self, path: &str) -> bool {
        path.split('.').try_fold(self, |node, key| node.get(key)).is_some()
    }

    /// The line of a dotted path, or of as much of it as is written.
    pub fn line_of(&self, path: &str) -> usize {
        let mut node = self;
        for key in path.split('.') {
            let Some(inner) = node.get(key) else { break };
            node = inner;
        }
        node.line
    }

    /// Lays `other` over this node: maps merge, and anything else replaces.
    pub fn overlay(&mut self, other: Node) {
        self.line = other.line;
        match (&mut self.value, other.value) {
            (Value::Map(own), Value::Map(other)) => {
                for (key, node) in other {
                    own.entry(key).or_insert(Node::null(0)).overlay(node);
                }
            }
            (own, other) => *own = other,
        }
    }

    /// What it counts for towards [`MAX_NODES`].
    fn weight(&self) -> usize {
        1 + match &self.value {
            Value::Null => 0,
            Value::Text(text) => text.len() / 64,
            Value::List(items) => items.iter().map(Node::weight).sum(),
            Value::Map(map) => map.iter().map(|(key, node)| key.len() / 64 + node.weight()).sum(),
        }
    }

    fn depth(&self) -> usize {
        match &self.value {
            Value::List(items) => 1 + items.iter().map(Node::depth).max().unwrap_or(0),
            Value::Map(map) => 1 + map.values().map(Node::depth).max().unwrap_or(0),
            _ => 0,
        }
    }
}

/// The tree of a file's one document.
pub fn parse(bytes: &[u8], warnings: &Warnings) -> Result<Node, Problem> {
    // Text copied from a web page has non-breaking spaces where it was indented.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('\u{a0}', " ");
    // The parser refuses control characters even in a comment, where a mix of encodings leaves them.
    let text = text.replace(|c: char| c.is_control() && !"\t\n\r\u{85}".contains(c), "\u{fffd}");
    let mut reader = Reader {
        text: &text,
        parser: Parser::new_from_str(&text),
        anchors: HashMap::new(),
        nodes: 0,
        warnings,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => {
                return root.ok_or(Problem::at(
                    1,
                    "the file has no settings; `lanista init` writes some to start from",
                ));
            }
            (Event::DocumentStart(_), line) => {
                let first = reader.next()?;
                let document = reader.node(first, 0)?;
                if !document.is_null() && root.replace(document).is_some() {
                    return Err(Problem::at(line, "a second document starts here; remove the `---`"));
                }
            }
            _ => {}
        }
    }
}

struct Reader<'t> {
    text: &'t str,
    parser: Parser<'t, saphyr_parser::StrInput<'t>>,
    anchors: HashMap<usize, Node>,
    nodes: usize,
    warnings: &'t Warnings,
}

impl<'t> Reader<'t> {
    fn next(&mut self) -> Result<(Event<'t>, usize), Problem> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn explain(&self, error: &ScanError) -> Problem {
        let line = error.marker().line();
        // The parser may blame the line before the tab.
        let mut nearby = self.text.lines().zip(1..).skip(line.saturating_sub(1)).take(2);
        if let Some((_, line)) =
            nearby.find(|(text, _)| text.chars().take_while(|c| c.is_whitespace()).any(|c| c == '\t'))
        {
            return Problem::at(line, "this line is indented with a tab, which YAML forbids; use spaces");
        }
        let is_fence =
            self.text.lines().nth(line.saturating_sub(1)).is_some_and(|text| text.starts_with("```"));
        let remedy = if is_fence {
            "remove the lines of backticks that were copied with it"
        } else if error.info().contains("escape") {
            BACKSLASHES
        } else if error.info().contains("recursion") {
            "its brackets are nested too deep"
        } else {
            "check the indentation, and that every key ends in `: `"
        };
        Problem::at(line, format!("this is not YAML ({}); {remedy}", error.info()))
    }

    fn node(&mut self, (event, line): (Event<'t>, usize), depth: usize) -> Result<Node, Problem> {
        let too_deep = || Problem::at(line, format!("settings are nested more than {MAX_DEPTH} deep"));
        self.count(1, line)?;
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let (anchor, tag) = match &event {
            Event::Scalar(_, _, anchor, tag)
            | Event::SequenceStart(anchor, tag)
            | Event::MappingStart(anchor, tag) => (*anchor, tag.clone()),
            _ => (0, None),
        };
        let value = match event {
            Event::Scalar(text, style, ..) => scalar(&text, style, line)?,
            Event::SequenceStart(..) => Value::List(self.list(depth + 1)?),
            Event::MappingStart(..) => Value::Map(self.map(depth + 1)?),
            Event::Alias(anchor) => {
                let Some(node) = self.anchors.get(&anchor).cloned() else {
                    return Err(Problem::at(line, "an alias refers to what it is part of"));
                };
                self.count(node.weight(), line)?;
                return if depth + node.depth() > MAX_DEPTH { Err(too_deep()) } else { Ok(node) };
            }
            _ => Value::Null,
        };
        let mut node = Node { line, value };
        if let Some(tag) = tag {
            node = Node { line, value: untag(&tag, node) };
        }
        // The parser numbers anchors from one.
        if anchor > 0 {
            self.count(node.weight(), line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// The next node of a list or map, unless that ends here.
    fn member(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        match self.next()? {
            (Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd, _) => Ok(None),
            start => self.node(start, depth).map(Some),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut items = Vec::new();
        while let Some(item) = self.member(depth)? {
            items.push(item);
        }
        Ok(items)
    }

    fn map(&mut self, depth: usize) -> Result<Map, Problem> {
        let mut own = Map::new();
        let mut merged = Vec::new();
        while let Some(Node { line, value: key }) = self.member(depth)? {
            let start = self.next()?;
            let Value::Text(key) = key else { return Err(Problem::at(start.1, "a key is missing here")) };
            let node = Node { line, ..self.node(start, depth)? };
            if &*key == "<<" {
                match node.value {
                    Value::List(sources) => merged.extend(sources),
                    _ => merged.push(node),
                }
            } else if let Some(first) = own.insert(key.clone(), node) {
                let message =
                    format!("{key} is also set on line {}; the value on line {line} counts", first.line);
                self.warnings.add(line, message);
            }
        }
        for Node { line, value } in merged {
            let Value::Map(source) = value else {
                return Err(Problem::at(line, "`<<` must be followed by an alias of a group of settings"));
            };
            for (key, node) in source {
                own.entry(key).or_insert(node);
            }
        }
        Ok(own)
    }

    fn count(&mut self, nodes: usize, line: usize) -> Result<(), Problem> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES {
            Err(Problem::at(
                line,
                format!("with its aliases written out, the file has more than {MAX_NODES} values"),
            ))
        } else {
            Ok(())
        }
    }
}

const BACKSLASHES: &str = "between double quotes a backslash starts an escape, so put paths in single quotes";

fn scalar(text: &str, style: ScalarStyle, line: usize) -> Result<Value, Problem> {
    if text.contains(char::REPLACEMENT_CHARACTER) || style != ScalarStyle::DoubleQuoted && text.contains('\0')
    {
        return Err(Problem::at(line, "this text is not in UTF-8; save the file with that encoding"));
    }
    if style == ScalarStyle::DoubleQuoted && text.contains(char::is_control) {
        return Err(Problem::at(line, format!("{text:?} holds a control character; {BACKSLASHES}")));
    }
    let is_null = style == ScalarStyle::Plain && ["", "~", "null", "Null", "NULL"].contains(&text);
    Ok(if is_null { Value::Null } else { Value::Text(text.into()) })
}
