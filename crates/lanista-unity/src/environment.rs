//! The Editor or a set of built players, as one environment.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use lanista_rl::{Cause, Environment, Sampler, Step};

use crate::grpc::{Event, Peer, Reply, Server};
use crate::launch::Process;
use crate::proto::{OK, QUIT, UnityMessage};
use crate::{Conversation, EngineSettings, Error, ImageOrder, Package, fail};

pub const EDITOR_PORT: u16 = 5004;
const PATIENCE: Duration = Duration::from_millis(50);
/// How long players get to exit by themselves. A paused Editor is not waited for as long.
const GRACE: Duration = Duration::from_secs(10);
const EDITOR_GRACE: Duration = Duration::from_secs(1);
const EXPLAIN_SILENCE_AFTER: Duration = Duration::from_secs(10);
const SILENCE: &str = "no agent has asked for a decision. Check that the scene has an active Agent with a Decision \
                       Requester (or that calls RequestDecision), and that its Behavior Type is Default";

#[derive(Clone, Debug)]
pub struct UnityOptions {
    /// `None` waits for the Editor.
    pub launch: Option<Launch>,
    /// The first player's. Each further one takes the next port, and the next seed.
    pub port: u16,
    pub seed: i32,
    /// `None` listens on loopback only.
    pub listen: Option<IpAddr>,
    pub num_areas: i32,
    pub engine: EngineSettings,
    /// For a player to start or answer, and for another Play after one has ended.
    pub timeout: Duration,
    /// Whether the timeout also applies to the first Play and to a paused Editor.
    pub editor_times_out: bool,
    pub image_order: Option<ImageOrder>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
    pub players: u16,
    /// The number of the first, among the players of all machines.
    pub first_player: u32,
    /// The players from this number on run without graphics.
    pub headless_from: u32,
    pub log_folder: PathBuf,
    pub show_output: bool,
    pub restarts: RestartLimits,
}

/// For each player. `None` is no limit.
#[derive(Clone, Copy, Debug)]
pub struct RestartLimits {
    pub lifetime: Option<usize>,
    pub in_period: Option<usize>,
    pub period: Duration,
}

impl Default for UnityOptions {
    fn default() -> Self {
        let (engine, timeout) = (EngineSettings::default(), Duration::from_secs(60));
        UnityOptions {
            launch: None,
            port: EDITOR_PORT,
            seed: 0,
            listen: None,
            num_areas: 1,
            engine,
            timeout,
            editor_times_out: false,
            image_order: None,
        }
    }
}

/// Dropping it tells the players to quit, and ends those that do not.
pub struct Unity {
    options: UnityOptions,
    players: Vec<Player>,
    server: Server,
    events: Vec<Event>,
    parameters: Vec<(String, Sampler)>,
    package: Option<Package>,
    play_stopped: bool,
    over: bool,
}

struct Player {
    number: u32,
    process: Option<Process>,
    session: Option<(Peer, Conversation)>,
    /// The call that waits for actions.
    reply: Option<Reply>,
    /// When the player was last started or answered.
    since: Instant,
    has_connected: bool,
    silence_explained: bool,
    restarts: VecDeque<Instant>,
}

/// Why a player is no longer playing.
enum Loss {
    Quit,
    Failed(String),
}

impl Unity {
    /// Starts listening, and then starts the players.
    pub fn start(options: UnityOptions) -> Result<Unity, Error> {
        let (count, first) =
            options.launch.as_ref().map_or((1, 0), |launch| (launch.players, launch.first_player));
        let Some(ports) = (0..count)
            .map(|index| options.port.checked_add(index).filter(|_| options.port > 0))
            .collect::<Option<Vec<u16>>>()
        else {
            fail!("--base-port {} with {count} players needs ports outside 1 to 65535", options.port);
        };
        let server = Server::listen(options.listen, &ports)?;
        let player = |number| Player {
            number,
            process: None,
            session: None,
            reply: None,
            since: Instant::now(),
            has_connected: false,
            silence_explained: false,
            restarts: VecDeque::new(),
        };
        let players = (first..first + u32::from(count)).map(player).collect();
        let mut unity = Unity {
            options,
            players,
            server,
            events: Vec::new(),
            parameters: Vec::new(),
            package: None,
            play_stopped: false,
            over: false,
        };
        (0..ports.len()).try_for_each(|index| unity.launch(index))?;
        Ok(unity)
    }

    /// The package of the player that connected last.
    pub fn package(&self) -> Option<Package> {
        self.package
    }

    pub fn is_editor(&self) -> bool {
        self.options.launch.is_none()
    }

