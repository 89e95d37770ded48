//! Finds the outputs that Sentis 2.1 would merge.
//!
//! It replaces each layer with an earlier one that has the same type, attributes and inputs. Two outputs can
//! thus end up as one value, and the model can then not be stored.

use std::collections::{HashMap, HashSet};

use lanista_onnx::proto::{FLOAT, Graph, Node, Tensor};

/// These draw anew each time unless they have a seed, and so are never merged.
const RANDOM: [&str; 6] =
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"];

/// Maps each value to the earliest one that Sentis takes to be the same.
#[derive(Default)]
struct Originals<'g> {
    of_name: HashMap<&'g str, &'g str>,
    of_recipe: HashMap<String, &'g str>,
}

/// A problem for each output that would be merged into an earlier one.
pub fn problems(graph: &Graph) -> Vec<String> {
    let mut originals = Originals::default();
    for tensor in &graph.initializers {
        originals.add_constant(&tensor.name, tensor);
    }
    // Whatever is computed from constants alone becomes a constant, and constant outputs are never merged.
    let mut varying: HashSet<&str> = graph.inputs.iter().map(|input| input.name.as_str()).collect();
    for tensor in &graph.initializers {
        varying.remove(tensor.name.as_str());
    }
    let mut output_by_original: HashMap<&str, &str> = HashMap::new();
    let mut problems = Vec::new();
    for node in &graph.nodes {
        let is_random = RANDOM.contains(&node.op_type.as_str());
        let varies = is_random || node.inputs.iter().any(|input| varying.contains(input.as_str()));
        for (position, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let original = originals.add_result(node, position, is_random);
            if !varies {
                continue;
            }
            varying.insert(name);
            if graph.outputs.iter().any(|output| output.name == *name)
                && let Some(earlier) = output_by_original.insert(original, name)
            {
                problems.push(format!(
                    "the outputs {earlier:?} and {name:?} are computed alike, so Sentis 2.1 merges them and fails \
                     to import the model"
                ));
            }
        }
    }
    problems
}

impl<'g> Originals<'g> {
    fn of(&self, name: &'g str) -> &'g str {
        self.of_name.get(name).copied().unwrap_or(name)
    }

    fn add(&mut self, name: &'g str, recipe: String) -> &'g str {
        let original = *self.of_recipe.entry(recipe).or_insert(name);
        self.of_name.insert(name, original);
        original
    }

    /// Integers are compared by value. So are single floats, which become attributes of their layers.
    fn add_constant(&mut self, name: &'g str, tensor: &Tensor) {
        let is_comparable = tensor.data_type != FLOAT || tensor.dims.iter().all(|&length| length == 1);
        let has_values = !tensor.raw_data.is_empty() || !tensor.float_data.is_empty();
        if is_comparable && has_values {
            self.add(name, format!("{:?}", Tensor { name: String::new(), ..tensor.clone() }));
        }
    }

    /// Returns the original of one of a node's results, as a layer of the model.
    fn add_result(&mut self, node: &'g Node, position: usize, is_random: bool) -> &'g str {
        let name = node.outputs[position].as_str();
        if is_random && node.attribute("seed").is_none() {
            return name;
        }
        if let Some(tensor) = node.attribute("value").and_then(|value| value.t.as_ref())
            && node.op_type == "Constant"
        {
            self.add_constant(name, tensor);
            return name;
        }
        let inputs: Vec<&str> = node.inputs.iter().map(|input| self.of(input)).collect();
        let original =
            self.add(name, format!("{} {position} {inputs:?} {:?}", node.op_type, node.attributes));
        // An `Identity` stays a layer only where it is an output. Other layers read its input instead.
        if let ("Identity", &[input]) = (node.op_type.as_str(), &inputs[..]) {
            self.of_name.insert(name, input);
        }
        original
    }
}
