//! Who watches an experiment: its caller's observers, and those that write the results folder's records.

use std::cell::RefCell;

use lanista_rl::Run;
use lanista_rl::rollout::Totals;
use lanista_rl::run::{self, Behavior, Summary};

use super::Game;
use crate::results::History;
use crate::results::status::Gauges;

/// Watches a whole experiment, such as a console or a dashboard does.
pub trait Observer: run::Observer {
    /// Called after every exchange, and several times a second while the run waits. It must be quick.
    fn tick(&mut self, _run: &Run, _game: &dyn Game) -> Option<Request> {
        None
    }

    /// The run has stopped playing, for whatever reason, and is about to save.
    fn stopped(&mut self, _run: &Run, _game: &dyn Game) {}
}

/// What an observer can ask for, on behalf of the user. To stop a run, cancel it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// A numbered checkpoint of every behaviour.
    Save,
}

/// Writes the curves.
pub struct TensorBoard<'t>(pub &'t RefCell<History>);

impl run::Observer for TensorBoard<'_> {
    fn summary(&mut self, Summary { behavior, step, statistics }: &Summary<'_>) {
        self.0.borrow_mut().summarize(behavior.name(), behavior.progress().step, *step, statistics);
    }
}

impl run::Observer for Gauges {
    fn summary(&mut self, Summary { behavior, statistics, .. }: &Summary<'_>) {
        self.add(behavior.name(), behavior.step(), behavior.is_learning(), statistics);
    }
}

/// Passes everything on to the experiment's own observers, and then to its caller's.
pub struct Everyone<'e, 'o> {
    pub own: &'e mut [&'e mut dyn run::Observer],
    pub callers: &'e mut [&'o mut dyn Observer],
}

impl Everyone<'_, '_> {
    fn each(&mut self, mut tell: impl FnMut(&mut dyn run::Observer)) {
        for observer in &mut *self.own {
            tell(*observer);
        }
        for observer in &mut *self.callers {
            tell(*observer);
        }
    }
}

impl run::Observer for Everyone<'_, '_> {
    fn began(&mut self, behavior: &Behavior) {
        self.each(|observer| observer.began(behavior));
    }

    fn summary(&mut self, summary: &Summary<'_>) {
        self.each(|observer| observer.summary(summary));
    }

    fn episode(&mut self, behavior: &str, totals: Totals) {
        self.each(|observer| observer.episode(behavior, totals));
    }
}
