//! Joins graphs to stored experience: a loss declares the inputs it needs together with how to fill them.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use lanista_device::Executor;
use lanista_graph::{Buffer, Dim, Graph, NoiseKey, Program, Shape, TraceError, Value};

use crate::networks::{Entities, Recall, Seen};
use crate::{Experience, Model, Span, Status, Store};

/// The numbers that change from one update to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Knobs {
    pub learning_rate: f32,
    pub epsilon: f32,
    pub beta: f32,
    pub advantage_mean: f32,
    pub advantage_deviation: f32,
}

/// One minibatch, or one replica's share of it.
#[derive(Clone, Copy)]
pub struct Sample<'s> {
    pub experiences: &'s [Arc<Experience>],
    pub spans: &'s [Span],
    pub knobs: Knobs,
    pub key: NoiseKey,
    /// The rows of the minibatch that come before these.
    pub first_row: usize,
}

impl Sample<'_> {
    pub fn rows(&self) -> usize {
        self.spans.iter().map(|span| span.len as usize).sum()
    }
}

/// One sequence of a sample.
pub(crate) struct Piece<'p> {
    pub experience: &'p Experience,
    pub steps: Range<usize>,
    /// Its position among the sample's sequences.
    pub number: usize,
    pub rows_before: usize,
}

impl Piece<'_> {
    /// The piece's part of a field that has `width` elements for each step.
    pub fn of<'f, T>(&self, field: &'f [T], width: usize) -> &'f [T] {
        &field[self.steps.start * width..self.steps.end * width]
    }
}

