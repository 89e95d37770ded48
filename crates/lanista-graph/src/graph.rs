//! Tracing: a [`Graph`] records operations and becomes a [`Program`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use crate::{Dim, Distribution, Extent, Op, Param, Shape, Tensor, Unary, Value};

/// A node's position in its graph. Operands always come before their users.
pub type NodeId = usize;

/// One operation of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// The nodes that it reads.
    pub operands: Vec<NodeId>,
    /// The shape of its result.
    pub shape: Shape,
}

/// What a graph is traced for. A model may ask; the answer belongs to that graph alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// Whether the graph learns, which turns on dropout.
    pub training: bool,
    /// Whether the graph is for a model file.
    pub exporting: bool,
}

/// The first operation of a trace that could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{operation} of {operands}: {problem}")]
pub struct TraceError {
    /// The operation's name.
    pub operation: String,
    /// Its operands' shapes.
    pub operands: String,
    /// What does not fit.
    pub problem: String,
}

/// A finished graph, which can be planned for a device or exported.
#[derive(Clone, Debug, Default)]
pub struct Program {
    nodes: Vec<Node>,
    inputs: Vec<(String, NodeId)>,
    outputs: Vec<NodeId>,
    assignments: Vec<(Param, NodeId)>,
    extents: Vec<Extent>,
    noise_streams: usize,
    gradients: Vec<Range<NodeId>>,
}

impl Program {
    /// All nodes, each after its operands.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Each input's name and node, in the order they were declared.
    pub fn inputs(&self) -> &[(String, NodeId)] {
        &self.inputs
    }

    /// The nodes that were given to [`Graph::finish`], in order.
    pub fn outputs(&self) -> &[NodeId] {
        &self.outputs
    }

    /// The new values that parameters take once everything else has been computed.
    pub fn assignments(&self) -> &[(Param, NodeId)] {
        &self.assignments
    }

    /// The run-time lengths, in the order they were declared.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// How many streams of random numbers a run draws from.
    pub fn noise_streams(&self) -> usize {
        self.noise_streams
    }

    /// Whether [`Value::gradients`] made this node.
    pub fn is_gradient(&self, id: NodeId) -> bool {
        self.gradients.iter().any(|nodes| nodes.contains(&id))
    }

    /// Roughly the work of one run in which every extent is `extent`: the multiply-adds of its products.
    pub fn multiply_adds(&self, extent: usize) -> usize {
        let extents = vec![extent; self.extents.len()];
        let count = |node: &Node| node.shape.count().resolve(&extents) as f64;
        let of = |node: &Node| {
            let operand = |position: usize| &self.nodes[node.operands[position]];
            let per_filter =
                |filter: &Node, result: &Node| count(filter) * count(result) / filter.shape[3].factor as f64;
            match node.op {
                Op::MatMul { transpose_a, .. } => {
                    let left = &operand(0).shape;
                    count(node) * left[left.len() - 1 - usize::from(transpose_a)].resolve(&extents) as f64
                }
                Op::Conv(_) => per_filter(operand(1), node),
                Op::ConvImageGrad(_) => per_filter(operand(1), operand(0)),
                Op::ConvFilterGrad(_) => per_filter(node, operand(1)),
                _ => 0.0,
            }
        };
        self.nodes.iter().map(of).sum::<f64>() as usize
    }

    /// A program that computes only `outputs`, which must not depend on any input.
    pub fn constant_part(&self, outputs: Vec<NodeId>) -> Program {
        Program { nodes: self.nodes.clone(), outputs, ..Program::default() }
    }
}

/// A graph being traced.
///
/// Shape mistakes do not panic and need no `?`: the first one is kept, and [`Graph::finish`] returns it.
#[derive(Debug, Default)]
pub struct Graph {
    mode: Mode,
    program: RefCell<Program>,
    params: RefCell<HashMap<usize, NodeId>>,
    error: RefCell<Option<TraceError>>,
}

impl Graph {
    /// An empty graph.
    pub fn new(mode: Mode) -> Graph {
        Graph { mode, ..Graph::default() }
    }

    /// An empty graph for learning.
    pub fn training() -> Graph {
        Graph::new(Mode { training: true, exporting: false })
    }

    /// What this graph is traced for.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// A new run-time length. A run takes its value from the inputs that have it in their shape.
    pub fn extent(&self, name: &'static str) -> Dim {
        let extents = &mut self.program.borrow_mut().extents;
        let extent = Extent { index: extents.len(), name };
        extents.push(extent);
        Dim { extent: Some(extent), factor: 1 }
    }

