//! Orders a program's live nodes into steps, gathering element-wise nodes into fused ones.
//!
//! An element-wise node joins the open groups of its operands. A group stays open until something that
//! cannot join needs one of its values. Slots are numbered by node here; `memory` renumbers them.

use std::collections::HashMap;

use lanista_graph::{Dim, Node, NodeId, Op, Param, Program, Shape, Tensor, Unary};

use super::memory::reads;
use super::{Fused, Operand, Place, Plan, Run, Step, Stretch, Term};

#[derive(Default)]
struct Group {
    members: Vec<NodeId>,
    assignments: Vec<(NodeId, Place)>,
}

struct Scheduler<'p> {
    program: &'p Program,
    nodes: &'p [Node],
    /// For each node, the one that computes its data: itself, unless it is an alias such as a reshape.
    roots: Vec<NodeId>,
    open: Vec<Group>,
    plan: Plan,
}

pub fn schedule(program: &Program, replicated: bool) -> Plan {
    let nodes = program.nodes();
    let mut roots = Vec::with_capacity(nodes.len());
    for (id, node) in nodes.iter().enumerate() {
        let aliases = node.op.is_alias() || (node.op == Op::AllReduce && !replicated);
        roots.push(if aliases { roots[node.operands[0]] } else { id });
    }
    let mut live = vec![false; nodes.len()];
    for &id in program.outputs().iter() {
        live[roots[id]] = true;
    }
    for &(_, id) in program.assignments().iter() {
        live[id] = true;
    }
    for (id, node) in nodes.iter().enumerate().rev() {
        for &operand in if live[id] { read_operands(node) } else { &[] } {
            live[roots[operand]] = true;
        }
    }

    let plan = Plan {
        inputs: program.inputs().iter().map(|(name, id)| (name.clone(), nodes[*id].shape.clone())).collect(),
        assigned: program.assignments().iter().map(|(param, _)| param.clone()).collect(),
        extents: program.extents().len(),
        noise_streams: program.noise_streams(),
        ..Plan::default()
    };
    let mut scheduler = Scheduler { program, nodes, roots, open: Vec::new(), plan };
    for id in (0..nodes.len()).filter(|&id| live[id]) {
        scheduler.add(id);
    }
    for &id in program.outputs().iter() {
        scheduler.add_output(id);
    }
    for (param, id) in program.assignments().iter() {
        scheduler.add_assignment(param, *id);
    }
    scheduler.close_where(|_, _| true);
    scheduler.plan
}

fn read_operands(node: &Node) -> &[NodeId] {
    if matches!(node.op, Op::Noise { .. }) { &[] } else { &node.operands }
}

