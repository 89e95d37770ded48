//! What the dashboard shows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use lanista_experiment::train::Game;
use lanista_rl::Run;
use lanista_rl::run::Timings;
use lanista_rl::statistics::Statistics;

use crate::console::one_line;

/// A curve is halved in detail whenever it has this many points.
const MAX_POINTS: usize = 400;
/// Rates and shares of time are measured over about this long, so that they span several updates.
const WINDOW: Duration = Duration::from_secs(30);
const LOSSES: [(&str, &str); 3] =
    [("Losses/Policy Loss", "policy"), ("Losses/Value Loss", "value"), ("Policy/Entropy", "entropy")];

/// The figures of a whole run.
pub struct Board {
    pub run_id: String,
    pub started: Instant,
    pub panels: Vec<Panel>,
    pub lessons: Vec<String>,
    /// What the run is waiting for, while nobody is playing.
    pub awaited: Option<&'static str>,
    /// What to do if the game limits the speed.
    pub advice: Option<&'static str>,
    history: VecDeque<Moment>,
}

/// How far the run had come at one frame.
struct Moment {
    at: Instant,
    timings: Timings,
    steps: Vec<u64>,
}

/// The figures of one behaviour.
#[derive(Default)]
pub struct Panel {
    name: String,
    pub step: u64,
    pub max_steps: u64,
    pub steps_per_second: f64,
    pub elo: Option<f64>,
    pub losses: Vec<(&'static str, f64)>,
    /// Steps and mean returns, each over as many frames as `frames_per_point` says.
    pub curve: Vec<(f64, f64)>,
    frames_per_point: u32,
    pending: Pending,
    /// Whether a summary has come since [`Board::take_progress`].
    has_news: bool,
}

/// What is not in the curve yet.
#[derive(Default)]
struct Pending {
    frames: u32,
    episodes: u32,
    total_return: f64,
}

impl Board {
    pub fn new(run_id: &str) -> Board {
        Board {
            run_id: one_line(run_id),
            started: Instant::now(),
            panels: Vec::new(),
            lessons: Vec::new(),
            awaited: None,
            advice: None,
            history: VecDeque::new(),
        }
    }

    /// Counts an episode that ended with the return `total`.
    pub fn episode(&mut self, behavior: &str, total: f64) {
        let pending = &mut self.panel(behavior).pending;
        pending.episodes += 1;
        pending.total_return += total;
    }

    /// Takes the losses from one of a behaviour's summaries.
    pub fn summarize(&mut self, behavior: &str, statistics: &Statistics) {
        let panel = self.panel(behavior);
        let mut losses = Vec::new();
        for (tag, label) in LOSSES {
            // A period without an update has no losses, so the earlier ones stay.
            if let Some(tally) = statistics.get(tag) {
                losses.push((label, tally.mean()));
            } else if let Some(&earlier) = panel.losses.iter().find(|(known, _)| *known == label) {
                losses.push(earlier);
            }
        }
        panel.losses = losses;
        panel.has_news = true;
    }

    /// Brings everything up to date, once for each frame.
    pub fn observe(&mut self, run: &Run, game: &dyn Game) {
        self.awaited = game.awaited();
        self.advice = game.advice();
        self.lessons = run
            .lessons()
            .filter(|current| current.lesson.name != current.parameter)
            .map(|current| one_line(&format!("{}: {}", current.parameter, current.lesson.name)))
            .collect();
        let now = Moment {
            at: Instant::now(),
            timings: run.timings(),
            steps: run.behaviors().iter().map(|behavior| behavior.step()).collect(),
        };
        // Time spent waiting for Play says nothing about speed.
        self.history.retain(|moment| {
            self.awaited.is_none() && moment.steps.len() == now.steps.len() && moment.at.elapsed() < WINDOW
        });
        for (index, behavior) in run.behaviors().iter().enumerate() {
            let rate = self.history.front().map_or(0.0, |first| {
                (now.steps[index] - first.steps[index]) as f64 / (now.at - first.at).as_secs_f64()
            });
            let panel = self.panel(behavior.name());
            panel.step = behavior.step();
            panel.max_steps = behavior.settings().max_steps;
            panel.steps_per_second = rate;
            panel.elo = behavior.league().map(|league| league.elo);
            panel.extend_curve();
        }
        self.history.push_back(now);
    }

    /// The shares of recent time spent on the game, acting, learning, and saving beside them.
    pub fn time_shares(&self) -> Option<[f64; 4]> {
        let first = self.history.front()?;
        let last = self.history.back()?;
        let parts = |moment: &Moment| {
            [moment.timings.game, moment.timings.acting, moment.timings.learning, moment.timings.saving]
        };
        let spent = [0, 1, 2, 3].map(|part| (parts(last)[part] - parts(first)[part]).as_secs_f64());
        let total: f64 = spent[..3].iter().sum();
        (total > 0.0 && !self.panels.is_empty()).then(|| spent.map(|part| (part / total).min(1.0)))
    }

    /// The lines that stay on the screen afterwards.
    pub fn summary(&self) -> String {
        self.panels.iter().map(|panel| panel.line(self.started.elapsed())).collect()
    }

    /// A plain line for each behaviour that has had a summary since the last call.
    pub fn take_progress(&mut self) -> String {
        let mut lines = String::new();
        for panel in self.panels.iter_mut().filter(|panel| panel.has_news) {
            panel.has_news = false;
            lines += &panel.line(self.started.elapsed());
        }
        lines
    }

    fn panel(&mut self, behavior: &str) -> &mut Panel {
        let index = self.panels.iter().position(|panel| panel.name == behavior).unwrap_or(self.panels.len());
        if index == self.panels.len() {
            self.panels.push(Panel { name: behavior.to_owned(), frames_per_point: 1, ..Panel::default() });
        }
        &mut self.panels[index]
    }
}

impl Panel {
    /// The behaviour's name, safe to print.
    pub fn title(&self) -> String {
        one_line(&self.name)
    }

    fn line(&self, elapsed: Duration) -> String {
        let elapsed = clock(elapsed.as_secs_f64());
        let returns = match (self.curve.first(), self.curve.last()) {
            (Some(first), Some(last)) => {
                format!("mean reward from {} to {}", number(first.1), number(last.1))
            }
            _ => "no episode has ended".to_owned(),
        };
        let elo = self.elo.map_or(String::new(), |elo| format!(", ELO {elo:.0}"));
        format!("{}: step {} after {elapsed}, {returns}{elo}\n", self.title(), self.step)
    }

    fn extend_curve(&mut self) {
        self.pending.frames += 1;
        if self.pending.frames < self.frames_per_point || self.pending.episodes == 0 {
            return;
        }
        let pending = std::mem::take(&mut self.pending);
        self.curve.push((self.step as f64, pending.total_return / f64::from(pending.episodes)));
        if self.curve.len() == MAX_POINTS {
            self.curve =
                self.curve.as_chunks().0.iter().map(|[a, b]| (b.0, f64::midpoint(a.1, b.1))).collect();
            self.frames_per_point *= 2;
        }
    }
}

/// About three significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        1e9.. => format!("{value:.1e}"),
        999_500.0.. => format!("{:.2}M", value / 1e6),
        99_950.0.. => format!("{:.0}k", value / 1e3),
        9_999.5.. => format!("{:.1}k", value / 1e3),
        99.95.. | 0.0 => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        0.995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// A duration in its two largest units.
pub fn clock(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}
