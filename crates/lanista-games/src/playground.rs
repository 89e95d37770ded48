//! Runs arenas side by side, and reports them as a game engine would.

use std::sync::Arc;

use lanista_rl::{AgentId, BehaviorSpec, Cause, Environment, Record, Sampler, Status, Step, Team};
use rand::SeedableRng;

pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// One training area. Its next episode begins when all its agents have finished.
pub trait Arena: Send {
    /// One for each agent. Several agents form a cooperating group.
    fn seats(&self) -> Vec<Seat>;

    fn begin(&mut self, random: &mut Random);

    /// Fills in one sensor's values, which start as zeros.
    fn observe(&self, agent: usize, sensor: usize, values: &mut [f32]);

    /// Takes the action of one agent that is still playing.
    fn act(&mut self, agent: usize, action: &[f32]) -> Outcome;
}

pub struct Seat {
    pub behavior: String,
    pub team: i32,
    pub spec: BehaviorSpec,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub reward: f32,
    pub group_reward: f32,
    pub status: Status,
}

pub struct Playground {
    areas: Vec<Area>,
    /// The behaviour, team and spec of each distinct seat.
    teams: Vec<(String, i32, Arc<BehaviorSpec>)>,
    random: Random,
    values: Vec<f32>,
    reset: bool,
}

struct Area {
    arena: Box<dyn Arena>,
    agents: Vec<Agent>,
}

struct Agent {
    id: i32,
    team: usize,
    /// What its next record will say. `None` while it waits for the next episode.
    pending: Option<Outcome>,
}

impl Playground {
    pub fn new(seed: u64) -> Playground {
        Playground {
            areas: Vec::new(),
            teams: Vec::new(),
            random: Random::seed_from_u64(seed),
            values: Vec::new(),
            reset: false,
        }
    }

    pub fn with(mut self, copies: usize, arena: impl Arena + Clone + 'static) -> Playground {
        for _ in 0..copies {
            let first_id =
                self.areas.last().and_then(|area| area.agents.last()).map_or(0, |agent| agent.id + 1);
            let agents =
                arena.seats().into_iter().zip(first_id..).map(|(Seat { behavior, team, spec }, id)| {
                    let known = self.teams.iter().position(|(name, id, _)| (name, *id) == (&behavior, team));
                    self.teams.extend(known.is_none().then(|| (behavior, team, Arc::new(spec))));
                    Agent { id, team: known.unwrap_or(self.teams.len() - 1), pending: None }
                });
            self.areas.push(Area { agents: agents.collect(), arena: Box::new(arena.clone()) });
        }
        self
    }
}

impl Area {
    fn report(&mut self, group: i32, step: &mut Step, values: &mut Vec<f32>) {
        let group = if self.agents.len() > 1 { group } else { 0 };
        for (index, agent) in self.agents.iter_mut().enumerate() {
            let Some(Outcome { reward, group_reward, status }) = agent.pending else { continue };
            let team = &mut step.teams[agent.team];
            for (sensor, column) in team.observations.columns.iter_mut().enumerate() {
                values.clear();
                values.resize(team.spec.sensors[sensor].kind.count(), 0.0);
                self.arena.observe(index, sensor, values);
                column.push(values);
            }
            team.push(
                Record { agent: AgentId { player: 0, id: agent.id }, status, reward, group, group_reward },
                None,
            );
            agent.pending.take_if(|_| status != Status::Deciding);
        }
    }
}

impl Environment for Playground {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        let unseen = self.teams[step.teams.len()..].iter();
        step.teams.extend(unseen.map(|(behavior, team, spec)| Team::new(behavior, *team, spec.clone())));
        if std::mem::take(&mut self.reset) {
            step.interrupted_players.push(0);
            self.areas.iter_mut().flat_map(|area| &mut area.agents).for_each(|agent| agent.pending = None);
        }
        for (area, group) in self.areas.iter_mut().zip(1..) {
            area.report(group, step, &mut self.values);
            if area.agents.iter().all(|agent| agent.pending.is_none()) {
                area.arena.begin(&mut self.random);
                area.agents.iter_mut().for_each(|agent| agent.pending = Some(Outcome::default()));
                area.report(group, step, &mut self.values);
            }
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        let mut actions: Vec<_> =
            step.teams.iter().map(|team| team.actions.chunks_exact(team.spec.actions.columns())).collect();
        for Area { arena, agents } in &mut self.areas {
            for (index, agent) in agents.iter_mut().enumerate().filter(|(_, agent)| agent.pending.is_some()) {
                agent.pending =
                    Some(arena.act(index, actions[agent.team].next().ok_or("an agent got no action")?));
            }
        }
        Ok(())
    }

    /// These games read no parameters.
    fn configure(&mut self, _: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.reset |= reset;
        Ok(())
    }
}
