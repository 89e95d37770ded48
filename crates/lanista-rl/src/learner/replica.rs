//! One replica's part in the gradient steps of one objective.

use std::ops::Range;

use lanista_device::{Executor, Options, Replicas};
use lanista_engine::Cause;
use lanista_graph::{Buffer, Weights};
use lanista_parallel::{Collective, Reduce};

use super::ranks::Ranks;
use crate::buffers::{Computation, Minibatches, OutputKind, Sample};
use crate::cancel::Cancel;
use crate::error::Error;
use crate::model::bytes_of;

/// A minibatch is taken in pieces, which bounds its memory and keeps it in cache. Each piece reads all the weights
/// and adds to all their gradients, so it may take this many times their bytes.
const PIECE_PER_WEIGHT: usize = 4;
/// The bounds on a piece's bytes, unless the weights alone are larger.
const SMALLEST_PIECE: usize = 4 << 20;
const LARGEST_PIECE: usize = 32 << 20;
/// The sequences that are loaded to see how large one is.
const PROBED: usize = 4;

/// What an objective's gradient steps gave.
#[derive(Default)]
pub struct Trained {
    pub steps: u64,
    pub outputs: Vec<MeanOutput>,
}

pub struct MeanOutput {
    pub tag: &'static str,
    pub kind: OutputKind,
    pub mean: f64,
}

/// Who else takes part in each gradient step.
pub struct Peers<'p> {
    pub replicas: &'p mut dyn Collective,
    pub ranks: Option<&'p Ranks>,
}

pub struct Replica {
    /// Its position among the group's.
    pub objective: usize,
    pub executor: Executor,
    /// For a lone replica on the CPU: an executor with an exchange, which lets a minibatch come in pieces.
    for_pieces: Option<Executor>,
    /// Kept between updates on all replicas but the first, which would otherwise copy them anew each time.
    pub weights: Option<Weights>,
}

impl Replica {
    pub fn new(position: usize, objective: &Computation, options: Options) -> Replica {
        let is_lone_cpu = !options.replicated && options.gpu.is_none();
        let with_exchange = Options { replicated: true, ..options.clone() };
        Replica {
            objective: position,
            for_pieces: is_lone_cpu.then(|| Executor::with_options(&objective.program, with_exchange)),
            executor: Executor::with_options(&objective.program, options),
            weights: None,
        }
    }

    /// Frees what the next update can make again.
    pub fn rest(&mut self) {
        self.executor.rest();
        if let Some(executor) = &mut self.for_pieces {
            executor.rest();
        }
        self.weights = None;
    }

    /// The memory that it computes in, for its share of a minibatch.
    pub fn working_bytes(&self, rows: usize, sequence_length: usize) -> f64 {
        let executor = self.for_pieces.as_ref().unwrap_or(&self.executor);
        let per_row = executor.bytes_per_row();
        let whole = per_row * rows as f64;
        let piece = (piece_bytes(executor) as f64).max(per_row * sequence_length as f64);
        if executor.takes_pieces() { whole.min(piece) } else { whole }
    }

    pub fn train(
        &mut self,
        objective: &Computation,
        all: Minibatches<'_>,
        peers: Peers<'_>,
        cancel: &Cancel,
    ) -> Result<Trained, Cause> {
        let Peers { replicas, ranks } = peers;
        let piece_size = self.piece_size(objective, all)?;
        let executor =
            self.for_pieces.as_mut().filter(|_| piece_size < all.size).unwrap_or(&mut self.executor);
        let weights = self.weights.as_mut().ok_or("a replica has no weights")?;
        let is_alone = replicas.size() == 1 && ranks.is_none();

        let mut steps = 0;
        for spans in all.spans.chunks(all.size) {
            let rows = |range: Range<usize>| spans[range].iter().map(|span| span.len as usize).sum();
            let of_rank = ranks.map_or(0..spans.len(), |ranks| share(0..spans.len(), ranks.own, ranks.count));
            let own = share(of_rank.clone(), replicas.rank(), replicas.size());
            let own_rows = rows(own.clone());
            let pieces = own.len().div_ceil(piece_size).max(1);
            let mut first_row = rows(0..own.start);
            for piece in 0..pieces {
                if cancel.is_cancelled() {
                    return Err(Error::Cancelled.into());
                }
                let sample = Sample {
                    experiences: all.experiences,
                    spans: &spans[share(own.clone(), piece, pieces)],
                    scheduled: all.scheduled,
                    key: all.key.with(steps),
                    first_row,
                };
                objective.load(executor, sample);
                first_row += sample.rows();
                // The last piece stays loaded, for the step itself.
                if piece + 1 < pieces {
                    executor.accumulate(weights, sample.rows() as f32 / own_rows as f32)?;
                }
            }
            let mut mean = MeanGradient { replicas, own_rows, ranks, rank_rows: rows(of_rank) };
            executor.queue_step(weights, if is_alone { None } else { Some(&mut mean) })?;
            steps += 1;
        }

        let mut outputs = Vec::new();
        executor.settle(weights, |totals| {
            for (&(tag, kind), total) in objective.outputs.iter().zip(totals) {
                outputs.push(MeanOutput { tag, kind, mean: total / steps as f64 });
            }
        })?;
        Ok(Trained { steps, outputs })
    }

    /// The most sequences in a piece. It depends on the data alone, so a resumed run cuts as the first would have.
    fn piece_size(&mut self, objective: &Computation, all: Minibatches<'_>) -> Result<usize, Cause> {
        let executor = self.for_pieces.as_mut().unwrap_or(&mut self.executor);
        if !executor.takes_pieces() {
            return Ok(usize::MAX);
        }
        let Minibatches { experiences, scheduled, key, .. } = all;
        let spans = &all.spans[..all.spans.len().min(PROBED)];
        objective.load(executor, Sample { experiences, spans, scheduled, key, first_row: 0 });
        Ok((piece_bytes(executor) * spans.len() / executor.batch_bytes()?.max(1)).max(1))
    }
}

fn piece_bytes(executor: &Executor) -> usize {
    let weights = bytes_of(executor.assigned().iter().filter(|param| param.is_trainable())) as usize;
    (PIECE_PER_WEIGHT * weights).clamp(SMALLEST_PIECE, LARGEST_PIECE).max(weights)
}

/// One member's even share of a range. The bounds round up, so that the first member always has something.
fn share(all: Range<usize>, member: usize, members: usize) -> Range<usize> {
    let bound = |member: usize| all.start + (all.len() * member).div_ceil(members);
    bound(member)..bound(member + 1)
}

/// Averages gradients over this process's replicas and then over the ranks, each weighted by its rows.
struct MeanGradient<'m> {
    replicas: &'m mut dyn Collective,
    own_rows: usize,
    ranks: Option<&'m Ranks>,
    rank_rows: usize,
}

impl Replicas for MeanGradient<'_> {
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>) -> Result<(), Cause> {
        self.replicas.all_reduce(buffers, Reduce::Mean { samples: self.own_rows }, 1.0)?;
        if let Some(ranks) = self.ranks {
            // The first replica speaks for the process, and hands the result to the others.
            let is_first = self.replicas.rank() == 0;
            if is_first {
                ranks.mean(buffers, self.rank_rows)?;
            }
            self.replicas.all_reduce(buffers, Reduce::Mean { samples: is_first.into() }, 1.0)?;
        }
        Ok(())
    }
}
