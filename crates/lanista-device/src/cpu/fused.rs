//! Runs a fused step a block at a time, so that its intermediate values never leave the first-level cache.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};
use fearless_simd_macros::simd;
use lanista_graph::{Binary, Buffer, Dim, LINE, Unary};

use super::Memory;
use super::denormals::flush;
use super::formulas::{Code, MOST_OPERANDS, formulas};
use super::math::{self, Floats, splat};
use crate::plan::{Fused, Place, Run, Stretch, Term};

/// Elements per block: enough to hide the cost of picking each instruction.
const BLOCK: usize = 512;

/// Where an instruction finds a block.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Location {
    Read(Place),
    Write(Place),
    /// A place that is read, and also written by the location at this position.
    Written(usize),
    Register(usize),
    /// A register holding one line, which stands for every line of the block.
    Splat(usize, Splat),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Splat {
    Number(f32),
    Load(Place),
}

/// Operands and result are positions in [`Loop::locations`].
#[derive(Debug)]
struct Instruction {
    code: Code,
    operands: [usize; MOST_OPERANDS],
    result: usize,
}

#[derive(Debug)]
pub struct Loop {
    count: Dim,
    locations: Vec<Location>,
    instructions: Vec<Instruction>,
    registers: usize,
}

impl Loop {
    pub fn new(fused: &Fused) -> Loop {
        let formulas = formulas(fused);
        let mut last_use = vec![0; formulas.len()];
        for (at, formula) in formulas.iter().enumerate() {
            let Some((_, operands)) = formula else { continue };
            for &operand in operands {
                last_use[operand] = at;
            }
        }
        // Term `i` is at location `i`; copies made at the end of each block get further ones.
        let mut this =
            Loop { count: fused.count, locations: Vec::new(), instructions: Vec::new(), registers: 0 };
        let mut pending = fused.stores.clone();
        let mut free = Vec::new();
        for (at, formula) in formulas.into_iter().enumerate() {
            // A parameter can be overwritten directly once its old value is no longer needed.
            let still_read = |place| {
                let loads = |(term, &used): (&Term, &usize)| {
                    matches!(term, Term::Load(p, _) if *p == place) && used > at
                };
                fused.terms.iter().zip(&last_use).any(loads)
            };
            let direct = pending.iter().position(|&(term, place)| term == at && !still_read(place));
            let location = match (&fused.terms[at], direct) {
                (&Term::Number(number), _) => Location::Splat(this.new_register(), Splat::Number(number)),
                (&Term::Load(place, Stretch::Scalar), _) => {
                    Location::Splat(this.new_register(), Splat::Load(place))
                }
                (&Term::Load(place, Stretch::Same), _) => Location::Read(place),
                (_, Some(store)) => Location::Write(pending.remove(store).1),
                _ if formula.is_none() => Location::Register(0),
                _ => Location::Register(free.pop().unwrap_or_else(|| this.new_register())),
            };
            this.locations.push(location);
            let Some((code, operands)) = formula else { continue };
            for &operand in &operands {
                let dies = last_use[operand] == at && pending.iter().all(|&(term, _)| term != operand);
                match this.locations[operand] {
                    Location::Register(register) if dies && !free.contains(&register) => free.push(register),
                    _ => {}
                }
            }
            let operands = std::array::from_fn(|i| operands.get(i).copied().unwrap_or(at));
            this.instructions.push(Instruction { code, operands, result: at });
        }
        for (term, place) in pending {
            let result = this.locations.len();
            this.locations.push(Location::Write(place));
            this.instructions.push(Instruction {
                code: Code::Unary(Unary::Copy),
                operands: [term; MOST_OPERANDS],
                result,
            });
        }
        for at in 0..this.locations.len() {
            if let Location::Read(place) = this.locations[at]
                && let Some(writer) = this.locations.iter().position(|other| *other == Location::Write(place))
            {
                this.locations[at] = Location::Written(writer);
            }
        }
        this.registers = this.registers.max(1);
        this
    }

