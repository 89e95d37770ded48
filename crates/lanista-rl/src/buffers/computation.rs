//! A traced program, with the means to fill its inputs from a buffer.

use std::ops::Range;
use std::sync::Arc;

use lanista_device::Executor;
use lanista_graph::{Buffer, NoiseKey, Program, Value};

use super::demonstrations::DemonstrationBuffer;
use super::experience::{Experience, Experiences, Span};

/// The name of the scheduled hyperparameter that every algorithm has.
pub const LEARNING_RATE: &str = "learning rate";

/// The numbers that change from one update to the next, by name.
pub type Scheduled = Vec<(&'static str, f32)>;

/// The minibatches of an update.
#[derive(Clone, Copy)]
pub struct Minibatches<'m> {
    /// The buffer.
    pub experiences: &'m dyn Experiences,
    /// The sequences of all minibatches, one after another.
    pub spans: &'m [Span],
    /// The sequences in each minibatch.
    pub size: usize,
    /// A value for each scheduled hyperparameter that the losses read.
    pub scheduled: &'m [(&'static str, f32)],
    /// Keys the noise that the losses draw.
    pub key: NoiseKey,
}

/// One minibatch, or a share of one.
#[derive(Clone, Copy)]
pub struct Sample<'s> {
    /// The buffer.
    pub experiences: &'s dyn Experiences,
    /// Its sequences.
    pub spans: &'s [Span],
    /// As in [`Minibatches`].
    pub scheduled: &'s [(&'static str, f32)],
    /// Keys the noise of the whole minibatch.
    pub key: NoiseKey,
    /// The rows of the minibatch that come before these.
    pub first_row: usize,
}

impl Sample<'_> {
    /// Its steps.
    pub fn rows(&self) -> usize {
        self.spans.iter().map(|span| span.len as usize).sum()
    }
}

/// One sequence of a sample, while inputs are filled from it.
pub struct Piece<'p> {
    /// What it is a part of.
    pub experience: &'p Experience,
    /// Its steps there.
    pub steps: Range<usize>,
    /// Its position among the sample's sequences.
    pub number: usize,
    /// The sample's rows that come before it.
    pub rows_before: usize,
}

impl Piece<'_> {
    /// The piece's part of a field that has `width` elements for each step.
    pub fn of<'f, T>(&self, field: &'f [T], width: usize) -> &'f [T] {
        &field[self.steps.start * width..self.steps.end * width]
    }

    /// The rows of the observations so many steps later, or as much later as the trajectory goes.
    pub fn rows_ahead(&self, steps: usize) -> Range<usize> {
        let shift = steps.min(self.experience.trajectory.steps() + 1 - self.steps.end);
        self.steps.start + shift..self.steps.end + shift
    }
}

/// What an output means for the update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputKind {
    /// If it is not finite, the update is undone.
    Loss,
    /// It is only shown, whatever its value.
    Metric,
}

/// What a trace returns.
#[derive(Clone, Copy)]
pub struct Output<'g> {
    pub(super) tag: &'static str,
    pub(super) kind: OutputKind,
    pub(super) value: Value<'g>,
}

impl<'g> Output<'g> {
    /// A loss, shown under this TensorBoard tag.
    pub fn loss(tag: &'static str, value: Value<'g>) -> Output<'g> {
        Output { tag, kind: OutputKind::Loss, value }
    }

    /// A metric, shown under this TensorBoard tag.
    pub fn metric(tag: &'static str, value: Value<'g>) -> Output<'g> {
        Output { tag, kind: OutputKind::Metric, value }
    }
}

pub(super) type Append = Box<dyn Fn(&Piece<'_>, &mut [Buffer]) + Send + Sync>;

/// How some inputs are filled.
pub(super) enum Source {
    Scheduled(&'static str),
    Sample(Append),
    /// Single steps drawn from recordings, one for each row of the sample.
    Demonstrations(Arc<DemonstrationBuffer>, Append),
}

/// A program over samples. [`Batch::trace`](super::Batch::trace) and [`Batch::objective`](super::Batch::objective)
/// make one.
pub struct Computation {
    /// Keys its noise, so no two of a behaviour should share one.
    pub name: &'static str,
    /// What it computes and assigns.
    pub program: Program,
    /// The tag and kind of each output.
    pub outputs: Vec<(&'static str, OutputKind)>,
    /// Each with the position of the first input that it fills.
    pub(super) sources: Vec<(usize, Source)>,
}

impl Computation {
    /// Fills the inputs of an executor of this program, and keys its noise.
    ///
    /// A scheduled hyperparameter that the sample lacks stays empty, so the run fails and names it.
    pub fn load(&self, executor: &mut Executor, sample: Sample<'_>) {
        executor.seed(sample.key.named(self.name), sample.first_row);
        let inputs = executor.empty_inputs();
        for (first_input, source) in &self.sources {
            let inputs = &mut inputs[*first_input..];
            match source {
                Source::Scheduled(name) => {
                    if let Some(&(_, value)) = sample.scheduled.iter().find(|(given, _)| given == name) {
                        inputs[0].push(value);
                    }
                }
                Source::Sample(append) => {
                    fill(inputs, append, sample.experiences, sample.spans.iter().copied())
                }
                Source::Demonstrations(recorded, append) => {
                    let key = sample.key.named("drawn");
                    let spans = (0..sample.rows()).map(|row| recorded.draw(key, sample.first_row + row));
                    fill(inputs, append, recorded.sequences(), spans);
                }
            }
        }
    }
}

fn fill(
    inputs: &mut [Buffer],
    append: &Append,
    experiences: &dyn Experiences,
    spans: impl Iterator<Item = Span>,
) {
    let mut rows_before = 0;
    for (number, span) in spans.enumerate() {
        let steps = span.start as usize..(span.start + span.len) as usize;
        append(&Piece { experience: experiences.get(span.experience), steps, number, rows_before }, inputs);
        rows_before += span.len as usize;
    }
}
