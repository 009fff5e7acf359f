//! The rows of an expensive kernel against the active samples.
//!
//! Rows of variables at a bound go first, the oldest first. Free variables take turns, so among
//! them the newest go, all but the last working set's: the oldest are the next to be wanted.
//!
//! Storage is cut into bands of columns. Each is a task of its own, and keeps its samples packed.

use oxsvm_simd::{Aligned, Real, add_lines};

use crate::Result;
use crate::kernel::{Columns, GatherIndex, Gram, Term};
use crate::runtime::{Run, each, for_each, map};

const ABSENT: u32 = u32::MAX;
/// Columns in a band.
const BAND: usize = 512;
/// Rows in a task that goes through all the bands.
const TASK_ROWS: usize = 128;
/// However small `cache_size` is, this many rows are held.
const FEWEST_ROWS: usize = 16;

#[derive(Default)]
pub struct RowCache<T> {
    /// The most that it may take.
    pub(super) bytes: usize,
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
    pub fn clear(&mut self) {
        self.slot_of.clear();
    }

    /// If it was cleared, sizes it for rows of `width`.
    fn ready(&mut self, width: usize) {
        if !self.slot_of.is_empty() {
            return;
        }
        let bytes = self.bytes;
        let padded = width.max(1).next_multiple_of(BAND);
        self.capacity = (bytes / size_of::<T>() / padded).min(width).max(FEWEST_ROWS);
        if self.values.len() < self.capacity * padded {
            self.values = Aligned::default();
            self.values = Aligned::zeroed((self.capacity * padded).max(bytes / size_of::<T>()));
        }
        self.slot_of = vec![ABSENT; width];
        self.slots.clear();
        self.packed.clear();
    }

    pub(super) fn has_room(&self) -> bool {
        !self.slot_of.is_empty() && self.slots.len() < self.capacity
    }

    #[inline(always)]
    fn offset(&self, position: u32) -> usize {
        let position = position as usize;
        position / BAND * BAND * self.capacity + position % BAND
    }

    /// Keeps the rows and columns of the increasing `positions`, which become 0, 1, 2 and so on.
    pub(super) fn retain(&mut self, positions: &[u32]) {
        if self.slot_of.is_empty() {
            return;
        }
        let mut kept: Vec<(u32, u32)> =
            (0..).zip(positions).map(|(new, &old)| (self.slot_of[old as usize], new)).collect();
        kept.retain(|&(slot, _)| slot != ABSENT);
        kept.sort_unstable();
        let total = self.capacity * self.slot_of.len().next_multiple_of(BAND);
        self.narrow_rows(&kept, positions);
        self.slot_of = vec![ABSENT; positions.len()];
        let bands = positions.len().div_ceil(BAND).max(1);
        let capacity = (total / (bands * BAND)).min(positions.len()).max(self.capacity);
        // Rows close up within each band, and then the bands move apart, the last one first.
        let tasks = self.values.chunks_mut(BAND * self.capacity).take(bands);
        each((kept.len() * positions.len()) as f64 / 4.0, tasks, |band| {
            for (slot, &(old, _)) in kept.iter().enumerate() {
                band.copy_within(old as usize * BAND..(old as usize + 1) * BAND, slot * BAND);
            }
        });
        for (slot, &(old, position)) in kept.iter().enumerate() {
            self.slots[slot] = (position, self.slots[old as usize].1);
            self.slot_of[position as usize] = slot as u32;
        }
        self.slots.truncate(kept.len());
        for band in (1..bands).rev() {
            let start = band * BAND * self.capacity;
            self.values.copy_within(start..start + kept.len() * BAND, band * BAND * capacity);
        }
        self.capacity = capacity;
        self.packed.clear();
    }

    /// Closes up the columns at `positions`, in the rows whose slots are `kept`.
    fn narrow_rows(&mut self, kept: &[(u32, u32)], positions: &[u32]) {
        let bands =
            self.values.chunks_mut(BAND * self.capacity).take(self.slot_of.len().div_ceil(BAND));
        let mut tasks = Vec::from_iter((0..self.capacity.div_ceil(TASK_ROWS)).map(|_| Vec::new()));
        for band in bands {
            tasks
                .iter_mut()
                .zip(band.chunks_mut(TASK_ROWS * BAND))
                .for_each(|(task, rows)| task.push(rows));
        }
        let by_band =
            Vec::from_iter(positions.chunk_by(|a, b| *a as usize / BAND == *b as usize / BAND));
        let cycles = (kept.len() * positions.len()) as f64;
        each(cycles, tasks.into_iter().enumerate(), |(index, mut bands)| {
            let (slots, mut row) = (kept.iter().map(|kept| kept.0 as usize), Vec::new());
            for slot in slots.filter(|slot| slot / TASK_ROWS == index) {
                let start = slot % TASK_ROWS * BAND;
                row.clear();
                for columns in &by_band {
                    let old = &bands[columns[0] as usize / BAND][start..][..BAND];
                    row.extend(columns.iter().map(|&column| old[column as usize % BAND]));
                }
                for (band, piece) in bands.iter_mut().zip(row.chunks(BAND)) {
                    band[start..][..piece.len()].copy_from_slice(piece);
                }
            }
        });
    }

