//! A working set's kernel rows, ridge included: read from the Gram matrix in place, all computed beforehand,
//! or each fetched when a pair first needs it.

use oxsvm_simd::{Aligned, Real};

use super::layout::Layout;
use crate::Result;

const ABSENT: usize = usize::MAX;

/// Writes a slot's row.
pub type Fetch<'a, T> = &'a mut dyn FnMut(usize, &mut [T]) -> Result<()>;

/// The part that outlasts a round.
#[derive(Default)]
pub struct RowBuffer<T> {
    values: Aligned<T>,
    /// Where each slot's row starts, and where its column lies in a row.
    starts: Vec<usize>,
    columns: Vec<usize>,
    width: usize,
    used: usize,
    capacity: usize,
}

impl<T: Real> RowBuffer<T> {
    /// Starts with no row of a working set of `size`, and room for `capacity`.
    pub fn clear(&mut self, size: usize, capacity: usize) {
        self.values.scratch(size * capacity);
        (self.starts, self.columns) = (vec![ABSENT; size], (0..size).collect());
        (self.width, self.used, self.capacity) = (size, 0, capacity);
    }

    /// The whole square block, for the caller to write.
    pub fn all(&mut self, size: usize) -> &mut [T] {
        self.clear(size, size);
        (self.starts, self.used) = ((0..size).map(|slot| slot * size).collect(), size);
        &mut self.values[..size * size]
    }

    /// Holds nothing, but finds each slot at its index in a matrix with rows of `stride`.
    pub fn refer(&mut self, indices: Vec<usize>, stride: usize) {
        self.starts = indices.iter().map(|index| index * stride).collect();
        (self.width, self.capacity, self.columns) = (stride, indices.len(), indices);
    }
}

pub struct Rows<'a, T> {
    pub layout: &'a Layout,
    pub buffer: &'a mut RowBuffer<T>,
    /// The values, if the layout is the Gram matrix's.
    pub in_place: Option<&'a [T]>,
    pub fetch: Fetch<'a, T>,
}

impl<T: Real> Rows<'_, T> {
    pub fn capacity(&self) -> usize {
        self.buffer.capacity
    }

    #[inline(always)]
    pub fn has(&self, slot: usize) -> bool {
        self.buffer.starts[slot] != ABSENT
    }

    /// The layout's runs say where the slots lie in it.
    #[inline(always)]
    pub fn get(&self, slot: usize) -> &[T] {
        &self.in_place.unwrap_or(&self.buffer.values)[self.buffer.starts[slot]..]
            [..self.buffer.width]
    }

    #[inline(always)]
    pub fn column(&self, slot: usize) -> usize {
        self.buffer.columns[slot]
    }

    /// Makes all of `slots` present. If they do not fit beside the rest, the rest go.
    #[inline(always)]
    pub fn require(&mut self, slots: &[usize]) -> Result<()> {
        match slots.iter().filter(|&&slot| !self.has(slot)).count() {
            0 => Ok(()),
            missing => self.load(slots, missing),
        }
    }

    fn load(&mut self, slots: &[usize], missing: usize) -> Result<()> {
        let RowBuffer { values, starts, width, used, capacity, .. } = self.buffer;
        if *used + missing > *capacity {
            starts.fill(ABSENT);
            *used = 0;
        }
        for &slot in slots {
            if starts[slot] == ABSENT {
                (self.fetch)(slot, &mut values[*used * *width..][..*width])?;
                starts[slot] = *used * *width;
                *used += 1;
            }
        }
        Ok(())
    }

    /// Σ step * row over the `steps`, whose rows must be present.
    pub fn product(&self, steps: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        self.layout.runs.product(&Vec::from_iter(steps.map(|(slot, step)| (self.get(slot), step))))
    }
}