    /// Declares the next input. Its name appears in errors and exported models.
    pub fn input(&self, name: &str, shape: impl Into<Shape>) -> Value<'_> {
        let value = self.push(Op::Input(self.input_count()), &[], Ok(shape.into()));
        self.program.borrow_mut().inputs.push((name.to_owned(), value.id));
        value
    }

    /// How many inputs have been declared, which is the position of the next.
    pub fn input_count(&self) -> usize {
        self.program.borrow().inputs.len()
    }

    /// The value a parameter has when the program starts.
    pub fn param(&self, param: &Param) -> Value<'_> {
        let new_node = || self.push(Op::Param(param.clone()), &[], Ok(param.shape().into())).id;
        Value { graph: self, id: *self.params.borrow_mut().entry(param.index()).or_insert_with(new_node) }
    }

    /// A constant with no axes.
    pub fn scalar(&self, value: f32) -> Value<'_> {
        self.push(Op::Scalar(value), &[], Ok(Shape::default()))
    }

    /// A tensor that is part of the program, and is never trained.
    pub fn constant(&self, tensor: Tensor) -> Value<'_> {
        let shape = tensor.shape().into();
        self.push(Op::Constant(tensor), &[], Ok(shape))
    }

    /// The length of an axis, as a scalar.
    pub fn size(&self, dim: Dim) -> Value<'_> {
        match dim.fixed() {
            Some(length) => self.scalar(length as f32),
            None => self.push(Op::Size(dim), &[], Ok(Shape::default())),
        }
    }

    /// Gives `param` a new value at the end of each run.
    pub fn assign(&self, param: &Param, value: Value<'_>) {
        if value.shape() != param.shape().into() {
            self.fail("Assign", &[value], format!("{} has shape {:?}", param.name(), param.shape()));
        }
        if self.program.borrow().assignments.iter().any(|(assigned, _)| assigned == param) {
            self.fail("Assign", &[value], format!("{} is assigned twice", param.name()));
        }
        // Reading every source before any write lets parameters be assigned to each other.
        let computed = self.node(value.id).op.is_elementwise();
        let source = if computed { value } else { value.unary(Unary::Copy) };
        self.program.borrow_mut().assignments.push((param.clone(), source.id));
    }

    /// The program that computes `outputs` and the assignments, or the trace's first error.
    pub fn finish(&self, outputs: &[Value<'_>]) -> Result<Program, TraceError> {
        self.check_ownership("Output", outputs);
        let mut program = self.program.borrow().clone();
        for extent in &program.extents {
            let measures = |&(_, id): &(String, NodeId)| {
                let count = program.nodes[id].shape.count();
                count.extent == Some(*extent) && count.factor > 0
            };
            if !program.inputs.iter().any(measures) {
                self.fail("Extent", &[], format!("no input has the length {}", extent.name));
            }
        }
        program.outputs = outputs.iter().map(|value| value.id).collect();
        self.error.borrow().clone().map_or(Ok(program), Err)
    }

    pub(crate) fn node(&self, id: NodeId) -> Node {
        self.program.borrow().nodes[id].clone()
    }

    /// Marks the nodes from `first` on as parts of a gradient.
    pub(crate) fn mark_gradient(&self, first: NodeId) {
        let program = &mut *self.program.borrow_mut();
        program.gradients.push(first..program.nodes.len());
    }

    pub(crate) fn shape_of(&self, id: NodeId) -> Shape {
        self.program.borrow().nodes[id].shape.clone()
    }

    pub(crate) fn noise(&self, distribution: Distribution) -> Op {
        let streams = &mut self.program.borrow_mut().noise_streams;
        *streams += 1;
        Op::Noise { distribution, stream: *streams - 1 }
    }

    /// Adds a node. If its shape is an error, that is recorded and a scalar takes its place, so tracing can go on.
    pub(crate) fn push(&self, op: Op, operands: &[Value<'_>], shape: Result<Shape, &str>) -> Value<'_> {
        let checked = shape.and_then(|shape| match shape.iter().filter(|dim| dim.extent.is_some()).count() {
            0 | 1 => Ok(shape),
            _ => Err("a shape can have only one run-time axis"),
        });
        self.check_ownership("An operation", operands);
        let node = match checked {
            Ok(shape) => Node { op, operands: operands.iter().map(|value| value.id).collect(), shape },
            Err(problem) => {
                self.fail(&op.name(), operands, problem.to_owned());
                Node { op: Op::Scalar(f32::NAN), operands: Vec::new(), shape: Shape::default() }
            }
        };
        let nodes = &mut self.program.borrow_mut().nodes;
        nodes.push(node);
        Value { graph: self, id: nodes.len() - 1 }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.borrow().is_some()
    }

    pub(crate) fn fail(&self, operation: &str, operands: &[Value<'_>], problem: String) {
        let shapes: Vec<String> = operands.iter().map(|value| value.shape().to_string()).collect();
        let operands = if shapes.is_empty() { "nothing".to_owned() } else { shapes.join(" and ") };
        let operation = operation.to_owned();
        self.error.borrow_mut().get_or_insert(TraceError { operation, operands, problem });
    }

    fn check_ownership(&self, operation: &str, values: &[Value<'_>]) {
        if values.iter().any(|value| !std::ptr::eq(value.graph, self)) {
            self.fail(operation, values, "a value belongs to another graph".to_owned());
        }
    }
}
