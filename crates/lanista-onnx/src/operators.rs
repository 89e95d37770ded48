//! Each operation's ONNX form.

use std::collections::{BTreeMap, HashMap};

use lanista_graph::{Binary, Dim, Distribution, Node, NodeId, Op, Program, Tensor, Unary, Window};

use crate::builder::Builder;
use crate::proto::{Attribute, FLOAT, INT64};
use crate::{Error, Options};

const TO_CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// How the ONNX graph holds a node's value. Conversions are written only where something needs them.
#[derive(Clone)]
pub enum Form {
    Floats(String),
    /// Not written yet, with the name it would like.
    Constant(String, Tensor),
    /// As `int64`.
    Indices(String),
    /// A batch of images in ONNX's order of axes.
    ChannelsFirst(String),
}

pub struct Translator<'a> {
    pub builder: Builder,
    /// The custom domains in use, with their versions.
    pub domains: BTreeMap<String, i64>,
    pub program: &'a Program,
    pub options: &'a Options,
    forms: HashMap<NodeId, Form>,
    as_floats: HashMap<NodeId, String>,
    /// The new memory of each LSTM step.
    memories: HashMap<NodeId, String>,
}

/// The operands that a node's ONNX form reads.
pub fn exported_operands<'n>(node: &'n Node, options: &Options) -> &'n [NodeId] {
    match &node.op {
        Op::Composite(name) if options.custom_operators.contains_key(name) => &node.operands[1..],
        Op::LstmStepOutput | Op::LstmStepMemory => &node.operands[1..],
        Op::Composite(_) | Op::Categorical => &node.operands[..1],
        _ => &node.operands,
    }
}

impl<'a> Translator<'a> {
    pub fn new(program: &'a Program, options: &'a Options, builder: Builder) -> Self {
        Translator {
            builder,
            domains: BTreeMap::new(),
            program,
            options,
            forms: HashMap::new(),
            as_floats: HashMap::new(),
            memories: HashMap::new(),
        }
    }

    pub fn define(&mut self, id: NodeId, form: Form) {
        self.forms.insert(id, form);
    }

    /// The node's value as floats, in its traced shape.
    pub fn floats(&mut self, id: NodeId) -> String {
        let convert = || match &self.forms[&id] {
            Form::Floats(name) => name.clone(),
            Form::Constant(name, tensor) => self.builder.floats(name, tensor.clone()),
            Form::Indices(name) => self.builder.cast(name, FLOAT),
            Form::ChannelsFirst(name) => self.builder.transpose(name, &TO_CHANNELS_LAST),
        };
        self.as_floats.entry(id).or_insert_with(convert).clone()
    }

    pub fn indices(&self, id: NodeId) -> Option<String> {
        if let Form::Indices(name) = &self.forms[&id] { Some(name.clone()) } else { None }
    }

    /// The node's value if it is stored, with the name that it would like.
    pub fn constant(&self, id: NodeId) -> Option<(String, Tensor)> {
        match &self.forms[&id] {
            Form::Constant(name, tensor) => Some((name.clone(), tensor.clone())),
            _ => None,
        }
    }

    fn permuted(&mut self, id: NodeId, order: &[usize]) -> String {
        match &self.forms[&id] {
            Form::ChannelsFirst(name) if order == TO_CHANNELS_FIRST => name.clone(),
            Form::Constant(name, tensor) if self.options.fold_constants => {
                self.builder.floats(name, tensor.permuted(order))
            }
            _ => {
                let x = self.floats(id);
                self.builder.transpose(&x, order)
            }
        }
    }

    pub fn translate(&mut self, id: NodeId) -> Result<(), Error> {
        let node = &self.program.nodes()[id];
        let x = exported_operands(node, self.options);
        let form = match node.op {
            Op::Unary(_) | Op::Binary(_) => self.elementwise(node)?,
            Op::Detach | Op::AllReduce => self.forms[&x[0]].clone(),
            Op::Composite(ref name) if !self.options.custom_operators.contains_key(name) => {
                self.forms[&x[0]].clone()
            }
            Op::Transpose(ref order) if *order == TO_CHANNELS_LAST => Form::ChannelsFirst(self.floats(x[0])),
            Op::Transpose(ref order) => Form::Floats(self.permuted(x[0], order)),
            Op::Concat { axis } if x.iter().all(|&part| self.indices(part).is_some()) => {
                let parts: Vec<String> = x.iter().filter_map(|&part| self.indices(part)).collect();
                Form::Indices(self.builder.concat(&borrow(&parts), axis))
            }
            Op::ArgMax => {
                let scores = self.floats(x[0]);
                let axis = node.shape.len() as i64 - 1;
                let attributes = vec![Attribute::int("axis", axis), Attribute::int("keepdims", 1)];
                Form::Indices(self.builder.node("ArgMax", &[&scores], attributes))
            }
            Op::Categorical if node.shape.len() == 2 => {
                let attributes =
                    vec![Attribute::int("dtype", INT64.into()), Attribute::int("sample_size", 1)];
                let log_probabilities = self.floats(x[0]);
                Form::Indices(self.builder.node("Multinomial", &[&log_probabilities], attributes))
            }
            Op::Conv(window) => {
                let mut inputs =
                    vec![self.permuted(x[0], &TO_CHANNELS_FIRST), self.permuted(x[1], &[3, 2, 0, 1])];
                if let Some(&bias) = x.get(2) {
                    inputs.push(self.floats(bias));
                }
                let mut attributes = vec![Attribute::ints("dilations", &[1, 1]), Attribute::int("group", 1)];
                attributes.extend(window_attributes(window));
                Form::ChannelsFirst(self.builder.node("Conv", &borrow(&inputs), attributes))
            }
            Op::MaxPool(window) if x[0] == x[1] => {
                let images = self.permuted(x[0], &TO_CHANNELS_FIRST);
                Form::ChannelsFirst(self.builder.node("MaxPool", &[&images], window_attributes(window)))
            }
            Op::MatMul { transpose_a, transpose_b } => {
                Form::Floats(self.product(x, [transpose_a, transpose_b]))
            }
            Op::LstmStepMemory => Form::Floats(self.memories[&x[0]].clone()),
            _ => Form::Floats(self.plain(id, x)?),
        };
        self.define(id, form);
        Ok(())
    }

