//! The Editor or a set of built players, as one environment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lanista_engine::Engine;
use lanista_rl::env::{Sampler, Step};
use lanista_rl::{Cause, Environment};

use crate::clock::ListeningClock;
use crate::decoding::Workers;
use crate::grpc::{Event, Peer, Reply, Server};
use crate::launch::Process;
use crate::proto::{OK, QUIT, UnityMessage};
use crate::{Conversation, Error, Package, PlayerSetup, RestartLimits, UnityOptions, fail};

/// The longest that one call of `observe` waits.
const PATIENCE: Duration = Duration::from_millis(50);
/// How long players get to exit by themselves. A paused Editor is not waited for as long.
const GRACE: Duration = Duration::from_secs(10);
const EDITOR_GRACE: Duration = Duration::from_secs(1);
const EXPLAIN_SILENCE_AFTER: Duration = Duration::from_secs(10);
const SILENCE: &str = "no agent has asked for a decision. Check that the scene has an active Agent with a Decision \
                       Requester (or that calls RequestDecision), and that its Behavior Type is Default";
const WAIT_LONGER: &str =
    "raise --timeout-wait, or leave out both it and the config's timeout_wait to wait for ever";

/// The Editor or a set of built players. Dropping it tells the players to quit, and ends those that do not.
pub struct Unity {
    options: UnityOptions,
    players: Vec<Player>,
    server: Server,
    clock: ListeningClock,
    /// Reused by each poll.
    events: Vec<Event>,
    parameters: Vec<(String, Sampler)>,
    workers: Workers,
    package: Option<Package>,
    play_stopped: bool,
    over: bool,
}

#[derive(Default)]
struct Player {
    number: u32,
    process: Option<Process>,
    session: Option<Session>,
    /// The call that waits for actions.
    reply: Option<Reply>,
    /// When the player was last started or answered, on the listening clock.
    since: Duration,
    has_connected: bool,
    silence_explained: bool,
    restarts: Vec<Instant>,
}

/// One connection: a Play in the Editor, or one life of a built player.
struct Session {
    peer: Peer,
    conversation: Conversation,
}

/// Why a player stopped playing.
enum Loss {
    Quit,
    Failed(String),
}

impl Unity {
    /// Starts listening, and then starts the players.
    pub fn start(options: UnityOptions) -> Result<Unity, Error> {
        let count = options.launch.as_ref().map_or(1, |launch| launch.players);
        let first = options.launch.as_ref().map_or(0, |launch| launch.first_player);
        let last_port = u32::from(options.port) + u32::from(count.saturating_sub(1));
        if options.port == 0 || last_port > u32::from(u16::MAX) {
            fail!(
                Network,
                "the ports from {} to {last_port} are not all within 1 to 65535; {}",
                options.port,
                options.port_remedy()
            );
        }
        let ports: Vec<u16> = (0..count).map(|index| options.port + index).collect();
        let server = Server::listen(options.listen, &ports, options.port_remedy())?;
        let numbers = first..first + u32::from(count);
        let mut unity = Unity {
            options,
            players: numbers.map(|number| Player { number, ..Player::default() }).collect(),
            server,
            clock: ListeningClock::starting_at(Instant::now()),
            events: Vec::new(),
            parameters: Vec::new(),
            workers: Workers::default(),
            package: None,
            play_stopped: false,
            over: false,
        };
        for index in 0..ports.len() {
            unity.launch(index)?;
        }
        Ok(unity)
    }

    /// The package of the player that connected last.
    pub fn package(&self) -> Option<Package> {
        self.package
    }

    /// Whether the game is the Editor rather than built players.
    pub fn is_editor(&self) -> bool {
        self.options.launch.is_none()
    }

