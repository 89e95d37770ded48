//! What the actor's loss needs of its discrete branches.

use lanista_graph::Value;

use crate::env::Actions;
use crate::networks::Policy;

/// Lies below the scaled worth of any allowed choice.
const FORBIDDEN: f32 = -1e30;

/// The cross-entropy from the softmax of `worths / alpha` to each branch, times its `alpha` and summed: `[rows, 1]`.
///
/// Its minimum is that of the usual soft actor-critic loss. But the gradient of that one vanishes for a choice that the
/// policy has given up, which keeps an agent in loops long after the critics know better.
pub fn cross_entropy<'g>(
    actions: &Actions,
    policy: &Policy<'g>,
    allowed: Value<'g>,
    worths: Value<'g>,
    alphas: Value<'g>,
) -> Value<'g> {
    let alphas = alphas.reshape([1, actions.branches.len()]);
    let mut terms = Vec::new();
    let logs = policy.branch_log_probabilities();
    for (branch, (start, size)) in actions.branch_ranges().enumerate() {
        let alpha = alphas.columns(branch, 1);
        let barred = (1.0 - allowed.columns(start, size)) * FORBIDDEN;
        let wanted = (worths.columns(start, size) / alpha + barred).softmax();
        terms.push(-(wanted * logs[branch]).sum(1) * alpha);
    }
    Value::concat(&terms, 1).sum(1)
}

/// Each branch's entropy, `[rows, branches]`, and the largest that its mask allows.
pub fn entropies<'g>(actions: &Actions, policy: &Policy<'g>, allowed: Value<'g>) -> [Value<'g>; 2] {
    let logs = policy.branch_log_probabilities();
    let entropies: Vec<_> = policy.branches.iter().zip(logs).map(|(&p, log)| -(p * log).sum(1)).collect();
    let counts: Vec<_> =
        actions.branch_ranges().map(|(start, size)| allowed.columns(start, size).sum(1)).collect();
    [Value::concat(&entropies, 1), Value::concat(&counts, 1).max(allowed.graph().scalar(1.0)).ln()]
}
