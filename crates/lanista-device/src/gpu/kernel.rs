//! One dispatch as WGSL, with the arguments that are known only when it runs.

use std::fmt::Write;

use lanista_graph::{Binary, Dim, Unary};

use crate::plan::{Fused, Place, Stretch, Term};

const PRELUDE: &str = include_str!("prelude.wgsl");
pub const LANES: usize = 256;
/// Workgroups are numbered across a grid of this width, since one axis may hold no more than 65,535.
pub const GRID_WIDTH: usize = 32768;

/// A part of an executor's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Region {
    /// Whether an index was out of range, that index, and the rows there were. It starts the memory.
    Fault,
    /// Each output's first element, summed over steps.
    Totals,
    Place(Place),
    Noise(usize),
    Scratch,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Start(Region),
    Count(Dim),
    Number(f32),
}

type Count = Box<dyn Fn(&[usize]) -> usize + Send + Sync>;

/// `body` runs for each `i` below `count`: on one thread or, if `grouped`, on all `lane`s of a workgroup.
pub struct Kernel {
    pub count: Count,
    pub grouped: bool,
    pub arguments: Vec<Argument>,
    library: &'static str,
    body: String,
}

impl Kernel {
    pub fn threads(count: Dim) -> Kernel {
        Kernel { grouped: false, ..Kernel::groups(move |extents| count.resolve(extents)) }
    }

    pub fn groups(count: impl Fn(&[usize]) -> usize + Send + Sync + 'static) -> Kernel {
        Kernel {
            count: Box::new(count),
            grouped: true,
            arguments: Vec::new(),
            library: "",
            body: String::new(),
        }
    }

    /// Adds WGSL in which each `#` stands for the next of `arguments`.
    pub fn then(mut self, code: &str, arguments: &[Argument]) -> Kernel {
        assert_eq!(code.matches('#').count(), arguments.len(), "{code}");
        for (piece, argument) in code.split('#').zip(arguments.iter().map(Some).chain([None])) {
            self.body += piece;
            if let Some(&argument) = argument {
                self.arguments.push(argument);
            }
            // The count comes first among the arguments.
            _ = match argument {
                Some(Argument::Number(_)) => {
                    write!(self.body, "bitcast<f32>(arguments[{}])", self.arguments.len())
                }
                Some(_) => write!(self.body, "arguments[{}]", self.arguments.len()),
                None => Ok(()),
            };
        }
        self
    }

    pub fn using(self, library: &'static str) -> Kernel {
        Kernel { library, ..self }
    }

    /// Adds the place of element `i` in `memory`, given each axis's length and stride, outermost first.
    pub fn element(self, start: impl Into<Argument>, axes: &[(Dim, Dim)]) -> Kernel {
        let along = |kernel: Kernel, (axis, (len, stride)): (usize, &(Dim, Dim))| {
            let inner: Vec<Dim> = axes[axis + 1..].iter().map(|(len, _)| *len).collect();
            kernel.then(" + i / # % # * #", &[Dim::product(&inner), *len, *stride].map(Argument::Count))
        };
        let moving = axes.iter().enumerate().filter(|(_, (_, stride))| stride.factor > 0);
        moving.fold(self.then("memory[#", &[start.into()]), along).then("]", &[])
    }

    pub fn fused(fused: &Fused) -> Kernel {
        let mut kernel = Kernel::threads(fused.count);
        for (at, term) in fused.terms.iter().enumerate() {
            kernel = kernel.then(&format!("let t{at} = "), &[]).term(term).then(";\n", &[]);
        }
        let store = |kernel: Kernel, &(at, place): &(usize, Place)| {
            kernel.then(&format!("memory[# + i] = t{at};\n"), &[place.into()])
        };
        fused.stores.iter().fold(kernel, store)
    }

    fn term(self, term: &Term) -> Kernel {
        match *term {
            Term::Number(number) => self.then("#", &[Argument::Number(number)]),
            Term::Load(place, Stretch::Same) => self.then("memory[# + i]", &[place.into()]),
            Term::Load(place, Stretch::Scalar) => self.element(place, &[]),
            Term::Load(place, Stretch::Runs(ref runs)) => {
                let stride = |axis: usize| {
                    let inner: Vec<Dim> =
                        runs[axis + 1..].iter().filter(|run| !run.repeats).map(|run| run.len).collect();
                    if runs[axis].repeats { 0.into() } else { Dim::product(&inner) }
                };
                self.element(
                    place,
                    &(0..runs.len()).map(|axis| (runs[axis].len, stride(axis))).collect::<Vec<_>>(),
                )
            }
            Term::Unary(unary, x) => {
                let (code, numbers) = match unary {
                    Unary::Copy => ("$", vec![]),
                    Unary::Neg => ("-$", vec![]),
                    Unary::Abs => ("abs($)", vec![]),
                    Unary::Exp => ("exp($)", vec![]),
                    Unary::Log => ("log($)", vec![]),
                    Unary::Sqrt => ("sqrt($)", vec![]),
                    Unary::Sigmoid => ("sigmoid($)", vec![]),
                    Unary::Tanh => ("squash($)", vec![]),
                    Unary::Swish => ("$ * sigmoid($)", vec![]),
                    Unary::SwishSlope => ("sigmoid($) * (1.0 + $ * (1.0 - sigmoid($)))", vec![]),
                    Unary::LeakyRelu(slope) => ("select($ * #, $, $ > 0.0)", vec![slope]),
                    Unary::LeakySlope(slope) => ("select(#, 1.0, $ > 0.0)", vec![slope]),
                    Unary::Clip(low, high) => ("unless_nan($, clamp($, #, #))", vec![low, high]),
                };
                let numbers: Vec<Argument> = numbers.into_iter().map(Argument::Number).collect();
                self.then(&code.replace('$', &format!("t{x}")), &numbers)
            }
            Term::Binary(binary, a, b) => {
                let code = match binary {
                    Binary::Add => format!("t{a} + t{b}"),
                    Binary::Sub => format!("t{a} - t{b}"),
                    Binary::Mul => format!("t{a} * t{b}"),
                    Binary::Div => format!("t{a} / t{b}"),
                    Binary::Min => format!("unless_nan(t{a}, min(t{a}, t{b}))"),
                    Binary::Max => format!("unless_nan(t{a}, max(t{a}, t{b}))"),
                    Binary::Less => format!("f32(t{a} < t{b})"),
                };
                self.then(&code, &[])
            }
        }
    }

    pub fn source(&self) -> String {
        let Kernel { library, body, .. } = self;
        let position = if self.grouped { "" } else { " * LANES + lane" };
        format!(
            "const LANES = {LANES}u;\n{PRELUDE}{library}
            @compute @workgroup_size(LANES)
            fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {{
                let i = (group.y * {GRID_WIDTH}u + group.x){position};
                if i < arguments[0] {{ {body} }}
            }}"
        )
    }
}

impl From<Place> for Argument {
    fn from(place: Place) -> Self {
        Argument::Start(Region::Place(place))
    }
}

impl From<Dim> for Argument {
    fn from(count: Dim) -> Self {
        Argument::Count(count)
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Argument::Count(count.into())
    }
}
