//! Adam (Kingma and Ba, 2015), traced as graph so that it fuses and runs on any back end.

use crate::{Param, Value, Weights};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f32 = 1e-8;

/// An optimiser whose state lives in the same [`Weights`] as the parameters it moves.
#[derive(Clone, Debug)]
pub struct Adam {
    params: Vec<Param>,
    /// Each parameter's running mean gradient and mean squared gradient.
    moments: Vec<[Param; 2]>,
    /// `1 - beta^steps` for both betas. These are the moments of a constant one, and need no step counter.
    corrections: [Param; 2],
    weight_decay: f32,
}

impl Adam {
    /// Declares the state for the trainable ones of `params`, under `name`.
    pub fn new(weights: &mut Weights, name: &str, params: &[Param]) -> Adam {
        let params: Vec<Param> = params.iter().filter(|param| param.is_trainable()).cloned().collect();
        let mut pair = |of: &str, shape: &[usize]| {
            ["m", "v"].map(|moment| weights.scope(0).at(name).at(moment).state(of, shape, 0.0))
        };
        let moments = params.iter().map(|param| pair(param.name(), param.shape())).collect();
        Adam { corrections: pair("correction", &[]), params, moments, weight_decay: 0.0 }
    }

    /// Makes each step also shrink the parameters by this times the learning rate, as AdamW does.
    pub fn with_weight_decay(self, weight_decay: f32) -> Adam {
        Adam { weight_decay, ..self }
    }

    /// The parameters that it moves.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The bias corrections after a number of steps, for state that comes with a step count.
    pub fn corrections_after(steps: f64) -> [f32; 2] {
        BETAS.map(|beta| (1.0 - beta.powf(steps)) as f32)
    }

    /// The gradient of `loss` for each of [`Adam::params`].
    pub fn gradients<'g>(&self, loss: Value<'g>) -> Vec<Value<'g>> {
        loss.gradients(&self.params.iter().map(|param| loss.graph.param(param)).collect::<Vec<_>>())
    }

    /// Makes each run of the graph one step down `loss`, and returns the parameters' new values. Replicas
    /// combine their gradients first.
    pub fn minimize<'g>(&self, loss: Value<'g>, learning_rate: Value<'g>) -> Vec<Value<'g>> {
        let combined: Vec<Value<'g>> = self.gradients(loss).into_iter().map(Value::all_reduce).collect();
        self.step(&combined, learning_rate)
    }

    /// As [`Adam::minimize`], along given gradients: one for each of [`Adam::params`].
    pub fn step<'g>(&self, gradients: &[Value<'g>], learning_rate: Value<'g>) -> Vec<Value<'g>> {
        let graph = learning_rate.graph;
        let assign = |state: &Param, next: Value<'g>| {
            graph.assign(state, next);
            next
        };
        let decay = |state: &Param, sample: Value<'g>, beta: f64| {
            assign(state, graph.param(state) * beta as f32 + sample * (1.0 - beta) as f32)
        };
        let [first, second] = [0, 1].map(|i| decay(&self.corrections[i], graph.scalar(1.0), BETAS[i]));
        // The corrections are folded into two scalars, leaving one root and one division per element.
        let rate = -(learning_rate * second.sqrt() / first);
        let epsilon = second.sqrt() * EPSILON;
        let kept = (self.weight_decay != 0.0).then(|| 1.0 - learning_rate * self.weight_decay);
        let stepped =
            self.params.iter().zip(&self.moments).zip(gradients).map(|((param, [m, v]), &gradient)| {
                let mean = decay(m, gradient, BETAS[0]);
                let mean_square = decay(v, gradient.square(), BETAS[1]);
                let change = mean / (mean_square.sqrt() + epsilon) * rate;
                assign(param, change + kept.map_or(graph.param(param), |kept| graph.param(param) * kept))
            });
        stepped.collect()
    }
}
