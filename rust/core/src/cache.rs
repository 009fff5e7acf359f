//! The rows of a dear kernel against the active samples, most recently used first to stay.
//!
//! Storage is cut into bands of columns. Each is a task of its own, and keeps its samples packed.

use oxsvm_simd::{Aligned, Real, add_lines};

use crate::Result;
use crate::error::aligned;
use crate::kernel::{Columns, Gram, Located};
use crate::run::{Run, for_each};

const ABSENT: u32 = u32::MAX;
/// Columns in a band.
const BAND: usize = 512;
/// However small `cache_size` is, this many rows are held.
const FEWEST_ROWS: usize = 16;

#[derive(Default)]
pub struct RowCache<T> {
    values: Aligned<T>,
    capacity: usize,
    /// By position among the active samples.
    slot_of: Vec<u32>,
    /// The position that each slot holds, and when it was last used.
    slots: Vec<(u32, u64)>,
    clock: u64,
    /// Each band's samples.
    packed: Vec<Columns<T>>,
}

impl<T: Real> RowCache<T> {
    /// Empties the cache, and sizes it for rows of `width`.
    pub fn reset(&mut self, width: usize, bytes: usize) -> Result<()> {
        let padded = width.max(1).next_multiple_of(BAND);
        self.capacity = (bytes / size_of::<T>() / padded).min(width).max(FEWEST_ROWS);
        if self.values.len() < self.capacity * padded {
            self.values = Aligned::default();
            self.values = aligned(
                1,
                (self.capacity * padded).max(bytes / size_of::<T>()),
                "the kernel cache",
            )?;
        }
        self.slot_of = vec![ABSENT; width];
        self.slots.clear();
        self.packed.clear();
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() == self.capacity
    }

    #[inline(always)]
    fn offset(&self, position: u32) -> usize {
        let position = position as usize;
        position / BAND * BAND * self.capacity + position % BAND
    }

    /// Keeps the rows and columns of the increasing `positions`, which become 0, 1, 2 and so on.
    pub fn retain(&mut self, positions: &[u32]) {
        let from: Vec<usize> = positions.iter().map(|&position| self.offset(position)).collect();
        let mut kept: Vec<(u32, u32)> =
            (0..).zip(positions).map(|(new, &old)| (self.slot_of[old as usize], new)).collect();
        kept.retain(|&(slot, _)| slot != ABSENT);
        kept.sort_unstable();
        let total = self.capacity * self.slot_of.len().next_multiple_of(BAND);
        // Every value moves towards the start: first within the old shape, then band by band.
        let mut row = vec![T::default(); positions.len()];
        self.slot_of = vec![ABSENT; positions.len()];
        for (slot, &(old, position)) in kept.iter().enumerate() {
            let values = &self.values[old as usize * BAND..];
            row.iter_mut().zip(&from).for_each(|(out, &offset)| *out = values[offset]);
            for (band, piece) in self.values.chunks_mut(BAND * self.capacity).zip(row.chunks(BAND))
            {
                band[slot * BAND..][..piece.len()].copy_from_slice(piece);
            }
            self.slots[slot] = (position, self.slots[old as usize].1);
            self.slot_of[position as usize] = slot as u32;
        }
        self.slots.truncate(kept.len());
        let bands = positions.len().div_ceil(BAND).max(1);
        let capacity = (total / (bands * BAND)).min(positions.len()).max(self.capacity);
        for band in (1..bands).rev() {
            let start = band * BAND * self.capacity;
            self.values.copy_within(start..start + kept.len() * BAND, band * BAND * capacity);
        }
        self.capacity = capacity;
        self.packed.clear();
    }

    /// Gives each position a slot. Returns those that did not have one.
    fn admit(&mut self, positions: &[u32]) -> Vec<u32> {
        self.clock += 1;
        let mut missing = Vec::new();
        for &position in positions {
            match self.slot_of[position as usize] {
                ABSENT => missing.push(position),
                slot => self.slots[slot as usize].1 = self.clock,
            }
        }
        let mut oldest = Vec::new();
        if self.slots.len() + missing.len() > self.capacity {
            oldest.extend(0..self.slots.len());
            oldest.sort_by_key(|&slot| std::cmp::Reverse(self.slots[slot].1));
        }
        for &position in &missing {
            let slot =
                if self.is_full() { oldest.pop().expect("a batch fits") } else { self.slots.len() };
            match self.slots.get_mut(slot) {
                Some(entry) => {
                    self.slot_of[std::mem::replace(entry, (position, self.clock)).0 as usize] =
                        ABSENT
                }
                None => self.slots.push((position, self.clock)),
            }
            self.slot_of[position as usize] = slot as u32;
        }
        missing
    }

