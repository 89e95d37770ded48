//! The loop that joins a game to its behaviours' trainers.

mod leagues;
mod lessons;
mod meeting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lanista_engine::{Cause, Config, Device, Engine};

use crate::collector::{Collector, Report};
use crate::{
    Aggregation, BehaviorSpec, Course, Devices, Environment, Error, Lesson, Occasion, Parameter, Ranks,
    Recordings, Save, State, Statistics, Status, Step, Totals, Trainer, Trajectory, lock,
};

/// The game's own statistics beyond this many names are dropped, so that memory stays bounded.
const MAX_TAGS: usize = 10_000;

/// What a run asks of the program around it.
pub trait Hooks {
    /// Called when a behaviour first appears.
    fn begin(&mut self, behavior: &str, spec: &BehaviorSpec) -> Result<Recruit, Cause>;

    /// Called every `summary_freq` steps of each behaviour.
    fn summarize(&mut self, _summary: Summary<'_>) -> Result<(), Cause> {
        Ok(())
    }

    /// Called when an episode of a learning team ends.
    fn episode(&mut self, _behavior: &str, _totals: Totals) {}
}

/// How a behaviour starts.
pub struct Recruit {
    pub state: State,
    pub recordings: Recordings,
    pub save: Option<Save>,
}

impl From<State> for Recruit {
    fn from(state: State) -> Self {
        Recruit { state, recordings: Recordings::default(), save: None }
    }
}

pub struct Summary<'r> {
    pub trainer: &'r Trainer,
    /// A multiple of `summary_freq`.
    pub step: u64,
    pub statistics: Statistics,
}

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub devices: Devices,
    /// Keeps gradients in `f32` even where the processor computes them faster from `bfloat16`.
    pub exact_gradients: bool,
    /// Acts, and neither learns nor saves.
    pub inference: bool,
    pub parameters: Vec<Parameter>,
    /// From the newest checkpoint, when resuming.
    pub course: Course,
    /// The other processes that play for the same policies. Only the first's state and course count.
    pub ranks: Option<Ranks>,
}

/// Where the time of the thread that steps the game has gone. Saving runs beside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timings {
    pub game: Duration,
    pub acting: Duration,
    pub learning: Duration,
    pub saving: Duration,
    pub exchanges: u64,
}

/// A training run, which its caller advances.
pub struct Run {
    options: RunOptions,
    engine: Arc<Engine>,
    trainers: Vec<Trainer>,
    /// One for each team of `step`.
    seats: Vec<Seat>,
    step: Step,
    /// Whether `step` holds decisions that wait for an update to end.
    unanswered: bool,
    started: bool,
    timings: Timings,
    /// Each team on any rank, by its trainer and id.
    roster: Vec<(usize, i32)>,
    last_meeting: Instant,
    /// The game's statistics since then.
    unshared: Vec<(String, f32, Aggregation)>,
    /// Whether another rank has left.
    disbanded: bool,
}

/// The reports of a team, by its trainer and id.
type Parcel = ((usize, i32), Vec<Report>);

struct Seat {
    trainer: usize,
    collector: Collector,
    reports: Vec<Report>,
}

impl Run {
    pub fn new(mut options: RunOptions) -> Run {
        let mut lessons = std::mem::take(&mut options.course.lessons);
        for Parameter { name, lessons: all } in &options.parameters {
            let (lesson, smoothed) = lessons.remove(name).unwrap_or_default();
            options.course.lessons.insert(name.clone(), (lesson.min(all.len() - 1), smoothed));
        }
        let (trainers, seats, step, timings, roster, unshared, unanswered, started, disbanded) =
            Default::default();
        let (engine, last_meeting) = (Arc::new(Engine::new(Config::default())), Instant::now());
        Run {
            options,
            engine,
            trainers,
            seats,
            step,
            unanswered,
            started,
            timings,
            roster,
            last_meeting,
            unshared,
            disbanded,
        }
    }

    pub fn trainers(&self) -> &[Trainer] {
        &self.trainers
    }

    /// Each parameter's name, and its current lesson with that lesson's number.
    pub fn lessons(&self) -> impl Iterator<Item = (&str, usize, &Lesson)> {
        self.options.parameters.iter().map(|Parameter { name, lessons }| {
            let number = self.options.course.lessons[name].0;
            (name.as_str(), number, &lessons[number])
        })
    }

