//! One replica's part in the gradient steps of one objective.

use std::ops::Range;
use std::sync::Arc;

use lanista_device::{Executor, Replicas};
use lanista_engine::Cause;
use lanista_graph::{Buffer, NoiseKey, Weights};
use lanista_parallel::{Collective, Reduce};

use crate::{Computation, Experience, Knobs, Ranks, Sample, Span};

/// A minibatch is taken in pieces, which bounds its memory and keeps it in cache. Each piece reads all the weights
/// and adds to all their gradients, so it gets this many times their bytes...
const PIECE_PER_WEIGHT: usize = 4;
/// ...within these bounds, and never less than the weights themselves.
const PIECE: [usize; 2] = [4 << 20, 32 << 20];
/// The sequences that are loaded to see how large one is.
const PROBED: usize = 4;

/// The mean of each output over an update, by its tag.
pub type Losses = Vec<(&'static str, f64)>;

/// The minibatches of one update: `spans` in chunks of `size`.
#[derive(Clone, Copy)]
pub struct Minibatches<'m> {
    pub experiences: &'m [Arc<Experience>],
    pub spans: &'m [Span],
    pub size: usize,
    pub knobs: Knobs,
    pub key: NoiseKey,
}

pub struct Seat {
    pub objective: usize,
    pub executor: Executor,
    /// For a lone seat on the CPU: one with an exchange, which lets a minibatch come in pieces.
    pub for_pieces: Option<Executor>,
    /// Kept between updates on all replicas but the first, which would otherwise copy them anew each time.
    pub weights: Option<Weights>,
}

impl Seat {
    pub fn train(
        &mut self,
        objective: &Computation,
        group: &mut dyn Collective,
        ranks: Option<&Ranks>,
        all: Minibatches<'_>,
    ) -> Result<Losses, Cause> {
        let piece_size = self.piece_size(objective, all)?;
        let executor =
            self.for_pieces.as_mut().filter(|_| piece_size < all.size).unwrap_or(&mut self.executor);
        let weights = self.weights.as_mut().ok_or("a seat without weights")?;
        for (index, spans) in all.spans.chunks(all.size).enumerate() {
            let rows = |range: Range<usize>| spans[range].iter().map(|span| span.len as usize).sum();
            let here = ranks.map_or(0..spans.len(), |ranks| share(0..spans.len(), ranks.own, ranks.count));
            let own = share(here.clone(), group.rank(), group.size());
            let (own_rows, pieces) = (rows(own.clone()), own.len().div_ceil(piece_size).max(1));
            let (key, mut first_row) = (all.key.with(index as u64), rows(0..own.start));
            for piece in 0..pieces {
                let spans = &spans[share(own.clone(), piece, pieces)];
                let sample = Sample { experiences: all.experiences, spans, knobs: all.knobs, key, first_row };
                objective.load(executor, sample);
                first_row += sample.rows();
                if piece + 1 < pieces {
                    executor.accumulate(weights, sample.rows() as f32 / own_rows as f32)?;
                }
            }
            let is_alone = group.size() == 1 && ranks.is_none();
            let mut everyone = Everyone { group, own_rows, ranks: ranks.map(|ranks| (ranks, rows(here))) };
            executor.queue_step(weights, if is_alone { None } else { Some(&mut everyone) })?;
        }
        let (steps, mut losses) = (all.spans.len().div_ceil(all.size) as f64, Vec::new());
        executor.settle(weights, |totals| {
            losses.extend(objective.tags.iter().zip(totals).map(|(&tag, total)| (tag, total / steps)))
        })?;
        Ok(losses)
    }

    /// The most sequences in a piece. It depends on the data alone, so a resumed run cuts as the first would have.
    fn piece_size(&mut self, objective: &Computation, all: Minibatches<'_>) -> Result<usize, Cause> {
        let executor = self.for_pieces.as_mut().unwrap_or(&mut self.executor);
        if !executor.takes_pieces() {
            return Ok(usize::MAX);
        }
        let (experiences, spans) = (all.experiences, &all.spans[..all.spans.len().min(PROBED)]);
        objective.load(executor, Sample { experiences, spans, knobs: all.knobs, key: all.key, first_row: 0 });
        let trained = executor.assigned().iter().filter(|param| param.is_trainable());
        let weights: usize = trained.map(|param| 4 * param.shape().iter().product::<usize>()).sum();
        let room = (PIECE_PER_WEIGHT * weights).clamp(PIECE[0], PIECE[1]).max(weights);
        Ok((room * spans.len() / executor.batch_bytes()?.max(1)).max(1))
    }
}

/// Rounding up leaves the first never empty.
fn share(all: Range<usize>, member: usize, members: usize) -> Range<usize> {
    let bound = |member: usize| all.start + (all.len() * member).div_ceil(members);
    bound(member)..bound(member + 1)
}

/// Averages gradients over this process's replicas, and then over the ranks, with the rows that this one has.
struct Everyone<'e> {
    group: &'e mut dyn Collective,
    own_rows: usize,
    ranks: Option<(&'e Ranks, usize)>,
}

impl Replicas for Everyone<'_> {
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>) -> Result<(), Cause> {
        self.group.all_reduce(buffers, Reduce::Mean { samples: self.own_rows }, 1.0)?;
        if let Some((ranks, rows)) = self.ranks {
            let is_first = self.group.rank() == 0;
            if is_first {
                ranks.mean(buffers, rows)?;
            }
            self.group.all_reduce(buffers, Reduce::Mean { samples: is_first.into() }, 1.0)?;
        }
        Ok(())
    }
}
