//! Runs one program again and again.

use lanista_graph::{Buffer, NoiseKey, Param, Program, Weights};

use crate::cpu::{AtAllReduce, Cpu, Instructions};
use crate::error::RunError;
use crate::feed::{Access, Feed, Replicas};
use crate::gpu::{Gpu, Runner};
use crate::plan::{Plan, Step};

/// Where and how an [`Executor`] runs.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether the program's steps will be given [`Replicas`], or their batches in pieces.
    pub replicated: bool,
    /// Lets large matrix products in gradients round their operands to `bfloat16`, where the processor is faster for it.
    pub round_gradients: bool,
    /// Which vector instructions the CPU uses.
    pub instructions: Instructions,
    /// `None` runs on the calling thread.
    pub gpu: Option<Gpu>,
}

/// A planned program with its buffers. Fill the inputs, run, and read the outputs.
pub struct Executor {
    plan: Plan,
    feed: Feed,
    back_end: BackEnd,
    totals: Vec<f64>,
}

enum BackEnd {
    Cpu(Box<Cpu>),
    Gpu(Box<Runner>),
}

impl Executor {
    /// Plans `program` for the CPU.
    pub fn new(program: &Program) -> Executor {
        Executor::with_options(program, Options::default())
    }

    /// Plans `program` as `options` say.
    pub fn with_options(program: &Program, options: Options) -> Executor {
        let plan = Plan::new(program, options.replicated);
        let feed = Feed::new(&plan);
        let back_end = match options.gpu {
            Some(gpu) => BackEnd::Gpu(Runner::new(&plan, gpu).into()),
            None => BackEnd::Cpu(Cpu::new(&plan, options.instructions, options.round_gradients).into()),
        };
        Executor { totals: vec![0.0; plan.outputs.len()], plan, feed, back_end }
    }

    /// The input declared at this position. It keeps its contents between runs.
    pub fn input(&mut self, position: usize) -> &mut Buffer {
        &mut self.inputs()[position]
    }

    /// All inputs, in the order they were declared.
    pub fn inputs(&mut self) -> &mut [Buffer] {
        self.feed.inputs_mut()
    }

    /// All inputs, emptied. Unlike clearing them, this does not copy what a GPU has yet to upload.
    pub fn empty_inputs(&mut self) -> &mut [Buffer] {
        self.feed.empty_inputs()
    }

    /// The output at this position, from the last run.
    pub fn output(&self, position: usize) -> &[f32] {
        match &self.back_end {
            BackEnd::Cpu(cpu) => cpu.output(&self.plan, &self.feed, position),
            BackEnd::Gpu(runner) => &runner.outputs[position],
        }
    }

    /// The parameters that a run reads or writes.
    pub fn params(&self) -> &[Param] {
        &self.plan.params
    }

    /// The parameters that a step writes.
    pub fn assigned(&self) -> &[Param] {
        &self.plan.assigned
    }

    /// Keys the noise of the following runs. A replica that holds the rows from `first_row` on draws what
    /// a single executor would have drawn for them.
    pub fn seed(&mut self, key: NoiseKey, first_row: usize) {
        self.feed.noise = key;
        self.feed.runs = 0;
        self.feed.first_row = first_row;
    }

    /// Replaces a stream's random numbers with given ones, repeated as often as needed.
    pub fn inject_noise(&mut self, stream: usize, values: &[f32]) {
        self.feed.injected[stream] = Some(values.to_vec());
    }

    /// Runs a program that assigns nothing.
    pub fn run(&mut self, weights: &Weights) -> Result<(), RunError> {
        if !self.plan.assigned.is_empty() {
            return Err(RunError::ReadOnlyWeights);
        }
        self.execute(Access::Read(weights), None)?;
        self.collect(Access::Read(weights), |_| {})
    }

    /// Runs the program and makes its assignments.
    pub fn step(&mut self, weights: &mut Weights) -> Result<(), RunError> {
        self.queue_step(weights, None)?;
        self.settle(weights, |_| {})
    }