    pub fn timings(&self) -> Timings {
        Timings {
            saving: self.trainers.iter().filter_map(Trainer::worker).map(|worker| worker.saving_time()).sum(),
            ..self.timings
        }
    }

    /// A behaviour's episodes that are under way, each as it stands so far, not counting opponents'.
    pub fn unfinished_episodes(&self, behavior: &str) -> Vec<(crate::AgentId, Totals)> {
        let seats = (0..self.seats.len()).filter(|&seat| {
            self.step.teams[seat].behavior == behavior && !self.is_opponent(self.team_of(seat))
        });
        seats.flat_map(|seat| self.seats[seat].collector.unfinished_episodes()).collect()
    }

    /// True once every behaviour seen has passed its `max_steps`, or another rank has left. Inference has no `max_steps`.
    pub fn is_finished(&self) -> bool {
        self.disbanded
            || !self.options.inference
                && !self.trainers.is_empty()
                && !self.trainers.iter().any(Trainer::is_learning)
    }

    /// Makes one exchange with the game, or waits a moment for the game or an update.
    ///
    /// Actions go out before the trajectories that just closed are learnt from, so the game steps meanwhile.
    pub fn advance(&mut self, environment: &mut dyn Environment, hooks: &mut dyn Hooks) -> Result<(), Error> {
        let ranks = self.options.ranks.clone();
        if !std::mem::replace(&mut self.started, true) {
            if let Some(ranks) = &ranks {
                self.options.course = ranks.of_first("course", || self.options.course.clone())?;
            }
            self.lessons().for_each(lessons::announce_lesson);
            self.configure(environment, true)?;
        }
        let mut clock = Instant::now();
        let mut lap = |total: &mut Duration| {
            let since = std::mem::replace(&mut clock, Instant::now());
            *total += clock - since;
        };
        if !std::mem::replace(&mut self.unanswered, true) {
            self.step.clear();
            let observed = environment.observe(&mut self.step);
            lap(&mut self.timings.game);
            observed.map_err(Error::Outside)?;
            if let Some(ranks) = ranks.as_ref().filter(|_| self.step.teams.len() > self.seats.len()) {
                self.meet(ranks, environment, hooks)?;
            }
            if self.disbanded {
                return Ok(());
            }
            self.collect(hooks)?;
            lap(&mut self.timings.acting);
        }
        let mut ready = true;
        for trainer in &mut self.trainers {
            ready = ready && trainer.catch_up().map_err(of(trainer))?;
        }
        lap(&mut self.timings.learning);
        if !ready {
            environment.idle();
            return Ok(());
        }
        self.decide()?;
        self.unanswered = false;
        environment.act(&self.step).map_err(Error::Outside)?;
        lap(&mut self.timings.acting);

        match ranks {
            None => {
                let parcels = self.take_parcels();
                self.learn(parcels, environment, hooks)?;
            }
            Some(ranks) if self.is_meeting_due(&ranks) => self.meet(&ranks, environment, hooks)?,
            Some(_) => {}
        }
        lap(&mut self.timings.learning);
        Ok(())
    }

    /// Saves every behaviour, without waiting for the disk.
    pub fn save(&mut self, occasion: Occasion) -> Result<(), Error> {
        self.trainers
            .iter_mut()
            .try_for_each(|trainer| trainer.save(occasion, &mut self.options.course).map_err(of(trainer)))
    }

