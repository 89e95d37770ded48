//! A JSON Schema of the configuration file, for completion in editors.

#![expect(dead_code, reason = "these types only describe the file")]

use std::collections::BTreeMap;

use lanista_rl::env::Sampler;
use lanista_rl::run::Criteria;
use lanista_rl::settings::Settings;
use schemars::JsonSchema;

use super::{CheckpointSettings, EngineSettings, EnvSettings, TorchSettings};

/// A configuration file for Lanista.
#[derive(JsonSchema)]
#[schemars(title = "Lanista configuration", deny_unknown_fields)]
struct File {
    /// What every behaviour starts from, and what those that are not listed get.
    default_settings: Option<Settings>,
    /// By the Behavior Name in each agent's Behavior Parameters.
    behaviors: Option<BTreeMap<String, Settings>>,
    env_settings: Option<EnvSettings>,
    engine_settings: Option<EngineSettings>,
    /// What the game reads from `Academy.Instance.EnvironmentParameters`.
    environment_parameters: Option<BTreeMap<String, Parameter>>,
    checkpoint_settings: Option<CheckpointSettings>,
    torch_settings: Option<TorchSettings>,
    debug: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Parameter {
    Fixed(ParameterValue),
    Lessons { curriculum: Vec<Lesson> },
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum ParameterValue {
    Number(f64),
    Drawn(Sampler),
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Lesson {
    name: String,
    value: ParameterValue,
    /// Needed on every lesson but the last.
    completion_criteria: Option<Criteria>,
}

/// The JSON Schema (draft 7) of configuration files.
pub fn schema() -> serde_json::Value {
    schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value()
}