    fn has(&self, position: u32) -> bool {
        self.slot_of[position as usize] != ABSENT
    }

    /// Makes sure of the rows at the distinct `positions`, of which there are at most a batch.
    fn load(&mut self, gram: &Gram, samples: &[u32], positions: &[u32], run: &Run) -> Result<()> {
        let missing = self.admit(positions);
        if missing.is_empty() {
            return Ok(());
        }
        if self.packed.is_empty() {
            self.packed =
                samples.chunks(BAND).map(|samples| gram.columns(samples)).collect::<Result<_>>()?;
        }
        let wanted: Vec<u32> = missing.iter().map(|&position| samples[position as usize]).collect();
        let starts: Vec<usize> = missing
            .iter()
            .map(|&position| self.slot_of[position as usize] as usize * BAND)
            .collect();
        let cycles = (samples.len() * missing.len()) as f64 * gram.cost();
        for_each(
            cycles,
            self.values.chunks_mut(BAND * self.capacity).zip(&self.packed),
            |(values, columns)| {
                gram.sweep(&wanted, columns, &mut |tile| {
                    tile.copy_to(values, |row| starts[row]);
                    run.check()
                })
            },
        )
    }

    /// `out[i] += Σ K(samples[i], samples[position]) * factor` over `terms` of distinct positions.
    pub fn add_product(
        &mut self,
        gram: &Gram,
        samples: &[u32],
        terms: &[(u32, f64)],
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        for terms in terms.chunks(self.capacity.min(512)) {
            self.load(gram, samples, &Vec::from_iter(terms.iter().map(|term| term.0)), run)?;
            let start = |position: u32| self.slot_of[position as usize] as usize * BAND;
            let terms: Vec<(usize, T)> =
                terms.iter().map(|term| (start(term.0), T::of(term.1))).collect();
            let tasks = self.values.chunks(BAND * self.capacity).zip(out.chunks_mut(BAND));
            for_each((samples.len() * terms.len()) as f64 / 2.0, tasks, |(values, out)| {
                add_lines(values, &terms, out);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Where `read` finds the columns at `positions`.
    fn locate(&self, positions: &[u32]) -> Located {
        Located::new(positions.iter().map(|&position| self.offset(position)).collect())
    }

    /// Writes some columns of a cached row.
    fn read(&self, position: u32, columns: &Located, out: &mut [T]) {
        columns.read(
            &self.values[self.slot_of[position as usize] as usize * BAND..],
            out,
            |out, x| *out = x,
        );
    }

    /// Writes the square block of `positions`, computing only where neither row is cached.
    pub fn fill(
        &self,
        gram: &Gram,
        samples: &[u32],
        positions: &[u32],
        out: &mut [T],
        run: &Run,
    ) -> Result<()> {
        let side = positions.len();
        let (cached, missing): (Vec<usize>, Vec<usize>) =
            (0..side).partition(|&i| self.has(positions[i]));
        let columns = self.locate(positions);
        let tasks = out.chunks_mut(32 * side).zip(positions.chunks(32));
        for_each((4 * side * cached.len()) as f64, tasks, |(lines, positions)| {
            let lines =
                lines.chunks_mut(side).zip(positions).filter(|(_, position)| self.has(**position));
            lines.for_each(|(line, &position)| self.read(position, &columns, line));
            Ok(())
        })?;
        let rest: Vec<u32> = missing.iter().map(|&i| samples[positions[i] as usize]).collect();
        let mut fresh = vec![T::default(); rest.len() * rest.len()];
        gram.fill(&rest, &gram.columns(&rest)?, &mut fresh, run)?;
        for (&i, fresh) in missing.iter().zip(fresh.chunks(rest.len().max(1))) {
            cached.iter().for_each(|&j| out[i * side + j] = out[j * side + i]);
            missing.iter().zip(fresh).for_each(|(&j, &value)| out[i * side + j] = value);
        }
        Ok(())
    }
}
