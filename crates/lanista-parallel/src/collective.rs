//! What a group of replicas can do together, whether they are threads or processes.

use lanista_device::{Executor, Replicas, RunError};
use lanista_engine::Cause;
use lanista_graph::{Buffer, Weights};

/// Why a group of replicas could not finish. A replica is named by its rank, and its device if known.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A replica returned an error or panicked.
    #[error("replica {replica} failed: {cause}")]
    Failed {
        /// Its rank and device.
        replica: String,
        /// Its own error.
        cause: Cause,
    },
    /// A replica ended while the others still needed it.
    #[error("replica {replica} left before the others were done")]
    Left {
        /// Its rank, and its device if it is a thread.
        replica: String,
    },
    /// The `missing` replicas did not make this call in time.
    #[error("timed out in {call}, waiting for {}", missing.join(", "))]
    TimedOut {
        /// The call's tag.
        call: String,
        /// The replicas that did not make it.
        missing: Vec<String>,
    },
    /// The replicas' calls do not pair up.
    #[error("the replicas made different calls: {0}")]
    Mismatch(String),
    /// The source of batches failed.
    #[error("batch {index} could not be loaded: {cause}")]
    Source {
        /// The batch's position in the source.
        index: usize,
        /// What is wrong with it.
        cause: String,
    },
}

/// How an all-reduce combines elements. On zeros and ones, `Min` is "and" and `Max` is "or".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduce {
    /// The sum, in rank order.
    Sum,
    /// The product, in rank order.
    Product,
    /// The smallest.
    Min,
    /// The largest.
    Max,
    /// The mean, with this replica counting for this many samples. With none, its values are not read.
    Mean {
        /// How many samples this member's values stand for.
        samples: usize,
    },
}

/// One replica's end of a group. Every member must make the same calls in the same order.
pub trait Collective: Send {
    /// This member's position in the group, from zero.
    fn rank(&self) -> usize;

    /// How many members the group has.
    fn size(&self) -> usize;

    /// Waits for all members to arrive with the same `tag`, and returns their payloads in rank order.
    fn rendezvous(&mut self, tag: &str, payload: Vec<u8>) -> Result<Vec<Vec<u8>>, Error>;

    /// Replaces each buffer with its combination over the members, times `scale`. All get the same bits.
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>, reduce: Reduce, scale: f32) -> Result<(), Error>;

    /// Tells the others that this member makes no more calls, so that their present or next one fails with
    /// [`Error::Left`]. It may wait for that call. Use it before anything slow that they should not wait for.
    fn leave(&mut self) {}

    /// Every member's values, in rank order. Their lengths may differ.
    fn all_gather(&mut self, values: &[f32]) -> Result<Vec<Vec<f32>>, Error> {
        let payloads =
            self.rendezvous("all_gather", values.iter().flat_map(|x| x.to_le_bytes()).collect())?;
        Ok(payloads
            .iter()
            .map(|bytes| bytes.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect())
            .collect())
    }

    /// Replaces `values` with those of the member `root`.
    fn broadcast(&mut self, values: &mut [f32], root: usize) -> Result<(), Error> {
        let gathered = self.all_gather(if self.rank() == root { values } else { &[] })?;
        let sent = gathered.get(root).filter(|sent| sent.len() == values.len());
        let mismatch = || Error::Mismatch(format!("rank {root} did not broadcast {} values", values.len()));
        values.copy_from_slice(sent.ok_or_else(mismatch)?);
        Ok(())
    }

    /// One optimiser step of all members, to which this one brings the mean gradient of `samples` samples.
    fn step(
        &mut self,
        executor: &mut Executor,
        weights: &mut Weights,
        samples: usize,
    ) -> Result<(), RunError> {
        executor.queue_step(weights, Some(&mut Weighted { group: self, samples }))?;
        executor.settle(weights, |_| {})
    }
}

/// Gives an executor's all-reduces the mean over a group, weighted by each member's samples.
struct Weighted<'c, C: ?Sized> {
    group: &'c mut C,
    samples: usize,
}

impl<C: Collective + ?Sized> Replicas for Weighted<'_, C> {
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>) -> Result<(), Cause> {
        Ok(self.group.all_reduce(buffers, Reduce::Mean { samples: self.samples }, 1.0)?)
    }
}

impl Reduce {
    /// What members must agree on, to serve as the tag of the call.
    pub(crate) fn describe(self, buffers: &[Buffer]) -> String {
        let kind = if let Reduce::Mean { .. } = self { "Mean".to_owned() } else { format!("{self:?}") };
        format!("all_reduce {kind} of {:?}", buffers.iter().map(|buffer| buffer.len()).collect::<Vec<_>>())
    }

    pub(crate) fn samples(self) -> usize {
        if let Reduce::Mean { samples } = self { samples } else { 1 }
    }

    /// Combines the members' `parts`, which come with their samples, in the order given.
    pub(crate) fn combine<'p>(
        self,
        parts: impl Iterator<Item = (&'p [f32], usize)> + Clone,
        scale: f32,
        out: &mut [f32],
    ) {
        let total: usize = parts.clone().map(|(_, samples)| samples).sum();
        let mut present = parts.filter(|&(_, samples)| samples > 0);
        let share =
            |samples| if let Reduce::Mean { .. } = self { samples as f32 / total as f32 } else { 1.0 };
        let Some((first, samples)) = present.next() else { return out.fill(0.0) };
        let weight = share(samples);
        for (out, x) in out.iter_mut().zip(first) {
            *out = x * weight;
        }
        for (part, samples) in present {
            let pairs = out.iter_mut().zip(part);
            let weight = share(samples);
            match self {
                Reduce::Sum | Reduce::Mean { .. } => pairs.for_each(|(out, x)| *out += x * weight),
                Reduce::Product => pairs.for_each(|(out, x)| *out *= x),
                Reduce::Min => pairs.for_each(|(out, x)| *out = out.min(*x)),
                Reduce::Max => pairs.for_each(|(out, x)| *out = out.max(*x)),
            }
        }
        if scale != 1.0 {
            for out in out.iter_mut() {
                *out *= scale;
            }
        }
    }
}
