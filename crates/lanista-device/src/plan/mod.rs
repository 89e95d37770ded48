//! A program as a list of steps over reusable buffers. Nothing here depends on a back end.

mod fusion;
mod memory;
mod sinking;

use lanista_graph::{Binary, Dim, Op, Param, Program, Shape, Tensor, Unary};

/// Where a value's elements are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Input(usize),
    /// A position in [`Plan::params`].
    Param(usize),
    Constant(usize),
    /// One of the plan's own buffers.
    Slot(usize),
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub place: Place,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Step {
    Kernel {
        op: Op,
        operands: Vec<Operand>,
        result: Operand,
        is_gradient: bool,
    },
    Fused(Fused),
    /// Each source, combined over the replicas into a slot, which may be its own.
    AllReduce(Vec<(Operand, Place)>),
}

/// Element-wise operations that make one pass over memory together.
#[derive(Debug)]
pub struct Fused {
    pub count: Dim,
    /// Each term refers to earlier ones by position.
    pub terms: Vec<Term>,
    /// Terms to write out. A parameter may be both loaded and stored: loads see its old value.
    pub stores: Vec<(usize, Place)>,
    /// A term that loads what the step before makes, which is a product `aᵀ · b` that nothing else reads.
    pub streamed: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Number(f32),
    Load(Place, Stretch),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
}

/// How a loaded operand's elements line up with the result's.
#[derive(Clone, Debug, PartialEq)]
pub enum Stretch {
    Same,
    Scalar,
    /// The result's axes, outermost first, with neighbours of one kind joined.
    Runs(Vec<Run>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub len: Dim,
    /// True if the operand stays put along this axis.
    pub repeats: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub inputs: Vec<(String, Shape)>,
    pub outputs: Vec<Operand>,
    pub params: Vec<Param>,
    /// The parameters that a run writes.
    pub assigned: Vec<Param>,
    pub constants: Vec<Tensor>,
    /// The most that each slot holds.
    pub slots: Vec<Dim>,
    pub extents: usize,
    pub noise_streams: usize,
}

impl Plan {
    /// Unless `replicated`, an all-reduce is its operand and costs nothing.
    pub fn new(program: &Program, replicated: bool) -> Plan {
        let mut plan = fusion::schedule(program, replicated);
        sinking::sink_large_gradients(&mut plan);
        memory::assign_slots(&mut plan);
        plan
    }

    /// The floats in its inputs and slots that come and go with the extents.
    pub fn floats_for(&self, extents: &[usize]) -> usize {
        let sizes = self.inputs.iter().map(|(_, shape)| shape.count()).chain(self.slots.iter().copied());
        sizes.filter(|size| size.extent.is_some()).map(|size| size.resolve(extents)).sum()
    }
}
