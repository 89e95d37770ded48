//! Wraps a built-in algorithm in a custom one, so that a test can act from inside its updates.

use std::sync::Arc;

use lanista_graph::Weights;
use lanista_rl::Error;
use lanista_rl::algorithms::{
    Algorithm, Counters, Networks, Placed, Trainer, TrainerSetup, Update, UpdateRequest, UpdateSchedule,
};
use lanista_rl::buffers::{Batch, Experience, Experiences, Minibatches, Output, Scheduled, Sequences};
use lanista_rl::networks::{ModelBuilder, PolicyNetwork};
use lanista_rl::rollout::{RolloutNeeds, Trajectory};
use lanista_rl::settings::{AlgorithmSettings, Settings};

/// The tag of the metrics that are always NaN, with [`Spy::adds_nan_metrics`].
pub const NAN_METRICS: [&str; 2] = ["Spy/Traced", "Spy/Reported"];

#[derive(Clone)]
pub struct Spy {
    /// Called with the update's step, whenever a gradient step reads from the buffer.
    pub on_read: Arc<dyn Fn(u64) + Send + Sync>,
    pub adds_nan_metrics: bool,
    /// Hides the learnt reward signals and cloning from the algorithm, so that nothing takes them.
    pub leaves_extras: bool,
}

impl Default for Spy {
    fn default() -> Spy {
        Spy { on_read: Arc::new(|_| {}), adds_nan_metrics: false, leaves_extras: false }
    }
}

impl std::fmt::Debug for Spy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Spy")
    }
}

impl Spy {
    pub fn on(self, settings: &Settings) -> Settings {
        let spied = Spied { inner: settings.algorithm.clone(), spy: self };
        Settings { algorithm: AlgorithmSettings::Custom(Arc::new(spied)), ..settings.clone() }
    }
}

#[derive(Debug)]
struct Spied<T> {
    inner: T,
    spy: Spy,
}

impl Algorithm for Spied<AlgorithmSettings> {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    fn batch_size(&self) -> usize {
        self.inner.batch_size()
    }

    fn buffer_size(&self) -> usize {
        self.inner.buffer_size()
    }

    fn learning_rate(&self) -> f64 {
        self.inner.learning_rate()
    }

    fn rollout_needs(&self) -> RolloutNeeds {
        self.inner.rollout_needs()
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, policy: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(Spied { inner: self.inner.networks(builder, policy), spy: self.spy.clone() })
    }

    fn schedule(&self, counters: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        self.inner.schedule(counters, buffer)
    }

    fn saves_replay_buffer(&self) -> Option<bool> {
        self.inner.saves_replay_buffer()
    }
}

impl Networks for Spied<Arc<dyn Networks>> {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let mut hidden_objectives = Vec::new();
        let mut hidden_cloner = None;
        if self.spy.leaves_extras {
            hidden_objectives = std::mem::take(&mut setup.reward_objectives);
            hidden_cloner = setup.cloner.take();
        }
        let inner = self.inner.clone().trainer(setup)?;
        setup.reward_objectives = hidden_objectives;
        setup.cloner = hidden_cloner;

        let mut nan_metric = None;
        if self.spy.adds_nan_metrics {
            let objective = Batch::objective("spy", setup.policy, |batch| {
                vec![Output::metric(NAN_METRICS[0], (batch.actions() * f32::NAN).mean_all())]
            })?;
            nan_metric = Some(setup.placement.place(vec![objective])?);
        }
        Ok(Box::new(SpiedTrainer { inner, spy: self.spy.clone(), nan_metric }))
    }
}

struct SpiedTrainer {
    inner: Box<dyn Trainer>,
    spy: Spy,
    nan_metric: Option<Placed>,
}

impl Trainer for SpiedTrainer {
    fn add(&mut self, trajectory: Trajectory, weights: &mut Weights) -> Result<(), Error> {
        self.inner.add(trajectory, weights)
    }

    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        let on_read = &|| (self.spy.on_read)(request.step);
        self.inner.update(request, &mut SpiedUpdate { inner: update, on_read, nan_metric: self.nan_metric })
    }

    fn buffer(&self) -> &Sequences {
        self.inner.buffer()
    }

    fn scheduled(&self, step: u64) -> Scheduled {
        self.inner.scheduled(step)
    }
}

struct SpiedUpdate<'u> {
    inner: &'u mut dyn Update,
    on_read: &'u (dyn Fn() + Sync),
    nan_metric: Option<Placed>,
}

impl Update for SpiedUpdate<'_> {
    fn train(&mut self, objectives: Placed, minibatches: Minibatches<'_>) -> Result<(), Error> {
        let experiences = &SpiedBuffer { inner: minibatches.experiences, on_read: self.on_read };
        self.inner.train(objectives, Minibatches { experiences, ..minibatches })?;
        if let Some(metric) = self.nan_metric {
            self.inner.train(metric, minibatches)?;
            self.inner.report(NAN_METRICS[1], f64::NAN);
        }
        Ok(())
    }

    fn report(&mut self, tag: &'static str, value: f64) {
        self.inner.report(tag, value);
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.inner.commit()
    }

    fn publish_policy(&mut self) -> Result<(), Error> {
        self.inner.publish_policy()
    }
}

struct SpiedBuffer<'b> {
    inner: &'b dyn Experiences,
    on_read: &'b (dyn Fn() + Sync),
}

impl Experiences for SpiedBuffer<'_> {
    fn get(&self, position: u32) -> &Experience {
        (self.on_read)();
        self.inner.get(position)
    }
}
