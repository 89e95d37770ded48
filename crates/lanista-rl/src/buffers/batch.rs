//! A minibatch as a loss sees it. Asking for an input declares it, together with how to fill it.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use lanista_graph::{Buffer, Dim, Graph, Shape, TraceError, Value};

use super::computation::{Computation, LEARNING_RATE, Output, Piece, Source};
use super::demonstrations::DemonstrationBuffer;
use super::experience::Experience;
use crate::env::Status;
use crate::networks::{EntityLayout, ObservationBatch, Policy, PolicyNetwork, RecurrentState};
use crate::rollout::append_mask;

/// The rows of a sample, from inside a trace.
pub struct Batch<'g, 'b> {
    /// The graph that is being traced.
    pub graph: &'g Graph,
    /// The behaviour's actor, spec and network settings.
    pub network: &'b PolicyNetwork,
    /// One for each step.
    pub rows: Dim,
    sources: &'b RefCell<Vec<(usize, Source)>>,
    demonstrations: Option<Arc<DemonstrationBuffer>>,
    declared: Declared<'g>,
}

/// The inputs that several parts of one loss may ask for.
#[derive(Default)]
struct Declared<'g> {
    observations: OnceCell<ObservationBatch<'g>>,
    next_observations: OnceCell<ObservationBatch<'g>>,
    actions: OnceCell<Value<'g>>,
    sequences: OnceCell<(Dim, Value<'g>)>,
    scheduled: RefCell<Vec<(&'static str, Value<'g>)>>,
}

impl Batch<'_, '_> {
    /// Traces a gradient step. Its outputs become means over the whole minibatch, however that is split.
    pub fn objective(
        name: &'static str,
        network: &PolicyNetwork,
        trace: impl for<'g> FnOnce(&Batch<'g, '_>) -> Vec<Output<'g>>,
    ) -> Result<Computation, TraceError> {
        Batch::trace(name, network, |batch| {
            let outputs = trace(batch).into_iter();
            outputs.map(|output| Output { value: output.value.all_reduce(), ..output }).collect()
        })
    }

    /// Traces a program whose outputs stay as they are.
    pub fn trace(
        name: &'static str,
        network: &PolicyNetwork,
        trace: impl for<'g> FnOnce(&Batch<'g, '_>) -> Vec<Output<'g>>,
    ) -> Result<Computation, TraceError> {
        let graph = Graph::training();
        let sources = RefCell::default();
        let batch = Batch {
            graph: &graph,
            network,
            rows: graph.extent("rows"),
            sources: &sources,
            demonstrations: None,
            declared: Declared::default(),
        };
        let outputs = trace(&batch);
        let values: Vec<Value<'_>> = outputs.iter().map(|output| output.value).collect();
        Ok(Computation {
            name,
            program: graph.finish(&values)?,
            outputs: outputs.iter().map(|output| (output.tag, output.kind)).collect(),
            sources: sources.take(),
        })
    }
}

impl<'g, 'b> Batch<'g, 'b> {
    /// As many rows again, drawn at random from recordings whose sequences are single steps.
    pub(crate) fn drawn_from(&self, demonstrations: Arc<DemonstrationBuffer>) -> Batch<'g, 'b> {
        Batch { demonstrations: Some(demonstrations), declared: Declared::default(), ..*self }
    }

    /// A scalar that each update gives by this name.
    pub fn scheduled(&self, name: &'static str) -> Value<'g> {
        let mut declared = self.declared.scheduled.borrow_mut();
        if let Some(&(_, value)) = declared.iter().find(|(known, _)| *known == name) {
            return value;
        }
        self.sources.borrow_mut().push((self.graph.input_count(), Source::Scheduled(name)));
        let value = self.graph.input(name, Shape::default());
        declared.push((name, value));
        value
    }

    /// The scheduled learning rate.
    pub fn learning_rate(&self) -> Value<'g> {
        self.scheduled(LEARNING_RATE)
    }

    /// Registers how to fill the inputs from `first_input` on.
    pub(crate) fn feed(
        &self,
        first_input: usize,
        append: impl Fn(&Piece<'_>, &mut [Buffer]) + Send + Sync + 'static,
    ) {
        let source = match &self.demonstrations {
            Some(recorded) => Source::Demonstrations(recorded.clone(), Box::new(append)),
            None => Source::Sample(Box::new(append)),
        };
        self.sources.borrow_mut().push((first_input, source));
    }

    /// An input to which each sequence appends its part.
    pub fn input(
        &self,
        name: &str,
        shape: impl Into<Shape>,
        append: impl Fn(&Piece<'_>, &mut Buffer) + Send + Sync + 'static,
    ) -> Value<'g> {
        self.feed(self.graph.input_count(), move |piece, inputs| append(piece, &mut inputs[0]));
        self.graph.input(name, shape)
    }

    /// An estimate that has `width` numbers for each step. If an experience lacks it, the run fails and names it.
    pub fn estimate(&self, name: &'static str, width: usize) -> Value<'g> {
        self.input(name, Shape::rows(self.rows, &[width]), move |piece, input| {
            let range = piece.steps.start * width..piece.steps.end * width;
            input.extend_from_slice(piece.experience.estimate(name).get(range).unwrap_or_default());
        })
    }

    /// The observations at which the actions were chosen.
    pub fn observations(&self) -> &ObservationBatch<'g> {
        self.declared.observations.get_or_init(|| self.declare_observations(0, EntityLayout::Packed))
    }

    /// The observations that the actions led to.
    pub fn next_observations(&self) -> &ObservationBatch<'g> {
        self.declared.next_observations.get_or_init(|| self.declare_observations(1, EntityLayout::Packed))
    }

