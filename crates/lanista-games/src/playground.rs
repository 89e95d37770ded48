//! Runs arenas side by side, and reports them as a game engine would.

use std::sync::Arc;

use lanista_rl::env::{AgentId, BehaviorSpec, Record, Sampler, Status, Step, Team};
use lanista_rl::{Cause, Environment};
use rand::SeedableRng;

/// The generator that episodes are set up from.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// One training area. Its next episode begins when all its agents have finished.
pub trait Arena: Send {
    /// One for each agent. Several agents form a cooperating group.
    fn agent_slots(&self) -> Vec<AgentSlot>;

    /// Starts an episode.
    fn begin(&mut self, random: &mut Random);

    /// Fills in one sensor's values, which start as zeros.
    fn observe(&self, agent: usize, sensor: usize, values: &mut [f32]);

    /// Takes the action of one agent that is still playing.
    fn act(&mut self, agent: usize, action: &[f32]) -> Outcome;
}

/// One agent's place in an arena.
#[derive(Clone, Debug)]
pub struct AgentSlot {
    /// The Behavior Name.
    pub behavior: String,
    /// The Team Id.
    pub team: i32,
    /// What the agent sees and does.
    pub spec: BehaviorSpec,
}

/// What came of one action.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// What the agent earned.
    pub reward: f32,
    /// What its group earned.
    pub group_reward: f32,
    /// Whether its episode goes on.
    pub status: Status,
}

/// Any number of arenas, as one player.
pub struct Playground {
    areas: Vec<Area>,
    /// In the order of a step's teams.
    teams: Vec<TeamEntry>,
    random: Random,
    /// Room for one observation.
    values: Vec<f32>,
    must_reset: bool,
}

struct TeamEntry {
    behavior: String,
    id: i32,
    spec: Arc<BehaviorSpec>,
}

struct Area {
    arena: Box<dyn Arena>,
    agents: Vec<Agent>,
}

struct Agent {
    id: i32,
    /// The position of its team.
    team: usize,
    /// What its next record will say. `None` while it waits for the next episode.
    pending: Option<Outcome>,
}

impl Playground {
    /// No arenas yet. The seed fixes how every episode begins.
    pub fn new(seed: u64) -> Playground {
        Playground {
            areas: Vec::new(),
            teams: Vec::new(),
            random: Random::seed_from_u64(seed),
            values: Vec::new(),
            must_reset: false,
        }
    }

    /// Adds copies of an arena.
    pub fn with(mut self, copies: usize, arena: impl Arena + Clone + 'static) -> Playground {
        let mut next_id = self.areas.iter().map(|area| area.agents.len() as i32).sum();
        for _ in 0..copies {
            let mut agents = Vec::new();
            for slot in arena.agent_slots() {
                agents.push(Agent { id: next_id, team: self.team_of(slot), pending: None });
                next_id += 1;
            }
            self.areas.push(Area { arena: Box::new(arena.clone()), agents });
        }
        self
    }

    /// The position of a slot's team, which is added if it is new.
    fn team_of(&mut self, slot: AgentSlot) -> usize {
        let known = self.teams.iter().position(|team| team.behavior == slot.behavior && team.id == slot.team);
        known.unwrap_or_else(|| {
            self.teams.push(TeamEntry { behavior: slot.behavior, id: slot.team, spec: Arc::new(slot.spec) });
            self.teams.len() - 1
        })
    }
}

impl Area {
    fn set_pending(&mut self, outcome: Option<Outcome>) {
        for agent in &mut self.agents {
            agent.pending = outcome;
        }
    }

    /// Adds a record for each agent that has something to say.
    fn report(&mut self, group: i32, step: &mut Step, values: &mut Vec<f32>) -> Result<(), Cause> {
        let group = if self.agents.len() > 1 { group } else { 0 };
        for (index, agent) in self.agents.iter_mut().enumerate() {
            let Some(Outcome { reward, group_reward, status }) = agent.pending else { continue };
            let team = &mut step.teams[agent.team];
            for (sensor, column) in team.observations.columns.iter_mut().enumerate() {
                values.clear();
                values.resize(team.spec.sensors[sensor].kind.count(), 0.0);
                self.arena.observe(index, sensor, values);
                column.push(values)?;
            }
            let id = AgentId { player: 0, id: agent.id };
            team.push(Record { agent: id, status, reward, group, group_reward }, None);
            if status != Status::Deciding {
                agent.pending = None;
            }
        }
        Ok(())
    }
}

impl Environment for Playground {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        for team in self.teams.iter().skip(step.teams.len()) {
            step.teams.push(Team::new(&team.behavior, team.id, team.spec.clone()));
        }
        if std::mem::take(&mut self.must_reset) {
            step.interrupted_players.push(0);
            for area in &mut self.areas {
                area.set_pending(None);
            }
        }
        for (area, group) in self.areas.iter_mut().zip(1..) {
            area.report(group, step, &mut self.values)?;
            if area.agents.iter().all(|agent| agent.pending.is_none()) {
                area.arena.begin(&mut self.random);
                area.set_pending(Some(Outcome::default()));
                area.report(group, step, &mut self.values)?;
            }
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        let mut actions: Vec<_> =
            step.teams.iter().map(|team| team.actions.chunks_exact(team.spec.actions.columns())).collect();
        for Area { arena, agents } in &mut self.areas {
            for (index, agent) in agents.iter_mut().enumerate().filter(|(_, agent)| agent.pending.is_some()) {
                let action = actions[agent.team].next().ok_or("an agent got no action")?;
                agent.pending = Some(arena.act(index, action));
            }
        }
        Ok(())
    }

    /// These games read no parameters.
    fn configure(&mut self, _: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.must_reset |= reset;
        Ok(())
    }
}
