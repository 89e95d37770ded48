//! What an executor hands to a back end for one run.

use std::error::Error;
use std::sync::Arc;

use lanista_graph::{Buffer, Distribution, NoiseKey, Weights};

use crate::error::RunError;
use crate::plan::Plan;

/// The other executors that run the same program on other data.
pub trait Replicas {
    /// Replaces each buffer with its combination over all replicas.
    fn all_reduce(&mut self, buffers: &mut Vec<Buffer>) -> Result<(), Box<dyn Error + Send + Sync>>;
}

/// The weights of a run, which only a step may write.
pub enum Access<'w> {
    Read(&'w Weights),
    Write(&'w mut Weights),
}

impl Access<'_> {
    #[inline]
    pub fn weights(&self) -> &Weights {
        match self {
            Access::Read(weights) => weights,
            Access::Write(weights) => weights,
        }
    }
}

/// A run's inputs and noise.
pub struct Feed {
    /// Shared with a GPU's copy worker until it has uploaded them.
    pub inputs: Arc<Vec<Buffer>>,
    /// Filled while `inputs` are still shared.
    spare_inputs: Arc<Vec<Buffer>>,
    /// The length of each run-time axis.
    pub extents: Vec<usize>,
    pub noise: NoiseKey,
    /// How many runs there have been with this `noise`.
    pub runs: u64,
    /// Where this executor's rows start in the whole batch.
    pub first_row: usize,
    /// For each stream, the numbers that replace its noise.
    pub injected: Vec<Option<Vec<f32>>>,
}

impl Feed {
    pub fn new(plan: &Plan) -> Feed {
        let inputs = || Arc::new(vec![Buffer::default(); plan.inputs.len()]);
        Feed {
            inputs: inputs(),
            spare_inputs: inputs(),
            extents: vec![0; plan.extents],
            noise: NoiseKey::default(),
            runs: 0,
            first_row: 0,
            injected: vec![None; plan.noise_streams],
        }
    }

    pub fn inputs_mut(&mut self) -> &mut [Buffer] {
        Arc::make_mut(&mut self.inputs).as_mut_slice()
    }

    pub fn empty_inputs(&mut self) -> &mut [Buffer] {
        if Arc::strong_count(&self.inputs) > 1 {
            std::mem::swap(&mut self.inputs, &mut self.spare_inputs);
        }
        let inputs = self.inputs_mut();
        inputs.iter_mut().for_each(Buffer::clear);
        inputs
    }

    /// Takes each extent from the first input that has it, and checks all inputs against that.
    pub fn measure_extents(&mut self, plan: &Plan) -> Result<(), RunError> {
        let declared = || plan.inputs.iter().zip(self.inputs.iter());
        for ((_, shape), input) in declared().rev() {
            let count = shape.count();
            if let Some(extent) = count.extent
                && let Some(value) = input.len().checked_div(count.factor)
            {
                self.extents[extent.index] = value;
            }
        }
        for ((name, shape), input) in declared() {
            if shape.count().resolve(&self.extents) != input.len() {
                return Err(RunError::InputLength {
                    name: name.clone(),
                    length: input.len(),
                    shape: shape.to_string(),
                });
            }
        }
        Ok(())
    }

    /// Fills `out`, whose rows have `width` elements, with this run's draws from a stream.
    pub fn draw(&self, distribution: Distribution, stream: usize, width: usize, out: &mut [f32]) {
        match &self.injected[stream] {
            Some(values) => out.iter_mut().zip(values.iter().cycle()).for_each(|(out, value)| *out = *value),
            None => {
                let key = self.noise.with(stream as u64).with(self.runs);
                let positions = (self.first_row * width) as u64..;
                for (value, at) in out.iter_mut().zip(positions) {
                    *value = key.sample(distribution, at);
                }
            }
        }
    }
}
