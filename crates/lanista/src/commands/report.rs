//! `lanista report`: one page, with no scripts and nothing to fetch, that compares runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use html_escape::encode_safe as escape;
use indexmap::IndexMap;
use lanista_rl::{CUMULATIVE_REWARD, ELO, GROUP_REWARD};
use serde_json::Value;

use crate::cli::Report;
use crate::config::Config;
use crate::dashboard::number;
use crate::results::events::{Curves, read_curves};
use crate::{Result, bail, files};

const STYLE: &str = include_str!("report.css");
/// The palette of Okabe and Ito, which people with colour blindness can tell apart.
const COLORS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c"];
const MAX_POINTS: usize = 400;
/// The plot's left, top, width and height within a chart of 480 by 250.
const PLOT: [f64; 4] = [56.0, 10.0, 404.0, 214.0];

struct Run {
    name: String,
    color: &'static str,
    behaviors: BTreeMap<String, Curves>,
    /// By dotted path.
    settings: IndexMap<String, String>,
}

pub fn run(flags: &Report) -> Result<String> {
    let names: Vec<String> = flags
        .runs
        .iter()
        .map(|path| std::path::absolute(path).map(|path| files::name_of(&path)))
        .collect::<std::io::Result<_>>()?;
    let name = |at: usize| {
        if names.iter().filter(|name| **name == names[at]).count() > 1 {
            flags.runs[at].display().to_string()
        } else {
            names[at].clone()
        }
    };
    let runs: Vec<Run> = flags
        .runs
        .iter()
        .enumerate()
        .map(|(at, path)| read(path, name(at), COLORS[at % COLORS.len()]))
        .collect::<Result<_>>()?;
    if !files::has_extension(&flags.output, "html") {
        bail!("--output must end in .html");
    }
    let behaviors: BTreeSet<&String> = runs.iter().flat_map(|run| run.behaviors.keys()).collect();
    let sections: String = behaviors.into_iter().map(|behavior| section(behavior, &runs)).collect();
    let title = escape(&names.join(", ")).into_owned();
    let page = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title} - Lanista</title><style>\n{STYLE}</style>\n<h1>Training report</h1>\n{sections}{}</html>\n",
        settings(&runs)
    );
    files::replace(&flags.output, page.as_bytes())?;
    Ok(format!("Wrote {}.", flags.output.display()))
}

fn read(path: &Path, name: String, color: &'static str) -> Result<Run> {
    let mut run = Run { name, color, behaviors: BTreeMap::new(), settings: IndexMap::new() };
    for folder in files::list(path) {
        run.behaviors.extend(
            Some((files::name_of(&folder), read_curves(&folder)?)).filter(|(_, curves)| !curves.is_empty()),
        );
    }
    if run.behaviors.is_empty() {
        bail!(
            "{} holds no statistics; name a run's folder, such as results/ppo, that has reached its first summary",
            path.display()
        );
    }
    match Config::load_unchecked(&path.join("configuration.yaml")) {
        Ok(config) => flatten("", &serde_json::to_value(config)?, &mut run.settings),
        Err(cause) => tracing::warn!("The settings of {} are left out: {cause}.", run.name),
    }
    // These say where a run was, not how it trained, and a page gets passed around.
    run.settings
        .retain(|key, _| !key.starts_with("checkpoint_settings.") && !key.starts_with("env_settings.env_"));
    Ok(run)
}

fn flatten(path: &str, value: &Value, settings: &mut IndexMap<String, String>) {
    let below =
        |key: &dyn std::fmt::Display| if path.is_empty() { key.to_string() } else { format!("{path}.{key}") };
    match value {
        Value::Object(entries) => {
            entries.iter().for_each(|(key, value)| flatten(&below(key), value, settings))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, value)| flatten(&below(&index), value, settings))
        }
        Value::Null => {}
        _ => drop(settings.insert(path.to_owned(), value.as_str().map_or(value.to_string(), str::to_owned))),
    }
}

fn label(run: &Run) -> String {
    format!("<i style='background:{}'></i>{}", run.color, escape(&run.name))
}

fn section(behavior: &str, runs: &[Run]) -> String {
    let present: Vec<(&Run, &Curves)> =
        runs.iter().filter_map(|run| Some((run, run.behaviors.get(behavior)?))).collect();
    let row = |(run, curves): &(&Run, &Curves)| {
        let rewards = curves
            .get(GROUP_REWARD)
            .or(curves.get(CUMULATIVE_REWARD))
            .into_iter()
            .flatten()
            .map(|&(_, value)| f64::from(value));
        let steps = curves.values().flatten().map(|&(step, _)| step).max().unwrap_or(0);
        let [last, best] = [rewards.clone().next_back(), rewards.reduce(f64::max)]
            .map(|reward| reward.map_or("-".into(), number));
        format!("<tr><th>{}<td>{steps}<td>{last}<td>{best}\n", label(run))
    };
    let mut tags: Vec<&String> =
        present.iter().flat_map(|(_, curves)| curves.keys()).collect::<BTreeSet<_>>().into_iter().collect();
    tags.sort_by_key(|tag| ![CUMULATIVE_REWARD, GROUP_REWARD, ELO].contains(&tag.as_str()));
    let figure = |tag: &String| {
        let lines: Vec<_> =
            present.iter().filter_map(|(run, curves)| Some((*run, thinned(curves.get(tag)?)))).collect();
        format!("<figure><figcaption>{}</figcaption>{}</figure>\n", escape(tag), chart(&lines))
    };
    let (rows, figures): (String, String) =
        (present.iter().map(row).collect(), tags.into_iter().map(figure).collect());
    format!(
        "<h2>{}</h2>\n<table><tr><th>Run<th>Steps<th>Last reward<th>Best reward\n{rows}</table>\n<div class=charts>\n{figures}</div>\n",
        escape(behavior)
    )
}

