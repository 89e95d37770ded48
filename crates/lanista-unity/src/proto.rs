//! The messages of ML-Agents' `communicator_objects`, with only the fields in use.
//!
//! Packed floats and booleans are read as the bytes they are on the wire, so that nothing is copied twice.
//! Maps are lists of entries, as on the wire.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::{Error, fail};

/// The status of every message but the last.
pub const OK: i32 = 200;
/// The status with which either side says goodbye.
pub const QUIT: i32 = 400;
/// The command to apply the actions.
pub const STEP: i32 = 0;
/// The command to start every episode anew.
pub const RESET: i32 = 1;
/// The `compression` of an observation that is sent as PNG files.
pub const PNG: i32 = 1;
/// The `kind` of an observation that says what the agent should achieve.
pub const GOAL_SIGNAL: i32 = 1;
/// The property of an image's height and width.
pub const EQUIVARIANT: i32 = 2;
/// The property of a Buffer Sensor's first axis.
pub const VARIABLE_SIZE: i32 = 4;

/// The most fields that the records of one message may have together.
const MAX_FIELDS: usize = 2_000_000;

/// Declares protobuf messages, each field with its `prost` attribute.
#[doc(hidden)]
#[macro_export]
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = ($($attribute:tt)*),)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, Message)]
        pub struct $name { $(#[prost($($attribute)*)] pub $field: $type,)* }
    )*};
}

messages! {
    /// A call from Unity, or the reply to one.
    UnityMessage {
        header: Option<Header> = (message, optional, tag = "1"),
        output: Option<Output> = (message, optional, tag = "2"),
        input: Option<Input> = (message, optional, tag = "3"),
    }
    /// Whether the sender goes on or quits.
    Header {
        status: i32 = (int32, tag = "1"),
    }
    /// What Unity sends.
    Output {
        step: Option<StepOutput> = (message, optional, tag = "1"),
        hello: Option<UnityHello> = (message, optional, tag = "2"),
    }
    /// What the trainer sends.
    Input {
        step: Option<StepInput> = (message, optional, tag = "1"),
        hello: Option<TrainerHello> = (message, optional, tag = "2"),
    }
    /// Unity's side of the handshake. Later ones announce new behaviours.
    UnityHello {
        communication_version: String = (string, tag = "2"),
        brains: Vec<Brain> = (message, repeated, tag = "5"),
        package_version: String = (string, tag = "7"),
        capabilities: Option<Capabilities> = (message, optional, tag = "8"),
    }
    /// The trainer's side of the handshake.
    TrainerHello {
        seed: i32 = (int32, tag = "1"),
        communication_version: String = (string, tag = "2"),
        package_version: String = (string, tag = "3"),
        capabilities: Option<Capabilities> = (message, optional, tag = "4"),
        num_areas: i32 = (int32, tag = "5"),
    }
    /// The optional features that one side has.
    Capabilities {
        base: bool = (bool, tag = "1"),
        concatenated_png: bool = (bool, tag = "2"),
        channel_mapping: bool = (bool, tag = "3"),
        hybrid_actions: bool = (bool, tag = "4"),
        variable_length: bool = (bool, tag = "6"),
        groups: bool = (bool, tag = "7"),
    }
    /// The agents' records of one step.
    StepOutput {
        agents: Vec<AgentsEntry> = (message, repeated, tag = "2"),
        side_channel: Bytes = (bytes = "bytes", tag = "3"),
    }
    /// The records under one key, which is `<behaviour>?team=<number>`.
    AgentsEntry {
        key: String = (string, tag = "1"),
        list: AgentList = (message, required, tag = "2"),
    }
    /// Records in the order they happened.
    AgentList {
        agents: Vec<AgentInfo> = (message, repeated, tag = "1"),
    }
    /// The answer to a step.
    StepInput {
        actions: Vec<ActionsEntry> = (message, repeated, tag = "1"),
        command: i32 = (int32, tag = "4"),
        side_channel: Bytes = (bytes = "bytes", tag = "5"),
    }
    /// The actions under one key.
    ActionsEntry {
        key: String = (string, tag = "1"),
        list: ActionList = (message, required, tag = "2"),
    }
    /// One action for each record that is not an ending, in order.
    ActionList {
        actions: Vec<Action> = (message, repeated, tag = "1"),
    }
    /// One record of one agent.
    AgentInfo {
        reward: f32 = (float, tag = "7"),
        done: bool = (bool, tag = "8"),
        max_step_reached: bool = (bool, tag = "9"),
        id: i32 = (int32, tag = "10"),
        forbidden: Bytes = (bytes = "bytes", tag = "11"),
        observations: Vec<Observation> = (message, repeated, tag = "13"),
        group_id: i32 = (int32, tag = "14"),
        group_reward: f32 = (float, tag = "15"),
    }
    /// One agent's action. Packages before 1.7 use only `deprecated`.
    Action {
        deprecated: Vec<f32> = (float, repeated, tag = "1"),
        continuous: Vec<f32> = (float, repeated, tag = "6"),
        discrete: Vec<i32> = (int32, repeated, tag = "7"),
    }
    /// What one sensor saw.
    Observation {
        shape: Vec<i32> = (int32, repeated, tag = "1"),
        compression: i32 = (int32, tag = "2"),
        compressed: Bytes = (bytes = "bytes", tag = "3"),
        floats: Option<Floats> = (message, optional, tag = "4"),
        channel_mapping: Vec<i32> = (int32, repeated, tag = "5"),
        properties: Vec<i32> = (int32, repeated, tag = "6"),
        kind: i32 = (int32, tag = "7"),
        name: Bytes = (bytes = "bytes", tag = "8"),
    }
    /// Little-endian floats.
    Floats {
        data: Bytes = (bytes = "bytes", tag = "1"),
    }
    /// A key's Behavior Parameters.
    Brain {
        deprecated_sizes: Vec<i32> = (int32, repeated, tag = "3"),
        deprecated_is_continuous: bool = (bool, tag = "6"),
        name: String = (string, tag = "7"),
        actions: Option<ActionSpec> = (message, optional, tag = "9"),
    }
    /// An action space.
    ActionSpec {
        continuous: i32 = (int32, tag = "1"),
        branch_count: i32 = (int32, tag = "2"),
        branches: Vec<i32> = (int32, repeated, tag = "3"),
    }
    /// The start of a `.demo` file.
    DemoHeader {
        api_version: i32 = (int32, tag = "1"),
        name: String = (string, tag = "2"),
        steps: i32 = (int32, tag = "3"),
        episodes: i32 = (int32, tag = "4"),
        mean_reward: f32 = (float, tag = "5"),
    }
    /// One step of a `.demo` file, with the action taken before it.
    DemoRecord {
        agent: AgentInfo = (message, required, tag = "1"),
        action: Action = (message, required, tag = "2"),
    }
}

