//! Finds the dense layers whose weights Barracuda before 1.2 would scramble.
//!
//! It guesses the width of each value. Where its guess for the input of a `Gemm` differs from what the weights
//! need, it takes that input for a flattened image, and permutes the weights to match.

use std::collections::HashMap;

use lanista_onnx::proto::{Graph, Node};

use crate::Package;

/// A problem for each `Gemm` over rows whose width `package` guesses wrongly.
pub fn problems(graph: &Graph, package: Package) -> Vec<String> {
    let shapes: HashMap<&str, &[i64]> =
        graph.initializers.iter().map(|tensor| (tensor.name.as_str(), &tensor.dims[..])).collect();
    // Only values with two axes have an entry.
    let mut guesses: HashMap<&str, i64> = HashMap::new();
    for input in &graph.inputs {
        if let [_, columns] = input.dims()
            && let Some(width) = columns.length
        {
            guesses.insert(&input.name, width);
        }
    }
    let mut problems = Vec::new();
    for node in &graph.nodes {
        let Some(result) = node.outputs.first() else { continue };
        let guess_of = |name: &String| guesses.get(name.as_str()).copied();
        let first = node.inputs.first().and_then(guess_of);
        let guess = match node.op_type.as_str() {
            "Gemm" | "MatMul" => {
                let Some((inputs, outputs)) = layer_size(node, &shapes) else { continue };
                if let Some(guess) = first
                    && guess != inputs
                {
                    problems.push(format!(
                        "Barracuda takes the {inputs} inputs of {result:?} for {guess}, and would scramble its \
                         weights; it needs a Gemm for each part of a Concat, and none after a Slice"
                    ));
                }
                Some(outputs)
            }
            "Concat" if package.adds_up_concat_widths() => {
                node.inputs.iter().try_fold(0, |sum: i64, input| sum.checked_add(guess_of(input)?))
            }
            "Reshape" | "Unsqueeze" | "Transpose" => None,
            // Anything else is taken to be as wide as its first input, even a `Slice`.
            _ => first,
        };
        if let Some(guess) = guess {
            guesses.insert(result, guess);
        }
    }
    problems
}

/// The inputs and outputs of a layer with stored weights.
fn layer_size(node: &Node, shapes: &HashMap<&str, &[i64]>) -> Option<(i64, i64)> {
    let &[rows, columns] = *shapes.get(node.inputs.get(1)?.as_str())? else { return None };
    let is_transposed = node.attribute("transB").is_some_and(|flag| flag.i == Some(1));
    Some(if is_transposed { (columns, rows) } else { (rows, columns) })
}