    /// Images stay channels-first through operations that do not care about the order.
    fn elementwise(&mut self, node: &Node) -> Result<Form, Error> {
        let is_image = |id: &NodeId| matches!(self.forms[id], Form::ChannelsFirst(_));
        let is_scalar = |id: &NodeId| self.program.nodes()[*id].shape.is_empty();
        let images = node.operands.iter().any(is_image)
            && node.operands.iter().all(|id| is_image(id) || is_scalar(id));
        let mut x = Vec::new();
        for id in &node.operands {
            x.push(match &self.forms[id] {
                Form::ChannelsFirst(name) if images => name.clone(),
                _ => self.floats(*id),
            });
        }
        let x = borrow(&x);
        let builder = &mut self.builder;
        let name = match node.op {
            Op::Unary(Unary::Copy) => x[0].to_owned(),
            Op::Unary(Unary::Swish) => {
                let gate = builder.node("Sigmoid", &x, vec![]);
                builder.node("Mul", &[x[0], &gate], vec![])
            }
            Op::Unary(Unary::LeakyRelu(0.0)) => builder.node("Relu", &x, vec![]),
            Op::Unary(Unary::LeakyRelu(slope)) => {
                builder.node("LeakyRelu", &x, vec![Attribute::float("alpha", slope)])
            }
            Op::Unary(Unary::Clip(low, high)) => builder.clip(x[0], low, high),
            Op::Unary(Unary::SwishSlope | Unary::LeakySlope(_)) => {
                return Err(Error::Unsupported(node.op.name()));
            }
            Op::Binary(Binary::Less) => {
                let truth = builder.node("Less", &x, vec![]);
                builder.cast(&truth, FLOAT)
            }
            // The rest have the same names in ONNX.
            _ => builder.node(&node.op.name(), &x, vec![]),
        };
        Ok(if images { Form::ChannelsFirst(name) } else { Form::Floats(name) })
    }

    fn product(&mut self, x: &[NodeId], transposed: [bool; 2]) -> String {
        let is_matrix = |id: NodeId| self.program.nodes()[id].shape.len() == 2;
        if let &[input, weights, bias] = x
            && is_matrix(input)
            && is_matrix(weights)
            && transposed == [false; 2]
        {
            return self.dense(input, weights, bias);
        }
        let bias = x.get(2).map(|&bias| self.floats(bias));
        let a = self.factor(x[0], transposed[0]);
        let b = self.factor(x[1], transposed[1]);
        let product = self.builder.node("MatMul", &[&a, &b], vec![]);
        match bias {
            Some(bias) => self.builder.node("Add", &[&product, &bias], vec![]),
            None => product,
        }
    }

    fn dense(&mut self, input: NodeId, weights: NodeId, bias: NodeId) -> String {
        if self.options.split_dense_inputs
            && let Some(sum) = self.split_dense(input, weights, bias)
        {
            return sum;
        }
        let transposed = self.options.transpose_weights;
        let bias = self.floats(bias);
        let input = self.floats(input);
        let weights = self.factor(weights, transposed);
        self.builder.gemm(&input, &weights, &bias, transposed)
    }

    /// One side of a product, with its last two axes swapped if `transposed`.
    fn factor(&mut self, id: NodeId, transposed: bool) -> String {
        if !transposed {
            return self.floats(id);
        }
        let rank = self.program.nodes()[id].shape.len();
        let order: Vec<usize> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
        self.permuted(id, &order)
    }

