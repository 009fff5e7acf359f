//! Gives a block's variables their slots: side by side, or as they lie in the table.
//!
//! Slots come in whole vectors. Those left over hold variables that cannot move.

use std::ops::Range;

use oxsvm_simd::Real;

use super::active::{Active, Place};
use super::best::MOST_SLOTS;
use crate::kernel::{Cover, GRAIN};
use crate::source::Source;
use crate::table::Table;

/// Reading the table in place saves copying rows, which is worth this many slots for each variable.
const MOST_SLOTS_EACH: f64 = 1.4;

#[derive(Default)]
pub struct Layout {
    pub cover: Cover,
    /// The stretches that share each sum.
    pub groups: Vec<Range<usize>>,
    /// Whether the offsets are those of the table's rows.
    pub in_table: bool,
}

impl Layout {
    /// For `places` that are in order.
    pub fn new<T: Real>(active: &Active, places: &[Place], source: &Source) -> Self {
        let readable =
            |table: &&Table| table.values::<T>().is_some() && active.dual.ridge.is_empty();
        let most = MOST_SLOTS.min((MOST_SLOTS_EACH * places.len() as f64) as usize + 2 * GRAIN);
        let in_table = |table| Self::arrange(active, places, Some(table));
        let direct = source.table().filter(readable).map(in_table);
        direct
            .filter(|layout| layout.cover.size() <= most)
            .unwrap_or_else(|| Self::arrange(active, places, None))
    }

    fn arrange(active: &Active, places: &[Place], table: Option<&Table>) -> Self {
        let mut layout = Self { in_table: table.is_some(), ..Self::default() };
        let Self { cover, groups, .. } = &mut layout;
        let mut rest = places;
        for group in 0..active.dual.sums.len() {
            let own;
            (own, rest) =
                rest.split_at(rest.partition_point(|p| active.dual.group(p.side) == group));
            let first = cover.stretches.len();
            match table {
                Some(table) => own.chunk_by(|a, b| a.side == b.side).for_each(|side| {
                    cover.extend(
                        side.iter().map(|place| table.place(active.sample[place.position])),
                    );
                }),
                None => cover.extend(cover.size()..cover.size() + own.len()),
            }
            groups.push(first..cover.stretches.len());
        }
        layout
    }

    /// The position of each slot's sample. A spare slot borrows the first one's.
    pub fn positions(&self, places: &[Place]) -> Vec<u32> {
        self.scatter(places.iter().map(|place| place.position as u32), places[0].position as u32)
    }

    /// The value of each place in its slot, and `filler` in the rest.
    pub fn scatter<V: Copy>(&self, values: impl Iterator<Item = V>, filler: V) -> Vec<V> {
        let mut slots = vec![filler; self.cover.size()];
        self.cover.slots.iter().zip(values).for_each(|(&slot, value)| slots[slot] = value);
        slots
    }
}
