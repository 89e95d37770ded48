//! Which of a behaviour's episodes are measured, and how long they are waited for.
//!
//! The first to end would be the short ones, so the sample is the first to begin.

use std::collections::BTreeMap;

use super::episodes::{Episode, Episodes, Stage};
use super::statistics::Estimate;

/// Episodes that are cut off are replaced, but only up to this many, or ten samples' worth if that is more.
const MAX_CUT_OFF: usize = 10_000;
const NEVER_ENDS: &str = "set Max Step on the agent or call EndEpisode, or raise --patience";

#[derive(Clone, Copy)]
pub struct Limits {
    /// The size of a sample.
    pub episodes: usize,
    /// How long to wait for an episode to end or to begin, unless others have been nearly as long.
    pub steps: u64,
}

impl Limits {
    /// The steps after which the user is told of a wait, given the `longest` episode so far.
    pub fn before_warning(self, longest: u64) -> u64 {
        (self.steps / 20).max(2 * longest)
    }

    fn before_giving_up(self, longest: u64) -> u64 {
        self.steps.max(4 * longest)
    }
}

pub struct Sample {
    behavior: String,
    limits: Limits,
    /// How many of the behaviour's episodes have been looked at.
    seen: usize,
    finished: Vec<Episode>,
    /// The numbers of those that are under way.
    open: Vec<usize>,
    /// How many were cut off, and replaced by later ones.
    cut_off: usize,
    has_warned: bool,
}

impl Sample {
    pub fn new(behavior: &str, limits: Limits) -> Sample {
        Sample {
            behavior: behavior.to_owned(),
            limits,
            seen: 0,
            finished: Vec::new(),
            open: Vec::new(),
            cut_off: 0,
            has_warned: false,
        }
    }

    /// Catches up with the log, and returns whether nothing is left that is worth waiting for.
    pub fn is_done(&mut self, episodes: &Episodes) -> bool {
        self.catch_up(episodes);
        let history = episodes.of(&self.behavior);
        let waits = || self.open.iter().map(|&number| waited_for(number, episodes));
        let wait_for_more =
            if self.is_full() { None } else { Some(episodes.exchanges() - history.last_change) };

        let is_long = |wait: u64| wait >= self.limits.before_warning(history.longest);
        let limit = self.limits.before_giving_up(history.longest);
        let late = waits().filter(|&wait| is_long(wait)).count();
        let is_hopeless = self.cut_off >= MAX_CUT_OFF.max(10 * self.limits.episodes);
        let is_done = is_hopeless || waits().chain(wait_for_more).all(|wait| wait >= limit);
        let has_stopped = self.open.is_empty() && wait_for_more.is_some_and(is_long);
        if !self.has_warned && (late > 0 || has_stopped) {
            let awaited = if has_stopped {
                "another episode to begin".to_owned()
            } else {
                format!("{late} that have not ended after {} steps", waits().max().unwrap_or(0))
            };
            tracing::warn!(
                "{} has finished {} of {} episodes, and eval waits for {awaited}. It gives up at {limit} steps, and \
                 Ctrl-C gives what has been measured.",
                self.behavior,
                self.finished.len(),
                self.limits.episodes
            );
            self.has_warned = true;
        }
        is_done
    }

    fn is_full(&self) -> bool {
        self.finished.len() + self.open.len() == self.limits.episodes
    }

    fn catch_up(&mut self, episodes: &Episodes) {
        for number in std::mem::take(&mut self.open) {
            self.sort_in(number, episodes);
        }
        while !self.is_full()
            && let Some(&number) = episodes.of(&self.behavior).episodes.get(self.seen)
        {
            self.seen += 1;
            self.sort_in(number, episodes);
        }
    }

    fn sort_in(&mut self, number: usize, episodes: &Episodes) {
        let episode = episodes.get(number);
        match episode.stage {
            Stage::Playing | Stage::AwaitingMate(_) => self.open.push(number),
            Stage::Finished => self.finished.push(episode.clone()),
            Stage::CutOff => self.cut_off += 1,
        }
    }

    /// What has been measured so far.
    pub fn outcome(&self, episodes: &Episodes) -> Outcome {
        // The members of a group share its luck, so together they are one independent trial.
        let mut trials = Vec::new();
        let mut groups = BTreeMap::<_, Vec<f64>>::new();
        for episode in &self.finished {
            match episode.group {
                Some(group) => groups.entry((group, episode.began)).or_default().push(episode.total_return()),
                None => trials.push(vec![episode.total_return()]),
            }
        }
        let has_groups = !groups.is_empty();
        trials.extend(groups.into_values());
        let group_sum: f64 = self.finished.iter().map(|episode| episode.group_return).sum();
        Outcome {
            behavior: self.behavior.clone(),
            estimate: Estimate::of(&trials),
            group_mean: if has_groups { Some(group_sum / self.finished.len() as f64) } else { None },
            wanted: self.limits.episodes,
            finished: self.finished.len(),
            unfinished: self.open.len(),
            longest_wait: self.open.iter().map(|&number| waited_for(number, episodes)).max().unwrap_or(0),
            cut_off: self.cut_off,
        }
    }
}

