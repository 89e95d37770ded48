//! Finds the model that `mlagents-learn` exported together with a `.pt` file, and reads the sensors from it.

use std::path::PathBuf;

use lanista_onnx::Model;
use lanista_onnx::proto::Node;
use lanista_rl::env::SensorKind;

use super::archive::Archive;
use super::sensors::{MAX_SENSORS, kind_of};
use crate::{files, models};

/// Up to ML-Agents 0.25, models took all vector sensors as this one input.
const ALL_VECTORS: &str = "vector_observation";

impl Archive {
    /// Whether a model has this file's policy in it. Names do not tell, since `--force` leaves old models behind.
    pub fn is_source_of(&self, model: &Model) -> bool {
        let head = models::POLICY_HEADS.iter().find_map(|name| self.stored(name));
        head.and_then(|head| self.tensor(head).ok()).is_some_and(|head| models::holds(model, head.values()))
    }

    /// The sensors of the model beside it that was exported from it.
    pub(super) fn inputs_of_own_model(&self) -> Option<Vec<SensorKind>> {
        let mut models = self.nearby_models().into_iter().filter_map(|path| models::read(&path).ok());
        self.inputs(&models.find(|model| self.is_source_of(model))?)
    }

    /// The models in its folder, with that of its step first, and the run's final one.
    fn nearby_models(&self) -> Vec<PathBuf> {
        let Some(Ok(path)) = self.path().map(std::path::absolute) else { return Vec::new() };
        let Some(folder) = path.parent() else { return Vec::new() };
        let mut models = files::list(folder);
        models.retain(|file| files::has_extension(file, "onnx"));
        let own_ending = format!("-{}.onnx", self.step().unwrap_or(0));
        models.sort_by_key(|model| !files::name_of(model).ends_with(&own_ending));
        models.push(folder.with_file_name(format!("{}.onnx", files::name_of(folder))));
        models
    }

    /// A model's sensors in order. Old models number only their images, so the weights tell where those belong.
    fn inputs(&self, model: &Model) -> Option<Vec<SensorKind>> {
        let mut old_vectors = old_vectors(model)?.into_iter();
        let mut old_images = (0..).map_while(|number| input(model, &format!("visual_observation_{number}")));
        let mut kinds = Vec::new();
        for index in 0..MAX_SENSORS {
            let kind = match (input(model, &format!("obs_{index}")), self.evident_sensor(index)) {
                (Some(kind), _) => Some(kind),
                (None, Some(SensorKind::Image { .. })) => old_images.next(),
                (None, _) => old_vectors.next(),
            };
            let Some(kind) = kind else { break };
            kinds.push(kind);
        }
        let has_later =
            (kinds.len()..MAX_SENSORS).any(|index| input(model, &format!("obs_{index}")).is_some());
        let are_all_placed = !has_later && old_vectors.next().is_none() && old_images.next().is_none();
        (are_all_placed && !kinds.is_empty()).then_some(kinds)
    }
}

fn input(model: &Model, name: &str) -> Option<SensorKind> {
    let input = model.graph.inputs.iter().find(|input| input.name == name)?;
    let after_batch = input.dims().iter().skip(1);
    let shape: Vec<usize> = after_batch.map(|dim| dim.length?.try_into().ok()).collect::<Option<_>>()?;
    kind_of(&shape)
}

/// The vector sensors of an old model, which cuts its one input into them. `None` if the cuts cannot be followed.
fn old_vectors(model: &Model) -> Option<Vec<SensorKind>> {
    let Some(SensorKind::Vector { len: total @ 1.. }) = input(model, ALL_VECTORS) else {
        return Some(Vec::new());
    };
    let mut cuts = vec![0, total];
    for node in &model.graph.nodes {
        if node.op_type == "Slice" && node.inputs.first().is_some_and(|input| input == ALL_VECTORS) {
            cuts.push(first_column(node).filter(|&column| column <= total)?);
        }
    }
    cuts.sort_unstable();
    cuts.dedup();
    Some(cuts.windows(2).map(|cut| SensorKind::Vector { len: cut[1] - cut[0] }).collect())
}

/// Where a `Slice` of opset 9 starts along the second axis.
fn first_column(slice: &Node) -> Option<usize> {
    let position = slice.attribute("axes")?.ints.iter().position(|&axis| axis == 1)?;
    usize::try_from(*slice.attribute("starts")?.ints.get(position)?).ok()
}