impl Scheduler<'_> {
    fn add(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if matches!(node.op, Op::Input(_) | Op::Param(_) | Op::Constant(_) | Op::Scalar(_)) {
            return;
        }
        let can_join =
            |root: NodeId| node.op.is_elementwise() && self.nodes[root].shape.count() == node.shape.count();
        let sources = read_operands(node).iter().map(|&operand| self.roots[operand]);
        let (joined, awaited): (Vec<NodeId>, Vec<NodeId>) = sources.partition(|&root| can_join(root));
        let holds = |group: &Group, roots: &[NodeId]| roots.iter().any(|root| group.members.contains(root));
        self.close_where(|_, group| holds(group, &awaited));

        if node.op.is_elementwise() {
            let parts = self.open.extract_if(.., |group| holds(group, &joined));
            let mut members: Vec<NodeId> = parts.flat_map(|group| group.members).chain([id]).collect();
            members.sort_unstable();
            return self.open.push(Group { members, assignments: Vec::new() });
        }
        let mut operands: Vec<Operand> =
            read_operands(node).iter().map(|&operand| self.operand(operand)).collect();
        if node.op != Op::AllReduce {
            let result = self.operand(id);
            let is_gradient = self.program.is_gradient(id);
            return self.plan.steps.push(Step::Kernel { op: node.op.clone(), operands, result, is_gradient });
        }
        // The previous all-reduce is merged into this one, unless a step in between reads its results.
        let pair = (operands.remove(0), Place::Slot(id));
        let mut pairs = Vec::new();
        if let Some(at) = self.plan.steps.iter().rposition(|step| matches!(step, Step::AllReduce(_)))
            && let [Step::AllReduce(earlier), later @ ..] = &mut self.plan.steps[at..]
        {
            let mut needed = later.iter_mut().flat_map(reads).map(|place| *place).chain([pair.0.place]);
            if !needed.any(|place| earlier.iter().any(|(_, result)| *result == place)) {
                pairs = std::mem::take(earlier);
                self.plan.steps.remove(at);
            }
        }
        pairs.push(pair);
        self.plan.steps.push(Step::AllReduce(pairs));
    }

    fn add_output(&mut self, id: NodeId) {
        let mut output = self.operand(id);
        if let Place::Param(_) = output.place {
            // The caller reads outputs after the weights have moved on.
            let copy = Place::Slot(self.nodes.len() + self.plan.outputs.len());
            self.push_copy(&output, copy);
            output.place = copy;
        }
        self.plan.outputs.push(output);
    }

    fn add_assignment(&mut self, param: &Param, source: NodeId) {
        let target = self.param_place(param);
        let reads_param = |this: &Self, member: NodeId| {
            let is_param =
                |&operand: &NodeId| matches!(&this.nodes[this.roots[operand]].op, Op::Param(p) if p == param);
            this.nodes[member].operands.iter().any(is_param)
        };
        self.close_where(|this, group| {
            !group.members.contains(&source) && group.members.iter().any(|&member| reads_param(this, member))
        });
        match self.open.iter_mut().find(|group| group.members.contains(&source)) {
            Some(group) => group.assignments.push((source, target)),
            None => {
                let source = self.operand(source);
                self.push_copy(&source, target);
            }
        }
    }

    fn push_copy(&mut self, source: &Operand, target: Place) {
        let terms = vec![Term::Load(source.place, Stretch::Same), Term::Unary(Unary::Copy, 0)];
        self.plan.steps.push(Step::Fused(Fused {
            count: source.shape.count(),
            terms,
            stores: vec![(1, target)],
            streamed: None,
        }));
    }

    fn close_where(&mut self, mut due: impl FnMut(&Self, &Group) -> bool) {
        while let Some(at) = self.open.iter().position(|group| due(self, group)) {
            let group = self.open.remove(at);
            let fused = self.fuse(&group);
            self.plan.steps.push(Step::Fused(fused));
        }
    }

    /// Every member is offered to its slot; `memory` drops the stores that nothing reads.
    fn fuse(&mut self, group: &Group) -> Fused {
        let mut terms = Vec::new();
        let mut term_of: HashMap<NodeId, usize> = HashMap::new();
        for &member in &group.members {
            let node = &self.nodes[member];
            let mut argument = |position: usize| {
                let operand = node.operands[position];
                term_of.get(&self.roots[operand]).copied().unwrap_or_else(|| {
                    let leaf = match self.nodes[self.roots[operand]].op {
                        Op::Scalar(number) => Term::Number(number),
                        _ => Term::Load(
                            self.operand(operand).place,
                            stretch(&self.nodes[operand].shape, &node.shape),
                        ),
                    };
                    intern(&mut terms, leaf)
                })
            };
            let term = match node.op {
                Op::Binary(binary) => Term::Binary(binary, argument(0), argument(1)),
                Op::Unary(unary) => Term::Unary(unary, argument(0)),
                _ => Term::Unary(Unary::Copy, argument(0)),
            };
            term_of.insert(member, intern(&mut terms, term));
        }
        let slots = group.members.iter().map(|&member| (member, Place::Slot(member)));
        let stores =
            slots.chain(group.assignments.iter().copied()).map(|(id, place)| (term_of[&id], place)).collect();
        Fused { count: self.nodes[group.members[0]].shape.count(), terms, stores, streamed: None }
    }

    fn operand(&mut self, id: NodeId) -> Operand {
        let root = self.roots[id];
        let mut constant = |tensor| {
            self.plan.constants.push(tensor);
            Place::Constant(self.plan.constants.len() - 1)
        };
        let place = match &self.nodes[root].op {
            Op::Input(position) => Place::Input(*position),
            Op::Constant(tensor) => constant(tensor.clone()),
            Op::Scalar(number) => constant(Tensor::new(&[], &[*number])),
            Op::Param(param) => self.param_place(param),
            _ => Place::Slot(root),
        };
        Operand { place, shape: self.nodes[id].shape.clone() }
    }

    fn param_place(&mut self, param: &Param) -> Place {
        Place::Param(intern(&mut self.plan.params, param.clone()))
    }
}

/// The position of `item`, which is added if it is new.
fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

fn stretch(operand: &Shape, result: &Shape) -> Stretch {
    if operand.count() == result.count() {
        return Stretch::Same;
    }
    if operand.count() == Dim::ONE {
        return Stretch::Scalar;
    }
    let mut runs: Vec<Run> = Vec::new();
    for (&own, &len) in
        operand.padded_to(result.len()).iter().zip(result.iter()).filter(|(_, len)| **len != Dim::ONE)
    {
        let repeats = own != len;
        match runs.last_mut() {
            Some(last) if last.repeats == repeats => last.len = Dim::product(&[last.len, len]),
            _ => runs.push(Run { len, repeats }),
        }
    }
    Stretch::Runs(runs)
}