    pub(crate) fn declare_observations(&self, ahead: usize, layout: EntityLayout) -> ObservationBatch<'g> {
        let first_input = self.graph.input_count();
        let (observations, feed) =
            ObservationBatch::declare(self.graph, &self.network.spec, self.rows, layout);
        self.feed(first_input, move |piece, inputs| {
            feed.append(inputs, &piece.experience.trajectory.observations, piece.rows_ahead(ahead));
        });
        observations
    }

    /// The actions that were taken.
    pub fn actions(&self) -> Value<'g> {
        let action = || self.per_action_column("actions", |experience| &experience.trajectory.actions);
        *self.declared.actions.get_or_init(action)
    }

    /// The log-probability that each column of each action had when it was taken.
    pub fn log_probabilities(&self) -> Value<'g> {
        self.per_action_column("log-probabilities", |experience| &experience.trajectory.log_probabilities)
    }

    /// What the actor makes of the observations now, with their masks and from its stored memory.
    pub fn policy(&self) -> Policy<'g> {
        let observations = self.observations();
        let allowed = self.allowed(0);
        let state = self.recurrent_state(|experience| &experience.trajectory.memories, 0, 1);
        self.network.actor.forward(observations, allowed, state)
    }

    /// One at the last step of a trajectory whose ending `counts`, and zero elsewhere.
    pub fn ends(&self, counts: fn(Status) -> bool) -> Value<'g> {
        self.input("ends", Shape::rows(self.rows, &[1]), move |piece, input| {
            let trajectory = &piece.experience.trajectory;
            for step in piece.steps.clone() {
                input.push((step + 1 == trajectory.steps() && counts(trajectory.ending)).into());
            }
        })
    }

    /// The number of sequences, and the one that each row belongs to.
    pub fn sequences(&self) -> (Dim, Value<'g>) {
        let append =
            |piece: &Piece<'_>, input: &mut Buffer| input.grow(piece.steps.len()).fill(piece.number as f32);
        let declare = || (self.graph.extent("sequences"), self.input("sequence", [self.rows], append));
        *self.declared.sequences.get_or_init(declare)
    }

    /// The memory that each sequence starts from, or zeros where none is stored.
    ///
    /// For each sequence, `field` holds `stored` memories side by side, of which this is the one at `position`.
    pub fn recurrent_state(
        &self,
        field: fn(&Experience) -> &[f32],
        position: usize,
        stored: usize,
    ) -> RecurrentState<'g> {
        let size = self.network.settings.memory_size();
        if size == 0 {
            return RecurrentState::None;
        }
        let length = self.network.settings.sequence_length();
        let (sequences, sequence) = self.sequences();
        let memory = self.input("memory", Shape::rows(sequences, &[size]), move |piece, input| {
            let start = (piece.steps.start / length * stored + position) * size;
            match field(piece.experience).get(start..start + size) {
                Some(memory) => input.extend_from_slice(memory),
                None => input.grow(size).fill(0.0),
            }
        });
        RecurrentState::Sequences { memory, sequence }
    }

    /// Starts every sequence from a memory of zeros.
    pub fn blank_state(&self) -> RecurrentState<'g> {
        self.recurrent_state(|_| &[], 0, 1)
    }

    fn per_action_column(&self, name: &str, field: fn(&Experience) -> &[f32]) -> Value<'g> {
        let columns = self.network.spec.actions.columns();
        self.input(name, Shape::rows(self.rows, &[columns]), move |piece, input| {
            let range = piece.steps.start * columns..piece.steps.end * columns;
            input.extend_from_slice(field(piece.experience).get(range).unwrap_or_default());
        })
    }

    /// The masks of the observations so many steps later, or `None` without discrete actions.
    pub(crate) fn allowed(&self, ahead: usize) -> Option<Value<'g>> {
        let choices = self.network.spec.actions.choices();
        let append = move |piece: &Piece<'_>, input: &mut Buffer| {
            let rows = piece.rows_ahead(ahead);
            append_mask(
                &piece.experience.trajectory.allowed[rows.start * choices..rows.end * choices],
                input,
            );
        };
        (choices > 0).then(|| self.input("allowed", Shape::rows(self.rows, &[choices]), append))
    }
}
