//! Shapes: fixed at tracing, but for at most one axis whose length is known only at run time.

use std::fmt;
use std::ops::Deref;

/// A length that is known only at run time, such as the rows of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// The position of this extent among those of its graph.
    pub index: usize,
    /// Shown in errors and exported models.
    pub name: &'static str,
}

/// The length of one axis: `factor`, times the extent if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// The part that is known only at run time.
    pub extent: Option<Extent>,
    /// The part that is known at tracing.
    pub factor: usize,
}

impl Dim {
    /// A fixed length of one.
    pub const ONE: Dim = Dim { extent: None, factor: 1 };

    /// The length, if it is known at tracing.
    pub fn fixed(self) -> Option<usize> {
        self.extent.is_none().then_some(self.factor)
    }

    /// The length, given the value of each extent of the graph.
    #[inline]
    pub fn resolve(self, extents: &[usize]) -> usize {
        self.extent.map_or(self.factor, |extent| self.factor * extents[extent.index])
    }

    /// The product of axes of one shape, of which at most one is an extent.
    pub fn product(dims: &[Dim]) -> Dim {
        let extent = dims.iter().find_map(|dim| dim.extent);
        Dim { extent, factor: dims.iter().map(|dim| dim.factor).product() }
    }
}

impl From<usize> for Dim {
    fn from(factor: usize) -> Self {
        Dim { extent: None, factor }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.extent, self.factor) {
            (None, factor) => write!(f, "{factor}"),
            (Some(extent), 1) => f.write_str(extent.name),
            (Some(extent), factor) => write!(f, "{factor}*{}", extent.name),
        }
    }
}

/// The axes of a row-major tensor, outermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(pub Vec<Dim>);

impl Shape {
    /// `rows`, followed by fixed axes.
    pub fn rows(rows: Dim, rest: &[usize]) -> Shape {
        std::iter::once(rows).chain(rest.iter().map(|&n| n.into())).collect()
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        Dim::product(self)
    }

    /// The lengths, if all are known at tracing.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        self.iter().map(|dim| dim.fixed()).collect()
    }

    /// A copy with one axis replaced.
    pub fn with(&self, axis: usize, dim: impl Into<Dim>) -> Shape {
        let mut shape = self.clone();
        shape.0[axis] = dim.into();
        shape
    }

    /// The element counts before, along and after `axis`.
    pub fn around(&self, axis: usize) -> [Dim; 3] {
        [Dim::product(&self[..axis]), self[axis], Dim::product(&self[axis + 1..])]
    }

    /// A copy with leading axes of length one, up to `rank`.
    pub fn padded_to(&self, rank: usize) -> Shape {
        std::iter::repeat_n(Dim::ONE, rank.saturating_sub(self.len())).chain(self.iter().copied()).collect()
    }

    /// The shape that both stretch to, by NumPy's rules.
    pub(crate) fn broadcast(&self, other: &Shape) -> Option<Shape> {
        let rank = self.len().max(other.len());
        let left = self.padded_to(rank);
        let right = other.padded_to(rank);
        let pick = |(&a, &b): (&Dim, &Dim)| match (a, b) {
            (Dim::ONE, dim) | (dim, Dim::ONE) => Some(dim),
            _ => (a == b).then_some(a),
        };
        left.iter().zip(right.iter()).map(pick).collect()
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl FromIterator<Dim> for Shape {
    fn from_iter<I: IntoIterator<Item = Dim>>(dims: I) -> Self {
        Shape(dims.into_iter().collect())
    }
}

impl<D: Into<Dim>, const N: usize> From<[D; N]> for Shape {
    fn from(dims: [D; N]) -> Self {
        dims.into_iter().map(Into::into).collect()
    }
}

impl From<&[usize]> for Shape {
    fn from(dims: &[usize]) -> Self {
        dims.iter().map(|&n| n.into()).collect()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = self.iter().map(Dim::to_string).collect();
        write!(f, "[{}]", dims.join(", "))
    }
}
