//! The protocol with one player, from its handshake on. There is no I/O here: messages in, messages out.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use lanista_rl::env::{Actions, Sampler, Step, Team};
use lanista_rl::statistics::Aggregation;

use crate::decoding::Workers;
use crate::proto::{
    self, Action, ActionList, ActionsEntry, AgentsEntry, Capabilities, Input, Output, StepInput,
    TrainerHello, UnityMessage,
};
use crate::records::{self, ImageFormat, SAME_SENSORS};
use crate::{EngineSettings, Error, ImageOrder, Package, fail, side_channel};

pub const COMMUNICATION_VERSION: &str = "1.5.0";
/// The most teams of all behaviours together.
const MAX_TEAMS: usize = 256;
/// The most unknown side channels that are each warned of.
const MAX_UNKNOWN_CHANNELS: usize = 16;

/// Who a player is, and what it is told in the handshake.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlayerSetup {
    /// Its number among all players.
    pub number: u32,
    /// The seed of `UnityEngine.Random`.
    pub seed: i32,
    /// How many copies a Training Area Replicator makes.
    pub num_areas: i32,
    /// Sent before the first episode.
    pub engine: EngineSettings,
    /// Overrides the order in which the package is known to send uncompressed images.
    pub image_order: Option<ImageOrder>,
    /// The Editor's behaviours may have been edited since its last connection. A built player's may not.
    pub is_editor: bool,
}

/// The state of one connection.
pub struct Conversation {
    /// The package that the game was made with.
    pub package: Package,
    pub(crate) workers: Workers,
    setup: PlayerSetup,
    format: ImageFormat,
    /// Packages before 1.7 read one list of floats.
    deprecated_actions: bool,
    /// The action space of each key that has been announced.
    brains: HashMap<String, Actions>,
    /// The positions of the teams whose agents this connection has sent.
    heard_teams: HashSet<usize>,
    waiting: Vec<Waiting>,
    /// What goes out with the next reply.
    side_channel: Vec<u8>,
    parameters: Vec<(String, Sampler)>,
    reset: bool,
    unknown_channels: HashSet<String>,
    warnings: Vec<String>,
}

/// The agents under one key that wait for actions.
struct Waiting {
    key: String,
    team: usize,
    /// Which of the team's decisions are theirs.
    decisions: Range<usize>,
}

impl Conversation {
    /// Whether a message is the first of a handshake.
    pub fn is_greeting(message: &UnityMessage) -> bool {
        matches!(&message.output, Some(Output { step: None, hello: Some(hello) }) if hello.brains.is_empty())
    }

    /// Begins a conversation, and returns it with the answer to the greeting.
    pub fn open(greeting: UnityMessage, setup: PlayerSetup) -> Result<(Conversation, UnityMessage), Error> {
        let hello = greeting.output.and_then(|output| output.hello).unwrap_or_default();
        check_protocol(&hello.communication_version)?;
        let package: Package = hello.package_version.parse()?;
        tracing::info!(
            "Connected to Unity environment with package version {} and communication version {}",
            hello.package_version,
            hello.communication_version
        );
        let capabilities = hello.capabilities.unwrap_or_default();
        let mut conversation = Conversation {
            package,
            workers: Workers::default(),
            setup,
            format: ImageFormat {
                declares_channels_last: package.uses_barracuda(),
                order: setup.image_order.unwrap_or(package.image_order()),
            },
            deprecated_actions: !capabilities.hybrid_actions,
            brains: HashMap::new(),
            heard_teams: HashSet::new(),
            waiting: Vec::new(),
            side_channel: Vec::new(),
            parameters: Vec::new(),
            reset: true,
            unknown_channels: HashSet::new(),
            warnings: Vec::new(),
        };
        if !capabilities.base {
            conversation.warnings.push(format!(
                "The game's package {package} does not declare the base reinforcement learning capabilities, so \
                 training may not work. Update com.unity.ml-agents in the Package Manager."
            ));
        }
        side_channel::put_engine_settings(&mut conversation.side_channel, setup.engine);
        let answer = TrainerHello {
            seed: setup.seed,
            communication_version: COMMUNICATION_VERSION.into(),
            package_version: concat!("Lanista ", env!("CARGO_PKG_VERSION")).into(),
            capabilities: Some(Capabilities::ALL),
            num_areas: setup.num_areas,
        };
        Ok((conversation, reply(Input { step: None, hello: Some(answer) })))
    }