    /// How many players are past their handshake and still there.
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
        let port = self.options.port + index as u16;
        let player = &mut self.players[index];
        player.since = self.clock.total();
        let Some(launch) = &self.options.launch else {
            tracing::info!(
                "Listening on port {port}. Start training by pressing the Play button in the Unity Editor."
            );
            return Ok(());
        };
        let arguments = launch.arguments_of(player.number, port);
        player.process = Some(Process::start(&launch.executable, &arguments, launch.show_output)?);
        Ok(())
    }

    fn answer_call(
        &mut self,
        peer: Peer,
        body: Result<Bytes, Error>,
        reply: Reply,
        step: &mut Step,
    ) -> Result<(), Error> {
        let player = &mut self.players[peer.port];
        let Some(session) = &mut player.session else {
            let message = UnityMessage::from_unity(body?)?;
            if Conversation::is_greeting(&message) {
                return self.greet(peer, message, reply);
            }
            // A game that an earlier trainer left behind.
            reply.send(&UnityMessage::with_status(QUIT));
            return Ok(());
        };
        if session.peer != peer || player.reply.is_some() {
            // A second game on a port that is taken.
            reply.send(&UnityMessage::with_status(QUIT));
            return Ok(());
        }
        let message = UnityMessage::from_unity(body?)?;
        if message.header.as_ref().is_none_or(|header| header.status != OK) {
            reply.send(&UnityMessage::with_status(QUIT));
            self.server.flush();
            return self.lose(peer.port, Loss::Quit, step);
        }
        player.reply = Some(reply);
        let heard = session.conversation.hear(message, step);
        log_warnings(&mut session.conversation);
        if session.conversation.is_resetting() {
            step.interrupted_players.push(player.number);
        }
        heard
    }

    fn greet(&mut self, peer: Peer, greeting: UnityMessage, reply: Reply) -> Result<(), Error> {
        let number = self.players[peer.port].number;
        let setup = PlayerSetup {
            number,
            seed: self.options.seed.wrapping_add(number as i32),
            num_areas: self.options.num_areas,
            engine: self.options.engine,
            image_order: self.options.image_order,
            is_editor: self.is_editor(),
        };
        let (mut conversation, hello) = Conversation::open(greeting, setup)?;
        log_warnings(&mut conversation);
        conversation.workers = self.workers.clone();
        conversation.configure(&self.parameters, true)?;
        self.package = Some(conversation.package);

        let player = &mut self.players[peer.port];
        player.session = Some(Session { peer, conversation });
        player.since = self.clock.total();
        player.has_connected = true;
        reply.send(&hello);
        Ok(())
    }

    /// Notices if a player has exited or stopped answering.
    fn watch(&mut self, index: usize, step: &mut Step) -> Result<(), Error> {
        let player = &mut self.players[index];
        let waited = self.clock.total() - player.since;
        if player.reply.is_some() || waited < PATIENCE {
            return Ok(());
        }
        if player.has_no_agents() && waited > EXPLAIN_SILENCE_AFTER && !player.silence_explained {
            player.silence_explained = true;
            tracing::warn!("The game is connected, but {SILENCE}.");
        }
        if let Some(launch) = &self.options.launch
            && let Some(status) = player.process.as_mut().and_then(Process::exit_status)
        {
            if !player.has_connected {
                let remedy = launch.start_up_remedy(player.number);
                fail!(Player, "the player ended ({status}) before it connected; {remedy}");
            }
            return self.lose(index, Loss::Failed(format!("the player ended ({status})")), step);
        }
        if waited < self.options.timeout { Ok(()) } else { self.time_out(index, step) }
    }

    /// Deals with a player that has not been heard from for the whole timeout.
    fn time_out(&mut self, index: usize, step: &mut Step) -> Result<(), Error> {
        let player = &self.players[index];
        let seconds = self.options.timeout.as_secs();
        if self.is_editor() && player.has_connected && player.session.is_none() {
            self.over = true;
            return Ok(());
        }
        if self.is_editor() && !self.options.editor_times_out {
            return Ok(());
        }
        if player.has_no_agents() {
            fail!(Timeout, "the game is connected, but for {seconds} s {SILENCE}");
        }
        match &self.options.launch {
            None if player.has_connected => {
                fail!(Timeout, "the Editor did not answer within {seconds} s; {WAIT_LONGER}")
            }
            None => fail!(
                Timeout,
                "nobody pressed Play within {seconds} s; {WAIT_LONGER}. If Play was running, start the trainer \
                 first and press Play after it"
            ),
            Some(_) if player.has_connected => {
                self.lose(index, Loss::Failed(format!("the player did not answer within {seconds} s")), step)
            }
            Some(launch) => fail!(
                Timeout,
                "the player did not connect within {seconds} s; check that its first scene has an Agent and needs \
                 no click to start, raise --timeout-wait, or {}",
                launch.start_up_remedy(player.number)
            ),
        }
    }

    /// Starts a player again if the limits allow, leaving the others as they are.
    fn lose(&mut self, index: usize, loss: Loss, step: &mut Step) -> Result<(), Error> {
        let player = &mut self.players[index];
        player.session = None;
        player.reply = None;
        player.process = None;
        step.interrupted_players.push(player.number);
        let Some(launch) = &self.options.launch else {
            self.play_stopped = true;
            let seconds = self.options.timeout.as_secs();
            tracing::info!("Play was stopped. Press Play within {seconds} s to go on training.");
            return self.launch(index);
        };
        let number = player.number;
        let cause = match &loss {
            Loss::Quit => "the player quit",
            Loss::Failed(cause) => cause,
        };
        match player.exhausted_limit(launch.restarts) {
            None => {
                tracing::warn!("Restarting worker[{number}] after '{cause}'");
                player.restarts.push(Instant::now());
                self.launch(index)
            }
            Some(_) if matches!(loss, Loss::Quit) => {
                self.over = true;
                Ok(())
            }
            Some(flag) => {
                let log = launch.describe_log(number);
                fail!(Player, "worker[{number}]: {cause}, more often than {flag} allows; see {log}")
            }
        }
    }
}

