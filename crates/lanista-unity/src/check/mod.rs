//! What Unity's importers and ML-Agents' model loader require of a model.

mod outputs;
mod widths;

use std::collections::{HashMap, HashSet};

use lanista_onnx::Model;
use lanista_onnx::proto::{FLOAT, INT64, Node, Tensor, ValueInfo};

use crate::Package;

/// The operators of Barracuda 0.7, which the first packages use.
const FIRST_OPERATORS: &str = "Abs Add And AveragePool BatchNormalization Cast Ceil Clip Concat Constant Conv ConvTranspose \
    Div Dropout Elu Equal Exp Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity \
    ImageScaler InstanceNormalization LSTM LeakyRelu Less Log LogSoftmax MatMul Max MaxPool Mean Min Mul Multinomial Neg Not \
    OneHot Or PRelu Pad Pow RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal ReduceMax ReduceMean \
    ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Slice Softmax Sqrt Squeeze Sub \
    Sum Swish Tanh Transpose Unsqueeze Upsample Xor";
/// What Sentis has beyond the last Barracuda.
const SENTIS_OPERATORS: &str = "Bernoulli CastLike Celu Compress CumSum Einsum GatherElements GatherND Gelu GreaterOrEqual HardSwish \
    Hardmax IsInf IsNaN LayerNormalization Mod ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare Scatter \
    ScatterElements Shrink Size Softsign ThresholdedRelu Trilu";

/// The first package whose importer has these operators. The comments name its version of Barracuda.
const OPERATORS: &[(Package, &str)] = &[
    (Package(1, 0, 0), FIRST_OPERATORS),
    (Package(1, 0, 1), "DepthToSpace Expand SpaceToDepth"), // 0.7.1
    (Package(1, 0, 2), "LRN"),                              // 1.0.0
    (Package(1, 4, 0), "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan TopK"), // 1.1.1
    (Package(1, 7, 0), "ArgMax ArgMin ConstantOfShape LessOrEqual NonMaxSuppression"), // 1.2.1
    (Package(1, 7, 0), "NonZero Split Tile Where"),         // 1.2.1
    (Package(1, 8, 0), "Softplus"),                         // 1.3.1
    (Package(2, 0, 0), "Range Sign"),                       // 1.4.0
    (Package(2, 2, 0), "Erf HardSigmoid RoiAlign ScatterND"), // 2.3.1
    (Package(3, 0, 0), SENTIS_OPERATORS),
];

/// Attributes that an importer needs, or whose default it gets wrong.
const REQUIRED: &[(&str, &str)] = &[
    ("MaxPool", "kernel_shape"),
    ("LSTM", "hidden_size"),
    ("Concat", "axis"),
    ("Softmax", "axis"),
    ("ArgMax", "axis"),
];
/// Attributes that every importer takes to have this value, whatever the model says.
const FIXED: &[(&str, &str, f64)] =
    &[("MaxPool", "ceil_mode", 0.0), ("MaxPool", "storage_order", 0.0), ("MaxPool", "dilations", 1.0)];
/// The same for Barracuda alone.
const FIXED_IN_BARRACUDA: &[(&str, &str, f64)] = &[
    ("Gemm", "alpha", 1.0),
    ("Gemm", "beta", 1.0),
    ("Gemm", "transA", 0.0),
    ("Conv", "group", 1.0),
    ("Flatten", "axis", 1.0),
    ("LogSoftmax", "axis", 1.0),
    ("ArgMax", "select_last_index", 0.0),
    ("LSTM", "input_forget", 0.0),
    ("LSTM", "layout", 0.0),
    ("LSTM", "clip", f64::INFINITY),
];

/// Every rule that `package` would trip on in `model`. An empty list means that it should load and run.
pub fn check(model: &Model, package: Package) -> Vec<String> {
    let mut checker = Checker { model, package, constants: HashMap::new(), problems: Vec::new() };
    checker.structure();
    for node in &model.graph.nodes {
        checker.operator(node);
    }
    checker.interface();
    if package.guesses_widths() {
        checker.problems.extend(widths::problems(&model.graph, package));
    }
    if package.merges_outputs() {
        checker.problems.extend(outputs::problems(&model.graph));
    }
    checker.problems.dedup();
    checker.problems
}

struct Checker<'m> {
    model: &'m Model,
    package: Package,
    /// The stored tensors by name, with their values if they are floats.
    constants: HashMap<&'m str, Option<Vec<f32>>>,
    problems: Vec<String>,
}

macro_rules! require {
    ($checker:ident, $holds:expr, $($message:tt)*) => {
        if !$holds {
            $checker.problems.push(format!($($message)*));
        }
    };
}

