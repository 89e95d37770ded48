//! `lanista eval`: a checkpoint's mean return, with its interval. It writes nothing.

mod episodes;
mod policies;
mod sample;
mod statistics;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use lanista_engine::Engine;
use lanista_experiment::locate::{self, Target};
use lanista_rl::env::{Sampler, Step};
use lanista_rl::run::{Parameter, RunOptions};
use lanista_rl::{Environment, Run};
use lanista_unity::Unity;

use self::episodes::Episodes;
use self::policies::Policies;
use self::sample::{Limits, Sample};
use crate::cli::Eval;
use crate::config::Config;
use crate::restore::{self, Choice, Earlier};
use crate::results::{checkpoint, file_name_for, python};
use crate::{Result, bail, console, game, stop};

/// After this many looks at the game in a row without any agent, the user is told.
const MAX_EMPTY_LOOKS: u64 = 1000;

pub fn run(flags: &Eval) -> Result<String> {
    let target = Target::find(&flags.name, &flags.results_dir)?;
    let named = target.checkpoints()?;
    let config = configuration(flags, named.run.as_deref())?;
    console::show_debug(config.debug);
    let options = game::unity_options(&config, Some(&flags.game))?;

    let is_whole_run = matches!(target, Target::Run(_));
    let earlier = players(&named, is_whole_run)?;
    let progress = earlier.run_progress.clone();
    let mut policies = Policies { earlier, seed: options.seed, deterministic: flags.deterministic };
    // The lessons stay where the checkpoint left them.
    let mut parameters = config.parameters(options.seed);
    for Parameter { name, lessons } in &mut parameters {
        lessons.truncate(progress.lessons.get(name).map_or(0, |stored| stored.number) + 1);
        lessons.drain(..lessons.len().saturating_sub(1));
    }
    let mut run = Run::new(RunOptions { inference: true, parameters, progress, ..RunOptions::default() })?;

    stop::listen()?;
    let mut game = Watched { unity: Unity::start(options)?, episodes: Episodes::default(), empty_looks: 0 };
    let mut evaluation = Evaluation {
        // Outside a run there are no other checkpoints, so all that plays was named.
        only: if is_whole_run || named.run.is_none() {
            None
        } else {
            named.by_behavior.keys().next().cloned()
        },
        limits: Limits { episodes: flags.episodes as usize, steps: flags.patience },
        samples: BTreeMap::new(),
        has_warned: false,
    };
    while !stop::is_requested() && !game.unity.is_over() && !evaluation.is_done(&game.episodes) {
        run.advance(&mut game, &mut policies, &mut ())?;
    }
    if is_whole_run {
        for absent in named.by_behavior.keys().filter(|folder| !evaluation.has_seen(folder)) {
            tracing::warn!("{absent} never asked for a decision, so it is not measured.");
        }
    }
    evaluation.result(&game.episodes)
}

/// The game's settings and parameters: those that were given, or else the run's own.
fn configuration(flags: &Eval, run: Option<&Path>) -> Result<Config> {
    let mut config = match (&flags.config, run) {
        (Some(given), _) => Config::load(Some(given))?,
        (None, Some(run)) => restore::stored_config(run)?,
        (None, None) => Config::default(),
    };
    flags.game.apply(&mut config);
    Ok(config)
}

/// The checkpoints that play and their lessons. A run's other behaviours play too, with their newest.
fn players(named: &locate::Checkpoints, is_whole_run: bool) -> Result<Earlier> {
    let mut earlier = match &named.run {
        Some(run) => Earlier::find(run, &Choice::Newest)?,
        None => Earlier::default(),
    };
    for (behavior, path) in &named.by_behavior {
        if !is_whole_run && !python::is_checkpoint(path) {
            earlier.run_progress = checkpoint::read_header(path)?.run;
        }
        earlier.checkpoints.insert(behavior.clone(), path.clone());
    }
    earlier.for_any_behavior = named.of_unknown_behavior().map(Path::to_owned);
    Ok(earlier)
}

/// The game, with a log of its episodes.
struct Watched {
    unity: Unity,
    episodes: Episodes,
    empty_looks: u64,
}

impl Environment for Watched {
    fn observe(&mut self, step: &mut Step) -> Result<()> {
        self.unity.observe(step)?;
        self.episodes.record(step);
        let is_empty = step.teams.iter().all(|team| team.records.is_empty());
        self.empty_looks = if is_empty { self.empty_looks + 1 } else { 0 };
        if self.empty_looks == MAX_EMPTY_LOOKS {
            tracing::warn!(
                "Waiting for any agent to ask for a decision. Ctrl-C gives what has been measured."
            );
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<()> {
        self.unity.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<()> {
        self.unity.configure(parameters, reset)
    }

    fn idle(&mut self) {
        self.unity.idle();
    }

    fn share_workers(&mut self, engine: Arc<Engine>, threads: usize) {
        self.unity.share_workers(engine, threads);
    }
}

/// A sample for each behaviour that is measured.
struct Evaluation {
    /// The folder's name of the one behaviour to measure, if not all.
    only: Option<String>,
    limits: Limits,
    samples: BTreeMap<String, Sample>,
    /// Whether the user has been told that the named behaviour is not playing.
    has_warned: bool,
}

impl Evaluation {
    /// Whether nothing is left to wait for. Says what it waits for once that takes long.
    fn is_done(&mut self, episodes: &Episodes) -> bool {
        for behavior in episodes.behaviors() {
            let is_measured = || self.only.is_none() || self.only == file_name_for(behavior).ok();
            if !self.samples.contains_key(behavior) && is_measured() {
                self.samples.insert(behavior.to_owned(), Sample::new(behavior, self.limits));
            }
        }
        if let Some(only) = &self.only
            && self.samples.is_empty()
        {
            if episodes.exchanges() >= self.limits.before_warning(0) && !self.has_warned {
                self.has_warned = true;
                tracing::warn!("Waiting for an agent with the Behavior Name {only} to ask for a decision.");
            }
            return episodes.exchanges() >= self.limits.steps;
        }
        let mut are_all_done = !self.samples.is_empty();
        for sample in self.samples.values_mut() {
            are_all_done &= sample.is_done(episodes);
        }
        are_all_done
    }

    fn has_seen(&self, folder: &str) -> bool {
        self.samples.keys().any(|behavior| file_name_for(behavior).is_ok_and(|own| own == folder))
    }

    /// A line for each behaviour. It is an error if none has a mean.
    fn result(&self, episodes: &Episodes) -> Result<String> {
        if self.samples.is_empty() {
            let of_whom = self.only.as_ref().map_or(String::new(), |only| format!(" of {only}"));
            bail!("no agent{of_whom} asked for a decision, so nothing was measured");
        }
        let outcomes: Vec<_> = self.samples.values().map(|sample| sample.outcome(episodes)).collect();
        let lines: Vec<String> =
            outcomes.iter().map(|outcome| console::one_line(&outcome.to_string())).collect();
        if outcomes.iter().all(|outcome| outcome.estimate.is_none()) {
            bail!("{}", lines.join(". "));
        }
        Ok(lines.join("\n"))
    }
}
