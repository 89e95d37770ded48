//! Moves the product that gives a large weight's gradient down to the optimiser step that alone reads it.
//!
//! A back end can then make the gradient a strip at a time, and never hold the whole of it.

use lanista_graph::Op;

use super::memory::reads;
use super::{Place, Plan, Step, Stretch, Term};

/// Smaller gradients stay in cache anyway, and their operands may be the larger things to keep.
const LARGE: usize = 1 << 19;

/// Must run before `memory::assign_slots`, while each value still has a slot of its own.
pub fn sink_large_gradients(plan: &mut Plan) {
    for at in (0..plan.steps.len()).rev() {
        let Step::Kernel {
            op: Op::MatMul { transpose_a: true, transpose_b: false }, operands, result, ..
        } = &plan.steps[at]
        else {
            continue;
        };
        let place = result.place;
        let is_large = result.shape.count().fixed().is_some_and(|count| count > LARGE);
        // A parameter may have been assigned by then.
        let can_wait = operands.len() == 2
            && operands
                .iter()
                .all(|operand| operand.shape.len() == 2 && !matches!(operand.place, Place::Param(_)));
        if !is_large || !can_wait || plan.outputs.iter().any(|output| output.place == place) {
            continue;
        }
        let readers: Vec<usize> = (at..plan.steps.len())
            .filter(|&step| reads(&mut plan.steps[step]).iter().any(|read| **read == place))
            .collect();
        if let [reader] = readers[..]
            && let Step::Fused(fused) = &mut plan.steps[reader]
            && fused.streamed.is_none()
            && fused.terms.iter().all(|term| !matches!(term, Term::Load(own, stretch) if *own == place && *stretch != Stretch::Same))
        {
            fused.streamed = fused.terms.iter().position(|term| *term == Term::Load(place, Stretch::Same));
            plan.steps[at..reader].rotate_left(1);
        }
    }
}
