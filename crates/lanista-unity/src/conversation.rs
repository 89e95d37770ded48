//! The protocol with one player, from its handshake on. There is no I/O here: messages in, messages out.

use std::collections::HashMap;
use std::sync::Arc;

use lanista_rl::{Actions, Aggregation, Sampler, Step, Team};

use crate::proto::{
    self, Action, ActionList, ActionsEntry, AgentsEntry, Capabilities, Input, Output, StepInput,
    TrainerHello, UnityMessage,
};
use crate::records::{self, ImageFormat};
use crate::{EngineSettings, Error, ImageOrder, Package, fail, side_channel};

pub const COMMUNICATION_VERSION: &str = "1.5.0";
/// Behaviours times teams.
const MAX_TEAMS: usize = 256;

pub struct Conversation {
    pub package: Package,
    player: u32,
    format: ImageFormat,
    /// Packages before 1.7 read one list of floats.
    deprecated_actions: bool,
    /// The action space of each key that has been announced.
    brains: HashMap<String, Actions>,
    /// The keys that wait for actions: their team, and the range of its decisions that are theirs.
    waiting: Vec<(String, usize, std::ops::Range<usize>)>,
    /// What goes out with the next reply.
    side_channel: Vec<u8>,
    parameters: Vec<(String, Sampler)>,
    reset: bool,
    warned_of_channels: bool,
    /// Whether any agent has been heard from.
    pub has_agents: bool,
}

impl Conversation {
    /// Whether a message is the first of a handshake.
    pub fn is_greeting(message: &UnityMessage) -> bool {
        matches!(&message.output, Some(Output { step: None, hello: Some(hello) }) if hello.brains.is_empty())
    }

    /// Answers a greeting. `image_order` overrides what the package is known to do.
    pub fn open(
        greeting: UnityMessage,
        player: u32,
        (seed, num_areas): (i32, i32),
        engine: EngineSettings,
        image_order: Option<ImageOrder>,
    ) -> Result<(Conversation, UnityMessage), Error> {
        let hello = greeting.output.and_then(|output| output.hello).unwrap_or_default();
        let (version, package_version) = (hello.communication_version, hello.package_version);
        if !version.parse().is_ok_and(|Package(major, ..)| major == 1) {
            fail!(
                "the game speaks version {version:?} of the protocol, and Lanista {COMMUNICATION_VERSION}; use com.unity.ml-agents 1.0 or later"
            );
        }
        let package: Package = package_version.parse()?;
        tracing::info!(
            "Connected to Unity environment with package version {package_version} and communication version {version}"
        );
        let mut conversation = Conversation {
            package,
            player,
            format: ImageFormat {
                declares_channels_last: package.uses_barracuda(),
                order: image_order.unwrap_or(package.image_order()),
            },
            deprecated_actions: !hello.capabilities.is_some_and(|capabilities| capabilities.hybrid_actions),
            brains: HashMap::new(),
            waiting: Vec::new(),
            side_channel: Vec::new(),
            parameters: Vec::new(),
            reset: true,
            warned_of_channels: false,
            has_agents: false,
        };
        side_channel::put_engine_settings(&mut conversation.side_channel, engine);
        let (communication_version, package_version) =
            (COMMUNICATION_VERSION.into(), concat!("Lanista ", env!("CARGO_PKG_VERSION")).into());
        let hello = TrainerHello {
            seed,
            communication_version,
            package_version,
            capabilities: Some(Capabilities::ALL),
            num_areas,
        };
        Ok((conversation, reply(Input { step: None, hello: Some(hello) })))
    }

    /// Has the next reply carry the parameters that changed, and with `reset` start every episode anew.
    pub fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Error> {
        // Sending a sampler again would start its random sequence again.
        for (name, sampler) in parameters.iter().filter(|parameter| !self.parameters.contains(parameter)) {
            if self.package < Package(1, 1, 0) && !matches!(sampler, Sampler::Constant(_)) {
                fail!(
                    "the parameter {name:?} uses a sampler, which package {} lacks; give it a number, or update the package",
                    self.package
                );
            }
            side_channel::put_parameter(&mut self.side_channel, name, sampler, self.player);
        }
        (self.parameters, self.reset) = (parameters.to_vec(), self.reset || reset);
        Ok(())
    }

