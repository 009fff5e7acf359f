//! Gives a working set's variables their slots: side by side, or as they lie in the Gram matrix.
//!
//! Slots come in whole vectors. Those left over hold variables that cannot move.

use std::ops::Range;

use super::argmax::MOST_SLOTS;
use crate::kernel::{AlignedRuns, GRAIN};
use crate::plan::{MEDIUM, Plan};
use crate::smo::shrinking::{Active, Variable};
use crate::store::GramMatrix;

// Both sides of a medium problem, each padded, must fit the bits that carry a slot.
const _: () = assert!(2 * (MEDIUM + GRAIN) <= MOST_SLOTS);

#[derive(Default)]
pub struct Layout {
    pub runs: AlignedRuns,
    /// The runs that share each sum.
    pub groups: Vec<Range<usize>>,
    /// Whether the offsets are those of the Gram matrix's rows.
    pub in_place: bool,
}

impl Layout {
    /// For a `set` that is in order, and a `matrix` that may be read in place.
    pub fn new(active: &Active, set: &[Variable], matrix: Option<&GramMatrix>) -> Self {
        let mut layout = Self { in_place: matrix.is_some(), ..Self::default() };
        let (Self { runs, groups, .. }, mut rest) = (&mut layout, set);
        for group in 0..active.dual.sums.len() {
            let own;
            (own, rest) =
                rest.split_at(rest.partition_point(|at| active.dual.group(at.side) == group));
            let first = runs.runs.len();
            match matrix {
                Some(matrix) => own.chunk_by(|a, b| a.side == b.side).for_each(|side| {
                    runs.extend(side.iter().map(|at| matrix.index_of(active.sample[at.position])));
                }),
                None => runs.extend(runs.size()..runs.size() + own.len()),
            }
            groups.push(first..runs.runs.len());
        }
        let pays = runs.size() <= MOST_SLOTS && Plan::reads_in_place(runs.size(), set.len());
        if matrix.is_none() || pays { layout } else { Self::new(active, set, None) }
    }

    /// The position of each slot's sample. A spare slot borrows the first one's.
    pub fn positions(&self, set: &[Variable]) -> Vec<u32> {
        self.scatter(set.iter().map(|at| at.position as u32), set[0].position as u32)
    }

    /// The value of each variable in its slot, and `filler` in the rest.
    pub fn scatter<V: Copy>(&self, values: impl Iterator<Item = V>, filler: V) -> Vec<V> {
        let mut slots = vec![filler; self.runs.size()];
        self.runs.slots.iter().zip(values).for_each(|(&slot, value)| slots[slot] = value);
        slots
    }
}
