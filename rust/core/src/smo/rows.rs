//! A block's kernel rows: all computed beforehand, or each fetched when a pair first needs it.

use oxsvm_simd::{Aligned, Real};

use crate::Result;

const ABSENT: u32 = u32::MAX;

/// Writes a variable's row.
pub type Fetch<'a, T> = &'a mut dyn FnMut(usize, &mut [T]) -> Result<()>;

#[derive(Default)]
pub struct Rows<T> {
    values: Aligned<T>,
    slot_of: Vec<u32>,
    used: usize,
    pub capacity: usize,
}

impl<T: Real> Rows<T> {
    /// Starts with no row of a block of `size`, and room for `capacity`.
    pub fn clear(&mut self, size: usize, capacity: usize) {
        self.values.scratch(size * capacity);
        self.slot_of.clear();
        self.slot_of.resize(size, ABSENT);
        (self.used, self.capacity) = (0, capacity);
    }

    /// The whole square block, for the caller to write.
    pub fn all(&mut self, size: usize) -> &mut [T] {
        self.slot_of = (0..size as u32).collect();
        (self.used, self.capacity) = (size, size);
        self.values.scratch(size * size)
    }

    #[inline(always)]
    pub fn has(&self, variable: usize) -> bool {
        self.slot_of[variable] != ABSENT
    }

    #[inline(always)]
    pub fn get(&self, variable: usize) -> &[T] {
        &self.values[self.slot_of[variable] as usize * self.slot_of.len()..][..self.slot_of.len()]
    }

    /// Makes all of `variables` present. If they do not fit beside the rest, the rest go.
    pub fn load(&mut self, variables: &[usize], fetch: Fetch<T>) -> Result<()> {
        let size = self.slot_of.len();
        if self.used + variables.iter().filter(|&&variable| !self.has(variable)).count()
            > self.capacity
        {
            self.clear(size, self.capacity);
        }
        for &variable in variables {
            if !self.has(variable) {
                fetch(variable, &mut self.values[self.used * size..][..size])?;
                self.slot_of[variable] = self.used as u32;
                self.used += 1;
            }
        }
        Ok(())
    }
}