    /// Adds a message's records and statistics to `step`.
    pub fn hear(&mut self, message: UnityMessage, step: &mut Step) -> Result<(), Error> {
        let Output { step: output, hello } = message.output.unwrap_or_default();
        for brain in hello.into_iter().flat_map(|hello| hello.brains) {
            if self.brains.len() >= MAX_TEAMS {
                fail!("the game has more than {MAX_TEAMS} behaviours and teams");
            }
            let actions = records::actions(&brain).map_err(in_behavior(&brain.name))?;
            self.brains.insert(brain.name, actions);
        }
        let mut output = output.unwrap_or_default();
        let known = step.statistics.len();
        if side_channel::read_statistics(&output.side_channel, &mut step.statistics)?
            && !std::mem::replace(&mut self.warned_of_channels, true)
        {
            tracing::warn!("The game sends messages on a side channel of its own, which Lanista ignores.");
        }
        if self.player > 0 {
            step.statistics
                .extract_if(known.., |(.., aggregation)| *aggregation == Aggregation::MostRecent)
                .for_each(drop);
        }
        // A map has no order on the wire, and the order in which teams first appear decides which learns first.
        output.agents.sort_by(|a, b| a.key.cmp(&b.key));
        for entry in output.agents.into_iter().filter(|entry| !entry.list.agents.is_empty()) {
            self.hear_agents(&entry, step).map_err(in_behavior(&entry.key))?;
        }
        Ok(())
    }

    fn hear_agents(&mut self, AgentsEntry { key, list }: &AgentsEntry, step: &mut Step) -> Result<(), Error> {
        let Some(actions) = self.brains.get(key) else {
            fail!("its agents arrived before its Behavior Parameters")
        };
        let (behavior, id) = split_key(key);
        let index = step
            .teams
            .iter()
            .position(|team| (team.behavior.as_str(), team.id) == (behavior, id))
            .unwrap_or(step.teams.len());
        if index == step.teams.len() {
            if index >= MAX_TEAMS {
                fail!("the game has more than {MAX_TEAMS} behaviours and teams");
            }
            step.teams.push(Team::new(
                behavior,
                id,
                Arc::new(records::spec(actions.clone(), &list.agents[0], self.format)?),
            ));
            tracing::info!("Connected new brain: {key}");
        }
        let team = &mut step.teams[index];
        if team.spec.actions != *actions {
            fail!(
                "it now has {actions}, but had {}; restart the trainer with --resume after changing actions",
                team.spec.actions
            );
        }
        self.has_agents = true;
        // The episodes that a reset is about to cut off are of no more use.
        if !self.reset {
            let before = team.decisions().count();
            records::append(team, self.player, &list.agents, self.format)?;
            self.waiting.push((key.clone(), index, before..team.decisions().count()));
        }
        Ok(())
    }

    /// Whether the next reply resets the game, and so needs no actions.
    pub fn is_resetting(&self) -> bool {
        self.reset
    }

    /// The reply to the message last heard, with the actions that are now in `step`.
    pub fn answer(&mut self, step: &Step) -> UnityMessage {
        let deprecated = self.deprecated_actions;
        let entries = self.waiting.drain(..).map(|(key, team, decisions)| {
            let (spec, all) = (&step.teams[team].spec.actions, &step.teams[team].actions);
            let action = |decision: usize| {
                let row = &all[decision * spec.columns()..][..spec.columns()];
                let (continuous, discrete) = row.split_at(spec.continuous);
                let deprecated = if deprecated { row.to_vec() } else { Vec::new() };
                Action {
                    deprecated,
                    continuous: continuous.to_vec(),
                    discrete: discrete.iter().map(|&choice| choice as i32).collect(),
                }
            };
            ActionsEntry { key, list: ActionList { actions: decisions.map(action).collect() } }
        });
        let (actions, side_channel) = (entries.collect(), std::mem::take(&mut self.side_channel).into());
        let command = if std::mem::take(&mut self.reset) { proto::RESET } else { 0 };
        reply(Input { step: Some(StepInput { actions, command, side_channel }), hello: None })
    }
}

fn reply(input: Input) -> UnityMessage {
    UnityMessage { input: Some(input), ..UnityMessage::with_status(proto::OK) }
}

/// A key is `<behaviour>?team=<number>`, and the behaviour's name may hold anything.
pub(crate) fn split_key(key: &str) -> (&str, i32) {
    key.rsplit_once("?team=").and_then(|(name, team)| Some((name, team.parse().ok()?))).unwrap_or((key, 0))
}

fn in_behavior(key: &str) -> impl FnOnce(Error) -> Error {
    move |cause| Error(format!("behaviour {:?}: {cause}", split_key(key).0))
}
