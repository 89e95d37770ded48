//! An LSTM over packed sequences. All sequences advance together, so each time step is one product.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use lanista_graph::Buffer;

use super::denormals::flush_one;
use super::gemm::{Gemm, Matrix, Start};
use super::math::Function;
use super::movement::{row_index, runs, transpose};
use crate::error::RunError;

/// The working space of the recurrence. Each buffer has one row per sequence.
#[derive(Default)]
pub struct Sequences {
    /// Longest first, so that the sequences still running at any time come first.
    runs: Vec<Range<usize>>,
    gates: Buffer,
    hidden: Buffer,
    cell: Buffer,
    weight: Buffer,
    squashed: Buffer,
}

impl Sequences {
    /// Returns the length of the longest.
    fn prepare(&mut self, sequence: &[f32], hidden: usize) -> usize {
        self.runs.clear();
        self.runs.extend(runs(sequence));
        self.runs.sort_unstable_by_key(|run| (std::cmp::Reverse(run.len()), run.start));
        self.gates.set_len(self.runs.len() * 4 * hidden);
        for state in [&mut self.hidden, &mut self.cell] {
            state.set_len(self.runs.len() * hidden);
            state.fill(0.0);
        }
        self.runs.first().map_or(0, Range::len)
    }

    fn running(&self, time: usize) -> usize {
        self.runs.partition_point(|run| run.len() > time)
    }
}

/// Applies each gate's function, and returns them as input, forget, candidate and output.
#[inline(always)]
fn activate<S: Simd>(simd: S, gates: &mut [f32]) -> [&mut [f32]; 4] {
    let hidden = gates.len() / 4;
    let (first_half, second_half) = gates.split_at_mut(2 * hidden);
    Function::Sigmoid.apply(simd, first_half);
    let (input, forget) = first_half.split_at_mut(hidden);
    let (candidate, output) = second_half.split_at_mut(hidden);
    Function::Tanh.apply(simd, candidate);
    Function::Sigmoid.apply(simd, output);
    [input, forget, candidate, output]
}

/// `operands` are those of [`lanista_graph::Op::Lstm`].
#[simd]
pub fn forward<S: Simd>(
    simd: S,
    operands: [&[f32]; 4],
    size: usize,
    gemm: &mut Gemm,
    work: &mut Sequences,
    out: &mut [f32],
) -> Result<(), RunError> {
    let [input_gates, weight, memory, sequence] = operands;
    let longest = work.prepare(sequence, size);
    for (at, run) in work.runs.iter().enumerate() {
        let first = &memory[row_index(sequence[run.start], memory.len() / (2 * size))? * 2 * size..];
        work.hidden[at * size..][..size].copy_from_slice(&first[..size]);
        work.cell[at * size..][..size].copy_from_slice(&first[size..2 * size]);
    }
    for time in 0..longest {
        let running = work.running(time);
        let gates = &mut work.gates[..running * 4 * size];
        for (gates, run) in gates.chunks_exact_mut(4 * size).zip(&work.runs) {
            gates.copy_from_slice(&input_gates[(run.start + time) * 4 * size..][..4 * size]);
        }
        gemm.multiply(
            Matrix::new(&work.hidden, running, size),
            Matrix::new(weight, size, 4 * size),
            Start::Result,
            gates,
        );
        for (at, gates) in gates.chunks_exact_mut(4 * size).enumerate() {
            let [input, forget, candidate, output] = activate(simd, gates);
            let hidden = &mut work.hidden[at * size..][..size];
            let cell = &mut work.cell[at * size..][..size];
            for i in 0..size {
                cell[i] = flush_one(forget[i] * cell[i] + input[i] * candidate[i]);
            }
            hidden.copy_from_slice(cell);
            Function::Tanh.apply(simd, hidden);
            for (hidden, output) in hidden.iter_mut().zip(output) {
                *hidden = flush_one(*hidden * *output);
            }
            let state = &mut out[(work.runs[at].start + time) * 2 * size..][..2 * size];
            state[..size].copy_from_slice(hidden);
            state[size..].copy_from_slice(cell);
        }
    }
    Ok(())
}

/// `operands` are those of [`lanista_graph::Op::LstmPrevious`].
pub fn previous(
    [states, memory, sequence]: [&[f32]; 3],
    width: usize,
    out: &mut [f32],
) -> Result<(), RunError> {
    for run in runs(sequence) {
        let first = row_index(sequence[run.start], memory.len() / width)?;
        out[run.start * width..][..width].copy_from_slice(&memory[first * width..][..width]);
        out[(run.start + 1) * width..run.end * width]
            .copy_from_slice(&states[run.start * width..(run.end - 1) * width]);
    }
    Ok(())
}

/// `operands` are those of [`lanista_graph::Op::LstmGrad`]. Here `work` carries the states' gradients.
#[simd]
pub fn backward<S: Simd>(
    simd: S,
    operands: [&[f32]; 5],
    size: usize,
    gemm: &mut Gemm,
    work: &mut Sequences,
    out: &mut [f32],
) {
    let [gates, weight, previous, sequence, upstream] = operands;
    let longest = work.prepare(sequence, size);
    work.weight.set_len(weight.len());
    transpose(simd, weight, 4 * size, [size, 4 * size], &mut work.weight, size);
    work.squashed.set_len(size);
    for time in (0..longest).rev() {
        let running = work.running(time);
        for at in 0..running {
            let row = work.runs[at].start + time;
            let slopes = &mut work.gates[at * 4 * size..][..4 * size];
            slopes.copy_from_slice(&gates[row * 4 * size..][..4 * size]);
            let [input, forget, candidate, output] = activate(simd, slopes);
            let cell_before = &previous[row * 2 * size + size..][..size];
            let (hidden_slope, cell_slope) = upstream[row * 2 * size..][..2 * size].split_at(size);
            let later_hidden = &work.hidden[at * size..][..size];
            let later_cell = &mut work.cell[at * size..][..size];
            let squashed = &mut work.squashed[..size];
            for i in 0..size {
                squashed[i] = forget[i] * cell_before[i] + input[i] * candidate[i];
            }
            Function::Tanh.apply(simd, squashed);
            for i in 0..size {
                let input_gate = input[i];
                let forget_gate = forget[i];
                let proposed = candidate[i];
                let output_gate = output[i];
                let hidden = hidden_slope[i] + later_hidden[i];
                let cell =
                    cell_slope[i] + later_cell[i] + hidden * output_gate * (1.0 - squashed[i] * squashed[i]);
                input[i] = flush_one(cell * proposed * input_gate * (1.0 - input_gate));
                forget[i] = flush_one(cell * cell_before[i] * forget_gate * (1.0 - forget_gate));
                candidate[i] = flush_one(cell * input_gate * (1.0 - proposed * proposed));
                output[i] = flush_one(hidden * squashed[i] * output_gate * (1.0 - output_gate));
                later_cell[i] = flush_one(cell * forget_gate);
            }
            out[row * 4 * size..][..4 * size].copy_from_slice(slopes);
        }
        let slopes = Matrix::new(&work.gates, running, 4 * size);
        let weight = Matrix::new(&work.weight, 4 * size, size);
        gemm.multiply(slopes, weight, Start::Zero, &mut work.hidden[..running * size]);
    }
}