/// The steps that an episode under way has taken or, if its agent has fallen silent for longer, the game's since.
fn waited_for(number: usize, episodes: &Episodes) -> u64 {
    let mut episode = episodes.get(number);
    if let Stage::AwaitingMate(mate) = episode.stage {
        episode = episodes.get(mate);
    }
    episode.steps.max(episodes.exchanges() - episode.last_heard)
}

/// A behaviour's result, with all that makes it less than what was asked for.
pub struct Outcome {
    behavior: String,
    pub estimate: Option<Estimate>,
    group_mean: Option<f64>,
    wanted: usize,
    finished: usize,
    unfinished: usize,
    longest_wait: u64,
    cut_off: usize,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Outcome { behavior, wanted, finished, unfinished, longest_wait, cut_off, .. } = self;
        let Some(Estimate { mean, margin }) = self.estimate else {
            if *cut_off > 0 {
                return write!(
                    f,
                    "{behavior}: {cut_off} episodes were cut off by a restart or by a reward that is not finite, and none finished"
                );
            }
            if *unfinished == 0 {
                return write!(f, "{behavior}: the game stopped before any episode had ended");
            }
            return write!(
                f,
                "{behavior}: no episode ended in {longest_wait} steps; if none can, {NEVER_ENDS}"
            );
        };
        write!(f, "{behavior}: mean return {mean:.3}")?;
        if let Some(margin) = margin {
            write!(f, ", 95% interval {:.3} to {:.3}", mean - margin, mean + margin)?;
        }
        write!(f, ", over {finished} episodes")?;
        if finished < wanted {
            write!(f, " of the {wanted} asked for")?;
        }
        if let Some(group_mean) = self.group_mean {
            write!(f, " (own {:.3}, group {group_mean:.3})", mean - group_mean)?;
        }
        if *unfinished > 0 {
            write!(f, "; it leaves out {unfinished} that had not ended after up to {longest_wait} steps")?;
        }
        if *cut_off > 0 {
            write!(f, "; it leaves out {cut_off} that the game cut off")?;
        }
        if unfinished + cut_off > 0 {
            write!(f, ", so it leans towards short episodes")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lanista_rl::env::{Actions, AgentId, BehaviorSpec, Record, Status, Step, Team};

    use super::*;

    /// Samples a game that pays `reward` a step, in which each agent's episodes always have its own length.
    fn measure(reward: f32, lengths: &[u64], limits: Limits) -> Outcome {
        let spec = Arc::new(BehaviorSpec { sensors: Vec::new(), actions: Actions::default() });
        let mut episodes = Episodes::default();
        let mut sample = Sample::new("B", limits);
        for exchange in 0..100_000 {
            let mut team = Team::new("B", 0, spec.clone());
            for (id, length) in (0..).zip(lengths) {
                let record = Record { agent: AgentId { player: 0, id }, reward, ..Record::default() };
                if exchange > 0 && exchange % length == 0 {
                    team.push(Record { status: Status::Ended, ..record }, None);
                    team.push(Record { reward: 0.0, ..record }, None);
                } else {
                    team.push(record, None);
                }
            }
            episodes.record(&Step { teams: vec![team], ..Step::default() });
            if sample.is_done(&episodes) {
                return sample.outcome(&episodes);
            }
        }
        panic!("the sample never gave up");
    }

    #[test]
    fn a_long_episode_is_not_overtaken_by_short_ones_that_began_later() {
        let outcome = measure(1.0, &[2, 50], Limits { episodes: 4, steps: 100 });
        assert_eq!(outcome.estimate.unwrap().mean, (2.0 + 50.0 + 2.0 + 2.0) / 4.0);
        assert!(!outcome.to_string().contains("leaves out"), "{outcome}");
    }

    #[test]
    fn patience_grows_with_the_episodes_that_have_ended() {
        let outcome = measure(1.0, &[90, 300], Limits { episodes: 2, steps: 100 });
        assert_eq!(outcome.estimate.unwrap().mean, 195.0);
    }

    #[test]
    fn a_game_whose_rewards_are_never_finite_is_not_played_for_ever() {
        let outcome = measure(f32::INFINITY, &[2], Limits { episodes: 4, steps: 100 });
        assert!(outcome.estimate.is_none() && outcome.to_string().contains("not finite"), "{outcome}");
    }

    #[test]
    fn an_episode_that_never_ends_is_left_out_openly() {
        let outcome = measure(1.0, &[2, u64::MAX], Limits { episodes: 4, steps: 100 });
        assert_eq!((outcome.finished, outcome.unfinished, outcome.longest_wait), (3, 1, 100));
        assert!(outcome.to_string().ends_with("so it leans towards short episodes"), "{outcome}");
    }
}
