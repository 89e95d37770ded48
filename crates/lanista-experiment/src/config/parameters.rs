//! Resolves environment parameters: numbers, samplers and curricula.

use std::cell::RefCell;

use lanista_rl::{Criteria, Lesson, Measure, Sampler};
use serde::{Deserialize, Serialize};

use super::reading::read;
use super::yaml::{Node, Value};
use super::{Problem, suggestions};

/// Every parameter is held as a curriculum, of one lesson if it never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curriculum {
    pub curriculum: Vec<Lesson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SamplerType {
    Constant,
    Uniform,
    Gaussian,
    MultiRangeUniform,
}

type Warnings = RefCell<Vec<Problem>>;

pub fn resolve(name: &str, mut node: Node, warnings: &Warnings) -> Result<Curriculum, Problem> {
    if !name.is_ascii() {
        return Err(Problem::at(
            node.line,
            format!("the parameter {name:?} would never reach Unity, which takes only ASCII names"),
        ));
    }
    let Some(lessons) = node.get("curriculum").cloned() else {
        return Ok(Curriculum {
            curriculum: vec![Lesson {
                value: sampler(name, node, warnings)?,
                name: name.to_owned(),
                completion_criteria: None,
            }],
        });
    };
    node.take("curriculum");
    no_other_keys(&mut node, name, &["curriculum"])?;
    let (line, Value::List(lessons)) = (lessons.line, lessons.value) else {
        return Err(Problem::at(node.line, "curriculum must be a list; start each lesson with `- name:`"));
    };
    let last =
        lessons.len().checked_sub(1).ok_or(Problem::at(line, "curriculum needs at least one lesson"))?;
    let lessons =
        lessons.into_iter().enumerate().map(|(number, node)| lesson(node, number == last, warnings));
    Ok(Curriculum { curriculum: lessons.collect::<Result<_, _>>()? })
}

fn lesson(mut node: Node, is_last: bool, warnings: &Warnings) -> Result<Lesson, Problem> {
    const KEYS: [&str; 3] = ["name", "value", "completion_criteria"];
    let [name, value, criteria] = KEYS.map(|key| node.take(key));
    no_other_keys(&mut node, "a lesson", &KEYS)?;
    let needs = |what: &str| Problem::at(node.line, format!("this lesson needs {what}"));
    let name = read("name", &name.ok_or_else(|| needs("a name"))?, warnings)?;
    let value = sampler("value", value.ok_or_else(|| needs("a value"))?, warnings)?;
    if is_last {
        warnings.borrow_mut().extend(criteria.map(|node| {
            Problem::at(node.line, "the last lesson never ends, so its completion_criteria are ignored")
        }));
        return Ok(Lesson { value, name, completion_criteria: None });
    }
    let written = criteria.ok_or_else(|| needs("completion_criteria, since another follows it"))?;
    let criteria: Criteria = read("completion_criteria", &written, warnings)?;
    if criteria.behavior.is_empty() {
        return Err(Problem::at(written.line, "completion_criteria needs the behavior whose results count"));
    }
    if criteria.measure == Measure::Progress && !(0.0..=1.0).contains(&criteria.threshold) {
        return Err(Problem::at(
            written.line_of("threshold"),
            format!("threshold is {}, but progress runs from 0 to 1", criteria.threshold),
        ));
    }
    Ok(Lesson { value, name, completion_criteria: Some(criteria) })
}

fn sampler(key: &str, mut node: Node, warnings: &Warnings) -> Result<Sampler, Problem> {
    let line = node.line;
    if !matches!(node.value, Value::Map(_)) {
        return Ok(Sampler::constant(read(key, &node, warnings)?));
    }
    // Releases 4 to 9 dumped a sampler as its bare parameters.
    let bare = [
        ("value", SamplerType::Constant),
        ("min_value", SamplerType::Uniform),
        ("mean", SamplerType::Gaussian),
        ("intervals", SamplerType::MultiRangeUniform),
    ];
    let bare = bare.into_iter().find(|(key, _)| node.get(key).is_some()).map(|(_, kind)| kind);
    let kind =
        node.take("sampler_type").map(|kind| read("sampler_type", &kind, warnings)).transpose()?.or(bare);
    let parameters = match node.take("sampler_parameters") {
        Some(parameters) => {
            no_other_keys(&mut node, key, &["sampler_type", "sampler_parameters"]).map(|()| parameters)?
        }
        None => node,
    };
    let key = "sampler_parameters";
    let (sampler, ranges) = match kind.ok_or(Problem::at(
        line,
        "a parameter needs a number, a sampler_type with sampler_parameters, or a curriculum",
    ))? {
        SamplerType::Constant => (Sampler::Constant(read(key, &parameters, warnings)?), Vec::new()),
        SamplerType::Gaussian => (Sampler::Gaussian(read(key, &parameters, warnings)?), Vec::new()),
        SamplerType::Uniform => {
            read(key, &parameters, warnings).map(|own: lanista_rl::curriculum::Uniform| {
                (Sampler::Uniform(own.clone()), vec![[own.min_value, own.max_value]])
            })?
        }
        SamplerType::MultiRangeUniform => {
            read(key, &parameters, warnings).map(|own: lanista_rl::curriculum::MultiRange| {
                (Sampler::MultiRangeUniform(own.clone()), own.intervals)
            })?
        }
    };
    match ranges.iter().find(|[low, high]| low > high) {
        Some([low, high]) => {
            Err(Problem::at(parameters.line, format!("the minimum {low} is above the maximum {high}")))
        }
        None if ranges.is_empty() && matches!(sampler, Sampler::MultiRangeUniform(_)) => {
            Err(Problem::at(parameters.line, "intervals needs at least one pair"))
        }
        None => Ok(sampler),
    }
}

fn no_other_keys(node: &mut Node, of: &str, known: &[&str]) -> Result<(), Problem> {
    let line = node.line;
    match node.entries_mut().ok_or(Problem::at(line, format!("{of} must be a group of settings")))?.first() {
        Some((key, node)) => Err(Problem::at(
            node.line,
            format!("{key:?} is not a setting of {of}; {}", suggestions::for_key(key, known)),
        )),
        None => Ok(()),
    }
}
