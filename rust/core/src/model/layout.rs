//! The pairs' models side by side, as LIBSVM lays them out.
//!
//! Support vectors are grouped by class. For classes i < j, the coefficients of i's vectors are in
//! row j − 1 and those of j's in row i. A model of one class has a row for each of its outputs.

use crate::{Error, Result};

/// (0, 1), (0, 2), ..., (1, 2), ...
pub fn class_pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |i| (i + 1..classes).map(move |j| (i, j)))
}

/// The class pairs, or the only class with each of its `outputs`.
pub fn problems(classes: usize, outputs: usize) -> impl Iterator<Item = (usize, usize)> {
    class_pairs(classes)
        .chain((0..outputs).take_while(move |_| classes == 1).map(|output| (0, output)))
}

/// The row of coefficients that the first class has in a problem with this `second` part.
pub fn row_for(second: usize, classes: usize) -> usize {
    second - usize::from(classes > 1)
}

pub fn pair_count(classes: usize) -> usize {
    (classes * classes.saturating_sub(1) / 2).max(1)
}

/// The place among [`class_pairs`] of two classes, in either order.
pub fn pair_index(a: usize, b: usize, classes: usize) -> usize {
    let (i, j) = (a.min(b), a.max(b));
    (i * (2 * classes - i - 1) / 2 + j).saturating_sub(i + 1)
}

/// A borrowed model's coefficients.
pub struct Coefficients<'a> {
    /// The sample of each support vector.
    pub(crate) support: &'a [u32],
    /// Where each class's support vectors start, and the last one's end.
    pub(crate) starts: Vec<usize>,
    pub(crate) values: &'a [f64],
    pub(crate) intercepts: &'a [f64],
}

impl<'a> Coefficients<'a> {
    /// `counts` says how many support vectors each class has.
    pub fn new(
        support: &'a [u32],
        counts: &[u32],
        values: &'a [f64],
        intercepts: &'a [f64],
    ) -> Result<Self> {
        let mut starts = vec![0];
        counts.iter().for_each(|&count| starts.push(starts[starts.len() - 1] + count as usize));
        let others = if counts.len() > 1 { counts.len() - 1 } else { intercepts.len().max(1) };
        let consistent = starts[counts.len()] == support.len()
            && values.len() == others * support.len()
            && intercepts.len() == pair_count(counts.len()).max(others);
        let disagreement = || Error::Invalid("The fitted attributes do not agree.".into());
        consistent.then_some(Self { support, starts, values, intercepts }).ok_or_else(disagreement)
    }

    pub(crate) fn classes(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = (usize, usize)> {
        problems(self.classes(), self.intercepts.len())
    }

    /// The index and coefficient of each support vector that a pair may use.
    pub(crate) fn terms(&self, (i, j): (usize, usize)) -> impl Iterator<Item = (usize, f64)> {
        let class = move |class: usize, row: usize| {
            (self.starts[class]..self.starts[class + 1])
                .map(move |s| (s, self.values[row * self.support.len() + s]))
        };
        let second = (self.classes() > 1).then(|| class(j, i));
        class(i, row_for(j, self.classes())).chain(second.into_iter().flatten())
    }
}
