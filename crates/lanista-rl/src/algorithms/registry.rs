//! The one place that lists the algorithms.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeSeed, Error as _};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Algorithm;
use super::auto::Auto;
use super::poca::Poca;
use super::ppo::Ppo;
use super::sac::Sac;

/// The built-in algorithms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrainerType {
    /// Proximal policy optimisation.
    #[default]
    Ppo,
    /// Soft actor-critic.
    Sac,
    /// Multi-agent posthumous credit assignment, for groups.
    Poca,
    /// Needs no hyperparameters, and learns from far fewer steps.
    Auto,
}

/// A `trainer_type` with its `hyperparameters`.
#[derive(Clone, Debug)]
pub enum AlgorithmSettings {
    /// Proximal policy optimisation.
    Ppo(Ppo),
    /// Soft actor-critic.
    Sac(Sac),
    /// Multi-agent posthumous credit assignment.
    Poca(Poca),
    /// The learner that needs no hyperparameters.
    Auto(Auto),
    /// An algorithm from another crate. Files cannot name it, so it is written without hyperparameters.
    Custom(Arc<dyn Algorithm>),
}

impl TrainerType {
    /// Every one.
    pub const ALL: [TrainerType; 4] =
        [TrainerType::Ppo, TrainerType::Sac, TrainerType::Poca, TrainerType::Auto];

    /// With its default hyperparameters.
    pub fn defaults(self) -> AlgorithmSettings {
        match self {
            TrainerType::Ppo => AlgorithmSettings::Ppo(Ppo::default()),
            TrainerType::Sac => AlgorithmSettings::Sac(Sac::default()),
            TrainerType::Poca => AlgorithmSettings::Poca(Poca::default()),
            TrainerType::Auto => AlgorithmSettings::Auto(Auto::default()),
        }
    }
}

/// Reads the `hyperparameters` of this trainer type.
impl<'de> DeserializeSeed<'de> for TrainerType {
    type Value = AlgorithmSettings;

    fn deserialize<D: Deserializer<'de>>(self, hyperparameters: D) -> Result<AlgorithmSettings, D::Error> {
        match self {
            TrainerType::Ppo => Ppo::deserialize(hyperparameters).map(AlgorithmSettings::Ppo),
            TrainerType::Sac => Sac::deserialize(hyperparameters).map(AlgorithmSettings::Sac),
            TrainerType::Poca => Poca::deserialize(hyperparameters).map(AlgorithmSettings::Poca),
            TrainerType::Auto => Auto::deserialize(hyperparameters).map(AlgorithmSettings::Auto),
        }
    }
}

impl AlgorithmSettings {
    /// `None` for an algorithm from another crate.
    pub fn trainer_type(&self) -> Option<TrainerType> {
        match self {
            AlgorithmSettings::Ppo(_) => Some(TrainerType::Ppo),
            AlgorithmSettings::Sac(_) => Some(TrainerType::Sac),
            AlgorithmSettings::Poca(_) => Some(TrainerType::Poca),
            AlgorithmSettings::Auto(_) => Some(TrainerType::Auto),
            AlgorithmSettings::Custom(_) => None,
        }
    }

    /// The hyperparameters as a file has them.
    pub fn hyperparameters(&self) -> serde_json::Value {
        match self {
            AlgorithmSettings::Ppo(own) => serde_json::json!(own),
            AlgorithmSettings::Sac(own) => serde_json::json!(own),
            AlgorithmSettings::Poca(own) => serde_json::json!(own),
            AlgorithmSettings::Auto(own) => serde_json::json!(own),
            AlgorithmSettings::Custom(_) => serde_json::json!({}),
        }
    }

    /// Writes out the hyperparameters that follow others unless given.
    pub fn complete(&mut self) {
        match self {
            AlgorithmSettings::Ppo(own) => own.complete(),
            AlgorithmSettings::Sac(own) => own.complete(),
            AlgorithmSettings::Poca(own) => own.complete(),
            AlgorithmSettings::Auto(_) | AlgorithmSettings::Custom(_) => {}
        }
    }
}

impl Deref for AlgorithmSettings {
    type Target = dyn Algorithm;

    fn deref(&self) -> &Self::Target {
        match self {
            AlgorithmSettings::Ppo(own) => own,
            AlgorithmSettings::Sac(own) => own,
            AlgorithmSettings::Poca(own) => own,
            AlgorithmSettings::Auto(own) => own,
            AlgorithmSettings::Custom(own) => &**own,
        }
    }
}

impl PartialEq for AlgorithmSettings {
    fn eq(&self, other: &AlgorithmSettings) -> bool {
        match (self, other) {
            (AlgorithmSettings::Custom(own), AlgorithmSettings::Custom(other)) => Arc::ptr_eq(own, other),
            _ => {
                self.trainer_type() == other.trainer_type()
                    && self.hyperparameters() == other.hyperparameters()
            }
        }
    }
}

impl Serialize for AlgorithmSettings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut written = serializer.serialize_struct("AlgorithmSettings", 2)?;
        written.serialize_field("trainer_type", self.name())?;
        written.serialize_field("hyperparameters", &self.hyperparameters())?;
        written.end()
    }
}

/// The two keys as a file has them. Either may be missing, and they may come in any order.
#[derive(Deserialize, JsonSchema)]
struct Written {
    /// The algorithm.
    #[serde(default)]
    trainer_type: TrainerType,
    /// The algorithm's own settings.
    #[serde(default)]
    #[schemars(with = "AnyHyperparameters")]
    hyperparameters: serde_json::Map<String, serde_json::Value>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the file")]
enum AnyHyperparameters {
    PpoOrPoca(Ppo),
    Sac(Sac),
    Auto(Auto),
}

impl<'de> Deserialize<'de> for AlgorithmSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<AlgorithmSettings, D::Error> {
        let Written { trainer_type, hyperparameters } = Written::deserialize(deserializer)?;
        trainer_type.deserialize(hyperparameters).map_err(D::Error::custom)
    }
}

impl JsonSchema for AlgorithmSettings {
    fn schema_name() -> Cow<'static, str> {
        "AlgorithmSettings".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Written::json_schema(generator)
    }
}