    pub fn connected_players(&self) -> usize {
        self.players.iter().filter(|player| player.session.is_some()).count()
    }

    /// Whether Play was stopped in the Editor since the last call.
    pub fn take_play_stopped(&mut self) -> bool {
        std::mem::take(&mut self.play_stopped)
    }

    /// Whether the game has ended of its own accord and will not come back.
    pub fn is_over(&self) -> bool {
        self.over
    }

    fn launch(&mut self, index: usize) -> Result<(), Error> {
        let (player, port) = (&mut self.players[index], self.options.port + index as u16);
        player.since = Instant::now();
        let Some(launch) = &self.options.launch else {
            tracing::info!(
                "Listening on port {port}. Start training by pressing the Play button in the Unity Editor."
            );
            return Ok(());
        };
        let mut arguments: Vec<OsString> = Vec::new();
        if player.number >= launch.headless_from {
            arguments.extend(["-nographics".into(), "-batchmode".into()]);
        }
        arguments.extend(["--mlagents-port".into(), port.to_string().into()]);
        if !launch.arguments.iter().any(|argument| argument.eq_ignore_ascii_case("-logfile")) {
            arguments.extend(["-logFile".into(), launch.log_file(player.number).into()]);
        }
        arguments.extend(launch.arguments.iter().cloned());
        player.process = Some(Process::start(&launch.executable, &arguments, launch.show_output)?);
        Ok(())
    }

    fn answer_call(
        &mut self,
        peer: Peer,
        body: Result<bytes::Bytes, Error>,
        reply: Reply,
        step: &mut Step,
    ) -> Result<(), Error> {
        let (player, message) = (&mut self.players[peer.port], body.and_then(UnityMessage::from_unity));
        let is_current = player.session.as_ref().map(|(current, _)| *current == peer);
        let message = match (message, is_current) {
            (Ok(message), None) if Conversation::is_greeting(&message) => {
                let seeds = (self.options.seed.wrapping_add(player.number as i32), self.options.num_areas);
                let (mut conversation, hello) = Conversation::open(
                    message,
                    player.number,
                    seeds,
                    self.options.engine,
                    self.options.image_order,
                )?;
                conversation.configure(&self.parameters, true)?;
                self.package = Some(conversation.package);
                (player.session, player.since, player.has_connected) =
                    (Some((peer, conversation)), Instant::now(), true);
                reply.send(&hello);
                return Ok(());
            }
            (Err(error), Some(true) | None) => return Err(error),
            (Ok(message), Some(true)) if player.reply.is_none() => message,
            // A second game on a port that is taken, or one that an earlier trainer left behind.
            _ => {
                reply.send(&UnityMessage::with_status(QUIT));
                return Ok(());
            }
        };
        let Some((_, conversation)) = player
            .session
            .as_mut()
            .filter(|_| message.header.as_ref().is_some_and(|header| header.status == OK))
        else {
            reply.send(&UnityMessage::with_status(QUIT));
            self.server.flush();
            return self.lose(peer.port, Loss::Quit, step);
        };
        player.reply = Some(reply);
        conversation.hear(message, step)?;
        step.interrupted_players.extend(conversation.is_resetting().then_some(player.number));
        Ok(())
    }

    /// Notices the players that have exited or stopped answering.
    fn watch(&mut self, step: &mut Step) -> Result<(), Error> {
        let (timeout, is_editor) = (self.options.timeout, self.is_editor());
        for index in 0..self.players.len() {
            let player = &mut self.players[index];
            let (waited, silent) = (
                player.since.elapsed(),
                player.session.as_ref().is_some_and(|(_, conversation)| !conversation.has_agents),
            );
            if player.reply.is_some() || waited < PATIENCE {
                continue;
            }
            if silent
                && waited > EXPLAIN_SILENCE_AFTER
                && !std::mem::replace(&mut player.silence_explained, true)
            {
                tracing::warn!("The game is connected, but {SILENCE}.");
            }
            let (exit, seconds) = (player.process.as_mut().and_then(Process::exit_status), timeout.as_secs());
            let log =
                self.options.launch.as_ref().map_or(PathBuf::new(), |launch| launch.log_file(player.number));
            match (exit, player.has_connected) {
                (Some(status), false) => {
                    fail!("the player ended ({status}) before it connected; see {}", log.display())
                }
                (Some(status), true) => {
                    self.lose(index, Loss::Failed(format!("the player ended ({status})")), step)?
                }
                _ if waited < timeout => {}
                _ if is_editor && player.has_connected && player.session.is_none() => self.over = true,
                _ if is_editor && !self.options.editor_times_out => {}
                _ if silent => fail!("the game is connected, but for {seconds} s {SILENCE}"),
                (_, false) if is_editor => fail!(
                    "nobody pressed Play within {seconds} s; raise --timeout-wait, or leave it out to wait for ever"
                ),
                (_, false) => fail!(
                    "the player did not connect within {seconds} s; check that its first scene has an Agent, raise --timeout-wait, or see {}",
                    log.display()
                ),
                _ if is_editor => fail!(
                    "the Editor did not answer within {seconds} s; raise --timeout-wait, or leave it out to wait for ever"
                ),
                _ => self.lose(
                    index,
                    Loss::Failed(format!("the player did not answer within {seconds} s")),
                    step,
                )?,
            }
        }
        Ok(())
    }

