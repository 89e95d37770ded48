//! From a forward function to a model: tracing, folding, and the model's inputs and outputs.

use std::collections::HashSet;

use lanista_device::{Executor, RunError};
use lanista_graph::{Graph, Mode, NodeId, Op, Program, Shape, Tensor, Value, Weights};

use crate::builder::Builder;
use crate::operators::{Form, Translator, exported_operands};
use crate::proto::{Dimension, FLOAT, INT64, Model, Opset, TensorShape, TensorType, Type, ValueInfo};
use crate::{Error, OPSETS, Options};

/// Traces `model`, which declares its inputs on the graph and returns its outputs.
pub fn export(
    weights: &Weights,
    options: &Options,
    model: impl for<'g> FnOnce(&'g Graph) -> Vec<Value<'g>>,
) -> Result<Model, Error> {
    if !OPSETS.contains(&options.opset) {
        return Err(Error::Options(format!("opset {} is not one of {OPSETS:?}", options.opset)));
    }
    let graph = Graph::new(Mode { training: options.training, exporting: true });
    let program = graph.finish(&model(&graph))?;
    if !program.assignments().is_empty() {
        return Err(Error::Unsupported("assigning a parameter".into()));
    }
    let inputs = names("input", &options.input_names, program.inputs().iter().map(|(name, _)| name.clone()))?;
    let outputs =
        names("output", &options.output_names, (0..program.outputs().len()).map(|i| format!("output_{i}")))?;
    let mut public = HashSet::new();
    for name in inputs.iter().chain(&outputs) {
        if name.is_empty() || !public.insert(name.clone()) {
            return Err(Error::Options(format!("the name {name:?} is empty or used twice")));
        }
    }

    let mut translator = Translator::new(&program, options, Builder::new(options.opset, public.clone()));
    for (name, &(_, id)) in inputs.iter().zip(program.inputs()) {
        translator.builder.graph.inputs.push(describe(name, FLOAT, &program.nodes()[id].shape));
        translator.define(id, Form::Floats(name.clone()));
    }
    let (needed, constant) = classify(&program, options);
    define_constants(
        &mut translator,
        &program,
        weights,
        (0..needed.len()).filter(|&id| needed[id] && constant[id]),
    )?;
    for id in (0..needed.len()).filter(|&id| needed[id] && !constant[id]) {
        match &program.nodes()[id].op {
            Op::Input(_) => {}
            Op::Param(param) => {
                let name = translator.builder.fresh_name(param.name());
                translator.builder.graph.inputs.push(describe(&name, FLOAT, &param.shape().into()));
                public.insert(name.clone());
                translator.define(id, Form::Floats(name));
            }
            _ => translator.translate(id)?,
        }
    }

    let mut values: Vec<(String, i32)> = Vec::new();
    for &id in program.outputs() {
        values.push(match translator.indices(id) {
            Some(name) => (name, INT64),
            None => (translator.floats(id), FLOAT),
        });
    }
    let Translator { mut builder, domains, .. } = translator;
    for (position, (name, &id)) in outputs.iter().zip(program.outputs()).enumerate() {
        let (value, element) = &values[position];
        let exposed =
            values[..position].iter().position(|(earlier, _)| earlier == value).map(|at| &outputs[at]);
        builder.expose(exposed.unwrap_or(value), name, exposed.is_some() || public.contains(value));
        builder.graph.outputs.push(describe(name, *element, &program.nodes()[id].shape));
    }
    builder.prune();
    label_axes(&mut builder, options)?;

    let domains = std::iter::once((String::new(), options.opset)).chain(domains);
    Ok(Model {
        ir_version: oldest_format_with(options.opset),
        producer_name: "lanista".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: builder.graph,
        opsets: domains.map(|(domain, version)| Opset { domain, version }).collect(),
    })
}

fn oldest_format_with(opset: i64) -> i64 {
    match opset {
        ..=9 => 4,
        10 => 5,
        11 => 6,
        12..=14 => 7,
        _ => 8,
    }
}

fn names(
    kind: &str,
    given: &[String],
    defaults: impl ExactSizeIterator<Item = String>,
) -> Result<Vec<String>, Error> {
    if given.len() > defaults.len() {
        return Err(Error::Options(format!(
            "{} {kind} names were given for {} {kind}s",
            given.len(),
            defaults.len()
        )));
    }
    Ok(given.iter().cloned().chain(defaults.skip(given.len())).collect())
}

/// Which nodes the outputs need, and which are constants. What a constant is computed from is not needed.
fn classify(program: &Program, options: &Options) -> (Vec<bool>, Vec<bool>) {
    let mut constant: Vec<bool> = Vec::new();
    for node in program.nodes() {
        constant.push(match node.op {
            Op::Constant(_) | Op::Scalar(_) => true,
            Op::Param(_) => options.include_weights,
            Op::Input(_) | Op::Noise { .. } | Op::Size(_) => false,
            _ => {
                options.fold_constants
                    && node.shape.fixed().is_some()
                    && node.operands.iter().all(|&id| constant[id])
            }
        });
    }
    let mut needed = vec![false; constant.len()];
    for &id in program.outputs() {
        needed[id] = true;
    }
    for (id, node) in program.nodes().iter().enumerate().rev() {
        if needed[id] && !constant[id] {
            for &operand in exported_operands(node, options) {
                needed[operand] = true;
            }
        }
    }
    (needed, constant)
}

fn define_constants(
    translator: &mut Translator<'_>,
    program: &Program,
    weights: &Weights,
    constants: impl Iterator<Item = NodeId>,
) -> Result<(), Error> {
    let mut computed = Vec::new();
    for id in constants {
        let (name, tensor) = match &program.nodes()[id].op {
            Op::Param(param) => {
                let tensor =
                    weights.try_get(param).ok_or_else(|| RunError::MissingParam(param.name().to_owned()))?;
                (param.name(), tensor.clone())
            }
            Op::Constant(tensor) => ("constant", tensor.clone()),
            Op::Scalar(value) => ("scalar", Tensor::new(&[], &[*value])),
            _ => {
                computed.push(id);
                continue;
            }
        };
        translator.define(id, Form::Constant(name.to_owned(), tensor));
    }
    let mut executor = Executor::new(&program.constant_part(computed.clone()));
    executor.run(weights)?;
    for (position, id) in computed.into_iter().enumerate() {
        let shape = program.nodes()[id].shape.fixed().expect("only fixed shapes are folded");
        translator
            .define(id, Form::Constant("folded".into(), Tensor::new(&shape, executor.output(position))));
    }
    Ok(())
}

fn describe(name: &str, element: i32, shape: &Shape) -> ValueInfo {
    let dims = shape.iter().map(|dim| Dimension {
        length: dim.fixed().map(|length| length as i64),
        label: dim.extent.map(|_| dim.to_string()),
    });
    let shape = TensorShape { dims: dims.collect() };
    ValueInfo { name: name.to_owned(), kind: Type { tensor: TensorType { element, shape } } }
}

fn label_axes(builder: &mut Builder, options: &Options) -> Result<(), Error> {
    for ((name, axis), label) in &options.dynamic_axes {
        let mut described = builder.graph.inputs.iter_mut().chain(&mut builder.graph.outputs);
        let dim = described
            .find(|info| info.name == *name)
            .and_then(|info| info.kind.tensor.shape.dims.get_mut(*axis));
        let problem =
            || Error::Options(format!("{name} has no axis {axis} that was traced with `Graph::extent`"));
        label.clone_into(dim.and_then(|dim| dim.label.as_mut()).ok_or_else(problem)?);
    }
    Ok(())
}
