//! Ties each team of the game to its behaviour, and builds behaviours as they appear or change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::behavior::Behavior;
use super::observers::{BehaviorBuilder, Observer, Sighting};
use super::{Run, rank_sync};
use crate::env::BehaviorSpec;
use crate::error::Error;
use crate::learner::Resources;
use crate::rollout::{Collector, Report};

/// The memory check is repeated after this many of a team's exchanges, as agents and groups grow.
const MEMORY_CHECK_EVERY: u64 = 8;

/// A team, on any rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TeamKey {
    /// The position of its behaviour.
    pub behavior: usize,
    pub id: i32,
}

/// What every rank knows of a team.
pub struct RosterEntry {
    pub key: TeamKey,
    pub running_episodes: u64,
}

/// A team of this process's game.
pub struct TeamSlot {
    pub key: TeamKey,
    /// The spec that it was seated with.
    spec: Arc<BehaviorSpec>,
    pub collector: Collector,
    pub reports: Vec<Report>,
    exchanges: u64,
}

impl Run {
    /// Takes the step's records into the collectors.
    pub(super) fn collect(
        &mut self,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        for slot in self.slots.iter_mut().flatten() {
            for &player in &self.step.interrupted_players {
                slot.collector.interrupt(player, &mut slot.reports);
            }
        }
        self.seat_teams(builder, observer)?;
        for (team, slot) in self.step.teams.iter_mut().zip(&mut self.slots) {
            let Some(slot) = slot.as_mut().filter(|_| !team.records.is_empty()) else { continue };
            let behavior = &mut self.behaviors[slot.key.behavior];
            team.validate().map_err(behavior.blame())?;
            let fault = slot.collector.observe(team, self.timings.exchanges, &mut slot.reports);
            behavior.faults.record(&team.behavior, fault).map_err(behavior.blame())?;
            // Groups are known from the second exchange on.
            if let (1, Some(learner)) = (slot.exchanges % MEMORY_CHECK_EVERY, &behavior.learner) {
                let fits = learner.memory.check(slot.collector.open_steps(), slot.collector.mates_per_step());
                fits.map_err(behavior.blame())?;
            }
            slot.exchanges += 1;
        }
        Ok(())
    }

    /// Gives a slot to each team that is new, or that the game has replaced.
    fn seat_teams(
        &mut self,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let known = self.slots.len();
        if self.step.teams.len() < known {
            return Err(Error::BadStep(
                "the environment removed a team from the step; teams keep their positions".into(),
            ));
        }
        self.slots.resize_with(self.step.teams.len(), || None);
        let mut any_joined = false;
        for position in 0..self.slots.len() {
            let team = &self.step.teams[position];
            let needs_seat = match &self.slots[position] {
                Some(slot) => !Arc::ptr_eq(&slot.spec, &team.spec),
                None => position >= known || !team.records.is_empty(),
            };
            if !needs_seat {
                continue;
            }
            let name = team.behavior.clone();
            let id = team.id;
            let spec = team.spec.clone();
            let sighting = Sighting::of(team);
            if let Some(index) = self.outdated_behavior(&name, &spec) {
                self.rebuild(index, &spec, sighting, builder, observer)?;
            }
            let key = self.enlist(&name, id, &spec, sighting, builder, observer)?;
            match &mut self.slots[position] {
                Some(slot) if slot.key == key => slot.spec = spec,
                empty => {
                    let collector = self.behaviors[key.behavior].collector();
                    *empty = Some(TeamSlot { key, spec, collector, reports: Vec::new(), exchanges: 0 });
                }
            }
            any_joined = true;
        }
        if any_joined {
            self.skip_absent_teams();
        }
        Ok(())
    }

    /// The behaviour of this name, if it has another spec and no agent still plays with that.
    fn outdated_behavior(&self, name: &str, spec: &BehaviorSpec) -> Option<usize> {
        let index = self.behaviors.iter().position(|behavior| behavior.name() == name)?;
        let is_in_use = self.slots.iter().zip(&self.step.teams).any(|(slot, team)| {
            slot.as_ref().is_some_and(|slot| {
                let has_records = Arc::ptr_eq(&slot.spec, &team.spec) && !team.records.is_empty();
                slot.key.behavior == index
                    && (has_records || slot.collector.unfinished_episodes().next().is_some())
            })
        });
        (self.behaviors[index].spec() != spec && !is_in_use && self.resources.ranks.is_none())
            .then_some(index)
    }

    /// Saves a behaviour, and builds it again for a game that has changed.
    fn rebuild(
        &mut self,
        index: usize,
        spec: &BehaviorSpec,
        sighting: Sighting,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<(), Error> {
        let name = self.behaviors[index].name().to_owned();
        self.retire(index)?;
        for slot in &mut self.slots {
            slot.take_if(|slot| slot.key.behavior == index);
        }
        self.roster.retain(|member| member.key.behavior != index);
        self.behaviors[index] = self.build(index, &name, spec, sighting, builder)?;
        observer.began(&self.behaviors[index]);
        Ok(())
    }

    /// Puts a team on the roster, and builds its behaviour if that is new.
    pub(super) fn enlist(
        &mut self,
        name: &str,
        id: i32,
        spec: &BehaviorSpec,
        sighting: Sighting,
        builder: &mut dyn BehaviorBuilder,
        observer: &mut dyn Observer,
    ) -> Result<TeamKey, Error> {
        let known = self.behaviors.iter().position(|behavior| behavior.name() == name);
        let index = known.unwrap_or(self.behaviors.len());
        if known.is_none() {
            let behavior = self.build(index, name, spec, sighting, builder)?;
            observer.began(&behavior);
            self.behaviors.push(behavior);
        } else if !self.behaviors[index].spec().is_like(spec) {
            let problem = format!(
                "team {id} has other sensors or actions than its first team; give it a Behavior Name of its own"
            );
            return Err(Error::Unsuitable(problem).in_behavior(name));
        }
        let key = TeamKey { behavior: index, id };
        if self.roster.iter().all(|member| member.key != key) {
            self.roster.push(RosterEntry { key, running_episodes: 0 });
            self.join_league(key);
        }
        Ok(key)
    }

    fn build(
        &self,
        index: usize,
        name: &str,
        spec: &BehaviorSpec,
        sighting: Sighting,
        builder: &mut dyn BehaviorBuilder,
    ) -> Result<Behavior, Error> {
        let mut attempt = || {
            spec.validate()?;
            let mut setup = builder.build_sighted(name, spec, sighting).map_err(Error::Outside)?;
            if !setup.state.model.spec().is_like(spec) {
                return Err(Error::Unsuitable(
                    "it was built for other sensors or actions than its agents have".into(),
                ));
            }
            if !self.is_inference {
                setup.state.model.settings.algorithm.check_game(spec, sighting.has_groups)?;
            }
            if let Some(ranks) = &self.resources.ranks {
                rank_sync::adopt_first_state(ranks, &mut setup.state)?;
            }
            let resources = Resources { first_core: index, ..self.resources.clone() };
            let behavior = Behavior::new(name, setup, &resources, &self.background, !self.is_inference)?;
            behavior.set_lessons(&self.describe_lessons())?;
            Ok(behavior)
        };
        let mut behavior = attempt().map_err(|cause: Error| cause.in_behavior(name))?;
        behavior.returns_kept = self.curriculum.returns_needed(name);
        Ok(behavior)
    }
}
