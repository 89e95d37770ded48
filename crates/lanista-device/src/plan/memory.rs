//! Gives each value a slot that is free for as long as it lives.

use std::collections::HashMap;

use lanista_graph::Dim;

use super::{Place, Plan, Step, Term};

/// Renumbers a schedule's slots, one per value, into as few as their lifetimes allow.
pub fn assign_slots(plan: &mut Plan) {
    let mut last_use: HashMap<usize, usize> = HashMap::new();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        last_use.extend(reads(step).into_iter().filter_map(value_in).map(|value| (*value, at)));
    }
    let outputs = plan.outputs.iter_mut().filter_map(|output| value_in(&mut output.place));
    last_use.extend(outputs.map(|value| (*value, usize::MAX)));

    let mut slots = Slots::default();
    for (at, step) in plan.steps.iter_mut().enumerate() {
        let mut dying: Vec<usize> =
            reads(step).into_iter().filter_map(value_in).map(|value| *value).collect();
        dying.retain(|value| last_use[value] == at);
        match step {
            Step::Kernel { result, .. } => slots.claim(&mut result.place, result.shape.count()),
            Step::Fused(fused) => {
                fused
                    .stores
                    .retain(|(_, place)| !matches!(place, Place::Slot(v) if !last_use.contains_key(v)));
                for (_, place) in &mut fused.stores {
                    slots.claim(place, fused.count);
                }
            }
            Step::AllReduce(pairs) => {
                for (source, result) in pairs {
                    let sole_use = |value| dying.iter().filter(|&&other| other == value).count() == 1;
                    match (source.place, *result) {
                        (Place::Slot(value), Place::Slot(combined)) if sole_use(value) => {
                            dying.retain(|&other| other != value);
                            slots.of_value.insert(combined, slots.of_value[&value]);
                            *result = Place::Slot(slots.of_value[&value]);
                        }
                        _ => slots.claim(result, source.shape.count()),
                    }
                }
            }
        }
        for place in reads(step) {
            slots.rename(place);
        }
        dying.sort_unstable();
        dying.dedup();
        slots.free.extend(dying.iter().map(|value| slots.of_value[value]));
    }
    for output in &mut plan.outputs {
        slots.rename(&mut output.place);
    }
    plan.slots = slots.sizes;
}

#[derive(Default)]
struct Slots {
    sizes: Vec<Dim>,
    free: Vec<usize>,
    of_value: HashMap<usize, usize>,
}

impl Slots {
    /// Takes the slot that was freed last among those that fit, since it is likeliest to be in cache.
    fn claim(&mut self, place: &mut Place, count: Dim) {
        let Some(value) = value_in(place) else { return };
        let fits = |size: Dim| {
            size.extent == count.extent && (count.factor..=2 * count.factor).contains(&size.factor)
        };
        let slot = match self.free.iter().rposition(|&slot| fits(self.sizes[slot])) {
            Some(at) => self.free.remove(at),
            None => {
                self.sizes.push(count);
                self.sizes.len() - 1
            }
        };
        self.of_value.insert(*value, slot);
        *value = slot;
    }

    fn rename(&self, place: &mut Place) {
        if let Some(value) = value_in(place) {
            *value = self.of_value[value];
        }
    }
}

fn value_in(place: &mut Place) -> Option<&mut usize> {
    match place {
        Place::Slot(value) => Some(value),
        _ => None,
    }
}

pub fn reads(step: &mut Step) -> Vec<&mut Place> {
    fn loaded(term: &mut Term) -> Option<&mut Place> {
        if let Term::Load(place, _) = term { Some(place) } else { None }
    }
    match step {
        Step::Kernel { operands, .. } => operands.iter_mut().map(|operand| &mut operand.place).collect(),
        Step::Fused(fused) => fused.terms.iter_mut().filter_map(loaded).collect(),
        Step::AllReduce(pairs) => pairs.iter_mut().map(|(source, _)| &mut source.place).collect(),
    }
}