fn log_warnings(conversation: &mut Conversation) {
    for warning in conversation.take_warnings() {
        tracing::warn!("{warning}");
    }
}

impl Player {
    /// Whether it is connected, and no agent has been heard from.
    fn has_no_agents(&self) -> bool {
        self.session.as_ref().is_some_and(|session| !session.conversation.has_agents())
    }

    /// The flag of a limit that forbids another restart.
    fn exhausted_limit(&self, limits: RestartLimits) -> Option<&'static str> {
        let recent = self.restarts.iter().filter(|restart| restart.elapsed() < limits.period).count();
        if limits.lifetime.is_some_and(|limit| self.restarts.len() >= limit) {
            Some("--max-lifetime-restarts")
        } else if limits.in_period.is_some_and(|limit| recent >= limit) {
            Some("--restarts-rate-limit-n")
        } else {
            None
        }
    }
}

impl Environment for Unity {
    /// Lets the engine's workers on `Device::Cpu(1..threads)` help to decode images whenever they are free.
    /// Without this, the thread that observes decodes them all.
    fn share_workers(&mut self, engine: Arc<Engine>, threads: usize) {
        self.workers = Workers::new(engine, threads);
        for session in self.players.iter_mut().filter_map(|player| player.session.as_mut()) {
            session.conversation.workers = self.workers.clone();
        }
    }

    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        let mut events = std::mem::take(&mut self.events);
        self.server.poll(PATIENCE, &mut events);
        self.clock.tick(Instant::now());
        for event in events.drain(..) {
            match event {
                Event::Call(peer, body, reply) => self.answer_call(peer, body, reply, step)?,
                Event::Closed(peer) => {
                    let session = self.players[peer.port].session.as_ref();
                    if session.is_some_and(|session| session.peer == peer) {
                        self.lose(peer.port, Loss::Failed("the player's connection closed".into()), step)?;
                    }
                }
            }
        }
        self.events = events;
        for index in 0..self.players.len() {
            self.watch(index, step)?;
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        for player in &mut self.players {
            if let Some(reply) = player.reply.take()
                && let Some(session) = &mut player.session
            {
                reply.send(&session.conversation.answer(step));
                player.since = self.clock.total();
            }
        }
        self.server.flush();
        Ok(())
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.parameters = parameters.to_vec();
        for session in self.players.iter_mut().filter_map(|player| player.session.as_mut()) {
            session.conversation.configure(parameters, reset)?;
        }
        Ok(())
    }

    fn idle(&mut self) {
        self.server.flush();
    }
}

