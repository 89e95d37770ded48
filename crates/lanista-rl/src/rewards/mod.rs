//! Reward signals: the game's own reward, and the learnt ones that can join it.

mod curiosity;
mod gail;
mod rnd;
pub(crate) mod settings;

use std::sync::Arc;

use lanista_graph::{Value, Weights};

use self::curiosity::Curiosity;
use self::gail::Gail;
use self::rnd::Rnd;
use self::settings::RewardSignals;
use crate::buffers::{Batch, Computation, DemonstrationBuffer, Recordings};
use crate::error::Error;
use crate::networks::{ModelBuilder, PolicyNetwork};

/// One source of reward. A critic has a column for each.
#[derive(Debug)]
pub struct Signal {
    /// Its key under `reward_signals`.
    pub name: &'static str,
    /// Its discount.
    pub gamma: f64,
    strength: f32,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Extrinsic,
    Curiosity(Box<Curiosity>),
    Rnd(Box<Rnd>),
    Gail(Box<Gail>),
}

impl Signal {
    /// Declares the networks of every signal in use.
    pub(crate) fn all(builder: &mut ModelBuilder<'_>, settings: &RewardSignals) -> Arc<[Signal]> {
        let sources = [
            settings.extrinsic.as_ref().map(|_| Source::Extrinsic),
            settings.curiosity.as_ref().map(|own| Source::Curiosity(Curiosity::new(builder, own).into())),
            settings.rnd.as_ref().map(|own| Source::Rnd(Rnd::new(builder, own).into())),
            settings.gail.as_ref().map(|own| Source::Gail(Gail::new(builder, own).into())),
        ];
        let pairs = settings.in_use().zip(sources.into_iter().flatten());
        pairs
            .map(|(own, source)| Signal {
                name: own.name,
                gamma: own.gamma,
                strength: own.strength as f32,
                source,
            })
            .collect()
    }

    /// The TensorBoard tag of this signal's statistic that is called `what`.
    pub fn tag(&self, what: &str) -> String {
        let (initial, rest) = self.name.split_at(1);
        format!("Policy/{}{rest} {what}", initial.to_uppercase())
    }

    /// Novelty does not stop at the end of an episode, so these signals always bootstrap.
    pub fn outlives_episodes(&self) -> bool {
        matches!(self.source, Source::Curiosity(_) | Source::Rnd(_))
    }

    /// Each row's reward, `[rows, 1]`, times the signal's strength.
    pub fn reward<'g>(&self, batch: &Batch<'g, '_>) -> Value<'g> {
        let reward = match &self.source {
            Source::Extrinsic => extrinsic_reward(batch),
            Source::Curiosity(curiosity) => curiosity.reward(batch, self.strength),
            Source::Rnd(rnd) => rnd.reward(batch),
            Source::Gail(gail) => gail.reward(batch),
        };
        reward * self.strength
    }

    /// The gradient step of a learnt signal. GAIL also sets its normaliser in `weights`, from the recordings.
    pub(crate) fn objective(
        &self,
        network: &PolicyNetwork,
        recordings: &Recordings,
        weights: &mut Weights,
    ) -> Result<Option<Computation>, Error> {
        let objective = match &self.source {
            Source::Extrinsic => return Ok(None),
            Source::Curiosity(curiosity) => {
                Batch::objective(self.name, network, |batch| curiosity.objective(batch))
            }
            Source::Rnd(rnd) => Batch::objective(self.name, network, |batch| rnd.objective(batch)),
            Source::Gail(gail) => {
                let recorded = Arc::new(DemonstrationBuffer::new(1, recordings.gail.clone())?);
                gail.normalize_by(&network.spec, &recorded, weights);
                Batch::objective(self.name, network, |batch| gail.objective(batch, recorded))
            }
        };
        Ok(Some(objective?))
    }
}

/// The game's reward, and that of the agent's mates if the trajectory holds them.
fn extrinsic_reward<'g>(batch: &Batch<'g, '_>) -> Value<'g> {
    batch.input("rewards", [batch.rows, 1.into()], |piece, input| {
        let trajectory = &piece.experience.trajectory;
        let start = input.len();
        input.extend_from_slice(piece.of(&trajectory.rewards, 1));
        let of_mates = trajectory.mates.rewards.iter().skip(piece.steps.start);
        for (reward, more) in input[start..].iter_mut().zip(of_mates) {
            *reward += more;
        }
    })
}
