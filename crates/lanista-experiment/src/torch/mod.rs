//! Imports the `.pt` checkpoints of `mlagents-learn`.

mod archive;
mod deduce;
mod names;
mod pickle;

use std::collections::HashMap;

use lanista_graph::{Adam, Param, Tensor};
use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Moment, State};

pub use self::archive::Archive;
use self::archive::Stored;
use crate::{Result, bail};

impl Archive {
    /// Its weights, normaliser, optimiser state and step, as a behaviour with this spec and these settings.
    pub fn import(&self, spec: BehaviorSpec, settings: Settings) -> Result<State> {
        if State::least_parameters(&spec, &settings) > self.byte_len() as f64 {
            bail!("its weights do not fit the game's sensors");
        }
        let mut state = State::unchecked(spec, settings, 0)?;
        let (trainer_type, moments) = (self.trainer_type(), self.moments());
        for param in state.weights.params().to_vec() {
            let Some((module, key)) = names::locate(self, trainer_type, param.name()) else {
                // The entropy weights of SAC are not saved.
                if param.is_trainable() && !param.name().starts_with("log_alpha/") {
                    bail!(
                        "it has nothing for {}; it was trained with other sensors or settings",
                        param.name()
                    );
                }
                continue;
            };
            state.weights.set(&param, self.converted(&self.modules[module][&key], &param)?);
            let shared = self.shares_critic().then_some(names::POLICY);
            let Some(found) = moments.get(&(shared.unwrap_or(module), key.as_str())) else { continue };
            let network = param.name().split('/').next().unwrap_or_default();
            let optimizer = if ["q1", "q2"].contains(&network) { "critic" } else { network };
            for ((moment, stored), correction) in [("m", &found.mean), ("v", &found.mean_square)]
                .into_iter()
                .zip(Adam::corrections_after(found.steps))
            {
                set(
                    &mut state,
                    &format!("adam/{optimizer}/{moment}/{}", param.name()),
                    self.converted(stored, &param)?,
                );
                set(
                    &mut state,
                    &format!("adam/{optimizer}/{moment}/correction"),
                    Tensor::new(&[], &[correction]),
                );
            }
            state.progress.cadence.optimizer_steps = found.steps as u64;
        }
        set(&mut state, "curiosity/trained", Tensor::new(&[], &[1.0]));
        self.import_normalizer(&mut state)?;
        state.progress.step = self.step()?;
        Ok(state)
    }

    pub fn step(&self) -> Result<u64> {
        Ok(self.number(self.get("global_step", "_GlobalSteps__global_step").ok_or("it has no step count")?)?
            as u64)
    }

    /// Adam's state by module and key. An optimiser knows its parameters only by their positions.
    fn moments(&self) -> HashMap<(&str, &str), &archive::Moments> {
        let mut found = HashMap::new();
        for (optimizer, modules) in names::optimizers(self.trainer_type(), self.shares_critic()) {
            let keys = modules.iter().flat_map(|&module| {
                self.modules.get(module).into_iter().flatten().map(move |(key, _)| (module, key.as_str()))
            });
            let numbered = keys.filter(|(_, key)| names::is_parameter(key)).enumerate();
            found.extend(
                numbered.filter_map(|(position, key)| {
                    Some((key, self.optimizers.get(*optimizer)?.get(&position)?))
                }),
            );
        }
        found
    }

    /// PyTorch puts a layer's outputs first, and Lanista last.
    fn converted(&self, stored: &Stored, param: &Param) -> Result<Tensor> {
        let order: Vec<usize> = match stored.shape.len() {
            4 => vec![2, 3, 1, 0],
            2 if param.name().ends_with("weight") => vec![1, 0],
            rank => (0..rank).collect(),
        };
        let shape: Vec<usize> = order.iter().map(|&axis| stored.shape[axis]).collect();
        if shape != param.shape() {
            bail!(
                "its {} is {shape:?} where {:?} is needed; it was trained with other sensors or settings",
                param.name(),
                param.shape()
            );
        }
        Ok(self.tensor(stored)?.permuted(&order))
    }

    /// The policy's normaliser or, failing that, RND's: both have seen the same observations.
    fn import_normalizer(&self, state: &mut State) -> Result<()> {
        for (sensor, moments) in state.progress.moments.0.iter_mut().enumerate() {
            let part = |name: &str| {
                let key =
                    |body: &str| format!("{body}.observation_encoder.processors.{sensor}.normalizer.{name}");
                self.get(names::POLICY, &key("network_body"))
                    .or(self.get("Module:RND-pred", &key("_encoder")))
            };
            let (Some(steps), Some(mean), Some(spread)) =
                (part("normalization_steps"), part("running_mean"), part("running_variance"))
            else {
                continue;
            };
            // Its count includes a first sample that never happened.
            let (count, mean, spread) =
                ((self.number(steps)? - 1.0).max(0.0), self.tensor(mean)?, self.tensor(spread)?);
            for ((moment, &mean), &spread) in
                moments.iter_mut().zip(mean.values().iter()).zip(spread.values().iter())
            {
                *moment = Moment { count, mean: mean.into(), spread: f64::from(spread).max(1e-12) };
            }
        }
        state.model.normalizer.write(&state.progress.moments, &mut state.weights);
        Ok(())
    }
}

/// Sets a parameter, if the behaviour has it.
fn set(state: &mut State, name: &str, value: Tensor) {
    state.weights.find(name).cloned().into_iter().for_each(|param| state.weights.set(&param, value.clone()));
}
