//! Adds REINFORCE (Williams, 1992) from outside `lanista-rl`, and teaches it a built-in game.
//!
//! ```sh
//! cargo run -p lanista-games --example reinforce
//! ```

use std::sync::Arc;

use lanista_games::{Line, Playground};
use lanista_graph::{Adam, Weights};
use lanista_rl::algorithms::ppo::{WhenFull, lambda_returns};
use lanista_rl::algorithms::{
    Algorithm, Counters, Networks, POLICY_LOSS, Placed, Trainer, TrainerSetup, Update, UpdateRequest,
    UpdateSchedule,
};
use lanista_rl::buffers::{
    Batch, Experience, LEARNING_RATE, Minibatches, Output, RolloutBuffer, Scheduled, Sequences,
};
use lanista_rl::env::SensorKind;
use lanista_rl::networks::{ModelBuilder, PolicyNetwork};
use lanista_rl::rollout::{RolloutNeeds, Trajectory};
use lanista_rl::run::{Fresh, Observer, RunOptions, Summary};
use lanista_rl::settings::{AlgorithmSettings, Settings};
use lanista_rl::statistics::CUMULATIVE_REWARD;
use lanista_rl::{Error, Run};

const STEPS_PER_UPDATE: usize = 256;
const STEP_SIZE: f32 = 3e-3;
const GAMMA: f64 = 0.99;

/// The name under which each step's discounted return is stored.
const RETURNS: &str = "returns";
/// The name under which each update gives the mean of those returns.
const BASELINE: &str = "baseline";

/// What it needs, and when it learns.
#[derive(Debug)]
struct Reinforce;

impl Algorithm for Reinforce {
    fn name(&self) -> &'static str {
        "reinforce"
    }

    fn batch_size(&self) -> usize {
        STEPS_PER_UPDATE
    }

    fn buffer_size(&self) -> usize {
        STEPS_PER_UPDATE
    }

    fn learning_rate(&self) -> f64 {
        STEP_SIZE.into()
    }

    fn rollout_needs(&self) -> RolloutNeeds {
        RolloutNeeds::default()
    }

    fn networks(&self, builder: &mut ModelBuilder<'_>, _: &PolicyNetwork) -> Arc<dyn Networks> {
        Arc::new(Optimizer(builder.adam("actor", &["actor"])))
    }

    fn schedule(&self, _: &Counters, buffer: &Sequences) -> Box<dyn UpdateSchedule> {
        Box::new(WhenFull::new(STEPS_PER_UPDATE, buffer))
    }
}

/// Its loss. There is no critic, so the actor's optimiser is all that it adds to the model.
#[derive(Debug)]
struct Optimizer(Adam);

impl Networks for Optimizer {
    fn trainer(self: Arc<Self>, setup: &mut TrainerSetup<'_>) -> Result<Box<dyn Trainer>, Error> {
        let objective = Batch::objective("reinforce", setup.policy, |batch| {
            let log_probability = batch.policy().log_probabilities(batch.actions()).sum(1);
            let advantage = batch.estimate(RETURNS, 1) - batch.scheduled(BASELINE);
            let loss = -(log_probability * advantage).mean_all();
            self.0.minimize(loss, batch.learning_rate());
            vec![Output::loss(POLICY_LOSS, loss)]
        })?;
        let stored = std::mem::take(&mut setup.buffer);
        Ok(Box::new(ReinforceTrainer {
            buffer: RolloutBuffer::new(setup.policy.settings.sequence_length(), stored),
            objective: setup.placement.place(vec![objective])?,
        }))
    }
}

/// Its buffer and its update.
struct ReinforceTrainer {
    buffer: RolloutBuffer,
    objective: Placed,
}

impl Trainer for ReinforceTrainer {
    fn add(&mut self, trajectory: Trajectory, _: &mut Weights) -> Result<(), Error> {
        // Without values, and with a λ of one, these are the plain discounted sums.
        let returns = lambda_returns(&trajectory.rewards, &[], GAMMA, 1.0);
        let mut experience = Experience::from(trajectory);
        experience.set_estimate(RETURNS, returns);
        self.buffer.push(experience);
        Ok(())
    }

    /// One gradient step, on everything played since the last.
    fn update(&mut self, request: UpdateRequest, update: &mut dyn Update) -> Result<(), Error> {
        let spans = self.buffer.sequences().spans();
        let minibatches = Minibatches {
            experiences: self.buffer.sequences(),
            spans: &spans,
            size: spans.len(),
            scheduled: &self.scheduled(request.step),
            key: request.key,
        };
        let outcome = update.train(self.objective, minibatches);
        self.buffer.clear();
        outcome
    }

    fn buffer(&self) -> &Sequences {
        self.buffer.sequences()
    }

    fn scheduled(&self, _step: u64) -> Scheduled {
        let (mean, _) = self.buffer.mean_and_deviation(RETURNS);
        vec![(LEARNING_RATE, STEP_SIZE), (BASELINE, mean as f32)]
    }
}

/// Prints and keeps the mean return of each summary.
struct Curve(Vec<f64>);

impl Observer for Curve {
    fn summary(&mut self, summary: &Summary<'_>) {
        if let Some(returns) = summary.statistics.get(CUMULATIVE_REWARD) {
            println!("step {:5}: mean return {:5.2}", summary.step, returns.mean());
            self.0.push(returns.mean());
        }
    }
}

fn train(seed: u64) -> Result<Curve, Error> {
    let settings = Settings {
        algorithm: AlgorithmSettings::Custom(Arc::new(Reinforce)),
        max_steps: 10_000,
        summary_freq: 500,
        // Returns need whole episodes, since nothing estimates what comes after a cut.
        time_horizon: 1000,
        ..Settings::default()
    };
    let mut game = Playground::new(seed).with(4, Line::new(&[SensorKind::Vector { len: 1 }], 0, 1));
    let mut curve = Curve(Vec::new());
    Run::new(RunOptions::default())?.complete(&mut game, &mut Fresh { settings, seed }, &mut curve)?;
    Ok(curve)
}

fn main() -> Result<(), Error> {
    train(1)?;
    Ok(())
}

#[test]
fn it_learns_to_walk_to_the_goal() {
    for seed in 1..=5 {
        let Curve(returns) = train(seed).unwrap();
        assert!(returns[0] < 0.7 && returns[returns.len() - 1] > 0.95, "seed {seed}: {returns:?}");
    }
}
