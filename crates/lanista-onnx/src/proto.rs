//! The parts of ONNX's schema that Lanista writes and inspects. Field numbers are those of `onnx.proto`.

use bytes::Bytes;
use prost::Message;

/// The element type `float32`.
pub const FLOAT: i32 = 1;
/// The element type `int64`.
pub const INT64: i32 = 7;

/// A whole `.onnx` file.
#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "3")]
    pub producer_version: String,
    #[prost(message, required, tag = "7")]
    pub graph: Graph,
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
}

/// The version of one domain's operators.
#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

/// Nodes in the order they run, with their stored tensors, inputs and outputs.
#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
}

/// One operation, which refers to values by name.
#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
}

/// A setting of a node. `kind` says which of the fields holds it.
#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub s: Option<Vec<u8>>,
    #[prost(message, optional, tag = "5")]
    pub t: Option<Tensor>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

/// Stored numbers.
#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub raw_data: Bytes,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
    /// One if the data is in another file.
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

/// One fact about a tensor's external data.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// An input or output of a graph.
#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub kind: Type,
}

/// The type of a value. Only tensors are supported.
#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorType,
}

/// An element type and a shape.
#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, required, tag = "2")]
    pub shape: TensorShape,
}

/// The axes of a value.
#[derive(Clone, PartialEq, Message)]
pub struct TensorShape {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<Dimension>,
}

/// An axis, with a fixed length or a label for one that is given at run time.
#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub length: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub label: Option<String>,
}

impl Model {
    /// Decodes a file. External data is not loaded.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Model, crate::Error> {
        Ok(Model::decode(bytes.into())?)
    }

    /// The version of the standard operators.
    pub fn opset(&self) -> Option<i64> {
        self.opsets.iter().find(|opset| ["", "ai.onnx"].contains(&&*opset.domain)).map(|opset| opset.version)
    }
}

impl Node {
    /// The attribute of that name, if the node has it.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }
}

impl Attribute {
    /// An attribute that holds one float.
    pub fn float(name: &str, value: f32) -> Attribute {
        Attribute { name: name.into(), f: Some(value), kind: 1, ..Attribute::default() }
    }

    /// An attribute that holds one integer.
    pub fn int(name: &str, value: i64) -> Attribute {
        Attribute { name: name.into(), i: Some(value), kind: 2, ..Attribute::default() }
    }

    /// An attribute that holds a string.
    pub fn text(name: &str, value: &str) -> Attribute {
        Attribute { name: name.into(), s: Some(value.into()), kind: 3, ..Attribute::default() }
    }

    /// An attribute that holds a list of integers.
    pub fn ints(name: &str, values: &[usize]) -> Attribute {
        Attribute {
            name: name.into(),
            ints: values.iter().map(|&x| x as i64).collect(),
            kind: 7,
            ..Attribute::default()
        }
    }
}

impl Tensor {
    /// The elements, if they are floats.
    pub fn floats(&self) -> Option<Vec<f32>> {
        if self.data_type != FLOAT {
            return None;
        }
        let raw = self.raw_data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        Some(raw.chain(self.float_data.iter().copied()).collect())
    }
}

impl ValueInfo {
    /// Its axes.
    pub fn dims(&self) -> &[Dimension] {
        &self.kind.tensor.shape.dims
    }
}