    /// The operations whose operands and result are all plain floats.
    fn plain(&mut self, id: NodeId, operands: &[NodeId]) -> Result<String, Error> {
        let nodes = self.program.nodes();
        let names: Vec<String> = operands.iter().map(|&operand| self.floats(operand)).collect();
        let node = &nodes[id];
        let x = borrow(&names);
        Ok(match node.op {
            Op::Size(dim) => {
                let length = self.length(dim);
                let length = self.builder.cast(&length, FLOAT);
                self.builder.squeeze(&length, 0)
            }
            Op::Broadcast => {
                let lengths: Vec<String> = node.shape.iter().map(|&dim| self.length(dim)).collect();
                let shape = self.builder.concat(&borrow(&lengths), 0);
                self.builder.node("Expand", &[x[0], &shape], vec![])
            }
            Op::Noise { distribution, .. } => {
                let op_type = if distribution == Distribution::Normal {
                    "RandomNormalLike"
                } else {
                    "RandomUniformLike"
                };
                self.builder.node(op_type, &x, vec![Attribute::int("dtype", FLOAT.into())])
            }
            Op::Reshape => match &nodes[operands[0]] {
                Node { op: Op::Reduce { kind, axis }, operands: reduced, shape }
                    if self.forms.contains_key(&reduced[0])
                        && [&shape[..*axis], &shape[axis + 1..]].concat() == *node.shape =>
                {
                    let reduced = self.floats(reduced[0]);
                    self.builder.reduce(*kind, &reduced, *axis, false)
                }
                _ => {
                    let dims: Vec<i64> =
                        node.shape.iter().map(|dim| dim.fixed().map_or(-1, |n| n as i64)).collect();
                    self.builder.reshape(x[0], &dims)
                }
            },
            Op::Slice { axis, start } => self.builder.slice(x[0], axis, start, node.shape[axis].factor),
            Op::Concat { axis } => self.builder.concat(&x, axis),
            Op::Gather => {
                let indices = self.builder.cast(x[1], INT64);
                self.builder.node("Gather", &[x[0], &indices], vec![Attribute::int("axis", 0)])
            }
            Op::Reduce { kind, axis } => self.builder.reduce(kind, x[0], axis, true),
            Op::Softmax => {
                self.builder.node("Softmax", &x, vec![Attribute::int("axis", node.shape.len() as i64 - 1)])
            }
            Op::LstmStepOutput => {
                self.lstm_step(id, &x, nodes[operands[0]].shape[1].factor, node.shape[1].factor)
            }
            Op::Composite(ref name) => {
                let custom = &self.options.custom_operators[name];
                let output = self.builder.node(&custom.op_type, &x, custom.attributes.clone());
                self.builder.last_node().domain.clone_from(&custom.domain);
                if !custom.domain.is_empty() {
                    self.domains.insert(custom.domain.clone(), custom.version);
                }
                output
            }
            _ => return Err(Error::Unsupported(node.op.name())),
        })
    }

    /// An axis's length as `int64 [1]`. A run-time one is read off an input.
    fn length(&mut self, dim: Dim) -> String {
        let factor = self.builder.ints(&[dim.factor as i64]);
        let has_extent = |id: NodeId| {
            let mut dims = self.program.nodes()[id].shape.iter().enumerate();
            dims.find(|(_, own)| own.extent.is_some() && own.extent == dim.extent)
                .map(|(axis, own)| (id, axis, own.factor))
        };
        let Some((input, axis, own_factor)) =
            self.program.inputs().iter().find_map(|&(_, id)| has_extent(id))
        else {
            return factor;
        };
        let input = self.floats(input);
        let builder = &mut self.builder;
        let shape = builder.node("Shape", &[&input], vec![]);
        let measured = builder.slice(&shape, 0, axis, 1);
        let own_factor = builder.ints(&[own_factor as i64]);
        let extent = builder.node("Div", &[&measured, &own_factor], vec![]);
        builder.node("Mul", &[&extent, &factor], vec![])
    }

    /// The nodes that PyTorch writes for one step of a batch-first LSTM, which importers know.
    fn lstm_step(&mut self, id: NodeId, x: &[&str], inputs: usize, hidden: usize) -> String {
        const SWAP: [usize; 3] = [1, 0, 2];
        let builder = &mut self.builder;
        let steps = builder.reshape(x[0], &[-1, 1, inputs as i64]);
        let memory = builder.transpose(x[4], &SWAP);
        let [first_hidden, first_cell] = [0, hidden].map(|start| builder.slice(&memory, 2, start, hidden));
        let steps = builder.transpose(&steps, &SWAP);
        let operands = [&steps, x[1], x[2], x[3], "", &first_hidden, &first_cell];
        let outputs = builder.node("LSTM", &operands, vec![Attribute::int("hidden_size", hidden as i64)]);
        let last = ["lstm_hidden", "lstm_cell"].map(|name| builder.fresh_name(name));
        builder.last_node().outputs.extend(last.clone());
        let outputs = builder.squeeze(&outputs, 1);
        let outputs = builder.transpose(&outputs, &SWAP);
        let memory = builder.concat(&borrow(&last), 2);
        self.memories.insert(id, builder.transpose(&memory, &SWAP));
        builder.reshape(&outputs, &[-1, hidden as i64])
    }
}

fn window_attributes(Window { size, stride, padding }: Window) -> Vec<Attribute> {
    let lists = [("kernel_shape", &[size; 2][..]), ("pads", &[padding; 4]), ("strides", &[stride; 2])];
    lists.map(|(name, values)| Attribute::ints(name, values)).into()
}

fn borrow(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