    fn new_register(&mut self) -> usize {
        self.registers += 1;
        self.registers - 1
    }

    pub fn run(&self, memory: &mut Memory<'_, '_>, registers: &mut Registers) {
        self.run_part(memory, registers, 0..self.count.resolve(&memory.feed.extents), None);
    }

    /// Runs on the elements of `part`, which must start at a line, and end at one or at the last element. `given`
    /// replaces the term at that position with a buffer that holds only this part of it.
    pub fn run_part(
        &self,
        memory: &mut Memory<'_, '_>,
        registers: &mut Registers,
        part: Range<usize>,
        given: Option<(usize, &Buffer)>,
    ) {
        let count = self.count.resolve(&memory.feed.extents);
        assert!(
            part.start.is_multiple_of(LINE)
                && (part.end == count || part.end < count && part.end.is_multiple_of(LINE))
        );
        let padded = count.next_multiple_of(LINE);
        registers.blocks.set_len(self.registers * BLOCK);
        let blocks = registers.blocks.as_mut_ptr();
        let streams = &mut registers.streams;
        let register =
            |index: usize, step| Stream { start: blocks.wrapping_add(index * BLOCK), follows: 0, step };
        streams.clear();
        streams.resize(self.locations.len(), register(0, 1));
        // Writing may move a buffer, so those addresses are taken first, and serve for reading too.
        for (stream, location) in streams.iter_mut().zip(&self.locations) {
            if let Location::Write(place) = *location {
                *stream =
                    Stream { start: memory.write(place, count)[..padded].as_mut_ptr(), follows: 1, step: 1 };
            }
        }
        for (at, location) in self.locations.iter().enumerate() {
            if let Some((_, elements)) = given.filter(|&(term, _)| term == at) {
                let first = elements.padded()[..part.len().next_multiple_of(LINE)].as_ptr().cast_mut();
                streams[at] = Stream { start: first.wrapping_sub(part.start), follows: 1, step: 1 };
                continue;
            }
            streams[at] = match *location {
                Location::Write(_) => continue,
                Location::Register(index) => register(index, 1),
                Location::Written(at) => streams[at],
                Location::Read(place) => {
                    let start = memory.read(place).padded()[..padded].as_ptr().cast_mut();
                    Stream { start, follows: 1, step: 1 }
                }
                Location::Splat(index, source) => {
                    let value = match source {
                        Splat::Number(number) => number,
                        Splat::Load(place) => memory.read(place)[0],
                    };
                    // SAFETY: `index` is one of this loop's registers, each of which is longer than a line.
                    unsafe { register(index, 0).start.cast::<[f32; LINE]>().write([value; LINE]) };
                    register(index, 0)
                }
            };
        }
        // SAFETY: each whole buffer was sliced to the padded length above, and `given` to that of `part`, which starts
        // at a line. A register holds a block and a splat a line. `Loop::new` makes every result a register or a
        // written place, and never one that its own instruction stretches. No buffer moves until this returns.
        dispatch!(registers.level, simd => unsafe { run_blocks(simd, &self.instructions, streams, part, memory) });
    }
}

/// The working space that all loops of an executor share.
pub struct Registers {
    level: Level,
    blocks: Buffer,
    streams: Vec<Stream>,
}

impl Registers {
    pub fn new(level: Level) -> Registers {
        Registers { level, blocks: Buffer::default(), streams: Vec::new() }
    }
}

/// A location's address during one run.
#[derive(Clone, Copy)]
struct Stream {
    start: *mut f32,
    /// One for a whole buffer, in which each block has its own place; zero for a register.
    follows: usize,
    /// Zero for a splat.
    step: usize,
}

// SAFETY: the addresses are made and used within one call of `Loop::run_part`; between calls they are never read.
unsafe impl Send for Stream {}

