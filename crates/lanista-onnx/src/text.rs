//! A model as text. Names are escaped, since a model can come from anywhere.

use std::fmt::{self, Display, Formatter};

use crate::proto::{Attribute, FLOAT, INT64, Model, ValueInfo};

fn element_name(element: i32) -> String {
    match element {
        FLOAT => "float32".into(),
        INT64 => "int64".into(),
        other => format!("type {other}"),
    }
}

impl Display for ValueInfo {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let dims = self.dims().iter().map(|dim| match (dim.length, &dim.label) {
            (Some(length), _) => length.to_string(),
            (None, label) => label.as_deref().unwrap_or("?").escape_debug().to_string(),
        });
        let dims = dims.collect::<Vec<_>>().join(", ");
        let name = self.name.escape_debug();
        write!(f, "{name}: {} [{dims}]", element_name(self.kind.tensor.element))
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.name.escape_debug())?;
        match self {
            Attribute { f: Some(value), .. } => write!(f, "{value}"),
            Attribute { i: Some(value), .. } => write!(f, "{value}"),
            Attribute { s: Some(text), .. } => write!(f, "\"{}\"", text.escape_ascii()),
            Attribute { t: Some(tensor), .. } => write!(f, "tensor{:?}", tensor.dims),
            _ => write!(f, "{:?}", self.ints),
        }
    }
}

impl Display for Model {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let producer = self.producer_name.escape_debug();
        let version = self.producer_version.escape_debug();
        writeln!(f, "producer {producer} {version}, IR version {}", self.ir_version)?;
        for opset in &self.opsets {
            writeln!(f, "opset {:?} {}", opset.domain, opset.version)?;
        }
        for input in &self.graph.inputs {
            writeln!(f, "input {input}")?;
        }
        for output in &self.graph.outputs {
            writeln!(f, "output {output}")?;
        }
        for tensor in &self.graph.initializers {
            writeln!(
                f,
                "initializer {}: {} {:?}",
                tensor.name.escape_debug(),
                element_name(tensor.data_type),
                tensor.dims
            )?;
        }
        for node in &self.graph.nodes {
            let inputs = node.inputs.iter().map(|input| input.escape_debug().to_string());
            let arguments: Vec<String> =
                inputs.chain(node.attributes.iter().map(Attribute::to_string)).collect();
            let separator = if node.domain.is_empty() { "" } else { "::" };
            let call = format!("{} = {}{separator}{}", node.outputs.join(", "), node.domain, node.op_type);
            writeln!(f, "{}({})", call.escape_debug(), arguments.join(", "))?;
        }
        Ok(())
    }
}
