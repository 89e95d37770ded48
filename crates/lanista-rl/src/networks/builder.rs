//! Where the parts of a model declare their parameters.

use lanista_graph::{Adam, Param, Scope, Weights};

use super::layout::Blueprint;

/// The scope of all optimiser state.
pub(crate) const OPTIMIZERS: &str = "adam";

/// Declares a behaviour's networks and optimisers. A parameter's first value depends only on the seed and its name.
pub struct ModelBuilder<'b> {
    pub(crate) weights: &'b mut Weights,
    pub(crate) seed: u64,
    /// What the behaviour's networks are built from.
    pub blueprint: Blueprint<'b>,
    /// The names of the reward signals, in the order of a critic's columns.
    pub signals: &'b [&'static str],
}

impl ModelBuilder<'_> {
    /// The top scope, in which each network takes a name of its own.
    pub fn scope(&mut self) -> Scope<'_> {
        self.weights.scope(self.seed)
    }

    /// An optimiser of everything declared so far in `networks`.
    pub fn adam(&mut self, name: &str, networks: &[&str]) -> Adam {
        let params: Vec<Param> = networks.iter().flat_map(|network| self.weights.under(network)).collect();
        Adam::new(self.weights, &format!("{OPTIMIZERS}/{name}"), &params)
    }

    /// Starts the network `target` as a copy of `source`, and pairs their parameters in that order.
    pub fn copy_network(&mut self, source: &str, target: &str) -> Vec<(Param, Param)> {
        let pairs: Vec<_> = self.weights.under(source).into_iter().zip(self.weights.under(target)).collect();
        for (source, target) in &pairs {
            // A model that is only being sized has no values.
            if let Some(value) = self.weights.try_get(source).cloned() {
                self.weights.set(target, value);
            }
        }
        pairs
    }
}