impl<'m> Checker<'m> {
    fn structure(&mut self) {
        let graph = &self.model.graph;
        let opset = self.model.opset().unwrap_or(0);
        require!(
            self,
            (7..=15).contains(&opset),
            "opset {opset} is outside the 7 to 15 that Unity documents; use 9"
        );
        let mut known: HashSet<&str> = HashSet::from([""]);
        for tensor in &graph.initializers {
            require!(self, known.insert(&tensor.name), "the name {:?} is used twice", tensor.name);
            require!(self, tensor.data_location == 0, "the weights of {:?} are in another file", tensor.name);
            let is_small = tensor.raw_data.len() <= 1 << 18;
            self.constants.insert(&tensor.name, if is_small { tensor.floats() } else { None });
        }
        known.extend(graph.inputs.iter().map(|input| input.name.as_str()));
        for node in &graph.nodes {
            for input in &node.inputs {
                require!(
                    self,
                    known.contains(input.as_str()),
                    "{input:?} is used before anything produces it"
                );
            }
            for output in node.outputs.iter().filter(|output| !output.is_empty()) {
                require!(self, known.insert(output), "the name {output:?} is used twice");
            }
            self.note_constant(node);
        }
        for output in &graph.outputs {
            require!(
                self,
                known.contains(output.name.as_str()),
                "nothing produces the output {:?}",
                output.name
            );
        }
    }

    /// Notes a node's result if the importer makes a stored tensor of it.
    fn note_constant(&mut self, node: &'m Node) {
        let values = match node.op_type.as_str() {
            "Constant" => node.attribute("value").and_then(|value| value.t.as_ref()).map(Tensor::floats),
            // Barracuda keeps an `Identity` that is an output, and finds no value in it.
            "Identity" if !self.package.uses_barracuda() => {
                node.inputs.first().and_then(|input| self.constants.get(input.as_str())).cloned()
            }
            _ => None,
        };
        if let Some(values) = values
            && let Some(name) = node.outputs.first()
        {
            self.constants.insert(name, values);
        }
    }

    fn operator(&mut self, node: &Node) {
        let op = node.op_type.as_str();
        let package = self.package;
        let barracuda = package.uses_barracuda();
        let supported = OPERATORS
            .iter()
            .any(|(since, ops)| package >= *since && ops.split_whitespace().any(|known| known == op));
        require!(
            self,
            supported && node.domain.is_empty(),
            "the importer of package {package} lacks the operator {op:?}"
        );
        require!(
            self,
            node.attributes.iter().all(|attribute| attribute.kind != 0),
            "an attribute of {op:?} has no type"
        );
        for (_, name) in REQUIRED.iter().filter(|(of, _)| *of == op) {
            require!(self, node.attribute(name).is_some(), "{op} needs the attribute {name}");
        }
        for &(_, name, only) in
            FIXED.iter().chain(if barracuda { FIXED_IN_BARRACUDA } else { &[] }).filter(|(of, ..)| *of == op)
        {
            let Some(given) = node.attribute(name) else { continue };
            let float_fits = given.f.is_none_or(|value| f64::from(value) == only);
            let int_fits = given.i.is_none_or(|value| value as f64 == only);
            let list_fits = given.ints.iter().all(|&value| value as f64 == only);
            require!(self, float_fits && int_fits && list_fits, "the importer ignores {op}'s {name}");
        }
        let is_constant = |name: &String| self.constants.contains_key(name.as_str());
        let later_inputs_constant = node.inputs.iter().skip(1).all(is_constant);
        let all_constant = node.inputs.iter().all(is_constant);
        match op {
            "Gemm" | "Conv" if barracuda => {
                require!(self, later_inputs_constant, "Barracuda needs constant weights in {op}")
            }
            "MatMul" if package < Package(1, 4, 0) => {
                require!(self, later_inputs_constant, "Barracuda before 1.1 needs constant weights in MatMul")
            }
            "LSTM" if barracuda => {
                let forward = node.attribute("direction").is_none_or(|direction| direction.s() == b"forward");
                require!(
                    self,
                    forward && node.attribute("activations").is_none(),
                    "Barracuda runs only a plain forward LSTM"
                );
            }
            "Split" if barracuda => require!(
                self,
                node.attribute("split").is_some(),
                "Barracuda needs Split's sizes as an attribute"
            ),
            "ReduceSum" | "ReduceMean" | "ReduceMax" if barracuda => {
                require!(
                    self,
                    node.attribute("axes").is_some_and(|axes| axes.ints.len() == 1),
                    "Barracuda needs {op}'s one axis as an attribute"
                );
            }
            "Clip" if !barracuda => {
                let as_inputs = self.model.opset() >= Some(11);
                require!(
                    self,
                    if as_inputs { node.attributes.is_empty() } else { node.inputs.len() == 1 },
                    "Clip's bounds are in the form of another opset, and would be ignored"
                );
            }
            "Constant" => {
                require!(self, node.attribute("value").is_some(), "Constant needs a tensor as its value")
            }
            "Multinomial" | "RandomNormalLike" | "RandomUniformLike" => {
                require!(
                    self,
                    node.attribute("seed").is_none(),
                    "{op} has a seed, so several would draw the same numbers"
                );
                require!(
                    self,
                    !(barracuda && all_constant),
                    "Barracuda would freeze the noise of {op}, whose input is constant"
                );
            }
            _ => {}
        }
    }