    /// Takes a step whose assignments and outputs may stay on the device until [`Executor::settle`]. Until then,
    /// nothing else may read or change `weights`.
    pub fn queue_step(
        &mut self,
        weights: &mut Weights,
        replicas: Option<&mut dyn Replicas>,
    ) -> Result<(), RunError> {
        self.execute(Access::Write(weights), replicas)
    }

    /// Whether [`Executor::accumulate`] works: on the CPU, if `replicated`, and if no all-reduce needs another.
    pub fn takes_pieces(&self) -> bool {
        let exchanges = self.plan.steps.iter().filter(|step| matches!(step, Step::AllReduce(_)));
        matches!(self.back_end, BackEnd::Cpu(_)) && exchanges.count() == 1
    }

    /// Takes the inputs as one piece of a batch, which is `share` of it. The next step brings the rest, and its
    /// all-reduces start from the mean over all pieces. Smaller pieces need less memory, and stay in cache.
    pub fn accumulate(&mut self, weights: &Weights, share: f32) -> Result<(), RunError> {
        self.prepare(weights)?;
        match (self.takes_pieces(), &mut self.back_end) {
            (true, BackEnd::Cpu(cpu)) => {
                cpu.run(&self.plan, &self.feed, Access::Read(weights), AtAllReduce::Keep(share))
            }
            _ => Err(RunError::Indivisible),
        }
    }

    /// Frees the CPU's buffers, and with them the outputs, until the next run.
    pub fn rest(&mut self) {
        if let BackEnd::Cpu(cpu) = &mut self.back_end {
            cpu.rest();
        }
    }

    /// The bytes that a run on the present inputs needs, not counting those that it needs for any inputs.
    pub fn batch_bytes(&mut self) -> Result<usize, RunError> {
        self.feed.measure_extents(&self.plan).map(|()| 4 * self.plan.floats_for(&self.feed.extents))
    }

    /// Roughly what each row adds to [`Executor::batch_bytes`], if every run-time axis grows with the rows.
    pub fn bytes_per_row(&self) -> f64 {
        size_of::<f32>() as f64 * self.plan.floats_for(&vec![1; self.plan.extents]) as f64
    }

    /// Completes the queued steps. `totals` gets each output's first element, summed over them.
    pub fn settle(&mut self, weights: &mut Weights, totals: impl FnOnce(&[f64])) -> Result<(), RunError> {
        self.collect(Access::Write(weights), totals)
    }

    fn collect(&mut self, access: Access<'_>, totals: impl FnOnce(&[f64])) -> Result<(), RunError> {
        if let BackEnd::Gpu(runner) = &mut self.back_end {
            runner.collect(&self.plan, &self.feed, access, &mut self.totals)?;
        }
        totals(&self.totals);
        self.totals.fill(0.0);
        Ok(())
    }

    fn prepare(&mut self, weights: &Weights) -> Result<(), RunError> {
        if let Some(missing) = self.plan.params.iter().find(|param| weights.try_get(param).is_none()) {
            return Err(RunError::MissingParam(missing.name().to_owned()));
        }
        self.feed.runs += 1;
        self.feed.measure_extents(&self.plan)
    }

    fn execute(&mut self, access: Access<'_>, replicas: Option<&mut dyn Replicas>) -> Result<(), RunError> {
        self.prepare(access.weights())?;
        let cpu = match &mut self.back_end {
            BackEnd::Gpu(runner) => return runner.submit(&self.plan, &self.feed, access.weights(), replicas),
            BackEnd::Cpu(cpu) => cpu,
        };
        cpu.run(&self.plan, &self.feed, access, AtAllReduce::Combine(replicas))?;
        for (position, total) in self.totals.iter_mut().enumerate() {
            *total +=
                cpu.output(&self.plan, &self.feed, position).first().map_or(0.0, |&first| f64::from(first));
        }
        Ok(())
    }
}
