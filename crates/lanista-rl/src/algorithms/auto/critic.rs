//! A critic that gives the return as a distribution over fixed atoms (Bellemare et al., 2017).

use lanista_graph::{Graph, Init, Linear, Scope, Tensor, Value};

use crate::networks::settings::Network;
use crate::networks::{Blueprint, Mlp, Part};

/// The atoms are evenly spaced from minus this to this.
pub const RANGE: f32 = 5.0;
const ATOMS: usize = 64;
const SPACING: f32 = 2.0 * RANGE / (ATOMS - 1) as f32;
const LAYERS: usize = 3;

/// Continuous actions are inputs. Each discrete choice has one output, its tilt, which adds that times the atom to each
/// atom's logit. The mean rises with the tilt, branches add up, and a choice costs one column rather than one for each
/// atom.
#[derive(Debug)]
pub struct Critic {
    mlp: Mlp,
    atoms: Linear,
    tilts: Option<Linear>,
}

/// An action, or a policy's mixture of actions.
#[derive(Clone, Copy)]
pub struct Action<'g> {
    /// `[rows, actions]`.
    pub continuous: Option<Value<'g>>,
    /// `[rows, choices]`: the probability of each.
    pub choices: Option<Value<'g>>,
}

impl Critic {
    pub fn new(
        scope: &mut Scope<'_>,
        blueprint: Blueprint<'_>,
        features: &[(Part, usize)],
        width: usize,
    ) -> Critic {
        let actions = &blueprint.spec.actions;
        let sizes = Network { hidden_units: width, ..Network::default() };
        let inputs = [features, &actions.continuous_part()].concat();
        let tilts = (actions.choices() > 0).then(|| {
            blueprint.layer_to(&mut scope.at("tilts"), width, &actions.branch_parts(), Init::He(0.1))
        });
        Critic {
            mlp: Mlp::new(scope, blueprint.with(&sizes), &inputs, LAYERS, Init::He(1.0)),
            atoms: Linear::new(&mut scope.at("atoms"), width, ATOMS, Init::He(0.1)),
            tilts,
        }
    }

    /// `[rows, atoms]`.
    pub fn logits<'g>(&self, features: Value<'g>, action: Action<'g>) -> Value<'g> {
        let inputs =
            action.continuous.map_or(features, |continuous| Value::concat(&[features, continuous], 1));
        let hidden = self.mlp.forward(inputs);
        let logits = self.atoms.forward(hidden);
        match self.tilts.as_ref().zip(action.choices) {
            Some((tilts, choices)) => {
                logits + (tilts.forward(hidden) * choices).sum(1) * atoms(hidden.graph())
            }
            None => logits,
        }
    }
}

fn atoms(graph: &Graph) -> Value<'_> {
    graph.constant(Tensor::from_fn(&[ATOMS], |atom| atom as f32 * SPACING - RANGE))
}

/// The mean of each row's distribution.
pub fn mean(probabilities: Value<'_>) -> Value<'_> {
    (probabilities * atoms(probabilities.graph())).sum(1)
}

/// The distribution of `rewards + discounts * return`, over the same atoms.
pub fn back_up<'g>(probabilities: Value<'g>, rewards: Value<'g>, discounts: Value<'g>) -> Value<'g> {
    let moved = rewards + discounts * atoms(rewards.graph());
    probabilities.rebin((moved + RANGE) * SPACING.recip())
}
