//! `lanista eval`: a checkpoint's mean return, with its interval. It writes nothing.

use std::collections::BTreeMap;
use std::path::Path;

use lanista_rl::settings::Settings;
use lanista_rl::{BehaviorSpec, Hooks, Recruit, Run, RunOptions, State, Totals};
use lanista_unity::Unity;

use crate::cli::Eval;
use crate::config::Config;
use crate::restore::{self, Choice, Earlier};
use crate::results::{checkpoint, file_name_for, python};
use crate::{Result, bail, console, files, game, stop};

struct Evaluation {
    earlier: Earlier,
    seed: i32,
    deterministic: bool,
    episodes: BTreeMap<String, Vec<Totals>>,
}

pub fn run(flags: &Eval) -> Result<String> {
    let earlier = find(&flags.checkpoint)?;
    let own = Some(earlier.run.join("configuration.yaml")).filter(|path| path.exists());
    let mut config = match (&flags.config, own) {
        (None, Some(own)) => Config::load_unchecked(&own)?,
        (given, _) => Config::load(given.as_deref())?,
    };
    if flags.config.is_none() {
        // A results folder can come from anyone, so it never chooses the program that is run.
        config.env_settings = Default::default();
    }
    flags.game.apply(&mut config);
    console::show_debug(config.debug);
    let options = game::unity_options(&config, Some(&flags.game))?;
    // The lessons stay where the checkpoint left them.
    let mut parameters = config.parameters(options.seed);
    parameters
        .iter_mut()
        .flat_map(|parameter| &mut parameter.lessons)
        .for_each(|lesson| lesson.completion_criteria = None);
    let mut run = Run::new(RunOptions {
        inference: true,
        parameters,
        course: earlier.course.clone(),
        ..RunOptions::default()
    });
    let mut evaluation = Evaluation {
        earlier,
        seed: options.seed,
        deterministic: flags.deterministic,
        episodes: BTreeMap::new(),
    };

    stop::listen()?;
    let (mut unity, wanted) = (Unity::start(options)?, flags.episodes as usize);
    // Short episodes end first, so only those count that began before every episode still under way.
    let counted = |run: &Run, behavior: &str, episodes: &[Totals]| -> Vec<Totals> {
        let oldest = run
            .unfinished_episodes(behavior)
            .iter()
            .map(|(_, totals)| totals.began)
            .min()
            .unwrap_or(u64::MAX);
        episodes.iter().copied().filter(|episode| episode.began < oldest).collect()
    };
    let is_done = |run: &Run, all: &BTreeMap<String, Vec<Totals>>| {
        let mut playing = all
            .iter()
            .filter(|(behavior, episodes)| {
                !episodes.is_empty() || !run.unfinished_episodes(behavior).is_empty()
            })
            .peekable();
        playing.peek().is_some()
            && playing.all(|(behavior, episodes)| {
                episodes.len() >= wanted && counted(run, behavior, episodes).len() >= wanted
            })
    };
    while !(stop::is_requested() || unity.is_over() || is_done(&run, &evaluation.episodes)) {
        run.advance(&mut unity, &mut evaluation)?;
    }
    let line = |(behavior, episodes): (&String, &Vec<Totals>)| {
        let mut episodes = counted(&run, behavior, episodes);
        episodes.sort_by_key(|episode| episode.began);
        let returns: Vec<f64> =
            episodes.iter().take(wanted).map(|episode| episode.reward + episode.group_reward).collect();
        let (mean, margin) = interval(&returns)?;
        Some(format!(
            "{}: mean return {mean:.3}, 95% interval {:.3} to {:.3}, over {} episodes\n",
            console::one_line(behavior),
            mean - margin,
            mean + margin,
            returns.len()
        ))
    };
    let lines: String = evaluation.episodes.iter().filter_map(line).collect();
    if lines.is_empty() {
        bail!("the game ended before two episodes had");
    }
    Ok(lines)
}

/// Takes a run's folder, a behaviour's folder or one checkpoint.
fn find(path: &Path) -> Result<Earlier> {
    let file = if path.is_dir() {
        restore::choose(path, &Choice::Newest)?
    } else {
        Some(std::path::absolute(path)?)
    };
    let Some(file) = file.as_deref().map(std::path::absolute).transpose()? else {
        let earlier = Earlier::find(path, &Choice::Newest)?;
        return if earlier.checkpoints.is_empty() {
            Err(format!("there is no checkpoint in {}", path.display()).into())
        } else {
            Ok(earlier)
        };
    };
    let folder = file.parent().unwrap_or(path);
    let run = folder.parent().unwrap_or(folder);
    // The run's other behaviours play too, with their newest checkpoints.
    let mut earlier =
        if run.join("run_logs").is_dir() { Earlier::find(run, &Choice::Newest)? } else { Earlier::default() };
    let mut name = files::name_of(folder);
    if !python::is_checkpoint(&file) {
        let header = checkpoint::read_header(&file)?;
        (name, earlier.course) = (file_name_for(&header.behavior)?, header.course);
    }
    earlier.checkpoints.insert(name, file);
    Ok(earlier)
}

impl Hooks for Evaluation {
    fn begin(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<Recruit> {
        let Some(path) = self.earlier.checkpoint_of(behavior) else {
            bail!(
                "there are checkpoints only for {:?}; set its Behavior Type to Inference Only or Heuristic Only",
                self.earlier.checkpoints.keys()
            );
        };
        let saved = restore::load(path, spec, &Settings::default(), false)?;
        let mut settings = Settings { self_play: None, ..saved.model.settings.clone() };
        settings.network_settings.deterministic |= self.deterministic;
        let mut state = State::unchecked(spec.clone(), settings, self.seed as u64)?;
        state.inherit(saved, false).map_err(|cause| format!("cannot play {}: {cause}", path.display()))?;
        self.episodes.insert(behavior.to_owned(), Vec::new());
        Ok(state.into())
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        self.episodes.get_mut(behavior).into_iter().for_each(|episodes| episodes.push(totals));
    }
}

/// The mean, and the half-width of its 95% interval by Student's t.
fn interval(values: &[f64]) -> Option<(f64, f64)> {
    let (count, freedom) = (values.len() as f64, values.len().checked_sub(1).filter(|&freedom| freedom > 0)?);
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / freedom as f64;
    // Beyond the table, the series in the degrees of freedom is within 0.1%.
    let series = || {
        [1.96, 2.372, 2.823, 2.556, 1.590]
            .iter()
            .zip(0..)
            .map(|(term, power)| term / (freedom as f64).powi(power))
            .sum()
    };
    let quantile: f64 = [12.706, 4.303, 3.182, 2.776].get(freedom - 1).copied().unwrap_or_else(series);
    Some((mean, quantile * (variance / count).sqrt()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn intervals_follow_students_table() {
        for (count, quantile) in [(2, 12.706), (6, 2.571), (10, 2.262), (100, 1.984)] {
            let (mean, margin) = super::interval(&[4.0, 6.0].repeat(count / 2)).unwrap();
            assert!(
                mean == 5.0 && (margin * (count as f64 - 1.0).sqrt() / quantile - 1.0).abs() < 1e-3,
                "{count}: {margin}"
            );
        }
    }
}