fn thinned(curve: &[(i64, f32)]) -> Vec<[f64; 2]> {
    let mean = |points: &[(i64, f32)]| {
        [
            points[points.len() - 1].0 as f64,
            points.iter().map(|&(_, y)| f64::from(y)).sum::<f64>() / points.len() as f64,
        ]
    };
    curve.chunks(curve.len().div_ceil(MAX_POINTS).max(1)).map(mean).collect()
}

/// Round values that cover a range in a few steps, with the step.
fn ticks(low: f64, high: f64) -> (Vec<f64>, f64) {
    let span = (high - low).max(high.abs().max(low.abs()) * 1e-3).max(1e-12);
    let unit = 10f64.powf((span / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .map(|factor| factor * unit)
        .into_iter()
        .find(|step| span / step <= 5.0)
        .unwrap_or(10.0 * unit);
    let first = (low / step).floor() as i64;
    ((first..=((high / step).ceil() as i64).max(first + 1)).map(|tick| tick as f64 * step).collect(), step)
}

fn chart(lines: &[(&Run, Vec<[f64; 2]>)]) -> String {
    let [left, top, width, height] = PLOT;
    let [(xs, _), (ys, y_step)] = [0, 1].map(|axis| {
        let values = lines.iter().flat_map(|(_, points)| points).map(|point| point[axis]);
        ticks(
            values.clone().fold(if axis == 0 { 0.0 } else { f64::MAX }, f64::min),
            values.fold(f64::MIN, f64::max),
        )
    });
    let share = |ticks: &[f64], value: f64| (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0]);
    let (x, y) = (|value| left + width * share(&xs, value), |value| top + height * (1.0 - share(&ys, value)));
    let y_label = |tick: f64| match (-y_step.log10().floor()).max(0.0) as usize {
        decimals if decimals > 5 || tick.abs() >= 1e6 => format!("{tick:.1e}"),
        decimals => format!("{tick:.decimals$}"),
    };
    let mut svg = String::from("<svg viewBox='0 0 480 250' role=img>");
    svg.extend(ys.iter().map(|&tick| {
        format!(
            "<path d='M{left} {0:.1}h{width}'/><text class=y x=50 y={0:.1}>{1}</text>",
            y(tick),
            y_label(tick)
        )
    }));
    svg.extend(
        xs.iter().map(|&tick| format!("<text class=x x={:.1} y=242>{}</text>", x(tick), number(tick))),
    );
    for (run, points) in lines {
        // The first point comes twice, so that a curve of one point shows as a dot.
        let points: String = points
            .iter()
            .take(1)
            .chain(points)
            .map(|point| format!("{:.1},{:.1} ", x(point[0]), y(point[1])))
            .collect();
        svg += &format!(
            "<polyline stroke='{}' points='{points}'><title>{}</title></polyline>",
            run.color,
            escape(&run.name)
        );
    }
    svg + "</svg>"
}

fn settings(runs: &[Run]) -> String {
    let keys: IndexMap<&String, ()> =
        runs.iter().flat_map(|run| run.settings.keys()).map(|key| (key, ())).collect();
    let (different, same): (Vec<&String>, Vec<&String>) = keys
        .into_keys()
        .partition(|key| runs.iter().any(|run| run.settings.get(*key) != runs[0].settings.get(*key)));
    let table = |keys: &[&String], runs: &[Run]| -> String {
        let cell = |run: &Run, key: &String| {
            format!("<td>{}", escape(run.settings.get(key).map_or("-", String::as_str)))
        };
        keys.iter()
            .map(|key| {
                format!(
                    "<tr><th>{}{}\n",
                    escape(key),
                    runs.iter().map(|run| cell(run, key)).collect::<String>()
                )
            })
            .collect()
    };
    let mut html = String::from("<h2>Settings</h2>\n");
    if !different.is_empty() {
        let names: String = runs.iter().map(|run| format!("<th>{}", label(run))).collect();
        html +=
            &format!("<table><tr><th>Where the runs differ{names}\n{}</table>\n", table(&different, runs));
    }
    html + &format!(
        "<details><summary>The same in every run</summary><table>\n{}</table></details>\n",
        table(&same, &runs[..1])
    )
}
