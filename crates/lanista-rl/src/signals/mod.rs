//! Reward signals: the game's own reward, and the learned ones that can join it.

mod curiosity;
mod gail;
mod rnd;

use std::sync::Arc;

use lanista_graph::{TraceError, Value, Weights};

use crate::batch::Batch;
use crate::model::Workshop;
use crate::settings::RewardSignals;
use crate::{Computation, Model, Store};

#[derive(Debug)]
pub(crate) struct Signal {
    pub name: &'static str,
    pub gamma: f64,
    pub strength: f32,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Extrinsic,
    Curiosity(Box<curiosity::Curiosity>),
    Rnd(Box<rnd::Rnd>),
    Gail(Box<gail::Gail>),
}

impl RewardSignals {
    /// The signals in use, in the order of the critics' columns.
    pub fn names(&self) -> Vec<&'static str> {
        let used =
            [self.extrinsic.is_some(), self.curiosity.is_some(), self.rnd.is_some(), self.gail.is_some()];
        ["extrinsic", "curiosity", "rnd", "gail"]
            .into_iter()
            .zip(used)
            .filter(|(_, used)| *used)
            .map(|(name, _)| name)
            .collect()
    }
}

impl Signal {
    pub fn all(shop: &mut Workshop<'_>, settings: &RewardSignals) -> Vec<Signal> {
        let sources = [
            settings.extrinsic.as_ref().map(|own| (own.gamma, own.strength, Source::Extrinsic)),
            settings.curiosity.as_ref().map(|own| {
                (own.gamma, own.strength, Source::Curiosity(curiosity::Curiosity::new(shop, own).into()))
            }),
            settings
                .rnd
                .as_ref()
                .map(|own| (own.gamma, own.strength, Source::Rnd(rnd::Rnd::new(shop, own).into()))),
            settings
                .gail
                .as_ref()
                .map(|own| (own.gamma, own.strength, Source::Gail(gail::Gail::new(shop, own).into()))),
        ];
        let named = settings.names().into_iter().zip(sources.into_iter().flatten());
        named
            .map(|(name, (gamma, strength, source))| Signal {
                name,
                gamma,
                strength: strength as f32,
                source,
            })
            .collect()
    }

    /// The statistic of this signal that is called `what`.
    pub fn tag(&self, what: &str) -> String {
        format!("Policy/{}{} {what}", self.name[..1].to_uppercase(), &self.name[1..])
    }

    /// Novelty does not stop at the end of an episode, so these signals always bootstrap.
    pub fn outlives_episodes(&self) -> bool {
        matches!(self.source, Source::Curiosity(_) | Source::Rnd(_))
    }

    /// Each row's reward, `[rows, 1]`, times the signal's strength.
    pub fn reward<'g>(&self, batch: &Batch<'g, '_>) -> Value<'g> {
        let reward = match &self.source {
            Source::Extrinsic => batch.input("rewards", [batch.rows, 1.into()], |piece, input| {
                let (trajectory, start) = (&piece.experience.trajectory, input.len());
                input.extend_from_slice(piece.of(&trajectory.rewards, 1));
                let of_mates = trajectory.mates.rewards.iter().skip(piece.steps.start);
                input[start..].iter_mut().zip(of_mates).for_each(|(reward, more)| *reward += more);
            }),
            Source::Curiosity(curiosity) => curiosity.reward(batch, self.strength),
            Source::Rnd(rnd) => rnd.reward(batch),
            Source::Gail(gail) => gail.reward(batch),
        };
        reward * self.strength
    }

    /// The gradient step of a learned signal. GAIL also takes its normaliser from the `recorded` steps.
    pub fn objective(
        &self,
        model: &Model,
        recorded: &Arc<Store>,
        weights: &mut Weights,
    ) -> Option<Result<Computation, TraceError>> {
        Some(match &self.source {
            Source::Extrinsic => return None,
            Source::Curiosity(curiosity) => {
                Computation::objective(self.name, model, |batch| curiosity.objective(batch))
            }
            Source::Rnd(rnd) => Computation::objective(self.name, model, |batch| rnd.objective(batch)),
            Source::Gail(gail) => {
                gail.normalize_by(&model.spec, recorded, weights);
                Computation::objective(self.name, model, |batch| gail.objective(batch, recorded.clone()))
            }
        })
    }
}
