//! A log of every agent's episodes, in the order in which they began.
//!
//! An agent that leaves its group early is sent no more group rewards, although it worked for them. It is credited
//! with what the group goes on to earn, for as long as any of its mates plays on.

use std::collections::{BTreeMap, HashMap};

use lanista_rl::env::{AgentId, Record, Status, Step};

/// A cooperating group, which may span behaviours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    player: u32,
    team: i32,
    number: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Playing,
    /// The agent has left, and the episode with this number plays on for its group.
    AwaitingMate(usize),
    Finished,
    /// The game was restarted, or a reward was not finite.
    CutOff,
}

#[derive(Clone, Debug)]
pub struct Episode {
    pub stage: Stage,
    pub own_return: f64,
    pub group_return: f64,
    pub group: Option<Group>,
    /// The agent's steps so far.
    pub steps: u64,
    /// The exchange of its first record.
    pub began: u64,
    /// The exchange of its latest record.
    pub last_heard: u64,
    agent: Agent,
    /// What to add to the awaited mate's group return to make this episode's.
    lead_over_mate: f64,
}

/// An agent, with the position of its behaviour and team in a [`Step`].
type Agent = (usize, AgentId);

/// One behaviour's part of the log.
#[derive(Default)]
pub struct History {
    /// Its episodes' numbers, in the order in which they began.
    pub episodes: Vec<usize>,
    /// The steps of the longest that has ended.
    pub longest: u64,
    /// The exchange at which one last began or ended.
    pub last_change: u64,
}

#[derive(Default)]
pub struct Episodes {
    all: Vec<Episode>,
    by_behavior: BTreeMap<String, History>,
    /// The number of each agent's episode under way.
    playing: BTreeMap<Agent, usize>,
    /// The numbers of the episodes that await a mate.
    awaiting: Vec<usize>,
    exchanges: u64,
}

impl Episodes {
    /// How many exchanges with the game have had records.
    pub fn exchanges(&self) -> u64 {
        self.exchanges
    }

    pub fn behaviors(&self) -> impl Iterator<Item = &str> {
        self.by_behavior.keys().map(String::as_str)
    }

    /// The history of one of [`Episodes::behaviors`].
    pub fn of(&self, behavior: &str) -> &History {
        &self.by_behavior[behavior]
    }

    pub fn get(&self, number: usize) -> &Episode {
        &self.all[number]
    }

    /// Takes in one exchange. Endings come first, so that no episode is taken for a mate of the one before it.
    pub fn record(&mut self, step: &Step) {
        for &player in &step.interrupted_players {
            self.cut_off(player);
        }
        self.exchanges += u64::from(step.teams.iter().any(|team| !team.records.is_empty()));
        let mut ended = Vec::new();
        for (position, team) in step.teams.iter().enumerate() {
            for record in &team.records {
                if let Some(number) = self.take_record(position, team.id, record) {
                    let history = self.by_behavior.entry(team.behavior.clone()).or_default();
                    history.longest = history.longest.max(self.all[number].steps);
                    history.last_change = self.exchanges;
                    ended.push(number);
                }
            }
        }
        if !ended.is_empty() {
            self.settle(ended);
        }
        for (position, team) in step.teams.iter().enumerate() {
            // A decision that an ending follows never takes effect, so only an agent's last record begins an episode.
            let last_status: HashMap<AgentId, Status> =
                team.records.iter().map(|record| (record.agent, record.status)).collect();
            for record in &team.records {
                let agent = (position, record.agent);
                let is_deciding =
                    record.status == Status::Deciding && last_status[&record.agent] == Status::Deciding;
                if is_deciding && !self.playing.contains_key(&agent) {
                    self.begin(&team.behavior, agent, group_of(record, team.id));
                }
            }
        }
    }

    /// Adds a record to its agent's episode, and returns that episode's number if the record ends it.
    fn take_record(&mut self, position: usize, team: i32, record: &Record) -> Option<usize> {
        let agent = (position, record.agent);
        let number = *self.playing.get(&agent)?;
        let episode = &mut self.all[number];
        episode.own_return += f64::from(record.reward);
        episode.group_return += f64::from(record.group_reward);
        episode.group = group_of(record, team).or(episode.group);
        episode.steps += 1;
        episode.last_heard = self.exchanges;
        if record.status == Status::Deciding {
            return None;
        }
        self.playing.remove(&agent);
        Some(number)
    }

    /// Finishes the episodes that have `ended` and those that awaited them, unless a mate plays on.
    fn settle(&mut self, mut ended: Vec<usize>) {
        for number in std::mem::take(&mut self.awaiting) {
            match self.all[number].stage {
                Stage::AwaitingMate(mate) if ended.contains(&mate) => {
                    self.all[number].group_return =
                        self.all[number].lead_over_mate + self.all[mate].group_return;
                    ended.push(number);
                }
                _ => self.awaiting.push(number),
            }
        }
        for number in ended {
            let Some(mate) = self.playing_mate(&self.all[number]) else {
                self.all[number].finish();
                continue;
            };
            let Episode { began: mate_began, group_return: mate_return, .. } = self.all[mate];
            let episode = &mut self.all[number];
            // The mate may not have been sent the latest rewards yet, so its own total is used wherever it can be.
            episode.lead_over_mate =
                if mate_began == episode.began { 0.0 } else { episode.group_return - mate_return };
            episode.stage = Stage::AwaitingMate(mate);
            self.awaiting.push(number);
        }
    }