impl Stream {
    #[inline(always)]
    fn at_block(self, first: usize) -> Stream {
        Stream { start: self.start.wrapping_add(first * self.follows), ..self }
    }

    /// The vector at element `offset` of the block.
    ///
    /// # Safety
    /// That vector must be readable, or the first one for a splat, and no mutable reference to it may be live.
    #[inline(always)]
    unsafe fn load<S: Simd>(self, simd: S, offset: usize) -> Floats<S> {
        // SAFETY: the caller vouches for these elements.
        let lanes =
            unsafe { std::slice::from_raw_parts(self.start.add(offset * self.step), Floats::<S>::LEN) };
        Floats::<S>::from_slice(simd, lanes)
    }

    /// The elements `offset..offset + len` of the block.
    ///
    /// # Safety
    /// They must be writable, and nothing else may touch them during `'a`.
    #[inline(always)]
    unsafe fn elements<'a>(self, offset: usize, len: usize) -> &'a mut [f32] {
        // SAFETY: the caller vouches for these elements.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}

/// Runs all instructions on each block of `part` in turn.
///
/// # Safety
/// In each block, rounded up to whole lines, every operand's stream must be readable and every result's writable.
/// No reference to a result may be live, and none may lie in the place that its instruction stretches.
#[simd]
unsafe fn run_blocks<S: Simd>(
    simd: S,
    instructions: &[Instruction],
    streams: &[Stream],
    part: Range<usize>,
    memory: &Memory<'_, '_>,
) {
    let lanes = Floats::<S>::LEN;
    let zero = splat(simd, 0.0);
    let one = splat(simd, 1.0);
    for first in part.clone().step_by(BLOCK) {
        let len = BLOCK.min(part.end - first);
        for Instruction { code, operands, result } in instructions {
            let result = streams[*result].at_block(first);
            macro_rules! each {
                ($($name:ident = $position:literal),+ => $formula:expr) => {{
                    $(let $name = streams[operands[$position]].at_block(first);)+
                    for vector in 0..len.div_ceil(lanes) {
                        $(
                            // SAFETY: a line is whole vectors, so this one lies in the rounded block.
                            let $name = unsafe { $name.load(simd, vector * lanes) };
                        )+
                        let value: Floats<S> = $formula;
                        // SAFETY: likewise, and the operands have been copied out, so this is the only reference.
                        value.store_slice(unsafe { result.elements(vector * lanes, lanes) });
                    }
                }};
            }
            match *code {
                Code::MulAdd => each!(a = 0, b = 1, c = 2 => flush(simd, a.mul_add(b, c))),
                Code::Blend => each!(a = 0, b = 1, c = 2, d = 3 => flush(simd, a.mul_add(b, c * d))),
                Code::BlendProduct => {
                    each!(a = 0, b = 1, c = 2, d = 3, e = 4 => flush(simd, a.mul_add(b, c * d * e)))
                }
                Code::RunningMean { keep, take } => {
                    each!(a = 0, b = 1 => flush(simd, a.mul_add(keep, b * take)))
                }
                Code::RunningSquares { keep, take } => {
                    // A saturated unit's gradient would underflow here at every step, so it is dropped first.
                    let least = (f32::MIN_POSITIVE / take.abs()).sqrt();
                    each!(a = 0, b = 1 => {
                        let b = b.abs().simd_lt(least).select(zero, b);
                        flush(simd, a.mul_add(keep, b * b * take))
                    })
                }
                Code::StepOverRoot => {
                    each!(a = 0, b = 1, c = 2, d = 3, e = 4 => flush(simd, (a / (b.sqrt() + c)).mul_add(d, e)))
                }
                Code::Binary(Binary::Add) => each!(a = 0, b = 1 => a + b),
                Code::Binary(Binary::Sub) => each!(a = 0, b = 1 => a - b),
                Code::Binary(Binary::Mul) => each!(a = 0, b = 1 => flush(simd, a * b)),
                Code::Binary(Binary::Div) => each!(a = 0, b = 1 => flush(simd, a / b)),
                Code::Binary(Binary::Min) => each!(a = 0, b = 1 => a.is_nan().select(a, a.min(b))),
                Code::Binary(Binary::Max) => each!(a = 0, b = 1 => a.is_nan().select(a, a.max(b))),
                Code::Binary(Binary::Less) => each!(a = 0, b = 1 => a.simd_lt(b).select(one, zero)),
                Code::Unary(Unary::Copy) => each!(x = 0 => x),
                Code::Unary(Unary::Neg) => each!(x = 0 => -x),
                Code::Unary(Unary::Abs) => each!(x = 0 => x.abs()),
                Code::Unary(Unary::Exp) => each!(x = 0 => flush(simd, math::exp(simd, x))),
                Code::Unary(Unary::Log) => each!(x = 0 => math::ln(simd, x)),
                Code::Unary(Unary::Sqrt) => each!(x = 0 => x.sqrt()),
                Code::Unary(Unary::Sigmoid) => each!(x = 0 => math::sigmoid(simd, x)),
                Code::Unary(Unary::Tanh) => each!(x = 0 => math::tanh(simd, x)),
                Code::Unary(Unary::Swish) => each!(x = 0 => x / (math::exp(simd, -x) + 1.0)),
                Code::Unary(Unary::SwishSlope) => each!(x = 0 => {
                    let s = math::sigmoid(simd, x);
                    (x * s).mul_add(one - s, s)
                }),
                Code::Unary(Unary::LeakyRelu(slope)) => each!(x = 0 => x.simd_gt(0.0).select(x, x * slope)),
                Code::Unary(Unary::LeakySlope(slope)) => {
                    each!(x = 0 => x.simd_gt(0.0).select(one, splat(simd, slope)))
                }
                Code::Unary(Unary::Clip(low, high)) => each!(x = 0 => math::clip(simd, x, low, high)),
                Code::Stretch(place, ref runs) => {
                    // SAFETY: the caller vouches that the result is writable and apart from `place`.
                    let block = unsafe { result.elements(0, len) };
                    stretch(memory.read(place), runs, &memory.feed.extents, first, block);
                }
            }
        }
    }
}

/// Fills `block`, which starts at element `first` of the result, from a broadcast operand.
#[inline(always)]
fn stretch(source: &[f32], runs: &[Run], extents: &[usize], first: usize, mut block: &mut [f32]) {
    let Some((inner, outer)) = runs.split_last() else { return };
    let inner_len = inner.len.resolve(extents);
    let mut line = first / inner_len;
    let mut within = first % inner_len;
    // One short row over and over, such as a normaliser's: what is filled so far is doubled.
    if !inner.repeats && outer.iter().all(|run| run.repeats) && 4 * inner_len <= block.len() {
        block[..inner_len - within].copy_from_slice(&source[within..inner_len]);
        block[inner_len - within..inner_len].copy_from_slice(&source[..within]);
        let mut filled = inner_len;
        while filled < block.len() {
            block.copy_within(..filled.min(block.len() - filled), filled);
            filled *= 2;
        }
        return;
    }
    while !block.is_empty() {
        let mut start = 0;
        let mut stride = if inner.repeats { 1 } else { inner_len };
        let mut rest = line;
        for (depth, run) in outer.iter().enumerate().rev() {
            let len = run.len.resolve(extents);
            let index = if depth == 0 { rest } else { rest % len };
            rest = if depth == 0 { 0 } else { rest / len };
            if !run.repeats {
                start += index * stride;
                stride *= len;
            }
        }
        let (part, later) = block.split_at_mut(block.len().min(inner_len - within));
        if inner.repeats {
            part.fill(source[start]);
        } else {
            part.copy_from_slice(&source[start + within..][..part.len()]);
        }
        block = later;
        line += 1;
        within = 0;
    }
}
