//! Resolves environment parameters: numbers, samplers and curricula.

use lanista_rl::env::Sampler;
use lanista_rl::run::{Criteria, Lesson, Measure};
use serde::{Deserialize, Serialize};

use super::problem::{Problem, Warnings};
use super::reading::{read, read_group};
use super::suggestions::{LESSON, PARAMETER, Place};
use super::yaml::{Node, Value};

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

/// The lessons of the parameter `name`.
pub fn resolve(name: &str, mut node: Node, warnings: &Warnings) -> Result<Curriculum, Problem> {
    if !name.is_ascii() {
        let message = format!("the parameter {name:?} would never reach Unity, which takes only ASCII names");
        return Err(Problem::at(node.line, message));
    }
    let place = Place::at(PARAMETER);
    let Some(written) = node.get("curriculum").cloned() else {
        let value = sampler(name, node, &place, warnings)?;
        let only = Lesson { value, name: name.to_owned(), completion_criteria: None };
        return Ok(Curriculum { curriculum: vec![only] });
    };
    node.take("curriculum");
    no_other_keys(&mut node, name, &place, &["curriculum"])?;
    let Value::List(lessons) = written.value else {
        return Err(Problem::at(node.line, "curriculum must be a list; start each lesson with `- name:`"));
    };
    if lessons.is_empty() {
        return Err(Problem::at(written.line, "curriculum needs at least one lesson"));
    }
    let last = lessons.len() - 1;
    let lessons =
        lessons.into_iter().enumerate().map(|(number, node)| lesson(node, number == last, warnings));
    Ok(Curriculum { curriculum: lessons.collect::<Result<_, _>>()? })
}

fn lesson(mut node: Node, is_last: bool, warnings: &Warnings) -> Result<Lesson, Problem> {
    const KEYS: [&str; 3] = ["name", "value", "completion_criteria"];
    let place = Place::at(LESSON);
    let [name, value, criteria] = KEYS.map(|key| node.take(key));
    no_other_keys(&mut node, "a lesson", &place, &KEYS)?;
    let needs = |what: &str| Problem::at(node.line, format!("this lesson needs {what}"));
    let name = read("name", &name.ok_or_else(|| needs("a name"))?, warnings)?;
    let value = sampler("value", value.ok_or_else(|| needs("a value"))?, &place.below("value"), warnings)?;
    if is_last {
        if let Some(criteria) = criteria {
            warnings.add(criteria.line, "the last lesson never ends, so its completion_criteria are ignored");
        }
        return Ok(Lesson { value, name, completion_criteria: None });
    }
    let written = criteria.ok_or_else(|| needs("completion_criteria, since another follows it"))?;
    let criteria: Criteria =
        read_group("completion_criteria", &written, place.below("completion_criteria"), warnings)?;
    if criteria.behavior.is_empty() {
        return Err(Problem::at(written.line, "completion_criteria needs the behavior whose results count"));
    }
    if criteria.measure == Measure::Progress && !(0.0..=1.0).contains(&criteria.threshold) {
        let message = format!("threshold is {}, but progress runs from 0 to 1", criteria.threshold);
        return Err(Problem::at(written.line_of("threshold"), message));
    }
    Ok(Lesson { value, name, completion_criteria: Some(criteria) })
}

fn sampler(key: &str, mut node: Node, place: &Place<'_>, warnings: &Warnings) -> Result<Sampler, Problem> {
    const PARAMETERS: &str = "sampler_parameters";
    let line = node.line;
    if !matches!(node.value, Value::Map(_)) {
        return Ok(Sampler::constant(read(key, &node, warnings)?));
    }
    let kind = match node.take("sampler_type") {
        Some(kind) => Some(read("sampler_type", &kind, warnings)?),
        None => type_of_bare_sampler(&node),
    };
    if let Some(parameters) = node.take(PARAMETERS) {
        no_other_keys(&mut node, key, place, &["sampler_type", PARAMETERS])?;
        node = parameters;
    }
    let Some(kind) = kind else {
        let message = "a parameter needs a number, a sampler_type with sampler_parameters, or a curriculum";
        return Err(Problem::at(line, message));
    };
    let place = place.below(PARAMETERS);
    let sampler = match kind {
        SamplerType::Constant => Sampler::Constant(read_group(PARAMETERS, &node, place, warnings)?),
        SamplerType::Gaussian => Sampler::Gaussian(read_group(PARAMETERS, &node, place, warnings)?),
        SamplerType::Uniform => Sampler::Uniform(read_group(PARAMETERS, &node, place, warnings)?),
        SamplerType::MultiRangeUniform => {
            Sampler::MultiRangeUniform(read_group(PARAMETERS, &node, place, warnings)?)
        }
    };
    check_ranges(&sampler, node.line)?;
    Ok(sampler)
}

/// Releases 4 to 9 dumped a sampler as its bare parameters.
fn type_of_bare_sampler(node: &Node) -> Option<SamplerType> {
    let telling_keys = [
        ("value", SamplerType::Constant),
        ("min_value", SamplerType::Uniform),
        ("mean", SamplerType::Gaussian),
        ("intervals", SamplerType::MultiRangeUniform),
    ];
    telling_keys.into_iter().find(|(key, _)| node.get(key).is_some()).map(|(_, kind)| kind)
}

fn check_ranges(sampler: &Sampler, line: usize) -> Result<(), Problem> {
    let ranges = match sampler {
        Sampler::Uniform(own) => vec![[own.min_value, own.max_value]],
        Sampler::MultiRangeUniform(own) => own.intervals.clone(),
        Sampler::Constant(_) | Sampler::Gaussian(_) => return Ok(()),
    };
    if ranges.is_empty() {
        return Err(Problem::at(line, "intervals needs at least one pair"));
    }
    match ranges.iter().find(|[low, high]| low > high) {
        Some([low, high]) => Err(Problem::at(line, format!("the minimum {low} is above the maximum {high}"))),
        None => Ok(()),
    }
}

/// Refuses what is left of the group `of` once its `known` keys have been taken out.
fn no_other_keys(node: &mut Node, of: &str, place: &Place<'_>, known: &[&str]) -> Result<(), Problem> {
    let line = node.line;
    let Some(entries) = node.entries_mut() else {
        return Err(Problem::at(line, format!("{of} must be a group of settings")));
    };
    let Some((key, value)) = entries.first() else { return Ok(()) };
    Err(Problem::at(value.line, format!("{key:?} is not a setting of {of}; {}", place.advice(key, known))))
}
