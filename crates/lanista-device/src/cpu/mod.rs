//! The CPU back end. It runs on the calling thread; replicas spread work over cores.

mod attention;
mod denormals;
mod formulas;
mod fused;
mod gemm;
mod image;
mod kernel;
mod layer_norm;
mod lstm;
mod math;
mod movement;
mod reduce;
mod strips;

use fearless_simd::{Level, dispatch};
use lanista_engine::Cause;
use lanista_graph::{Buffer, Op};

use self::gemm::Pairs;
use self::strips::Strips;
use crate::error::RunError;
use crate::feed::{Access, Feed, Replicas};
use crate::plan::{Operand, Place, Plan, Step};

/// Which vector instructions the CPU kernels use.
#[derive(Clone, Copy, Debug)]
pub struct Instructions(Level);

impl Default for Instructions {
    /// The widest that this processor has.
    fn default() -> Self {
        Instructions(Level::new())
    }
}

impl Instructions {
    /// Whether [`Options::round_gradients`](crate::Options) changes anything with these.
    pub fn can_round_gradients(self) -> bool {
        Pairs::where_faster(self.0).is_some()
    }

    /// Every set that this processor can run, so that tests can hold each to the same results.
    pub fn available() -> Vec<Instructions> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let narrower = [best.as_avx2().map(Level::Avx2), best.as_sse4_2().map(Level::Sse4_2)];
        #[cfg(not(target_arch = "x86_64"))]
        let narrower = [None];
        narrower.into_iter().flatten().chain([best, Level::baseline()]).map(Instructions).collect()
    }
}

pub struct Cpu {
    slots: Vec<Buffer>,
    /// One for each fused step, in order.
    loops: Vec<fused::Loop>,
    registers: fused::Registers,
    kernels: kernel::Kernels,
    strip: Buffer,
    /// Present if gradients' matrix products round their operands to `bfloat16`.
    pairs: Option<Pairs>,
    exchange: Exchange,
}

/// What a run does at an all-reduce.
pub enum AtAllReduce<'r> {
    /// Keeps this share of its operands for the next whole run, and stops.
    Keep(f32),
    Combine(Option<&'r mut dyn Replicas>),
}

struct Exchange {
    level: Level,
    buffers: Vec<Buffer>,
    /// What earlier pieces of the batch have added up to, and their share of it.
    kept: Vec<Buffer>,
    kept_share: f32,
}

/// Everything that a step can read or write.
struct Memory<'a, 'w> {
    plan: &'a Plan,
    feed: &'a Feed,
    access: Access<'w>,
    slots: &'a mut [Buffer],
}

impl Cpu {
    pub fn new(plan: &Plan, Instructions(level): Instructions, round_gradients: bool) -> Cpu {
        let compile =
            |step: &Step| if let Step::Fused(fused) = step { Some(fused::Loop::new(fused)) } else { None };
        Cpu {
            slots: vec![Buffer::default(); plan.slots.len()],
            loops: plan.steps.iter().filter_map(compile).collect(),
            registers: fused::Registers::new(level),
            kernels: kernel::Kernels::new(level),
            strip: Buffer::default(),
            pairs: Pairs::where_faster(level).filter(|_| round_gradients),
            exchange: Exchange { level, buffers: Vec::new(), kept: Vec::new(), kept_share: 0.0 },
        }
    }