impl UnityMessage {
    /// A message with a header and nothing else.
    pub fn with_status(status: i32) -> UnityMessage {
        UnityMessage { header: Some(Header { status }), ..UnityMessage::default() }
    }

    /// Decodes what Unity sends.
    pub fn from_unity(bytes: Bytes) -> Result<UnityMessage, Error> {
        decode(bytes, &[&[2, 1, 2, 2, 1], &[2, 2], &[3, 1, 1, 2]])
    }
}

impl Capabilities {
    /// What Lanista and current packages have.
    pub const ALL: Capabilities = Capabilities {
        base: true,
        concatenated_png: true,
        channel_mapping: true,
        hybrid_actions: true,
        variable_length: true,
        groups: true,
    };
}

/// Decodes a message whose lists of messages lie along these `paths` of field numbers.
///
/// An empty element takes two bytes on the wire and a hundred in memory, so a large message's are counted first.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes, paths: &[&[u32]]) -> Result<M, Error> {
    if bytes.len() > 2 * MAX_FIELDS && paths.iter().any(|path| count_fields(&bytes, path) > MAX_FIELDS) {
        fail!(Protocol, "a message has more than {MAX_FIELDS} fields");
    }
    M::decode(bytes).map_err(|error| Error::Protocol(format!("a message is not ML-Agents' ({error})")))
}

/// Stops at anything malformed, which decoding then reports.
fn count_fields(mut bytes: &[u8], path: &[u32]) -> usize {
    let mut count = 0;
    while count <= MAX_FIELDS
        && let Ok((tag, wire_type)) = decode_key(&mut bytes)
    {
        let mut field = bytes;
        if skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).is_err() {
            break;
        }
        count += 1;
        if wire_type == WireType::LengthDelimited
            && path.first() == Some(&tag)
            && let Ok(len) = decode_varint(&mut field)
        {
            count += count_fields(&field[..len as usize], &path[1..]);
        }
    }
    count
}
