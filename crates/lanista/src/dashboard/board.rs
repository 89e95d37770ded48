//! What the dashboard shows.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use lanista_rl::{Run, Statistics, Timings};

use crate::console::one_line;
use crate::game::Game;

/// A curve is halved in detail whenever it has this many points.
const MAX_POINTS: usize = 400;
/// Rates and shares of time are measured over about this long, so that they span several updates.
const WINDOW: Duration = Duration::from_secs(30);
const LOSSES: [(&str, &str); 3] =
    [("Losses/Policy Loss", "policy"), ("Losses/Value Loss", "value"), ("Policy/Entropy", "entropy")];

pub struct Board {
    pub run_id: String,
    pub started: Instant,
    pub panels: Vec<Panel>,
    pub lessons: Vec<String>,
    pub awaited: Option<&'static str>,
    pub advice: Option<&'static str>,
    history: VecDeque<Moment>,
}

struct Moment {
    at: Instant,
    timings: Timings,
    steps: Vec<u64>,
}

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
    /// The frames, episodes and total return that are not in the curve yet.
    pending: (u32, u32, f64),
}

impl Board {
    pub fn new(run_id: &str) -> Board {
        let (panels, lessons, history) = Default::default();
        Board {
            run_id: one_line(run_id),
            started: Instant::now(),
            panels,
            lessons,
            awaited: None,
            advice: None,
            history,
        }
    }

    pub fn episode(&mut self, behavior: &str, total: f64) {
        let (_, episodes, sum) = &mut self.panel(behavior).pending;
        (*episodes, *sum) = (*episodes + 1, *sum + total);
    }

    pub fn summarize(&mut self, behavior: &str, statistics: &Statistics) {
        let panel = self.panel(behavior);
        let latest = |&(tag, label): &(&str, &'static str)| {
            statistics.get(tag).map(|tally| (label, tally.mean())).or(panel
                .losses
                .iter()
                .copied()
                .find(|(known, _)| *known == label))
        };
        panel.losses = LOSSES.iter().filter_map(latest).collect();
    }

    pub fn observe(&mut self, run: &Run, game: &dyn Game) {
        (self.awaited, self.advice) = (game.awaited(), game.advice());
        self.lessons = run
            .lessons()
            .filter(|(name, _, lesson)| lesson.name != *name)
            .map(|(name, _, lesson)| one_line(&format!("{name}: {}", lesson.name)))
            .collect();
        let now = Moment {
            at: Instant::now(),
            timings: run.timings(),
            steps: run.trainers().iter().map(|trainer| trainer.step()).collect(),
        };
        // Time spent waiting for Play says nothing about speed.
        self.history.retain(|moment| {
            self.awaited.is_none() && moment.steps.len() == now.steps.len() && moment.at.elapsed() < WINDOW
        });
        for (index, trainer) in run.trainers().iter().enumerate() {
            let rate = self.history.front().map_or(0.0, |first| {
                (now.steps[index] - first.steps[index]) as f64 / (now.at - first.at).as_secs_f64()
            });
            let panel = self.panel(trainer.name());
            (panel.step, panel.max_steps, panel.steps_per_second) =
                (trainer.step(), trainer.settings().max_steps, rate);
            panel.elo = trainer.progress().league.as_ref().map(|league| league.elo);
            panel.extend_curve();
        }
        self.history.push_back(now);
    }

    /// The shares of recent time spent on the game, acting, learning, and saving beside them.
    pub fn time_shares(&self) -> Option<[f64; 4]> {
        let (first, last) = (self.history.front()?, self.history.back()?);
        let parts = |moment: &Moment| {
            [moment.timings.game, moment.timings.acting, moment.timings.learning, moment.timings.saving]
        };
        let spent = [0, 1, 2, 3].map(|part| (parts(last)[part] - parts(first)[part]).as_secs_f64());
        let total: f64 = spent[..3].iter().sum();
        (total > 0.0 && !self.panels.is_empty()).then(|| spent.map(|part| (part / total).min(1.0)))
    }

    /// The lines that stay on the screen afterwards.
    pub fn summary(&self) -> String {
        let elapsed = clock(self.started.elapsed().as_secs_f64());
        let line = |panel: &Panel| {
            let first_and_last = panel.curve.first().zip(panel.curve.last());
            let returns = first_and_last.map_or("no episode has ended".into(), |(first, last)| {
                format!("mean reward from {} to {}", number(first.1), number(last.1))
            });
            let elo = panel.elo.map_or(String::new(), |elo| format!(", ELO {elo:.0}"));
            format!("{}: step {} after {elapsed}, {returns}{elo}\n", panel.title(), panel.step)
        };
        self.panels.iter().map(line).collect()
    }

    fn panel(&mut self, behavior: &str) -> &mut Panel {
        let index = self.panels.iter().position(|panel| panel.name == behavior).unwrap_or(self.panels.len());
        self.panels.extend((index == self.panels.len()).then(|| Panel {
            name: behavior.to_owned(),
            frames_per_point: 1,
            ..Panel::default()
        }));
        &mut self.panels[index]
    }
}

impl Panel {
    pub fn title(&self) -> String {
        one_line(&self.name)
    }

    fn extend_curve(&mut self) {
        let (frames, episodes, sum) = &mut self.pending;
        *frames += 1;
        if *frames < self.frames_per_point || *episodes == 0 {
            return;
        }
        self.curve.push((self.step as f64, *sum / f64::from(*episodes)));
        self.pending = Default::default();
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

pub fn clock(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}