impl Drop for Unity {
    fn drop(&mut self) {
        let quit = UnityMessage::with_status(QUIT);
        let grace = if self.is_editor() { EDITOR_GRACE } else { GRACE };
        let deadline = self.clock.total() + grace;
        // A player that is refused during its handshake would go on without a trainer, so it is ended instead.
        self.players.retain(|player| player.session.is_some());
        for reply in self.players.iter_mut().filter_map(|player| player.reply.take()) {
            reply.send(&quit);
        }
        while !self.players.is_empty() && self.clock.total() < deadline {
            self.server.poll(Duration::from_millis(2), &mut self.events);
            self.clock.tick(Instant::now());
            for event in self.events.drain(..) {
                match event {
                    Event::Call(.., reply) => reply.send(&quit),
                    // The Editor has no process to wait for.
                    Event::Closed(_) => self.players.retain(|player| player.process.is_some()),
                }
            }
            self.players.retain_mut(|player| {
                player.process.as_mut().is_none_or(|process| process.exit_status().is_none())
            });
        }
        for player in self.players.iter().filter(|player| player.process.is_some()) {
            let seconds = grace.as_secs();
            tracing::warn!(
                "worker[{}] did not shut down within {seconds} s, so it is killed.",
                player.number
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;
    use crate::Client;
    use crate::options::tests::launch;

    fn editor() -> Unity {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        Unity::start(UnityOptions { port, ..UnityOptions::default() }).unwrap()
    }

    /// An Editor that has shaken hands and says no more, with the timeout turned on.
    fn silent_editor() -> (Unity, Client) {
        let mut unity = editor();
        let port = unity.options.port;
        let game = std::thread::spawn(move || {
            let mut client = Client::connect(port).unwrap();
            client.greet(Package::CURRENT).unwrap();
            client
        });
        while !game.is_finished() {
            unity.observe(&mut Step::default()).unwrap();
        }
        unity.options.editor_times_out = true;
        unity.players[0].since = unity.clock.total();
        (unity, game.join().unwrap())
    }

    /// Has the trainer look at its sockets `looks` times, `gap` apart, without any real time passing.
    fn listen(unity: &mut Unity, looks: u32, gap: Duration) -> Result<(), Error> {
        let mut now = Instant::now();
        unity.clock = ListeningClock::starting_at(now);
        unity.players[0].since = Duration::ZERO;
        for _ in 0..looks {
            now += gap;
            unity.clock.tick(now);
            unity.watch(0, &mut Step::default())?;
        }
        Ok(())
    }

    fn sleep_overnight(unity: &mut Unity) -> Result<(), Error> {
        listen(unity, 1, Duration::from_secs(8 * 3600))
    }

    fn listen_for_a_minute(unity: &mut Unity) -> Result<(), Error> {
        listen(unity, 1200, PATIENCE)
    }

    #[test]
    fn only_listening_times_out_the_first_play_and_the_next() {
        let mut unity = editor();
        assert_eq!(listen_for_a_minute(&mut unity), Ok(()));

        unity.options.editor_times_out = true;
        assert_eq!(sleep_overnight(&mut unity), Ok(()));
        assert!(listen_for_a_minute(&mut unity).unwrap_err().to_string().starts_with("nobody pressed Play"));

        unity.players[0].has_connected = true;
        sleep_overnight(&mut unity).unwrap();
        assert!(!unity.is_over());
        listen_for_a_minute(&mut unity).unwrap();
        assert!(unity.is_over());
    }

    #[test]
    fn only_listening_makes_a_connected_game_silent() {
        let (mut unity, _client) = silent_editor();
        assert_eq!(sleep_overnight(&mut unity), Ok(()));
        assert!(listen_for_a_minute(&mut unity).unwrap_err().to_string().contains("Decision Requester"));
    }

    #[test]
    fn only_listening_blames_a_built_player() {
        let mut unity = editor();
        unity.players[0].has_connected = true;
        unity.options.launch = Some(launch());
        assert_eq!(sleep_overnight(&mut unity), Ok(()));
        assert_eq!(
            listen_for_a_minute(&mut unity).unwrap_err().to_string(),
            "worker[0]: the player did not answer within 60 s, more often than --max-lifetime-restarts allows; \
             see the log that -logFile names in --env-args"
        );
    }
}