    /// Lets updates end, saves every behaviour and waits for the disk. Call it after a failure too: what is
    /// saved is the last good state.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.finish_while(|| {})
    }

    /// As [`Run::finish`], with something else to do while the disk works, such as closing the game.
    pub fn finish_while(&mut self, meanwhile: impl FnOnce()) -> Result<(), Error> {
        let mut outcomes = Vec::new();
        for trainer in &mut self.trainers {
            let learnt = trainer.worker().map_or(Ok(()), |worker| worker.await_learner());
            let saved = trainer.save(Occasion::Final, &mut self.options.course);
            outcomes.extend([learnt, saved].map(|outcome| outcome.map_err(of(trainer))));
        }
        meanwhile();
        for trainer in &self.trainers {
            outcomes.extend(trainer.worker().map(|worker| worker.await_disk().map_err(of(trainer))));
        }
        outcomes.into_iter().collect()
    }

    fn configure(&self, environment: &mut dyn Environment, reset: bool) -> Result<(), Error> {
        let values: Vec<_> =
            self.lessons().map(|(name, _, lesson)| (name.to_owned(), lesson.value.clone())).collect();
        environment.configure(&values, reset).map_err(Error::Outside)
    }

    fn collect(&mut self, hooks: &mut dyn Hooks) -> Result<(), Error> {
        for index in self.seats.len()..self.step.teams.len() {
            let (name, id, spec) = {
                let team = &self.step.teams[index];
                (team.behavior.clone(), team.id, team.spec.clone())
            };
            let trainer = self.enlist(&name, id, &spec, hooks)?;
            self.seats.push(Seat {
                trainer,
                collector: Collector::new(self.trainers[trainer].settings()),
                reports: Vec::new(),
            });
        }
        for (team, Seat { trainer, collector, reports }) in self.step.teams.iter_mut().zip(&mut self.seats) {
            self.step.interrupted_players.iter().for_each(|&player| collector.interrupt(player, reports));
            if !team.records.is_empty() {
                let trainer = &mut self.trainers[*trainer];
                trainer
                    .note_faults(&collector.observe(team, self.timings.exchanges, reports))
                    .map_err(of(trainer))?;
            }
        }
        match self.options.ranks {
            Some(_) => self.unshared.append(&mut self.step.statistics),
            None => self.record(&self.step.statistics),
        }
        Ok(())
    }

    /// Adds the game's own statistics to every behaviour's.
    fn record(&self, values: &[(String, f32, Aggregation)]) {
        for trainer in self.trainers.iter().filter(|_| !values.is_empty()) {
            let mut statistics = lock(&trainer.statistics);
            for (tag, value, aggregation) in values {
                if statistics.0.len() < MAX_TAGS || statistics.get(tag).is_some() {
                    statistics.add_as(tag, f64::from(*value), *aggregation);
                }
            }
        }
    }

    /// The trainer of a team that has just appeared.
    fn enlist(
        &mut self,
        name: &str,
        team: i32,
        spec: &BehaviorSpec,
        hooks: &mut dyn Hooks,
    ) -> Result<usize, Error> {
        let failed = |cause| Error::Behavior { name: name.to_owned(), cause };
        let index =
            self.trainers.iter().position(|trainer| trainer.name == name).unwrap_or(self.trainers.len());
        if index == self.trainers.len() {
            let (options, mut recruit) = (&self.options, hooks.begin(name, spec).map_err(failed)?);
            let learning = (!options.inference)
                .then(|| (self.engine.clone(), Device::Cpu(index % options.devices.count()), options));
            let adopted = options.ranks.iter().try_for_each(|ranks| ranks.adopt(&mut recruit.state));
            let mut trainer = adopted
                .and_then(|()| Trainer::new(name, recruit, learning))
                .map_err(|error| failed(error.into()))?;
            let criteria = self
                .options
                .parameters
                .iter()
                .flat_map(|parameter| &parameter.lessons)
                .flat_map(|lesson| &lesson.completion_criteria);
            trainer.returns_kept = criteria
                .filter(|criteria| criteria.behavior == name)
                .fold(1, |most, criteria| most.max(criteria.min_lesson_length));
            self.trainers.push(trainer);
        } else if !self.trainers[index].spec().is_like(spec) {
            return Err(failed(format!("team {team} has other sensors or actions than its first team; give it a Behavior Name of its own").into()));
        }
        if !self.roster.contains(&(index, team)) {
            self.roster.push((index, team));
        }
        let rotation = &mut self.options.course.rotation;
        if self.trainers[index].progress.league.is_some() && !rotation.contains(&team) {
            rotation.push_back(team);
        }
        Ok(index)
    }

    fn team_of(&self, seat: usize) -> (usize, i32) {
        (self.seats[seat].trainer, self.step.teams[seat].id)
    }

    /// Whether a team plays with past policies, and is not learnt from.
    fn is_opponent(&self, (trainer, team): (usize, i32)) -> bool {
        self.trainers[trainer].progress.league.is_some()
            && self.options.course.rotation.front() != Some(&team)
    }

    fn decide(&mut self) -> Result<(), Error> {
        self.timings.exchanges += u64::from(self.step.teams.iter().any(|team| !team.records.is_empty()));
        for index in 0..self.seats.len() {
            let as_opponent = self.is_opponent(self.team_of(index));
            let (team, Seat { trainer, collector, .. }) =
                (&mut self.step.teams[index], &mut self.seats[index]);
            if team.decisions().next().is_some() {
                let trainer = &mut self.trainers[*trainer];
                trainer.decide(team, collector, as_opponent).map_err(of(trainer))?;
            }
        }
        Ok(())
    }

    fn take_parcels(&mut self) -> Vec<Parcel> {
        let seats = self.seats.iter_mut().zip(&self.step.teams).filter(|(seat, _)| !seat.reports.is_empty());
        seats.map(|(seat, team)| ((seat.trainer, team.id), std::mem::take(&mut seat.reports))).collect()
    }

    /// Counts the reports, and starts the updates, lessons and team changes that they make due.
    fn learn(
        &mut self,
        parcels: Vec<Parcel>,
        environment: &mut dyn Environment,
        hooks: &mut dyn Hooks,
    ) -> Result<(), Error> {
        for (team, reports) in parcels {
            let (index, as_opponent) = (team.0, self.is_opponent(team));
            for report in reports {
                match (&report, &mut self.trainers[index].progress.league) {
                    (Report::Closed(trajectory), Some(league)) if as_opponent => {
                        league.ghost_steps += trajectory.steps() as u64;
                        continue;
                    }
                    (Report::Closed(trajectory), _) => self.before_counting(index, trajectory, hooks)?,
                    (Report::Abandoned(_), _) => {}
                }
                let trainer = &mut self.trainers[index];
                trainer.digest(report).map_err(of(trainer))?;
            }
        }
        for trainer in &mut self.trainers {
            trainer.learn_if_due().map_err(of(trainer))?;
            // Ranks must make their calls to each other in one order, so their updates take turns.
            while self.options.ranks.is_some() && !trainer.catch_up().map_err(of(trainer))? {}
        }
        let (lesson_changed, reset) = self.advance_lessons();
        let team_changed = self.keep_leagues();
        if lesson_changed || team_changed {
            self.configure(environment, reset || team_changed)?;
        }
        Ok(())
    }

    /// Writes the summary and checkpoint that a trajectory would reach, and rates the game it ends.
    fn before_counting(
        &mut self,
        index: usize,
        trajectory: &Trajectory,
        hooks: &mut dyn Hooks,
    ) -> Result<(), Error> {
        let trainer = &self.trainers[index];
        if let Some(step) = trainer.milestone(trajectory, trainer.settings().summary_freq) {
            if let (Some(worker), false) = (trainer.worker(), trainer.settings().threaded) {
                worker.await_learner().map_err(of(trainer))?;
            }
            let mut statistics = std::mem::take(&mut *lock(&trainer.statistics));
            for (name, number, _) in self.lessons() {
                statistics.add_as(
                    &format!("Environment/Lesson Number/{name}"),
                    number as f64,
                    Aggregation::MostRecent,
                );
            }
            let (lessons_passed, trainer) =
                (self.lessons().map(|(_, number, _)| number).sum(), &mut self.trainers[index]);
            if trainer.is_learning() && trainer.progress.score(&statistics, lessons_passed) {
                trainer.save(Occasion::Best, &mut self.options.course).map_err(of(trainer))?;
            }
            hooks.summarize(Summary { trainer, step, statistics }).map_err(Error::Outside)?;
        }
        let trainer = &mut self.trainers[index];
        if trainer.is_learning()
            && trainer.milestone(trajectory, trainer.settings().checkpoint_every()).is_some()
        {
            trainer.save(Occasion::Scheduled, &mut self.options.course).map_err(of(trainer))?;
        }
        if trajectory.ending != Status::Deciding {
            hooks.episode(&trainer.name, trajectory.totals);
        }
        if trajectory.is_final() && !trajectory.totals.outlived {
            self.rate(index, trajectory.rewards[trajectory.steps() - 1]);
        }
        Ok(())
    }
}

/// Names the behaviour that a failure belongs to.
fn of(trainer: &Trainer) -> impl FnOnce(Cause) -> Error {
    |cause| Error::Behavior { name: trainer.name.clone(), cause }
}
