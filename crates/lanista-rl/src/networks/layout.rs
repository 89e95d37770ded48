//! Records what each axis of a weight stands for, so that weights can be carried over when a game grows.

use std::cell::RefCell;
use std::collections::HashMap;

use lanista_graph::{Init, Linear, Param, Scope};

use super::normalizer::Normalizer;
use super::settings::Network;
use crate::env::{Actions, BehaviorSpec};

/// A stretch of a layer's inputs or outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The encoding of the sensor at this position.
    Sensor(usize),
    /// The continuous actions.
    Continuous,
    /// The choices of the branch at this position.
    Branch(usize),
    /// Something else that can get longer at its end.
    Growing(&'static str),
    /// Learnt features, which mean nothing at another length.
    Features(&'static str),
}

/// The stretches of an axis, with their lengths.
pub(crate) type Parts = Vec<(Part, usize)>;

/// The axis of a parameter that can get longer.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub axis: usize,
    pub parts: Parts,
    /// The elements along the axis for each one of a part.
    pub repeat: usize,
    /// New inputs start at zero weight, so that nothing changes. New outputs start as in a new network.
    pub is_input: bool,
}

/// By parameter name.
pub(crate) type Layouts = HashMap<String, Layout>;

impl Layout {
    pub fn inputs(axis: usize, parts: &[(Part, usize)]) -> Layout {
        Layout { axis, parts: parts.to_vec(), repeat: 1, is_input: true }
    }

    pub fn outputs(axis: usize, parts: &[(Part, usize)]) -> Layout {
        Layout { is_input: false, ..Layout::inputs(axis, parts) }
    }
}

/// The family of layers that networks are built from. Weights of one mean nothing in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// Those of ML-Agents, as `network_settings` describes them.
    MlAgents,
    /// Standardised inputs, small encoders, and a layer norm before each ReLU. Goals are plain inputs.
    Normalized,
}

/// What building a network needs.
#[derive(Clone, Copy)]
pub struct Blueprint<'b> {
    /// The behaviour's sensors and actions.
    pub spec: &'b BehaviorSpec,
    /// The network's sizes.
    pub settings: &'b Network,
    /// Its kind of layers.
    pub architecture: Architecture,
    /// Used if the settings say to normalise.
    pub(crate) normalizer: &'b Normalizer,
    pub(crate) layouts: &'b RefCell<Layouts>,
}

pub(crate) fn width(parts: &[(Part, usize)]) -> usize {
    parts.iter().map(|(_, len)| len).sum()
}

impl<'b> Blueprint<'b> {
    /// The same for a network with other sizes.
    pub fn with(self, settings: &'b Network) -> Self {
        Blueprint { settings, ..self }
    }

    pub(crate) fn record(self, param: &Param, layout: Layout) {
        self.layouts.borrow_mut().insert(param.name().to_owned(), layout);
    }

    /// A parameter whose last axis is one part.
    pub(crate) fn vector(
        self,
        scope: &mut Scope<'_>,
        name: &str,
        shape: &[usize],
        part: Part,
        init: Init,
    ) -> Param {
        let param = scope.param(name, shape, init);
        let axis = shape.len() - 1;
        self.record(&param, Layout::outputs(axis, &[(part, shape[axis])]));
        param
    }

    /// A layer whose inputs are these parts.
    pub fn layer_from(
        self,
        scope: &mut Scope<'_>,
        inputs: &[(Part, usize)],
        outputs: usize,
        init: Init,
    ) -> Linear {
        let layer = Linear::new(scope, width(inputs), outputs, init);
        self.record(&layer.weight, Layout::inputs(0, inputs));
        layer
    }

    /// A layer whose outputs are these parts.
    pub fn layer_to(
        self,
        scope: &mut Scope<'_>,
        inputs: usize,
        outputs: &[(Part, usize)],
        init: Init,
    ) -> Linear {
        let layer = Linear::new(scope, inputs, width(outputs), init);
        self.record(&layer.weight, Layout::outputs(1, outputs));
        self.record(&layer.bias, Layout::outputs(0, outputs));
        layer
    }
}

impl Actions {
    /// The continuous values, as a layer's inputs or outputs.
    pub fn continuous_part(&self) -> Vec<(Part, usize)> {
        vec![(Part::Continuous, self.continuous)]
    }

    /// Each branch's choices, as a layer's inputs or outputs.
    pub fn branch_parts(&self) -> Vec<(Part, usize)> {
        self.branches.iter().enumerate().map(|(branch, &size)| (Part::Branch(branch), size)).collect()
    }

    /// The continuous values, then each branch one-hot.
    pub fn flat_parts(&self) -> Vec<(Part, usize)> {
        [self.continuous_part(), self.branch_parts()].concat()
    }
}
