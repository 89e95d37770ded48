//! Reads batches ahead on its own thread and deals them out to the replicas in turn.

use std::sync::mpsc::{Receiver, SyncSender};

use lanista_engine::Cause;
use lanista_graph::Tensor;

use crate::Error;
use crate::threads::Hub;

/// How a source is cut into batches and shared among replicas.
#[derive(Clone, Copy, Debug)]
pub struct LoaderOptions {
    /// The axis of every tensor along which its samples lie.
    pub batch_axis: usize,
    /// Cuts the source's samples anew into batches of this many. Only the last may be shorter.
    pub batch_size: Option<std::num::NonZeroUsize>,
    /// Drops that shorter batch, and any last round that has too few batches for all replicas.
    pub drop_remainder: bool,
    /// How many batches may wait for each replica.
    pub prefetch: usize,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        LoaderOptions { batch_axis: 0, batch_size: None, drop_remainder: false, prefetch: 4 }
    }
}

/// Some samples, as tensors that agree on the batch axis.
#[derive(Clone, Debug)]
pub struct Batch {
    /// In the order that the source gave them.
    pub tensors: Vec<Tensor>,
    /// The length of each tensor's batch axis.
    pub rows: usize,
}

/// One replica's batches. Every replica gets equally many, so that their collective calls pair up: if the
/// source runs out in mid-round, the rest get a batch with no rows.
pub struct Loader {
    pub(crate) queue: Receiver<Result<Batch, Error>>,
    pub(crate) taken: usize,
}

impl Iterator for Loader {
    type Item = Result<Batch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.queue.recv().ok().inspect(|_| self.taken += 1)
    }
}

impl Batch {
    fn new(tensors: Vec<Tensor>, axis: usize) -> Result<Batch, Cause> {
        let lengths: Vec<Option<usize>> =
            tensors.iter().map(|tensor| tensor.shape().get(axis).copied()).collect();
        match lengths.first() {
            Some(&Some(rows)) if lengths.iter().all(|&length| length == Some(rows)) => {
                Ok(Batch { tensors, rows })
            }
            _ => Err(format!("its tensors {:?} do not agree on axis {axis}", shapes(&tensors)).into()),
        }
    }

    /// The given ranges of rows of some batches, one after the other.
    fn splice(parts: &[(Batch, std::ops::Range<usize>)], axis: usize) -> Result<Batch, Cause> {
        let rows = parts.iter().map(|(_, range)| range.len()).sum();
        let resized = |batch: &Batch| {
            let mut shapes = shapes(&batch.tensors);
            for shape in shapes.iter_mut() {
                shape[axis] = rows;
            }
            shapes
        };
        let joined = resized(&parts[0].0);
        if let Some((other, _)) = parts.iter().find(|(batch, _)| resized(batch) != joined) {
            return Err(
                format!("its shapes {:?} differ from the batch before", shapes(&other.tensors)).into()
            );
        }
        let join = |(position, shape): (usize, &Vec<usize>)| {
            let outer = shape[..axis].iter().product();
            let inner = shape[axis + 1..].iter().product::<usize>();
            let mut values = Vec::with_capacity(outer * rows * inner);
            for (index, (batch, range)) in
                (0..outer).flat_map(|index| parts.iter().map(move |part| (index, part)))
            {
                let block = &batch.tensors[position].values()[index * batch.rows * inner..];
                values.extend_from_slice(&block[range.start * inner..range.end * inner]);
            }
            Tensor::new(shape, &values)
        };
        Ok(Batch { tensors: joined.iter().enumerate().map(join).collect(), rows })
    }
}

fn shapes(tensors: &[Tensor]) -> Vec<Vec<usize>> {
    tensors.iter().map(|tensor| tensor.shape().to_vec()).collect()
}

/// The reading thread's end of all the queues.
pub(crate) struct Dealer<'h> {
    pub options: LoaderOptions,
    pub queues: Vec<SyncSender<Result<Batch, Error>>>,
    pub hub: &'h Hub,
    /// How many batches the source has given.
    pub read: usize,
}

/// Why dealing ended before the source did.
enum Stop {
    Source(Cause),
    Left(usize),
}

impl Dealer<'_> {
    /// Deals the whole source. If that fails, each replica finds the reason after its last batch.
    pub fn deal(mut self, source: impl Iterator<Item = Result<Vec<Tensor>, Cause>>) -> Result<(), Error> {
        let attempt = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.deal_all(source)));
        let panicked = |panic: Box<_>| Err(Stop::Source(lanista_engine::panic_message(&*panic).into()));
        let Err(stop) = attempt.unwrap_or_else(panicked) else { return Ok(()) };
        let reason = || match &stop {
            Stop::Source(cause) => Error::Source { index: self.read, cause: cause.to_string() },
            Stop::Left(replica) => Error::Left { replica: self.hub.name(*replica) },
        };
        for queue in &self.queues {
            drop(queue.send(Err(reason())));
        }
        // Replicas that all stop early together have done nothing wrong.
        if let Stop::Source(_) = stop { Err(reason()) } else { Ok(()) }
    }

    fn deal_all(&mut self, source: impl Iterator<Item = Result<Vec<Tensor>, Cause>>) -> Result<(), Stop> {
        let LoaderOptions { batch_axis: axis, batch_size, drop_remainder, .. } = self.options;
        let mut round = Vec::new();
        let mut parts = Vec::new();
        let mut held = 0;
        for tensors in source {
            let batch = tensors.and_then(|tensors| Batch::new(tensors, axis)).map_err(Stop::Source)?;
            if let Some(size) = batch_size.map(usize::from) {
                let mut used = 0;
                while used < batch.rows {
                    let taken = (size - held).min(batch.rows - used);
                    parts.push((batch.clone(), used..used + taken));
                    used += taken;
                    held = (held + taken) % size;
                    if held == 0 {
                        self.add(&mut round, Batch::splice(&std::mem::take(&mut parts), axis))?;
                    }
                }
            } else {
                self.add(&mut round, Ok(batch))?;
            }
            self.read += 1;
        }
        if !drop_remainder && held > 0 {
            self.add(&mut round, Batch::splice(&parts, axis))?;
        }
        while !drop_remainder && let Some(last) = round.last().cloned() {
            self.add(&mut round, Batch::splice(&[(last, 0..0)], axis))?;
        }
        Ok(())
    }

    /// Batches go out in whole rounds, so that an error finds every replica at the same step.
    fn add(&self, round: &mut Vec<Batch>, batch: Result<Batch, Cause>) -> Result<(), Stop> {
        round.push(batch.map_err(Stop::Source)?);
        if round.len() < self.queues.len() {
            return Ok(());
        }
        let refused = round.drain(..).zip(&self.queues).map(|(batch, queue)| queue.send(Ok(batch)).is_err());
        refused
            .collect::<Vec<_>>()
            .iter()
            .position(|&left| left)
            .map_or(Ok(()), |replica| Err(Stop::Left(replica)))
    }
}