    /// Whether any agent has been heard from.
    pub fn has_agents(&self) -> bool {
        !self.heard_teams.is_empty()
    }

    /// What the user should be told of, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Has the next reply carry the parameters that changed, and with `reset` start every episode anew.
    pub fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Error> {
        // Sending a sampler again would start its random sequence again.
        for (name, sampler) in parameters.iter().filter(|parameter| !self.parameters.contains(parameter)) {
            if self.package < Package(1, 1, 0) && !matches!(sampler, Sampler::Constant(_)) {
                fail!(
                    Package,
                    "the parameter {name:?} uses a sampler, which package {} lacks; give it a number, or update the package",
                    self.package
                );
            }
            side_channel::put_parameter(&mut self.side_channel, name, sampler, self.setup.number);
        }
        self.parameters = parameters.to_vec();
        self.reset |= reset;
        Ok(())
    }

    /// Adds a message's records and statistics to `step`.
    ///
    /// If a new Play in the Editor brings a known team with other sensors or actions, that team is replaced in
    /// place by one with a new spec.
    pub fn hear(&mut self, message: UnityMessage, step: &mut Step) -> Result<(), Error> {
        let output = message.output.unwrap_or_default();
        for brain in output.hello.unwrap_or_default().brains {
            if self.brains.len() >= MAX_TEAMS {
                fail!(Protocol, "the game has more than {MAX_TEAMS} behaviours and teams");
            }
            let actions = records::actions(&brain).map_err(in_behavior(&brain.name))?;
            self.brains.insert(brain.name, actions);
        }
        let mut output = output.step.unwrap_or_default();
        self.hear_side_channels(&output.side_channel, step)?;
        // A map has no order on the wire, and the order in which teams first appear decides which learns first.
        output.agents.sort_by(|a, b| a.key.cmp(&b.key));
        for entry in output.agents.iter().filter(|entry| !entry.list.agents.is_empty()) {
            self.hear_agents(entry, step).map_err(in_behavior(&entry.key))?;
        }
        Ok(())
    }

    fn hear_side_channels(&mut self, frames: &[u8], step: &mut Step) -> Result<(), Error> {
        let received = side_channel::read(frames)?;
        for (tag, value, aggregation) in received.statistics {
            // Players would overwrite each other's latest value, so only the first one's counts.
            if aggregation != Aggregation::MostRecent || self.setup.number == 0 {
                step.statistics.push((tag, value, aggregation));
            }
        }
        for channel in received.unknown_channels {
            if self.unknown_channels.len() < MAX_UNKNOWN_CHANNELS
                && self.unknown_channels.insert(channel.clone())
            {
                self.warnings.push(format!(
                    "Unknown side channel data received. Channel type: {channel}. Lanista ignores that channel."
                ));
            }
        }
        Ok(())
    }

    fn hear_agents(&mut self, entry: &AgentsEntry, step: &mut Step) -> Result<(), String> {
        let index = self.find_team(entry, step)?;
        // The episodes that a reset is about to cut off are of no more use.
        if self.reset {
            return Ok(());
        }
        let team = &mut step.teams[index];
        let before = team.decisions().count();
        records::append(team, self.setup.number, &entry.list.agents, self.format, &self.workers)?;
        let decisions = before..team.decisions().count();
        self.waiting.push(Waiting { key: entry.key.clone(), team: index, decisions });
        Ok(())
    }