    pub fn run(
        &mut self,
        plan: &Plan,
        feed: &Feed,
        access: Access<'_>,
        mut at_all_reduce: AtAllReduce<'_>,
    ) -> Result<(), RunError> {
        let mut memory = Memory { plan, feed, access, slots: &mut self.slots };
        let mut loops = self.loops.iter();
        // Taken, so that a failure leaves no pieces of this batch for the next.
        let kept_share = std::mem::take(&mut self.exchange.kept_share);
        let mut strips = None::<Strips<'_>>;
        for (at, step) in plan.steps.iter().enumerate() {
            match step {
                Step::Fused(_) => match (loops.next().expect("one for each"), strips.take()) {
                    (step, Some(strips)) => strips.run(
                        step,
                        &mut memory,
                        &mut self.registers,
                        &mut self.kernels.gemm,
                        &mut self.strip,
                    ),
                    (step, None) => step.run(&mut memory, &mut self.registers),
                },
                Step::Kernel { op, operands, result, is_gradient } => {
                    strips = Strips::of(&plan.steps[at..], &feed.extents);
                    if strips.is_some() {
                        continue;
                    }
                    self.kernels.gemm.pairs =
                        self.pairs.filter(|_| *is_gradient && matches!(op, Op::MatMul { .. }));
                    let mut out = std::mem::take(memory.slot(result.place));
                    out.set_len(result.shape.count().resolve(&feed.extents));
                    let outcome = self.kernels.run(op, operands, &result.shape, &memory, &mut out);
                    *memory.slot(result.place) = out;
                    outcome?;
                }
                Step::AllReduce(pairs) => {
                    let exchange = &mut self.exchange;
                    exchange
                        .buffers
                        .extend(pairs.iter().map(|(source, result)| memory.take_filled(source, *result)));
                    let outcome = exchange.run(&mut at_all_reduce, kept_share);
                    for ((_, result), buffer) in pairs.iter().zip(exchange.buffers.drain(..)) {
                        *memory.slot(*result) = buffer;
                    }
                    if let AtAllReduce::Keep(_) = at_all_reduce {
                        break;
                    }
                    outcome.map_err(RunError::Replicas)?;
                }
            }
        }
        Ok(())
    }

    pub fn rest(&mut self) {
        self.slots.fill(Buffer::default());
        self.kernels = kernel::Kernels::new(self.exchange.level);
        self.exchange.kept = Vec::new();
        self.exchange.kept_share = 0.0;
    }

    pub fn output<'a>(&'a self, plan: &'a Plan, feed: &'a Feed, position: usize) -> &'a [f32] {
        match plan.outputs[position].place {
            Place::Input(position) => &feed.inputs[position],
            Place::Constant(position) => plan.constants[position].values(),
            Place::Slot(slot) => &self.slots[slot],
            Place::Param(_) => unreachable!("the plan copies a parameter that is an output"),
        }
    }
}

impl Exchange {
    fn run(&mut self, at_all_reduce: &mut AtAllReduce<'_>, kept_share: f32) -> Result<(), Cause> {
        self.kept.resize_with(self.buffers.len(), Buffer::default);
        for (own, kept) in self.buffers.iter_mut().zip(&mut self.kept) {
            match *at_all_reduce {
                AtAllReduce::Keep(_) if kept_share == 0.0 => std::mem::swap(own, kept),
                AtAllReduce::Keep(share) => {
                    dispatch!(self.level, simd => reduce::blend(simd, kept, own, share / (share + kept_share)))
                }
                AtAllReduce::Combine(_) if kept_share == 0.0 => {}
                AtAllReduce::Combine(_) => {
                    dispatch!(self.level, simd => reduce::blend(simd, own, kept, kept_share))
                }
            }
        }
        match at_all_reduce {
            AtAllReduce::Keep(share) => self.kept_share = kept_share + *share,
            AtAllReduce::Combine(Some(replicas)) => replicas.all_reduce(&mut self.buffers)?,
            AtAllReduce::Combine(None) => {}
        }
        Ok(())
    }
}

impl Memory<'_, '_> {
    #[inline]
    fn read(&self, place: Place) -> &Buffer {
        match place {
            Place::Input(position) => &self.feed.inputs[position],
            Place::Param(position) => self.access.weights().get(&self.plan.params[position]).values(),
            Place::Constant(position) => self.plan.constants[position].values(),
            Place::Slot(slot) => &self.slots[slot],
        }
    }

    /// `count` elements to overwrite, and their padding.
    fn write(&mut self, place: Place, count: usize) -> &mut [f32] {
        match (place, &mut self.access) {
            (Place::Param(position), Access::Write(weights)) => {
                weights.get_mut(&self.plan.params[position]).padded_mut()
            }
            (Place::Slot(slot), _) => {
                self.slots[slot].set_len(count);
                self.slots[slot].padded_mut()
            }
            _ => unreachable!("a plan writes only slots and the parameters it assigns"),
        }
    }

    fn slot(&mut self, place: Place) -> &mut Buffer {
        let Place::Slot(slot) = place else { unreachable!("a kernel's result is always a slot") };
        &mut self.slots[slot]
    }

    /// The buffer of `target`, holding the elements of `source`.
    fn take_filled(&mut self, source: &Operand, target: Place) -> Buffer {
        let mut buffer = std::mem::take(self.slot(target));
        if source.place != target {
            buffer.set(self.read(source.place));
        }
        buffer
    }
}