    /// The oldest episode under way that was in the group while `episode` was.
    fn playing_mate(&self, episode: &Episode) -> Option<usize> {
        let group = episode.group?;
        let is_mate = |other: &Episode| other.group == Some(group) && other.began < episode.last_heard;
        self.playing.values().copied().filter(|&other| is_mate(&self.all[other])).min()
    }

    fn begin(&mut self, behavior: &str, agent: Agent, group: Option<Group>) {
        // An agent that comes straight back has not left: its next episode is sent the group's later rewards.
        if let Some(at) = self.awaiting.iter().position(|&earlier| self.all[earlier].agent == agent) {
            let earlier = self.awaiting.remove(at);
            self.all[earlier].finish();
        }
        let number = self.all.len();
        self.all.push(Episode {
            stage: Stage::Playing,
            own_return: 0.0,
            group_return: 0.0,
            group,
            steps: 0,
            began: self.exchanges,
            last_heard: self.exchanges,
            agent,
            lead_over_mate: 0.0,
        });
        self.playing.insert(agent, number);
        let history = self.by_behavior.entry(behavior.to_owned()).or_default();
        history.episodes.push(number);
        history.last_change = self.exchanges;
    }

    fn cut_off(&mut self, player: u32) {
        for &number in self.playing.values().chain(&self.awaiting) {
            let (_, agent) = self.all[number].agent;
            if agent.player == player {
                self.all[number].stage = Stage::CutOff;
            }
        }
        self.playing.retain(|_, number| self.all[*number].stage != Stage::CutOff);
        self.awaiting.retain(|number| self.all[*number].stage != Stage::CutOff);
    }
}

impl Episode {
    /// Its own return and its group's together.
    pub fn total_return(&self) -> f64 {
        self.own_return + self.group_return
    }

    fn finish(&mut self) {
        self.stage = if self.total_return().is_finite() { Stage::Finished } else { Stage::CutOff };
    }
}

fn group_of(record: &Record, team: i32) -> Option<Group> {
    (record.group > 0).then_some(Group { player: record.agent.player, team, number: record.group })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lanista_rl::env::{Actions, BehaviorSpec, Team};

    use super::*;

    const GOES_ON: Status = Status::Deciding;
    const ENDS: Status = Status::Ended;

    /// Each episode's stage and group return, after exchanges of one group's agents, statuses and group rewards.
    fn log(exchanges: &[&[(i32, Status, f32)]]) -> Vec<(Stage, f64)> {
        let mut episodes = Episodes::default();
        for records in exchanges {
            let spec = BehaviorSpec { sensors: Vec::new(), actions: Actions::default() };
            let mut team = Team::new("B", 0, Arc::new(spec));
            for &(id, status, group_reward) in *records {
                let agent = AgentId { player: 0, id };
                team.push(Record { agent, status, reward: 0.0, group: 1, group_reward }, None);
            }
            episodes.record(&Step { teams: vec![team], ..Step::default() });
        }
        episodes.all.iter().map(|episode| (episode.stage, episode.group_return)).collect()
    }

    #[test]
    fn members_that_leave_one_by_one_all_get_the_groups_whole_return_once() {
        // Agent 0 leaves between two decisions, so the penalty of 1 reaches its mates an exchange later.
        let episodes = log(&[
            &[(0, GOES_ON, 0.0), (1, GOES_ON, 0.0), (2, GOES_ON, 0.0)],
            &[(0, ENDS, -1.0)],
            &[(1, ENDS, -1.0), (2, GOES_ON, -1.0)],
            &[(0, GOES_ON, 0.0), (2, ENDS, 10.0)],
        ]);
        assert_eq!(episodes[..3], [(Stage::Finished, 9.0); 3]);
        assert_eq!(episodes[3..], [(Stage::Playing, 0.0)]);
    }

    #[test]
    fn a_member_that_comes_straight_back_is_not_paid_twice() {
        let episodes = log(&[
            &[(0, GOES_ON, 0.0), (1, GOES_ON, 0.0)],
            &[(0, ENDS, 1.0), (0, GOES_ON, 0.0), (1, GOES_ON, 1.0)],
            &[(0, ENDS, 2.0), (1, ENDS, 2.0)],
        ]);
        assert_eq!(episodes, [(Stage::Finished, 1.0), (Stage::Finished, 3.0), (Stage::Finished, 2.0)]);
    }

    #[test]
    fn a_group_that_always_has_members_keeps_nobody_waiting_for_ever() {
        let episodes = log(&[
            &[(0, GOES_ON, 0.0), (1, GOES_ON, 0.0)],
            &[(0, ENDS, 1.0), (1, GOES_ON, 1.0), (2, GOES_ON, 0.0)],
            &[(1, ENDS, 1.0), (2, GOES_ON, 1.0)],
        ]);
        assert_eq!(episodes[0], (Stage::Finished, 2.0));
        assert_eq!(episodes[1].0, Stage::AwaitingMate(2));
    }
}
