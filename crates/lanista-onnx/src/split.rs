//! Writes a dense layer as one `Gemm` for each part of its input, for [`Options::split_dense_inputs`].
//!
//! `[a, b] · W` is `a · W_a + b · W_b`. A part that is some columns of a wider value becomes the whole of that
//! value, with zero weights for the other columns.
//!
//! [`Options::split_dense_inputs`]: crate::Options::split_dense_inputs

use lanista_graph::{Binary, NodeId, Op, Tensor, Unary};

use crate::operators::Translator;

/// A value that holds a part in its columns from `start` on.
struct Source {
    name: String,
    width: usize,
    start: usize,
}

impl Translator<'_> {
    /// The layer `input · weights + bias`. `None` if its weights are not stored, or if its input is neither
    /// joined nor cut out of anything.
    pub fn split_dense(&mut self, input: NodeId, weights: NodeId, bias: NodeId) -> Option<String> {
        let (name, weights) = self.constant(weights)?;
        let &[_, outputs] = weights.shape() else { return None };
        let mut rows = weights.values().chunks(outputs.max(1));
        let mut sum: Option<String> = None;
        for part in self.parts(input) {
            let source = match self.wider_source(part) {
                Some(source) => source,
                None if part == input => return None,
                None => Source { name: self.floats(part), width: self.width(part), start: 0 },
            };
            let mut own = Tensor::zeros(&[source.width, outputs]);
            let targets =
                own.values_mut().chunks_mut(outputs.max(1)).skip(source.start).take(self.width(part));
            for (target, row) in targets.zip(&mut rows) {
                target.copy_from_slice(row);
            }
            let transposed = self.options.transpose_weights;
            let own = self.builder.floats(&name, if transposed { own.permuted(&[1, 0]) } else { own });
            sum = Some(match sum {
                None => {
                    let bias = self.floats(bias);
                    self.builder.gemm(&source.name, &own, &bias, transposed)
                }
                Some(sum) => {
                    // Before opset 11 every `Gemm` needs a bias.
                    let zeros = self.builder.floats("zeros", Tensor::zeros(&[outputs]));
                    let product = self.builder.gemm(&source.name, &own, &zeros, transposed);
                    self.builder.node("Add", &[&sum, &product], vec![])
                }
            });
        }
        sum
    }

    fn width(&self, id: NodeId) -> usize {
        self.program.nodes()[id].shape[1].factor
    }

    /// What stands side by side in a value, however deeply it was joined.
    fn parts(&self, id: NodeId) -> Vec<NodeId> {
        let node = &self.program.nodes()[id];
        if matches!(node.op, Op::Concat { axis: 1 }) && self.constant(id).is_none() {
            node.operands.iter().flat_map(|&operand| self.parts(operand)).collect()
        } else {
            vec![id]
        }
    }

    /// If the value is a slice of columns, perhaps normalised since, does the same to all the columns.
    fn wider_source(&mut self, id: NodeId) -> Option<Source> {
        if self.constant(id).is_some() {
            return None;
        }
        let node = &self.program.nodes()[id];
        match node.op {
            Op::Slice { axis: 1, start } => {
                let whole = node.operands[0];
                Some(Source { name: self.floats(whole), width: self.width(whole), start })
            }
            Op::Unary(Unary::Clip(low, high)) => {
                let source = self.wider_source(node.operands[0])?;
                Some(Source { name: self.builder.clip(&source.name, low, high), ..source })
            }
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div) => {
                let (name, constant) = self.constant(node.operands[1])?;
                let width = self.width(id);
                if constant.shape() != [width] || self.program.nodes()[node.operands[0]].shape != node.shape {
                    return None;
                }
                let source = self.wider_source(node.operands[0])?;
                // Ones keep the other columns finite, so that their zero weights cancel them.
                let mut padded = Tensor::from_fn(&[source.width], |_| 1.0);
                padded.values_mut()[source.start..][..width].copy_from_slice(constant.values());
                let padded = self.builder.floats(&name, padded);
                let name = self.builder.node(&node.op.name(), &[&source.name, &padded], vec![]);
                Some(Source { name, ..source })
            }
            _ => None,
        }
    }
}
