//! The `network_settings` of a configuration file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::{BadSetting, require, within};

pub(crate) const MAX_WIDTH: usize = 16_384;
const MAX_LAYERS: usize = 256;

crate::settings!(
    /// The shape of a network.
    Network {
        /// Standardises vector observations by their running mean and variance.
        normalize: bool = false,
        /// The width of each dense layer.
        hidden_units: usize = 128,
        /// How many dense layers follow the sensors' encoders.
        num_layers: usize = 2,
        /// The encoder of camera and grid sensors.
        vis_encode_type: VisualEncoder = VisualEncoder::Simple,
        /// Adds an LSTM.
        memory: Option<Memory> = None,
        /// With `hyper`, goal sensors generate the weights of the last layer.
        goal_conditioning_type: Conditioning = Conditioning::Hyper,
        /// Takes the likeliest action instead of sampling.
        deterministic: bool = false,
    }
);

crate::settings!(
    /// An LSTM after the dense layers.
    Memory {
        /// Steps that gradients flow back through.
        sequence_length: usize = 64,
        /// The numbers that an agent carries from step to step: an even count.
        memory_size: usize = 128,
    }
);

/// The encoders of images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum VisualEncoder {
    /// Two convolutions, for sides from 20.
    Simple,
    /// Three convolutions, for sides from 36.
    NatureCnn,
    /// Three residual stages, for sides from 15.
    Resnet,
    /// Two small convolutions, for boards with sides from 5.
    Match3,
    /// One dense layer, for any size.
    FullyConnected,
}

/// How goal sensors act on a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Conditioning {
    /// They also generate the weights of the last layer.
    Hyper,
    /// Only as any other sensor.
    None,
}

impl Network {
    /// The steps that are learnt from as one sequence. Without memory, each step is its own.
    pub fn sequence_length(&self) -> usize {
        self.memory.as_ref().map_or(1, |memory| memory.sequence_length)
    }

    /// The numbers that an agent carries from step to step, which is 0 without memory.
    pub fn memory_size(&self) -> usize {
        self.memory.as_ref().map_or(0, |memory| memory.memory_size)
    }

    pub(crate) fn without_memory(&self) -> Network {
        Network { memory: None, ..self.clone() }
    }

    /// `key` is the path of these settings.
    pub(crate) fn validate(&self, key: &str) -> Result<(), BadSetting> {
        within(&format!("{key}.hidden_units"), self.hidden_units, 1..=MAX_WIDTH)?;
        within(&format!("{key}.num_layers"), self.num_layers, 0..=MAX_LAYERS)
    }
}

impl Memory {
    pub(crate) fn validate(&self, batch_size: usize) -> Result<(), BadSetting> {
        let key = "network_settings.memory.memory_size";
        let size = self.memory_size;
        within(key, size, 2..=MAX_WIDTH)?;
        require(size.is_multiple_of(2), key, format_args!("is {size}, but must be even"))?;

        let length = self.sequence_length;
        let problem = format_args!("is {length}, but must be from 1 to batch_size ({batch_size})");
        require((1..=batch_size).contains(&length), "network_settings.memory.sequence_length", problem)
    }
}
