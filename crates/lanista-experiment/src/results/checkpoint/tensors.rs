//! The tensors of a checkpoint. All that can grow large is among them, so that the header stays small.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lanista_graph::{Tensor, Weights};
use lanista_rl::networks::Moment;
use lanista_rl::state::State;
use safetensors::tensor::{Dtype, SafeTensors};

use crate::{Result, bail};

const RECENT_RETURNS: &str = "recent_returns";

fn moments_name(sensor: usize) -> String {
    format!("moments/{sensor}")
}

fn snapshots_name(param: &str) -> String {
    format!("snapshots/{param}")
}

/// By name.
pub struct Tensors<'s>(pub BTreeMap<String, Stored<'s>>);

pub struct Stored<'s> {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// Its bytes, one part after another.
    pub parts: Vec<Cow<'s, [u8]>>,
}

impl<'s> Tensors<'s> {
    pub fn of(state: &'s State) -> Tensors<'s> {
        let bytes = |tensor: &'s Tensor| Cow::Borrowed(bytemuck::cast_slice::<f32, u8>(tensor.values()));
        let mut all = BTreeMap::new();
        for (param, tensor) in state.weights.iter() {
            let stored =
                Stored { dtype: Dtype::F32, shape: param.shape().to_vec(), parts: vec![bytes(tensor)] };
            all.insert(param.name().to_owned(), stored);
        }
        for param in state.model.policy.params.iter().filter(|_| !state.snapshots.is_empty()) {
            let shape = [&[state.snapshots.len()], param.shape()].concat();
            let parts = state.snapshots.iter().map(|snapshot| bytes(snapshot.get(param))).collect();
            all.insert(snapshots_name(param.name()), Stored { dtype: Dtype::F32, shape, parts });
        }
        for (sensor, moments) in state.moments.0.iter().enumerate() {
            let numbers = moments.iter().flat_map(|moment| [moment.count, moment.mean, moment.spread]);
            let parts = vec![numbers.flat_map(f64::to_le_bytes).collect()];
            all.insert(
                moments_name(sensor),
                Stored { dtype: Dtype::F64, shape: vec![moments.len(), 3], parts },
            );
        }
        let returns = &state.progress.recent_returns;
        let parts = vec![returns.iter().flat_map(|value| value.to_le_bytes()).collect()];
        all.insert(RECENT_RETURNS.into(), Stored { dtype: Dtype::F32, shape: vec![returns.len()], parts });
        Tensors(all)
    }
}

/// Replaces every value in `weights` with the tensor that `stored_name` names.
pub fn fill(
    weights: &mut Weights,
    file: &SafeTensors<'_>,
    stored_name: impl Fn(&str) -> String,
) -> Result<()> {
    let params: Vec<_> = weights.iter().map(|(param, _)| param.clone()).collect();
    for param in params {
        let bytes = data(file, &stored_name(param.name()), Dtype::F32, param.shape())?;
        bytemuck::cast_slice_mut(weights.get_mut(&param).values_mut()).copy_from_slice(bytes);
    }
    Ok(())
}

/// Reads all but the weights.
pub fn fill_rest(state: &mut State, snapshots: usize, file: &SafeTensors<'_>) -> Result<()> {
    let policy = &state.model.policy.params;
    for slot in 0..snapshots {
        let mut snapshot = state.weights.only(policy);
        for param in policy {
            let all = data(
                file,
                &snapshots_name(param.name()),
                Dtype::F32,
                &[&[snapshots], param.shape()].concat(),
            )?;
            let values: &mut [u8] = bytemuck::cast_slice_mut(snapshot.get_mut(param).values_mut());
            values.copy_from_slice(&all[slot * values.len()..][..values.len()]);
        }
        state.snapshots.push(snapshot);
    }
    for (sensor, moments) in state.moments.0.iter_mut().enumerate() {
        let (numbers, _) =
            data(file, &moments_name(sensor), Dtype::F64, &[moments.len(), 3])?.as_chunks::<8>();
        for (moment, stored) in moments.iter_mut().zip(numbers.as_chunks::<3>().0) {
            let [count, mean, spread] = stored.map(f64::from_le_bytes);
            *moment = Moment { count, mean, spread };
        }
    }
    let (returns, _) = file.tensor(RECENT_RETURNS)?.data().as_chunks();
    state.progress.recent_returns = returns.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    Ok(())
}

fn data<'f>(file: &SafeTensors<'f>, name: &str, dtype: Dtype, shape: &[usize]) -> Result<&'f [u8]> {
    let view = file.tensor(name)?;
    if view.dtype() != dtype || view.shape() != shape {
        bail!("{name} has the wrong shape");
    }
    Ok(view.data())
}