    /// The position of the agents' team in `step`, which gets a new team where it needs one.
    fn find_team(&mut self, entry: &AgentsEntry, step: &mut Step) -> Result<usize, String> {
        let actions =
            self.brains.get(&entry.key).ok_or("its agents arrived before its Behavior Parameters")?;
        let (behavior, id) = split_key(&entry.key);
        let known = step.teams.iter().position(|team| team.behavior == behavior && team.id == id);
        let index = known.unwrap_or(step.teams.len());
        if index >= MAX_TEAMS {
            return Err(format!("the game has more than {MAX_TEAMS} behaviours and teams"));
        }
        let is_first_sight = self.heard_teams.insert(index);
        if known.is_none() || is_first_sight && self.setup.is_editor {
            let first = &entry.list.agents[0];
            let spec = records::spec(actions.clone(), first, self.format)?;
            for warning in records::axis_order_warnings(&spec, first, self.format) {
                self.warnings.push(format!("Behaviour {behavior:?}: {warning}"));
            }
            if known.is_none() {
                tracing::info!("Connected new brain: {}", entry.key);
                step.teams.push(Team::new(behavior, id, Arc::new(spec)));
            } else if *step.teams[index].spec != spec {
                step.teams[index] = Team::new(behavior, id, Arc::new(spec));
            }
        }
        let expected = &step.teams[index].spec.actions;
        if actions != expected {
            return Err(format!(
                "it has {actions}, but had {expected}; {SAME_SENSORS}, or if the game was rebuilt, start the \
                 trainer again with --resume"
            ));
        }
        Ok(index)
    }

    /// Whether the next reply resets the game, and so needs no actions.
    pub fn is_resetting(&self) -> bool {
        self.reset
    }

    /// The reply to the message last heard, with the actions that are now in `step`.
    pub fn answer(&mut self, step: &Step) -> UnityMessage {
        let mut actions = Vec::new();
        for waiting in self.waiting.drain(..) {
            let team = &step.teams[waiting.team];
            let rows = waiting.decisions.map(|decision| action(team, decision, self.deprecated_actions));
            actions.push(ActionsEntry { key: waiting.key, list: ActionList { actions: rows.collect() } });
        }
        let side_channel = std::mem::take(&mut self.side_channel).into();
        let command = if std::mem::take(&mut self.reset) { proto::RESET } else { proto::STEP };
        reply(Input { step: Some(StepInput { actions, command, side_channel }), hello: None })
    }
}

/// Versions of the protocol fit each other if their major numbers are the same.
fn check_protocol(version: &str) -> Result<(), Error> {
    let remedy = match version.parse() {
        Ok(Package(1, ..)) => return Ok(()),
        Ok(Package(2.., ..)) => "update Lanista, or go back to an earlier com.unity.ml-agents",
        _ => "use com.unity.ml-agents 1.0 or later",
    };
    fail!(
        Package,
        "the game speaks version {version:?} of the protocol, and Lanista {COMMUNICATION_VERSION}; {remedy}"
    )
}

fn action(team: &Team, decision: usize, with_deprecated: bool) -> Action {
    let columns = team.spec.actions.columns();
    let row = &team.actions[decision * columns..][..columns];
    let (continuous, discrete) = row.split_at(team.spec.actions.continuous);
    Action {
        deprecated: if with_deprecated { row.to_vec() } else { Vec::new() },
        continuous: continuous.to_vec(),
        discrete: discrete.iter().map(|&choice| choice as i32).collect(),
    }
}

fn reply(input: Input) -> UnityMessage {
    UnityMessage { input: Some(input), ..UnityMessage::with_status(proto::OK) }
}

/// A key is `<behaviour>?team=<number>`, and the behaviour's name may hold anything.
pub(crate) fn split_key(key: &str) -> (&str, i32) {
    key.rsplit_once("?team=").and_then(|(name, team)| Some((name, team.parse().ok()?))).unwrap_or((key, 0))
}

fn in_behavior(key: &str) -> impl FnOnce(String) -> Error {
    move |problem| Error::Behavior { name: split_key(key).0.to_owned(), problem }
}
