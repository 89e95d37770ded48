//! Parameters: their declarations, initial values and storage.

use std::sync::Arc;

use crate::{Distribution, NoiseKey, Tensor};

/// A handle to one named tensor of a [`Weights`] and of all its clones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param(Arc<Declaration>);

#[derive(Debug, PartialEq, Eq)]
struct Declaration {
    index: usize,
    name: String,
    shape: Vec<usize>,
    trainable: bool,
}

impl Param {
    /// Its position in [`Weights::params`].
    pub fn index(&self) -> usize {
        self.0.index
    }

    /// Its full path, such as `actor/mlp/0/weight`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// False for state that no gradient step should move, such as running statistics.
    pub fn is_trainable(&self) -> bool {
        self.0.trainable
    }
}

/// The values of a model's parameters and of its optimisers' state.
///
/// A clone is a snapshot: it shares the data, and a later write to either side copies only that tensor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weights {
    params: Arc<Vec<Param>>,
    tensors: Vec<Option<Tensor>>,
    shapes_only: bool,
}

impl Weights {
    /// Weights whose parameters are declared without values, to learn a model's size before allocating it.
    pub fn shapes_only() -> Weights {
        Weights { shapes_only: true, ..Weights::default() }
    }

    /// A place to declare parameters. Each one's initial value depends only on `seed` and its name.
    pub fn scope(&mut self, seed: u64) -> Scope<'_> {
        Scope { weights: self, key: NoiseKey::new(seed), path: String::new() }
    }

    /// Adds a parameter with its first value.
    ///
    /// # Panics
    /// If the name is taken.
    pub fn declare(&mut self, name: String, value: Tensor, trainable: bool) -> Param {
        let shape = value.shape().to_vec();
        self.declare_with(name, shape, trainable, || value)
    }

    pub(crate) fn declare_with(
        &mut self,
        name: String,
        shape: Vec<usize>,
        trainable: bool,
        value: impl FnOnce() -> Tensor,
    ) -> Param {
        assert!(self.find(&name).is_none(), "the parameter {name} is declared twice");
        let param = Param(Arc::new(Declaration { index: self.params.len(), name, shape, trainable }));
        Arc::make_mut(&mut self.params).push(param.clone());
        self.tensors.push(if self.shapes_only { None } else { Some(value()) });
        param
    }

    /// Every parameter, in the order of declaration.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The parameters declared in a scope or below it.
    pub fn under(&self, scope: &str) -> Vec<Param> {
        let inside =
            |param: &&Param| param.name().strip_prefix(scope).is_some_and(|rest| rest.starts_with('/'));
        self.params.iter().filter(inside).cloned().collect()
    }

    /// The parameter with this full path.
    pub fn find(&self, name: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.name() == name)
    }

    /// The parameters that have a value here, with it.
    pub fn iter(&self) -> impl Iterator<Item = (&Param, &Tensor)> {
        self.params.iter().zip(&self.tensors).filter_map(|(param, tensor)| Some((param, tensor.as_ref()?)))
    }

    /// `None` if the parameter is from other weights, or was left out by [`Weights::only`].
    #[inline]
    pub fn try_get(&self, param: &Param) -> Option<&Tensor> {
        self.tensors.get(param.index())?.as_ref().filter(|_| self.params[param.index()] == *param)
    }

    /// A parameter's value.
    ///
    /// # Panics
    /// Where [`Weights::try_get`] gives `None`.
    #[inline]
    pub fn get(&self, param: &Param) -> &Tensor {
        self.try_get(param).unwrap_or_else(|| panic!("these weights lack {}", param.name()))
    }

    /// A parameter's value, for writing.
    ///
    /// # Panics
    /// If the parameter has no value here.
    #[inline]
    pub fn get_mut(&mut self, param: &Param) -> &mut Tensor {
        self.tensors[param.index()].as_mut().unwrap_or_else(|| panic!("these weights lack {}", param.name()))
    }

    /// Replaces a parameter's value.
    ///
    /// # Panics
    /// If the shape differs from the declared one.
    pub fn set(&mut self, param: &Param, value: Tensor) {
        assert_eq!(param.shape(), value.shape(), "the shape of {}", param.name());
        self.tensors[param.index()] = Some(value);
    }

    /// Takes the values of `params` from another clone.
    pub fn copy_from(&mut self, source: &Weights, params: &[Param]) {
        for param in params.iter() {
            self.set(param, source.get(param).clone());
        }
    }

    /// A snapshot of just `params`, which keeps no other tensor alive.
    pub fn only(&self, params: &[Param]) -> Weights {
        let tensors = vec![None; self.tensors.len()];
        let mut subset = Weights { params: self.params.clone(), tensors, ..*self };
        subset.copy_from(self, params);
        subset
    }

    /// Lets go of `params`, so that a clone which shared them can write them without copying.
    pub fn remove(&mut self, params: &[Param]) {
        for param in params.iter() {
            self.tensors[param.index()] = None;
        }
    }
}

/// How a weight `[.., inputs, outputs]` starts. Its fan-in is the product of all axes but the last.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    /// This value everywhere.
    Constant(f32),
    /// With this standard deviation.
    Normal(f32),
    /// Within plus and minus this bound.
    Uniform(f32),
    /// Normal, with a standard deviation of this gain over the root of the fan-in.
    He(f32),
    /// Uniform, within this gain times the root of six over the sum of fan-in and fan-out.
    Xavier(f32),
}

/// Declares parameters under a path such as `actor/mlp/0`.
pub struct Scope<'w> {
    weights: &'w mut Weights,
    key: NoiseKey,
    path: String,
}

impl Scope<'_> {
    /// The scope of this name below this one.
    pub fn at(&mut self, name: impl std::fmt::Display) -> Scope<'_> {
        Scope { weights: self.weights, key: self.key, path: format!("{}{name}/", self.path) }
    }

    /// A trainable parameter.
    pub fn param(&mut self, name: &str, shape: &[usize], init: Init) -> Param {
        let key = self.key.named(&self.path).named(name);
        let fan_out = shape.last().map_or(1.0, |&n| n as f32);
        let fan_in = shape.iter().rev().skip(1).product::<usize>() as f32;
        let normal = |deviation: f32, i| deviation * key.sample(Distribution::Normal, i);
        let uniform = |bound: f32, i| bound * (2.0 * key.sample(Distribution::Uniform, i) - 1.0);
        let element = |i| match init {
            Init::Constant(value) => value,
            Init::Normal(deviation) => normal(deviation, i as u64),
            Init::Uniform(bound) => uniform(bound, i as u64),
            Init::He(gain) => normal(gain / fan_in.sqrt(), i as u64),
            Init::Xavier(gain) => uniform(gain * (6.0 / (fan_in + fan_out)).sqrt(), i as u64),
        };
        let name = format!("{}{name}", self.path);
        self.weights.declare_with(name, shape.to_vec(), true, || Tensor::from_fn(shape, element))
    }

    /// A trainable parameter with a given first value.
    pub fn param_from(&mut self, name: &str, value: Tensor) -> Param {
        self.weights.declare(format!("{}{name}", self.path), value, true)
    }

    /// State that gradients do not move, filled with `value`.
    pub fn state(&mut self, name: &str, shape: &[usize], value: f32) -> Param {
        let name = format!("{}{name}", self.path);
        self.weights.declare_with(name, shape.to_vec(), false, || Tensor::from_fn(shape, |_| value))
    }
}
