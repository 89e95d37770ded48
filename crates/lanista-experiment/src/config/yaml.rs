//! A YAML file as a tree whose nodes know their lines, with aliases and merge keys resolved.

use std::collections::HashMap;
use std::rc::Rc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::Problem;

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
        self.entries_mut().into_iter().for_each(|map| drop(map.insert(key.into(), node.clone())));
    }

    /// The line of a dotted path, or of as much of it as is written.
    pub fn line_of(&self, path: &str) -> usize {
        path.split('.')
            .scan(self, |node, key| node.get(key).inspect(|inner| *node = inner))
            .last()
            .unwrap_or(self)
            .line
    }

    /// Lays `other` over this node: maps merge, and anything else replaces.
    pub fn overlay(&mut self, other: Node) {
        self.line = other.line;
        match (&mut self.value, other.value) {
            (Value::Map(own), Value::Map(other)) => {
                for (key, node) in other {
                    own.entry(key).or_insert(Node { line: 0, value: Value::Null }).overlay(node);
                }
            }
            (own, other) => *own = other,
        }
    }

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

pub fn parse(bytes: &[u8], warnings: &mut Vec<Problem>) -> Result<Node, Problem> {
    // Text copied from a web page has non-breaking spaces where it was indented.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace('\u{a0}', " ");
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
    warnings: &'t mut Vec<Problem>,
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
        let remedy = if error.info().contains("escape") {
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
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH => return Err(too_deep()),
            Event::Scalar(text, style, anchor, _) => (anchor, scalar(&text, style, line)?),
            Event::Alias(anchor) => {
                let node = self
                    .anchors
                    .get(&anchor)
                    .ok_or(Problem::at(line, "an alias refers to what it is part of"))?
                    .clone();
                self.count(node.weight(), line)?;
                return if depth + node.depth() > MAX_DEPTH { Err(too_deep()) } else { Ok(node) };
            }
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let next = self.next()?
                    && !matches!(next.0, Event::SequenceEnd | Event::StreamEnd)
                {
                    items.push(self.node(next, depth + 1)?);
                }
                (anchor, Value::List(items))
            }
            Event::MappingStart(anchor, _) => (anchor, Value::Map(self.map(depth + 1)?)),
            _ => (0, Value::Null),
        };
        let node = Node { line, value };
        if anchor > 0 {
            self.count(node.weight(), line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn map(&mut self, depth: usize) -> Result<Map, Problem> {
        let (mut own, mut merged) = (Map::new(), Vec::new());
        while let next = self.next()?
            && !matches!(next.0, Event::MappingEnd | Event::StreamEnd)
        {
            let (line, Value::Text(key)) = (next.1, self.node(next, depth)?.value) else {
                return Err(Problem::at(
                    self.parser.peek().and_then(Result::ok).map_or(0, |(_, span)| span.start.line()),
                    "a key is missing here",
                ));
            };
            let next = self.next()?;
            let node = Node { line, ..self.node(next, depth)? };
            match node {
                Node { value: Value::List(sources), .. } if &*key == "<<" => merged.extend(sources),
                source if &*key == "<<" => merged.push(source),
                node => {
                    let twice = own.insert(key.clone(), node).map(|first| {
                        format!("{key} is also set on line {}; the value on line {line} counts", first.line)
                    });
                    self.warnings.extend(twice.map(|message| Problem::at(line, message)));
                }
            }
        }
        for Node { line, value } in merged {
            let Value::Map(source) = value else {
                return Err(Problem::at(line, "`<<` must be followed by an alias of a group of settings"));
            };
            source.into_iter().for_each(|(key, node)| _ = own.entry(key).or_insert(node));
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