    /// Starts a player again if the limits allow, leaving the others as they are.
    fn lose(&mut self, index: usize, loss: Loss, step: &mut Step) -> Result<(), Error> {
        let player = &mut self.players[index];
        (player.session, player.reply, player.process) = (None, None, None);
        step.interrupted_players.push(player.number);
        let Some(launch) = &self.options.launch else {
            self.play_stopped = true;
            tracing::info!(
                "Play was stopped. Press Play within {} s to go on training.",
                self.options.timeout.as_secs()
            );
            return self.launch(index);
        };
        let RestartLimits { lifetime, in_period, period } = launch.restarts;
        let recent = player.restarts.iter().rev().take_while(|restart| restart.elapsed() < period).count();
        let limit = [
            (lifetime, player.restarts.len(), "--max-lifetime-restarts"),
            (in_period, recent, "--restarts-rate-limit-n"),
        ];
        let exceeded = limit.into_iter().find(|(limit, used, _)| limit.is_some_and(|limit| *used >= limit));
        let cause = if let Loss::Failed(cause) = &loss { cause } else { "the player quit" };
        match (exceeded, &loss) {
            (Some(_), Loss::Quit) => self.over = true,
            (Some((.., flag)), _) => fail!(
                "worker[{}]: {cause}, more often than {flag} allows; see {}",
                player.number,
                launch.log_file(player.number).display()
            ),
            (None, _) => {
                tracing::warn!("Restarting worker[{}] after '{cause}'", player.number);
                player.restarts.push_back(Instant::now());
                self.launch(index)?;
            }
        }
        Ok(())
    }
}

impl Launch {
    fn log_file(&self, player: u32) -> PathBuf {
        self.log_folder.join(format!("Player-{player}.log"))
    }
}

impl Environment for Unity {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        let mut events = std::mem::take(&mut self.events);
        self.server.poll(PATIENCE, &mut events);
        for event in events.drain(..) {
            match event {
                Event::Call(peer, body, reply) => self.answer_call(peer, body, reply, step)?,
                Event::Closed(peer)
                    if self.players[peer.port]
                        .session
                        .as_ref()
                        .is_some_and(|(current, _)| *current == peer) =>
                {
                    self.lose(peer.port, Loss::Failed("the player's connection closed".into()), step)?;
                }
                Event::Closed(_) => {}
            }
        }
        self.events = events;
        Ok(self.watch(step)?)
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        for player in &mut self.players {
            if let (Some(reply), Some((_, conversation))) = (player.reply.take(), &mut player.session) {
                reply.send(&conversation.answer(step));
                player.since = Instant::now();
            }
        }
        self.server.flush();
        Ok(())
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.parameters = parameters.to_vec();
        let mut sessions = self.players.iter_mut().flat_map(|player| &mut player.session);
        Ok(sessions.try_for_each(|(_, conversation)| conversation.configure(parameters, reset))?)
    }

    fn idle(&mut self) {
        self.server.flush();
    }
}

impl Drop for Unity {
    fn drop(&mut self) {
        let (quit, start) = (UnityMessage::with_status(QUIT), Instant::now());
        let grace = if self.is_editor() { EDITOR_GRACE } else { GRACE };
        // A player that is refused during its handshake would go on without a trainer.
        self.players.retain(|player| player.session.is_some());
        self.players.iter_mut().filter_map(|player| player.reply.take()).for_each(|reply| reply.send(&quit));
        while !self.players.is_empty() && start.elapsed() < grace {
            self.server.poll(Duration::from_millis(2), &mut self.events);
            for event in self.events.drain(..) {
                match event {
                    Event::Call(.., reply) => reply.send(&quit),
                    Event::Closed(_) => self.players.retain(|player| player.process.is_some()),
                }
            }
            self.players.retain_mut(|player| {
                player.process.as_mut().is_none_or(|process| process.exit_status().is_none())
            });
        }
    }
}
