//! Records what each axis of a weight stands for, so that weights can be carried over when a game grows.

use std::cell::RefCell;
use std::collections::HashMap;

use lanista_graph::{Init, Linear, Param, Scope};

use crate::settings::Network;
use crate::{Actions, BehaviorSpec, Normalizer};

/// A stretch of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Sensor(usize),
    Continuous,
    Branch(usize),
    Other(&'static str),
}

/// The stretches of an axis, with their lengths.
pub type Parts = Vec<(Part, usize)>;

/// An axis that can get longer.
#[derive(Clone, Debug)]
pub struct Growth {
    pub axis: usize,
    pub parts: Parts,
    /// The elements along the axis for each one of a part.
    pub repeat: usize,
    /// New inputs start at zero weight, so that nothing changes. New outputs start as in a new network.
    pub is_input: bool,
}

/// By parameter name.
pub type Layouts = HashMap<String, Growth>;

/// What building a network needs.
#[derive(Clone, Copy)]
pub struct Blueprint<'b> {
    pub spec: &'b BehaviorSpec,
    pub settings: &'b Network,
    /// Used if the settings say to normalise.
    pub normalizer: &'b Normalizer,
    pub layouts: &'b RefCell<Layouts>,
}

pub fn width(parts: &[(Part, usize)]) -> usize {
    parts.iter().map(|(_, len)| len).sum()
}

impl<'b> Blueprint<'b> {
    pub fn with(self, settings: &'b Network) -> Self {
        Blueprint { settings, ..self }
    }

    pub fn record(self, param: &Param, axis: usize, parts: &[(Part, usize)], repeat: usize, is_input: bool) {
        self.layouts
            .borrow_mut()
            .insert(param.name().to_owned(), Growth { axis, parts: parts.to_vec(), repeat, is_input });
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
        self.record(&layer.weight, 0, inputs, 1, true);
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
        self.record(&layer.weight, 1, outputs, 1, false);
        self.record(&layer.bias, 0, outputs, 1, false);
        layer
    }
}

impl Actions {
    pub(crate) fn continuous_part(&self) -> Parts {
        vec![(Part::Continuous, self.continuous)]
    }

    pub(crate) fn branch_parts(&self) -> Parts {
        self.branches.iter().enumerate().map(|(branch, &size)| (Part::Branch(branch), size)).collect()
    }

    /// The continuous values, then each branch one-hot.
    pub(crate) fn flat_parts(&self) -> Parts {
        [self.continuous_part(), self.branch_parts()].concat()
    }
}