    /// Gives a slot to each of a batch of distinct positions. Returns those that did not have one.
    fn admit(&mut self, positions: &[u32], is_free: &dyn Fn(u32) -> bool) -> Vec<u32> {
        self.clock += 1;
        let mut missing = Vec::new();
        for &position in positions {
            match self.slot_of[position as usize] {
                ABSENT => missing.push(position),
                slot => self.slots[slot as usize].1 = self.clock,
            }
        }
        let mut victims = Vec::new();
        if self.slots.len() + missing.len() > self.capacity {
            victims.extend(0..self.slots.len());
            // The first to go come last.
            victims.sort_by_key(|&slot| {
                match (self.clock - self.slots[slot].1, self.slots[slot].0) {
                    (0, _) => (0, 0),
                    (age, position) if !is_free(position) => (3, age),
                    (1, _) => (1, 0),
                    (age, _) => (2, u64::MAX - age),
                }
            });
        }
        for &position in &missing {
            let slot = if self.has_room() {
                self.slots.len()
            } else {
                victims.pop().expect("a batch fits")
            };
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

    /// Computes the rows at the `missing` positions, which have their slots.
    fn load(&mut self, gram: &Gram, samples: &[u32], missing: &[u32], run: &Run) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        if self.packed.is_empty() {
            // Packing a sample costs about as much as a few dozen of its values.
            let cycles = 32.0 * samples.len() as f64 * gram.cost();
            self.packed = map(cycles, samples.chunks(BAND), |samples| gram.columns(samples))?;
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
                gram.visit(&wanted, columns, run, |tile| tile.copy_to(values, |row| starts[row]))
            },
        )
    }

    /// `out[i] += Σ K(samples[i], samples[position]) * factor` over `terms` of distinct positions.
    pub(super) fn add_product(
        &mut self,
        gram: &Gram,
        samples: &[u32],
        terms: &[Term],
        is_free: &dyn Fn(u32) -> bool,
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        self.ready(samples.len());
        for terms in terms.chunks(self.capacity.min(512)) {
            let missing = self.admit(&Vec::from_iter(terms.iter().map(|term| term.0)), is_free);
            self.load(gram, samples, &missing, run)?;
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

    /// Writes the square block of `positions`, computing only where neither row is cached.
    pub(super) fn fill(
        &mut self,
        gram: &Gram,
        samples: &[u32],
        positions: &[u32],
        out: &mut [T],
        run: &Run,
    ) -> Result<()> {
        self.ready(samples.len());
        let (side, stride) = (positions.len(), out.len() / positions.len());
        let (cached, missing): (Vec<usize>, Vec<usize>) =
            (0..side).partition(|&i| self.has(positions[i]));
        let columns =
            GatherIndex::new(positions.iter().map(|&position| self.offset(position)).collect());
        let tasks = out.chunks_mut(32 * stride).zip(positions.chunks(32));
        for_each((4 * side * cached.len()) as f64, tasks, |(lines, positions)| {
            for (line, &position) in
                lines.chunks_mut(stride).zip(positions).filter(|row| self.has(*row.1))
            {
                columns.read(&self.values[self.slot_of[position as usize] as usize * BAND..], line);
            }
            Ok(())
        })?;
        let rest: Vec<u32> = missing.iter().map(|&i| samples[positions[i] as usize]).collect();
        let mut fresh = oxsvm_simd::headroom::zeros(rest.len() * rest.len());
        gram.fill_square(&rest, &mut fresh, run)?;
        // Neighbouring columns are mirrored together, since they share cache lines.
        for columns in missing.chunks(16) {
            for &j in &cached {
                columns.iter().for_each(|&i| out[i * stride + j] = out[j * stride + i]);
            }
        }
        for (&i, fresh) in missing.iter().zip(fresh.chunks(rest.len().max(1))) {
            missing.iter().zip(fresh).for_each(|(&j, &value)| out[i * stride + j] = value);
        }
        Ok(())
    }
}
