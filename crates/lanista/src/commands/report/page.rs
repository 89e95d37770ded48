//! The report's HTML: a table and charts for each behaviour, and then the settings.

use std::collections::BTreeSet;

use html_escape::encode_safe as escape;
use indexmap::IndexSet;
use lanista_rl::statistics::{CUMULATIVE_REWARD, ELO, GROUP_REWARD};

use super::Run;
use super::chart::{Line, chart};
use crate::dashboard::number;
use crate::results::events::Curves;

const STYLE: &str = include_str!("style.css");
/// The start of the tags that give each parameter's lesson.
const LESSON_NUMBER: &str = "Environment/Lesson Number";

pub fn page(runs: &[Run]) -> String {
    let behaviors: BTreeSet<&String> = runs.iter().flat_map(|run| run.behaviors.keys()).collect();
    let sections: String = behaviors.into_iter().map(|behavior| section(behavior, runs)).collect();
    let names: Vec<&str> = runs.iter().map(|run| run.name.as_str()).collect();
    let title = escape(&names.join(", ")).into_owned();
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title} - Lanista</title><style>\n{STYLE}</style>\n<h1>Training report</h1>\n{sections}{}</html>\n",
        settings(runs)
    )
}

fn label(run: &Run) -> String {
    format!("<i style='background:{}'></i>{}", run.color, escape(&run.name))
}

fn section(behavior: &str, runs: &[Run]) -> String {
    let present: Vec<(&Run, &Curves)> =
        runs.iter().filter_map(|run| Some((run, run.behaviors.get(behavior)?))).collect();
    let tags: BTreeSet<&str> =
        present.iter().flat_map(|(_, curves)| curves.keys()).map(String::as_str).collect();
    let mut tags = Vec::from_iter(tags);
    tags.sort_by_key(|tag| ![CUMULATIVE_REWARD, GROUP_REWARD, ELO].contains(tag));

    let mut html = format!("<h2>{}</h2>\n{}<div class=charts>\n", escape(behavior), scores(&present));
    for tag in tags {
        let mut lines = Vec::new();
        for (run, curves) in &present {
            if let Some(curve) = curves.get(tag) {
                lines.push(Line { name: &run.name, color: run.color, curve });
            }
        }
        html += &format!("<figure><figcaption>{}</figcaption>{}</figure>\n", escape(tag), chart(&lines));
    }
    html + "</div>\n"
}

/// A row for each run. Each measure has columns of its own, so that no run's stands beside another's of a different kind.
fn scores(runs: &[(&Run, &Curves)]) -> String {
    let any_has = |tag: &str| runs.iter().any(|(_, curves)| curves.contains_key(tag));
    let mut measures = vec![(CUMULATIVE_REWARD, if any_has(GROUP_REWARD) { "own reward" } else { "reward" })];
    measures
        .extend([(GROUP_REWARD, "group reward"), (ELO, "ELO")].into_iter().filter(|(tag, _)| any_has(tag)));

    let mut html = String::from("<table><tr><th>Run<th>Steps");
    for (_, name) in &measures {
        html += &format!("<th>Last {name}<th>Best {name}");
    }
    for (run, curves) in runs {
        let steps = curves.values().flatten().map(|&(step, _)| step).max().unwrap_or(0);
        html += &format!("\n<tr><th>{}<td>{steps}", label(run));
        for (tag, _) in &measures {
            let Some(curve @ [.., (_, last)]) = curves.get(*tag).map(Vec::as_slice) else {
                html += "<td>-<td>-";
                continue;
            };
            let change = last_lesson_change(curves);
            let comparable = curve.iter().filter(|&&(step, _)| change.is_none_or(|change| step > change));
            let best = comparable.map(|&(_, value)| value).fold(*last, f32::max);
            html += &format!("<td>{}<td>{}", number((*last).into()), number(best.into()));
        }
    }
    html += "\n</table>\n";
    if runs.iter().any(|(_, curves)| last_lesson_change(curves).is_some()) {
        html += "<p>A run's best is that of its last lesson.</p>\n";
    }
    html
}

/// The step of the last summary during which a lesson changed.
fn last_lesson_change(curves: &Curves) -> Option<i64> {
    let mut latest = None;
    for (_, lessons) in curves.iter().filter(|(tag, _)| tag.starts_with(LESSON_NUMBER)) {
        for (&(_, before), &(step, after)) in lessons.iter().zip(lessons.iter().skip(1)) {
            if before != after {
                latest = latest.max(Some(step));
            }
        }
    }
    latest
}

fn settings(runs: &[Run]) -> String {
    let keys: IndexSet<&String> = runs.iter().flat_map(|run| run.settings.keys()).collect();
    let differs = |key: &&String| runs.iter().any(|run| run.settings.get(*key) != runs[0].settings.get(*key));
    let (different, same): (Vec<&String>, Vec<&String>) = keys.into_iter().partition(differs);
    let mut html = String::from("<h2>Settings</h2>\n");
    if !different.is_empty() {
        let names: String = runs.iter().map(|run| format!("<th>{}", label(run))).collect();
        html += &format!("<table><tr><th>Where the runs differ{names}\n{}</table>\n", rows(&different, runs));
    }
    let shared = rows(&same, &runs[..1]);
    html + &format!("<details><summary>The same in every run</summary><table>\n{shared}</table></details>\n")
}

fn rows(keys: &[&String], runs: &[Run]) -> String {
    let mut html = String::new();
    for key in keys {
        html += &format!("<tr><th>{}", escape(key));
        for run in runs {
            html += &format!("<td>{}", escape(run.settings.get(*key).map_or("-", String::as_str)));
        }
        html += "\n";
    }
    html
}
