//! Copies a `.pt` file's weights, normaliser and optimiser state into a behaviour's state.

use std::collections::HashMap;

use lanista_graph::{Adam, Param, Tensor};
use lanista_rl::env::BehaviorSpec;
use lanista_rl::model::Model;
use lanista_rl::networks::Moment;
use lanista_rl::settings::Settings;
use lanista_rl::state::State;

use super::archive::{Archive, Moments, Stored};
use super::error::{Error, Result};
use super::names;

impl Archive {
    /// Its weights, normaliser, optimiser state and step, as a behaviour with this spec and these settings.
    pub fn import(&self, spec: BehaviorSpec, settings: Settings) -> Result<State> {
        // Each parameter takes four bytes. Counting one leaves room for the networks that the file need not hold.
        let shapes = Model::shapes(&spec, &settings)?;
        let trainable = shapes.params().iter().filter(|param| param.is_trainable());
        let count: f64 =
            trainable.map(|param| param.shape().iter().map(|&len| len as f64).product::<f64>()).sum();
        if count > self.byte_len() as f64 {
            return Err(Error::Misfit("its weights do not fit the game's sensors".into()));
        }
        let mut state = State::unchecked(spec, settings, 0)?;
        let moments = self.moments();
        for param in state.weights.params().to_vec() {
            let Some((module, key)) = names::locate(self, param.name()) else {
                // The entropy weights of SAC are not saved.
                if param.is_trainable() && !param.name().starts_with("log_alpha/") {
                    return Err(Error::Misfit(format!("it has nothing for {}", param.name())));
                }
                continue;
            };
            state.weights.set(&param, self.converted(&self.modules[module][&key], &param)?);
            let optimized_module = if self.shares_critic() { names::POLICY } else { module };
            if let Some(moments) = moments.get(&(optimized_module, key.as_str())) {
                self.import_moments(moments, &param, &mut state)?;
            }
        }
        set(&mut state, "curiosity/trained", Tensor::new(&[], &[1.0]));
        self.import_normalizer(&mut state)?;
        state.progress.step = self.step()?;
        Ok(state)
    }

    /// The step at which it was saved.
    pub fn step(&self) -> Result<u64> {
        let step = self
            .get("global_step", "_GlobalSteps__global_step")
            .ok_or(Error::Damaged("it has no step count"))?;
        Ok(self.number(step)? as u64)
    }

    /// Adam's state by module and key. An optimiser knows its parameters only by their positions.
    fn moments(&self) -> HashMap<(&str, &str), &Moments> {
        let mut found = HashMap::new();
        for &(optimizer, modules) in names::optimizers(self.trainer(), self.shares_critic()) {
            let Some(by_position) = self.optimizers.get(optimizer) else { continue };
            let mut position = 0;
            for &module in modules {
                let Some(tensors) = self.modules.get(module) else { continue };
                for key in tensors.keys().filter(|key| names::is_parameter(key)) {
                    if let Some(moments) = by_position.get(&position) {
                        found.insert((module, key.as_str()), moments);
                    }
                    position += 1;
                }
            }
        }
        found
    }

    fn import_moments(&self, moments: &Moments, param: &Param, state: &mut State) -> Result<()> {
        let network = param.name().split('/').next().unwrap_or_default();
        let optimizer = if ["q1", "q2"].contains(&network) { "critic" } else { network };
        let corrections = Adam::corrections_after(moments.steps);
        for (moment, stored, correction) in
            [("m", &moments.mean, corrections[0]), ("v", &moments.mean_square, corrections[1])]
        {
            let prefix = format!("adam/{optimizer}/{moment}");
            set(state, &format!("{prefix}/{}", param.name()), self.converted(stored, param)?);
            set(state, &format!("{prefix}/correction"), Tensor::new(&[], &[correction]));
        }
        state.progress.optimizer_steps = moments.steps as u64;
        Ok(())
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
            let difference = format!("its {} is {shape:?} where {:?} is needed", param.name(), param.shape());
            return Err(Error::Misfit(difference));
        }
        Ok(self.tensor(stored)?.permuted(&order))
    }

    /// The policy's normaliser or, failing that, RND's: both have seen the same observations.
    fn import_normalizer(&self, state: &mut State) -> Result<()> {
        for (sensor, moments) in state.moments.0.iter_mut().enumerate() {
            let part = |name: &str| {
                let key =
                    |body: &str| format!("{body}.observation_encoder.processors.{sensor}.normalizer.{name}");
                self.get(names::POLICY, &key("network_body"))
                    .or(self.get("Module:RND-pred", &key("_encoder")))
            };
            let parts = ["normalization_steps", "running_mean", "running_variance"].map(part);
            let [Some(steps), Some(mean), Some(spread)] = parts else { continue };
            // `mlagents-learn` starts this count at one, before any sample.
            let count = (self.number(steps)? - 1.0).max(0.0);
            let mean = self.tensor(mean)?;
            let spread = self.tensor(spread)?;
            if !moments.is_empty() && moments.len() != mean.values().len() {
                return Err(Error::Misfit(format!(
                    "its sensor {sensor} has {} values where {} are needed",
                    mean.values().len(),
                    moments.len()
                )));
            }
            for ((moment, &mean), &spread) in
                moments.iter_mut().zip(mean.values().iter()).zip(spread.values().iter())
            {
                *moment = Moment { count, mean: mean.into(), spread: f64::from(spread).max(1e-12) };
            }
        }
        state.model.policy.normalizer.write(&state.moments, &mut state.weights);
        Ok(())
    }
}

/// Sets a parameter, if the behaviour has it.
fn set(state: &mut State, name: &str, value: Tensor) {
    if let Some(param) = state.weights.find(name).cloned() {
        state.weights.set(&param, value);
    }
}
