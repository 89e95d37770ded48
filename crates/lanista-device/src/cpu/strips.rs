//! A large weight's gradient and its optimiser step, a strip at a time, so that the gradient never leaves the cache.

use lanista_graph::{Buffer, LINE};

use super::Memory;
use super::fused::{Loop, Registers};
use super::gemm::{Gemm, Matrix};
use crate::plan::{Fused, Operand, Place, Step};

/// The elements in a strip, and the most in the right operand, which every strip reads whole.
const STRIP: usize = 32 * 1024;
const RIGHT: usize = 128 * 1024;

pub struct Strips<'p> {
    operands: [&'p Operand; 2],
    term: usize,
    /// The product's depth, rows and columns.
    size: [usize; 3],
}

impl<'p> Strips<'p> {
    /// `Some` if `steps` start with a product and a fused step that can run in strips, and would gain from it.
    pub fn of(steps: &'p [Step], extents: &[usize]) -> Option<Strips<'p>> {
        let [Step::Kernel { operands, .. }, Step::Fused(Fused { streamed: Some(term), stores, .. }), ..] =
            steps
        else {
            return None;
        };
        let a = &operands[0];
        let b = &operands[1];
        let size = [a.shape[0], a.shape[1], b.shape[1]].map(|dim| dim.resolve(extents));
        // A store to a slot could overwrite an operand that later strips still read.
        let stores_params = stores.iter().all(|(_, place)| matches!(place, Place::Param(_)));
        (stores_params && size[0] * size[2] <= RIGHT).then_some(Strips {
            operands: [a, b],
            term: *term,
            size,
        })
    }

    pub fn run(
        &self,
        step: &Loop,
        memory: &mut Memory<'_, '_>,
        registers: &mut Registers,
        gemm: &mut Gemm,
        strip: &mut Buffer,
    ) {
        let [depth, rows, columns] = self.size;
        let whole_lines = LINE >> columns.trailing_zeros().min(LINE.ilog2());
        let height = (STRIP / columns).max(6).next_multiple_of(whole_lines);
        for first in (0..rows).step_by(height) {
            let [a, b] = self.operands.map(|operand| memory.read(operand.place));
            let end = rows.min(first + height);
            strip.set_len((end - first) * columns);
            gemm.multiply_rows(
                Matrix::new(a, depth, rows).t(),
                first..end,
                Matrix::new(b, depth, columns),
                strip,
            );
            step.run_part(memory, registers, first * columns..end * columns, Some((self.term, strip)));
        }
    }
}
