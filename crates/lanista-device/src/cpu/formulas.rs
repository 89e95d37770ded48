//! Folds a fused step's terms into instructions. Each is a pass over a block, so fewer and longer ones are faster.

use lanista_graph::{Binary, Unary};

use crate::plan::{Fused, Place, Run, Stretch, Term};

pub const MOST_OPERANDS: usize = 5;

#[derive(Debug)]
pub enum Code {
    Unary(Unary),
    Binary(Binary),
    /// `a b + c`.
    MulAdd,
    /// `a b + c d`.
    Blend,
    /// `a b + c d e`.
    BlendProduct,
    /// `a keep + b take`, as in a running mean, where `a` decays towards zero if `b` stays there.
    RunningMean {
        keep: f32,
        take: f32,
    },
    /// `a keep + b² take`, as in a running mean of squares.
    RunningSquares {
        keep: f32,
        take: f32,
    },
    /// `a / (√b + c) d + e`, as in an optimiser's step.
    StepOverRoot,
    Stretch(Place, Vec<Run>),
}

/// What each term computes from which others, if anything. A term that was folded into its one user computes nothing.
pub fn formulas(fused: &Fused) -> Vec<Option<(Code, Vec<usize>)>> {
    let mut formulas: Vec<_> = (fused.terms.iter())
        .map(|term| match *term {
            Term::Load(place, Stretch::Runs(ref runs)) => Some((Code::Stretch(place, runs.clone()), vec![])),
            Term::Number(_) | Term::Load(..) => None,
            Term::Unary(unary, x) => Some((Code::Unary(unary), vec![x])),
            Term::Binary(binary, a, b) => Some((Code::Binary(binary), vec![a, b])),
        })
        .collect();
    let mut uses = vec![0; fused.terms.len()];
    for &(term, _) in &fused.stores {
        uses[term] += 1;
    }
    for &operand in formulas.iter().flatten().flat_map(|(_, operands)| operands) {
        uses[operand] += 1;
    }
    // Only a term with a single user can be folded into it.
    let inner = |at: usize| (uses[at] == 1).then(|| &fused.terms[at]);

    // Last first, so that a sum which is folded into a later one folds nothing itself.
    for at in (0..fused.terms.len()).rev() {
        let Term::Binary(Binary::Add, left, right) = fused.terms[at] else { continue };
        if formulas[at].is_none() {
            continue;
        }
        if let Some((code, operands, folded)) = fold(left, right, inner).or_else(|| fold(right, left, inner))
        {
            for term in folded {
                formulas[term] = None;
            }
            formulas[at] = Some(with_constant_weights(code, operands, &fused.terms));
        }
    }
    formulas
}

/// Turns a blend whose weights are constants into a running mean.
fn with_constant_weights(code: Code, operands: Vec<usize>, terms: &[Term]) -> (Code, Vec<usize>) {
    let number = |at: usize| if let Term::Number(number) = terms[at] { Some(number) } else { None };
    match (&code, &operands[..]) {
        (Code::Blend, &[state, keep, sample, take]) => {
            if let Some((keep, take)) = number(keep).zip(number(take)) {
                return (Code::RunningMean { keep, take }, vec![state, sample]);
            }
        }
        (Code::BlendProduct, &[state, keep, sample, again, take]) if sample == again => {
            if let Some((keep, take)) = number(keep).zip(number(take))
                && take != 0.0
            {
                return (Code::RunningSquares { keep, take }, vec![state, sample]);
            }
        }
        _ => {}
    }
    (code, operands)
}

/// The longest instruction for `product + addend`, with its operands and the terms that it takes in.
fn fold<'t>(
    product: usize,
    addend: usize,
    inner: impl Fn(usize) -> Option<&'t Term>,
) -> Option<(Code, Vec<usize>, Vec<usize>)> {
    let sides = |at, wanted| match inner(at) {
        Some(&Term::Binary(binary, a, b)) if binary == wanted => Some([a, b]),
        _ => None,
    };
    let [a, b] = sides(product, Binary::Mul)?;
    if let Some([above, below]) = sides(a, Binary::Div)
        && let Some([root, floor]) = sides(below, Binary::Add)
        && let Some(&Term::Unary(Unary::Sqrt, square)) = inner(root)
    {
        return Some((
            Code::StepOverRoot,
            vec![above, square, floor, b, addend],
            vec![product, a, below, root],
        ));
    }
    Some(match sides(addend, Binary::Mul).map(|[c, d]| (c, d, sides(c, Binary::Mul))) {
        Some((c, d, Some([x, y]))) => (Code::BlendProduct, vec![a, b, x, y, d], vec![product, addend, c]),
        Some((c, d, None)) => (Code::Blend, vec![a, b, c, d], vec![product, addend]),
        None => (Code::MulAdd, vec![a, b, addend], vec![product]),
    })
}