    fn interface(&mut self) {
        let graph = &self.model.graph;
        let package = self.package;
        let version = self.number("version_number");
        let memory = self.number("memory_size").unwrap_or(0.0);
        let loadable = version == Some(2.0) || version == Some(3.0) && package.model_version() == 3;
        require!(
            self,
            version.is_none() || loadable,
            "package {package} cannot load model version {}",
            version.unwrap_or(0.0)
        );
        require!(
            self,
            version != Some(2.0) || memory == 0.0 || package.model_version() == 2,
            "package {package} refuses model version 2 with memory"
        );

        let inputs: Vec<&ValueInfo> =
            graph.inputs.iter().filter(|input| !self.constants.contains_key(input.name.as_str())).collect();
        for input in &inputs {
            let numbered =
                |prefix| input.name.strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok());
            let old = version != Some(3.0)
                && (numbered("visual_observation_")
                    || ["vector_observation", "memories"].contains(&&*input.name));
            let fed = old
                || numbered("obs_")
                || ["action_masks", "recurrent_in", "epsilon"].contains(&&*input.name);
            require!(self, fed, "Unity cannot feed the input {:?}", input.name);
            let batched =
                input.dims().iter().enumerate().all(|(axis, dim)| dim.length.is_none() == (axis == 0));
            require!(
                self,
                batched && input.kind.tensor.element == FLOAT,
                "the input {input} must be float32, with only its first axis variable"
            );
        }
        let has_input = |name: &str| inputs.iter().any(|input| input.name == name);
        let output = |name: &str| graph.outputs.iter().find(|output| output.name == name);
        for (actions, sizes) in [
            ("continuous_actions", "continuous_action_output_shape"),
            ("discrete_actions", "discrete_action_output_shape"),
        ] {
            let present = output(actions).is_some() && self.number(sizes).is_some_and(|size| size > 0.0);
            let mentioned = graph.outputs.iter().any(|output| output.name.contains(actions));
            require!(
                self,
                present || !mentioned,
                "Unity takes the model to have {actions}, which needs that output and {sizes} above 0"
            );
        }
        let has_current = output("continuous_actions").or(output("discrete_actions")).is_some();
        let has_old = output("action").is_some()
            && ["is_continuous_control", "action_output_shape"].iter().all(|name| output(name).is_some());
        let usable = if package < Package(1, 7, 0) {
            has_old
        } else {
            has_current || has_old && package.uses_barracuda()
        };
        require!(self, usable, "it has no action output that package {package} reads");
        if let Some(discrete) = output("discrete_actions") {
            require!(self, has_input("action_masks"), "discrete actions need the input action_masks");
            let element = if version == Some(2.0) { FLOAT } else { INT64 };
            require!(
                self,
                package.uses_barracuda() || discrete.kind.tensor.element == element,
                "the output {discrete} has the wrong type"
            );
        }
        let remembers =
            (has_input("recurrent_in") || has_input("memories")) && output("recurrent_out").is_some();
        require!(
            self,
            remembers == (memory > 0.0),
            "memory_size is {memory}, which does not match its recurrent input and output"
        );
        let flat_memory = output("recurrent_out").is_some_and(|memory| memory.dims().len() != 3);
        require!(
            self,
            package.uses_barracuda() || !flat_memory,
            "recurrent_out needs three axes, or Sentis loses the memory"
        );
    }

    /// The first element of a constant output.
    fn number(&mut self, name: &str) -> Option<f32> {
        let is_output = self.model.graph.outputs.iter().any(|output| output.name == name);
        let value = self
            .constants
            .get(name)
            .and_then(|values| values.as_ref()?.first().copied())
            .filter(|_| is_output || self.package.uses_barracuda());
        require!(
            self,
            value.is_some(),
            "{name} must be a stored float32 constant that is listed as an output"
        );
        value
    }
}