type Append = Box<dyn Fn(&Piece<'_>, &mut [Buffer]) + Send + Sync>;

struct Feed {
    first_input: usize,
    /// If given, the pieces are single steps drawn from here, one for each row of the sample.
    drawn_from: Option<Arc<Store>>,
    append: Append,
}

/// A program over samples.
pub struct Computation {
    /// What a failure is called.
    pub name: &'static str,
    pub program: Program,
    /// The statistic that each output is.
    pub tags: Vec<&'static str>,
    feeds: Vec<Feed>,
}

/// What a trace returns: each output with its tag.
pub(crate) type Outputs<'g> = Vec<(&'static str, Value<'g>)>;

impl Computation {
    /// A gradient step. Its outputs are means over the whole minibatch, however that is split.
    pub(crate) fn objective(
        name: &'static str,
        model: &Model,
        trace: impl for<'g> FnOnce(&Batch<'g, '_>) -> Outputs<'g>,
    ) -> Result<Computation, TraceError> {
        Computation::trace(name, model, |batch| {
            trace(batch).into_iter().map(|(tag, own)| (tag, own.all_reduce())).collect()
        })
    }

    pub(crate) fn trace(
        name: &'static str,
        model: &Model,
        trace: impl for<'g> FnOnce(&Batch<'g, '_>) -> Outputs<'g>,
    ) -> Result<Computation, TraceError> {
        let (graph, feeds) = (Graph::training(), RefCell::new(Vec::new()));
        let knobs = graph.input("knobs", [5]);
        let batch = Batch {
            graph: &graph,
            model,
            rows: graph.extent("rows"),
            knobs,
            feeds: &feeds,
            drawn_from: None,
            cache: Default::default(),
        };
        let (tags, outputs): (Vec<_>, Vec<_>) = trace(&batch).into_iter().unzip();
        Ok(Computation { name, program: graph.finish(&outputs)?, tags, feeds: feeds.take() })
    }

    /// Fills the inputs of an executor of this program, and keys its noise.
    pub fn load(&self, executor: &mut Executor, sample: Sample<'_>) {
        executor.seed(sample.key.named(self.name), sample.first_row);
        let inputs = executor.empty_inputs();
        let Knobs { learning_rate, epsilon, beta, advantage_mean, advantage_deviation } = sample.knobs;
        inputs[0].set(&[learning_rate, epsilon, beta, advantage_mean, advantage_deviation]);
        for Feed { first_input, drawn_from, append } in &self.feeds {
            let (mut number, mut rows_before) = (0, 0);
            let mut add = |experiences: &[Arc<Experience>], span: Span| {
                let (experience, steps) = (
                    &*experiences[span.experience as usize],
                    span.start as usize..(span.start + span.len) as usize,
                );
                append(&Piece { experience, steps, number, rows_before }, &mut inputs[*first_input..]);
                (number, rows_before) = (number + 1, rows_before + span.len as usize);
            };
            match drawn_from {
                None => sample.spans.iter().for_each(|&span| add(sample.experiences, span)),
                Some(store) => {
                    let key = sample.key.named("drawn");
                    (0..sample.rows())
                        .for_each(|row| add(store.experiences(), store.draw(key, sample.first_row + row)));
                }
            }
        }
    }
}

/// The rows of a sample, as seen from inside a trace.
pub(crate) struct Batch<'g, 'b> {
    pub graph: &'g Graph,
    pub model: &'b Model,
    pub rows: Dim,
    knobs: Value<'g>,
    feeds: &'b RefCell<Vec<Feed>>,
    drawn_from: Option<Arc<Store>>,
    cache: Cache<'g>,
}

/// The inputs that several parts of one loss may ask for.
#[derive(Default)]
struct Cache<'g> {
    seen: [OnceCell<Seen<'g>>; 2],
    actions: OnceCell<Value<'g>>,
    sequence: OnceCell<(Dim, Value<'g>)>,
}

impl<'g, 'b> Batch<'g, 'b> {
    /// As many rows again, drawn at random from the single steps of `store`.
    pub fn drawn_from(&self, store: Arc<Store>) -> Batch<'g, 'b> {
        Batch { drawn_from: Some(store), cache: Cache::default(), ..*self }
    }

    pub fn learning_rate(&self) -> Value<'g> {
        self.knob(0)
    }

    pub fn epsilon(&self) -> Value<'g> {
        self.knob(1)
    }

    pub fn beta(&self) -> Value<'g> {
        self.knob(2)
    }

    /// Standardised over the whole buffer.
    pub fn advantages(&self) -> Value<'g> {
        (self.stored("advantages", 1, |experience| &experience.advantages) - self.knob(3))
            / (self.knob(4) + 1e-10)
    }

    fn knob(&self, position: usize) -> Value<'g> {
        self.knobs.columns(position, 1).reshape(Shape::default())
    }

    /// Registers how to fill the inputs from `first_input` on.
    pub fn feed(
        &self,
        first_input: usize,
        append: impl Fn(&Piece<'_>, &mut [Buffer]) + Send + Sync + 'static,
    ) {
        self.feeds.borrow_mut().push(Feed {
            first_input,
            drawn_from: self.drawn_from.clone(),
            append: Box::new(append),
        });
    }

    pub fn input(
        &self,
        name: &str,
        shape: impl Into<Shape>,
        append: impl Fn(&Piece<'_>, &mut Buffer) + Send + Sync + 'static,
    ) -> Value<'g> {
        self.feed(self.graph.input_count(), move |piece, inputs| append(piece, &mut inputs[0]));
        self.graph.input(name, shape)
    }

    /// A field that has `width` numbers for each step.
    pub fn stored(&self, name: &str, width: usize, field: fn(&Experience) -> &[f32]) -> Value<'g> {
        self.input(name, Shape::rows(self.rows, &[width]), move |piece, input| {
            input.extend_from_slice(piece.of(field(piece.experience), width))
        })
    }

    /// The observations at which the actions were chosen.
    pub fn seen(&self) -> &Seen<'g> {
        self.cache.seen[0].get_or_init(|| self.observations(0, Entities::Packed))
    }

    /// The observations that the actions led to.
    pub fn seen_next(&self) -> &Seen<'g> {
        self.cache.seen[1].get_or_init(|| self.observations(1, Entities::Packed))
    }

    pub fn observations(&self, ahead: usize, entities: Entities) -> Seen<'g> {
        let first_input = self.graph.input_count();
        let (seen, feed) = Seen::declare(self.graph, &self.model.spec, self.rows, entities);
        self.feed(first_input, move |Piece { experience, steps, .. }, inputs| {
            feed.append(inputs, &experience.trajectory.observations, steps.start + ahead..steps.end + ahead);
        });
        seen
    }

    pub fn actions(&self) -> Value<'g> {
        let columns = self.model.spec.actions.columns();
        *self
            .cache
            .actions
            .get_or_init(|| self.stored("actions", columns, |experience| &experience.trajectory.actions))
    }

    /// `None` without discrete actions.
    pub fn allowed(&self) -> Option<Value<'g>> {
        let choices = self.model.spec.actions.choices();
        let append = move |piece: &Piece<'_>, input: &mut Buffer| {
            append_mask(piece.of(&piece.experience.trajectory.allowed, choices), input)
        };
        (choices > 0).then(|| self.input("allowed", Shape::rows(self.rows, &[choices]), append))
    }

    /// One at the last step of a trajectory whose ending `counts`, and zero elsewhere.
    pub fn ends(&self, counts: fn(Status) -> bool) -> Value<'g> {
        self.input("ends", Shape::rows(self.rows, &[1]), move |Piece { experience, steps, .. }, input| {
            let trajectory = &experience.trajectory;
            steps.clone().for_each(|step| {
                input.push((step + 1 == trajectory.steps() && counts(trajectory.ending)).into())
            });
        })
    }

    /// The number of sequences, and the one that each row belongs to.
    pub fn sequences(&self) -> (Dim, Value<'g>) {
        let append =
            |piece: &Piece<'_>, input: &mut Buffer| input.grow(piece.steps.len()).fill(piece.number as f32);
        *self
            .cache
            .sequence
            .get_or_init(|| (self.graph.extent("sequences"), self.input("sequence", [self.rows], append)))
    }

    /// The memory that each sequence starts from: the one at `position` of the `stored` side by side in
    /// `field`. A sequence for which nothing is stored starts from zeros.
    pub fn recall(&self, field: fn(&Experience) -> &[f32], position: usize, stored: usize) -> Recall<'g> {
        let (size, length) = (self.model.settings.memory_size(), self.model.settings.sequence_length());
        if size == 0 {
            return Recall::Nothing;
        }
        let (sequences, sequence) = self.sequences();
        let memory = self.input("memory", Shape::rows(sequences, &[size]), move |piece, input| {
            let start = (piece.steps.start / length * stored + position) * size;
            match field(piece.experience).get(start..start + size) {
                Some(memory) => input.extend_from_slice(memory),
                None => input.grow(size).fill(0.0),
            }
        });
        Recall::Sequences { memory, sequence }
    }

    pub fn actor_recall(&self) -> Recall<'g> {
        self.recall(|experience| &experience.trajectory.memories, 0, 1)
    }

    pub fn blank_recall(&self) -> Recall<'g> {
        self.recall(|_| &[], 0, 1)
    }
}

pub(crate) fn append_mask(allowed: &[bool], input: &mut Buffer) {
    input.grow(allowed.len()).iter_mut().zip(allowed).for_each(|(x, &allowed)| *x = allowed.into());
}
