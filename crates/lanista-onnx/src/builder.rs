//! Assembles an ONNX graph: names, constants, and the operators whose form changes between opsets.

use std::collections::HashSet;

use bytes::Bytes;
use lanista_graph::{Reduction, Tensor};

use crate::proto::{self, Attribute, FLOAT, INT64};

pub struct Builder {
    pub graph: proto::Graph,
    pub opset: i64,
    taken: HashSet<String>,
}

/// Lends a tensor's memory to the message, so that encoding is the only copy.
struct Raw(Tensor);

const _: () = assert!(cfg!(target_endian = "little"), "ONNX stores little-endian numbers");

impl AsRef<[u8]> for Raw {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.values())
    }
}

impl Builder {
    /// No generated name will be one of `reserved`.
    pub fn new(opset: i64, reserved: HashSet<String>) -> Builder {
        Builder { graph: proto::Graph { name: "main".into(), ..Default::default() }, opset, taken: reserved }
    }

    /// `wanted` itself if that is free.
    pub fn fresh_name(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        name
    }

    /// Adds a node and returns the name of its result.
    pub fn node(&mut self, op_type: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = self.fresh_name(&op_type.to_lowercase());
        self.graph.nodes.push(proto::Node {
            inputs: inputs.iter().map(|&input| input.to_owned()).collect(),
            outputs: vec![output.clone()],
            name: format!("{op_type}_{}", self.graph.nodes.len()),
            op_type: op_type.to_owned(),
            attributes,
            domain: String::new(),
        });
        output
    }

    pub fn last_node(&mut self) -> &mut proto::Node {
        self.graph.nodes.last_mut().expect("a node was just added")
    }

    pub fn floats(&mut self, wanted: &str, tensor: Tensor) -> String {
        let dims = tensor.shape().iter().map(|&n| n as i64).collect();
        self.initializer(wanted, dims, FLOAT, Bytes::from_owner(Raw(tensor)))
    }

    pub fn scalar(&mut self, value: f32) -> String {
        self.floats("scalar", Tensor::new(&[], &[value]))
    }

    pub fn ints(&mut self, values: &[i64]) -> String {
        self.initializer(
            "ints",
            vec![values.len() as i64],
            INT64,
            Bytes::copy_from_slice(bytemuck::cast_slice(values)),
        )
    }

    fn initializer(&mut self, wanted: &str, dims: Vec<i64>, data_type: i32, raw_data: Bytes) -> String {
        let name = self.fresh_name(wanted);
        self.graph.initializers.push(proto::Tensor {
            name: name.clone(),
            dims,
            data_type,
            raw_data,
            ..Default::default()
        });
        name
    }

    pub fn cast(&mut self, x: &str, to: i32) -> String {
        self.node("Cast", &[x], vec![Attribute::int("to", to.into())])
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.node("Transpose", &[x], vec![Attribute::ints("perm", order)])
    }

    pub fn reshape(&mut self, x: &str, dims: &[i64]) -> String {
        let dims = self.ints(dims);
        self.node("Reshape", &[x, &dims], vec![])
    }

    pub fn concat(&mut self, parts: &[&str], axis: usize) -> String {
        self.node("Concat", parts, vec![Attribute::int("axis", axis as i64)])
    }

    /// `x · weights + bias`, with the weights stored as `[outputs, inputs]` if `transposed`.
    pub fn gemm(&mut self, x: &str, weights: &str, bias: &str, transposed: bool) -> String {
        let attributes = vec![
            Attribute::float("alpha", 1.0),
            Attribute::float("beta", 1.0),
            Attribute::int("transB", transposed.into()),
        ];
        self.node("Gemm", &[x, weights, bias], attributes)
    }

    pub fn clip(&mut self, x: &str, low: f32, high: f32) -> String {
        if self.opset < 11 {
            return self.node(
                "Clip",
                &[x],
                vec![Attribute::float("max", high), Attribute::float("min", low)],
            );
        }
        let [low, high] = [low, high].map(|bound| self.scalar(bound));
        self.node("Clip", &[x, &low, &high], vec![])
    }

    pub fn slice(&mut self, x: &str, axis: usize, start: usize, len: usize) -> String {
        self.with_lists("Slice", x, &[("starts", start), ("ends", start + len), ("axes", axis)], 10)
    }

    pub fn squeeze(&mut self, x: &str, axis: usize) -> String {
        self.with_lists("Squeeze", x, &[("axes", axis)], 13)
    }

    pub fn reduce(&mut self, kind: Reduction, x: &str, axis: usize, keep_axis: bool) -> String {
        let (op_type, inputs_from) =
            if kind == Reduction::Sum { ("ReduceSum", 13) } else { ("ReduceMean", 18) };
        let output = self.with_lists(op_type, x, &[("axes", axis)], inputs_from);
        self.last_node().attributes.push(Attribute::int("keepdims", keep_axis.into()));
        output
    }

    /// An operator whose lists are attributes in early opsets, and inputs from the opset `inputs_from` on.
    fn with_lists(&mut self, op_type: &str, x: &str, lists: &[(&str, usize)], inputs_from: i64) -> String {
        if self.opset < inputs_from {
            return self.node(
                op_type,
                &[x],
                lists.iter().map(|&(name, value)| Attribute::ints(name, &[value])).collect(),
            );
        }
        let lists: Vec<String> = lists.iter().map(|&(_, value)| self.ints(&[value as i64])).collect();
        self.node(
            op_type,
            &std::iter::once(x).chain(lists.iter().map(String::as_str)).collect::<Vec<_>>(),
            vec![],
        )
    }

    /// Gives a value the name of an output. A constant stays an initializer, with no node in between. A value
    /// whose own name `is_public` keeps it, and is copied.
    pub fn expose(&mut self, value: &str, name: &str, is_public: bool) {
        let value = if is_public { self.node("Identity", &[value], vec![]) } else { value.to_owned() };
        let in_nodes =
            self.graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        let mentions = in_nodes.chain(self.graph.initializers.iter_mut().map(|tensor| &mut tensor.name));
        for mention in mentions.filter(|mention| **mention == value) {
            name.clone_into(mention);
        }
    }

    /// Drops the nodes and initializers that no output needs.
    pub fn prune(&mut self) {
        let mut needed: HashSet<String> =
            self.graph.outputs.iter().map(|output| output.name.clone()).collect();
        for node in self.graph.nodes.iter().rev() {
            if node.outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(node.inputs.iter().cloned());
            }
        }
        self.graph.nodes.retain(|node| node.outputs.iter().any(|output| needed.contains(output)));
        self.graph.initializers.retain(|tensor| needed.contains(&tensor.name));
    }
}
