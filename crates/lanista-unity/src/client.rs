//! Unity's end of the protocol, so that a game written in Rust can stand where a player would.

use bytes::Bytes;
use lanista_rl::env::{SensorKind, Status, Step, Team};
use lanista_rl::{Cause, Environment};
use prost::Message;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::Package;
use crate::conversation::COMMUNICATION_VERSION;
use crate::grpc::{self, METHOD};
use crate::proto::{
    self, ActionSpec, AgentInfo, AgentList, AgentsEntry, Brain, Capabilities, Floats, Observation, Output,
    StepOutput, UnityHello, UnityMessage,
};

/// A connection to a trainer on this machine.
pub struct Client {
    sender: h2::client::SendRequest<Bytes>,
    runtime: Runtime,
}

impl Client {
    /// Connects without sending anything yet.
    pub fn connect(port: u16) -> Result<Client, Cause> {
        let runtime = grpc::runtime()?;
        let socket = runtime.block_on(TcpStream::connect(("localhost", port)))?;
        socket.set_nodelay(true)?;
        let (sender, connection) = runtime
            .block_on(h2::client::Builder::new().initial_window_size(grpc::WINDOW).handshake(socket))?;
        runtime.spawn(connection);
        Ok(Client { sender, runtime })
    }

    /// Makes the first call of the handshake, and returns the trainer's seed.
    pub fn greet(&mut self, package: Package) -> Result<i32, Cause> {
        let hello = UnityHello {
            communication_version: COMMUNICATION_VERSION.into(),
            package_version: package.to_string(),
            capabilities: Some(Capabilities::ALL),
            brains: Vec::new(),
        };
        let reply = self.exchange(&request(Output { step: None, hello: Some(hello) }))?;
        Ok(reply.input.and_then(|input| input.hello).ok_or("the trainer refused the handshake")?.seed)
    }

    /// Makes one call, and waits for its reply.
    pub fn exchange(&mut self, message: &UnityMessage) -> Result<UnityMessage, Cause> {
        self.exchange_bytes(grpc::frame(message))
    }

    /// Sends any bytes as the body of a call.
    pub fn exchange_bytes(&mut self, body: Bytes) -> Result<UnityMessage, Cause> {
        self.runtime.block_on(async {
            let head = http::Request::post(format!("http://localhost{METHOD}"))
                .header("content-type", "application/grpc")
                .header("te", "trailers");
            let (response, mut stream) =
                self.sender.clone().ready().await?.send_request(head.body(())?, false)?;
            stream.send_data(body, true)?;
            let reply = grpc::read_message(&mut response.await?.into_body())
                .await
                .ok_or("the trainer went away")??;
            Ok(UnityMessage::decode(reply)?)
        })
    }
}

/// Plays a game for the trainer at `port` until that quits. `game` is made from the trainer's seed.
pub fn play<E: Environment>(port: u16, game: impl FnOnce(i32) -> E) -> Result<(), Cause> {
    let mut client = Client::connect(port)?;
    // The last package that declares images channels-last, as observations hold them.
    let mut game = game(client.greet(Package(2, 3, 0))?);
    let mut step = Step::default();
    let mut announced = 0;
    let mut message = UnityMessage::with_status(proto::OK);
    while let Some(input) = client.exchange(&message)?.input.and_then(|input| input.step) {
        if input.command == proto::RESET {
            game.configure(&[], true)?;
        } else {
            for entry in &input.actions {
                let team = step
                    .teams
                    .iter_mut()
                    .find(|team| key(team) == entry.key)
                    .ok_or("actions for an unknown behaviour")?;
                for action in &entry.list.actions {
                    team.actions.extend(&action.continuous);
                    team.actions.extend(action.discrete.iter().map(|&choice| choice as f32));
                }
            }
            game.act(&step)?;
        }
        step.clear();
        game.observe(&mut step)?;
        let brains = step.teams[announced..].iter().map(Brain::of).collect();
        announced = step.teams.len();
        let entry = |team: &Team| AgentsEntry {
            key: key(team),
            list: AgentList { agents: (0..team.records.len()).map(|row| AgentInfo::of(team, row)).collect() },
        };
        let output = StepOutput { agents: step.teams.iter().map(entry).collect(), ..StepOutput::default() };
        message = request(Output {
            step: Some(output),
            hello: Some(UnityHello { brains, ..UnityHello::default() }),
        });
    }
    Ok(())
}

fn request(output: Output) -> UnityMessage {
    UnityMessage { output: Some(output), ..UnityMessage::with_status(proto::OK) }
}

fn key(team: &Team) -> String {
    format!("{}?team={}", team.behavior, team.id)
}

impl Brain {
    /// The Behavior Parameters that announce a team.
    pub fn of(team: &Team) -> Brain {
        let branches: Vec<i32> = team.spec.actions.branches.iter().map(|&size| size as i32).collect();
        let actions = ActionSpec {
            continuous: team.spec.actions.continuous as i32,
            branch_count: branches.len() as i32,
            branches,
        };
        Brain { name: key(team), actions: Some(actions), ..Brain::default() }
    }
}

impl AgentInfo {
    /// One of a team's records, with its images uncompressed and channels-last.
    pub fn of(team: &Team, row: usize) -> AgentInfo {
        let observations =
            team.spec.sensors.iter().zip(&team.observations.columns).map(|(sensor, column)| {
                let mut values = lanista_graph::Buffer::default();
                column.append_to(row..row + 1, &mut values);
                values.grow(sensor.kind.count() - values.len()).fill(0.0);
                let properties = match sensor.kind {
                    SensorKind::Vector { .. } => vec![1],
                    SensorKind::Image { .. } => vec![proto::EQUIVARIANT, proto::EQUIVARIANT, 1],
                    SensorKind::Entities { .. } => vec![proto::VARIABLE_SIZE, 1],
                };
                let shape = sensor.kind.shape().into_iter().map(|size| size as i32).collect();
                let data = values.iter().flat_map(|x| x.to_le_bytes()).collect();
                Observation {
                    shape,
                    floats: Some(Floats { data }),
                    properties,
                    kind: sensor.goal.into(),
                    name: sensor.name.clone().into(),
                    ..Observation::default()
                }
            });
        let record = team.records[row];
        AgentInfo {
            reward: record.reward,
            done: record.status != Status::Deciding,
            max_step_reached: record.status == Status::Interrupted,
            id: record.agent.id,
            forbidden: team.allowed_at(row).iter().map(|&allowed| u8::from(!allowed)).collect(),
            observations: observations.collect(),
            group_id: record.group,
            group_reward: record.group_reward,
        }
    }
}
