//! Makes each update a transaction: its gradient steps are committed, or undone without touching earlier ones.

use std::sync::{Arc, Mutex};

use lanista_graph::{Param, Weights};

use super::replica_group::ReplicaGroup;
use crate::algorithms::{Placed, Update};
use crate::buffers::{Minibatches, OutputKind};
use crate::error::Error;
use crate::lock;
use crate::statistics::SharedStatistics;

/// The weights and their optimisers' state at the last commit. All are finite.
#[derive(Clone)]
pub struct Committed {
    pub weights: Weights,
    pub optimizer_steps: u64,
}

/// Lets a checkpoint be taken at any moment, even while the learner is in the middle of a gradient step.
#[derive(Clone)]
pub struct SharedCommit(Arc<Mutex<Committed>>);

impl SharedCommit {
    pub fn snapshot(&self) -> Committed {
        lock(&self.0).clone()
    }
}

pub struct Optimization {
    /// The working copy. Between updates it equals the committed one in all that objectives assign.
    pub weights: Weights,
    pub groups: Vec<ReplicaGroup>,
    pub committed: SharedCommit,
    /// For each group, the others that assign some of its parameters.
    rivals: Vec<Vec<usize>>,
    /// The state that no objective assigns, such as the normaliser's.
    untrained: Vec<Param>,
    statistics: SharedStatistics,
}

/// An update under way.
pub struct Transaction<'t, P> {
    optimization: &'t mut Optimization,
    policy_params: &'t [Param],
    publish: Option<P>,
    /// What has happened since the last commit.
    changed_groups: Vec<usize>,
    optimizer_steps: u64,
    reports: Vec<(&'static str, f64)>,
}

impl Optimization {
    pub fn new(
        committed: Committed,
        groups: Vec<ReplicaGroup>,
        statistics: SharedStatistics,
    ) -> Optimization {
        let weights = committed.weights.clone();
        let mut assigners = vec![Vec::new(); weights.params().len()];
        for (position, group) in groups.iter().enumerate() {
            for param in group.trained() {
                assigners[param.index()].push(position);
            }
        }
        let share =
            |a: usize, b: usize| a != b && assigners.iter().any(|all| all.contains(&a) && all.contains(&b));
        let rivals =
            (0..groups.len()).map(|own| (0..groups.len()).filter(|&other| share(own, other)).collect());
        Optimization {
            rivals: rivals.collect(),
            untrained: weights
                .params()
                .iter()
                .filter(|param| assigners[param.index()].is_empty())
                .cloned()
                .collect(),
            committed: SharedCommit(Arc::new(Mutex::new(committed))),
            weights,
            groups,
            statistics,
        }
    }

    pub fn begin<'t, P>(&'t mut self, policy_params: &'t [Param], publish: P) -> Transaction<'t, P> {
        Transaction {
            optimization: self,
            policy_params,
            publish: Some(publish),
            changed_groups: Vec::new(),
            optimizer_steps: 0,
            reports: Vec::new(),
        }
    }

    /// The committed weights, with the newest of the state that is not trained.
    pub fn snapshot(&self) -> Committed {
        let mut snapshot = self.committed.snapshot();
        snapshot.weights.copy_from(&self.weights, &self.untrained);
        snapshot
    }
}

impl<P: FnOnce(Weights, u64)> Transaction<'_, P> {
    /// Ends the update. On any error, the weights go back to the last commit.
    pub fn commit_or_undo(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        let outcome = outcome.and_then(|()| self.commit());
        if outcome.is_err() {
            let Optimization { weights, groups, committed, .. } = &mut *self.optimization;
            let committed = lock(&committed.0);
            for group in groups {
                weights.copy_from(&committed.weights, group.trained());
                group.forget_weights();
            }
        }
        outcome
    }

    pub fn publish_once(&mut self) {
        if let Some(publish) = self.publish.take() {
            let optimizer_steps = lock(&self.optimization.committed.0).optimizer_steps;
            publish(self.optimization.weights.only(self.policy_params), optimizer_steps);
        }
    }
}

impl<P: FnOnce(Weights, u64)> Update for Transaction<'_, P> {
    fn train(&mut self, Placed(position): Placed, minibatches: Minibatches<'_>) -> Result<(), Error> {
        let Optimization { weights, groups, rivals, .. } = &mut *self.optimization;
        if minibatches.spans.is_empty() {
            return Ok(());
        }
        let Some(group) = groups.get_mut(position).filter(|_| minibatches.size > 0) else {
            return Err(Error::Unsuitable(
                "its algorithm asked for empty minibatches, or for another's objectives".into(),
            ));
        };
        if !self.changed_groups.contains(&position) {
            self.changed_groups.push(position);
        }
        let trained = group.train(weights, minibatches)?;
        if group.counts_as_optimizer_step {
            self.optimizer_steps += trained.steps;
        }
        for &rival in &rivals[position] {
            groups[rival].forget_weights();
        }
        for output in trained.outputs {
            if output.kind == OutputKind::Loss && !output.mean.is_finite() {
                return Err(Error::Diverged(output.tag.into()));
            }
            self.reports.push((output.tag, output.mean));
        }
        Ok(())
    }

    fn report(&mut self, tag: &'static str, value: f64) {
        self.reports.push((tag, value));
    }

    fn commit(&mut self) -> Result<(), Error> {
        let Optimization { weights, groups, committed, untrained, statistics, .. } = &*self.optimization;
        let changed = self.changed_groups.iter().flat_map(|&position| groups[position].trained());
        // A parameter is missing if the algorithm went on after a failure.
        let is_whole = |param: &Param| weights.try_get(param).is_some_and(|tensor| tensor.is_finite());
        if let Some(param) = changed.clone().find(|param| !is_whole(param)) {
            return Err(Error::Diverged(param.name().into()));
        }
        let mut committed = lock(&committed.0);
        // Copying into place, unlike sharing, spares the next update from allocating all the weights anew.
        for param in changed {
            committed.weights.get_mut(param).values_mut().copy_from_slice(weights.get(param).values());
        }
        committed.weights.copy_from(weights, untrained);
        committed.optimizer_steps += std::mem::take(&mut self.optimizer_steps);
        drop(committed);

        self.changed_groups.clear();
        let mut statistics = statistics.lock();
        for (tag, value) in self.reports.drain(..) {
            statistics.add(tag, value);
        }
        Ok(())
    }

    fn publish_policy(&mut self) -> Result<(), Error> {
        self.commit()?;
        self.publish_once();
        Ok(())
    }
}
