//! The CPU back end. It runs on the calling thread; replicas spread work over cores.

mod attention;
mod denormals;
mod fused;
mod gemm;
mod image;
mod kernel;
mod lstm;
mod math;
mod movement;
mod reduce;

use fearless_simd::Level;
use lanista_graph::Buffer;

use crate::executor::{Access, Feed, Replicas, RunError};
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
    exchanged: Vec<Buffer>,
}

/// Everything that a step can read or write.
struct Memory<'a, 'w> {
    plan: &'a Plan,
    feed: &'a Feed,
    access: Access<'w>,
    slots: &'a mut [Buffer],
}

impl Cpu {
    pub fn new(plan: &Plan, Instructions(level): Instructions) -> Cpu {
        let compile =
            |step: &Step| if let Step::Fused(fused) = step { Some(fused::Loop::new(fused)) } else { None };
        Cpu {
            slots: vec![Buffer::default(); plan.slots],
            loops: plan.steps.iter().filter_map(compile).collect(),
            registers: fused::Registers::new(level),
            kernels: kernel::Kernels::new(level),
            exchanged: Vec::new(),
        }
    }

    pub fn run(
        &mut self,
        plan: &Plan,
        feed: &Feed,
        access: Access<'_>,
        mut replicas: Option<&mut dyn Replicas>,
    ) -> Result<(), RunError> {
        let _flush = denormals::Flush::new();
        let mut memory = Memory { plan, feed, access, slots: &mut self.slots };
        let mut loops = self.loops.iter();
        for step in &plan.steps {
            match step {
                Step::Fused(_) => loops.next().expect("one for each").run(&mut memory, &mut self.registers),
                Step::Kernel { op, operands, result } => {
                    let mut out = std::mem::take(memory.slot(result.place));
                    out.set_len(result.shape.count().resolve(&feed.extents));
                    let outcome = self.kernels.run(op, operands, &result.shape, &memory, &mut out);
                    *memory.slot(result.place) = out;
                    outcome?;
                }
                Step::AllReduce(pairs) => {
                    self.exchanged
                        .extend(pairs.iter().map(|(source, result)| memory.take_filled(source, *result)));
                    let outcome = replicas.as_mut().map_or(Ok(()), |all| all.all_reduce(&mut self.exchanged));
                    for ((_, result), buffer) in pairs.iter().zip(self.exchanged.drain(..)) {
                        *memory.slot(*result) = buffer;
                    }
                    outcome.map_err(RunError::Replicas)?;
                }
            }
        }
        Ok(())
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
