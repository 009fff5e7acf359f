//! Scattered offsets in a row, widened to whole vectors so that the row can be read where it lies.

use std::ops::Range;

use oxsvm_simd::{Real, vectorized};

/// Slots come this many at a time: a few vectors on any processor.
pub const GRAIN: usize = 32;

/// Neighbouring slots, and where in a row the first one lies.
#[derive(Clone, PartialEq)]
pub struct AlignedRun {
    pub slots: Range<usize>,
    pub offset: usize,
}

/// Slots, numbered from zero, that each stand for an offset in a row.
#[derive(Clone, Default, PartialEq)]
pub struct AlignedRuns {
    pub runs: Vec<AlignedRun>,
    /// The slot of each offset that was asked for.
    pub slots: Vec<usize>,
}

impl AlignedRuns {
    pub fn size(&self) -> usize {
        self.runs.last().map_or(0, |last| last.slots.end)
    }

    /// Adds new runs that hold `offsets`.
    pub fn extend(&mut self, offsets: impl Iterator<Item = usize> + Clone) {
        const UNUSED: usize = usize::MAX;
        let mut starts = vec![UNUSED; offsets.clone().max().map_or(0, |last| last / GRAIN + 1)];
        offsets.clone().for_each(|offset| starts[offset / GRAIN] = 0);
        let (mut size, mut open) = (self.size(), false);
        for (grain, start) in starts.iter_mut().enumerate() {
            let used = *start != UNUSED;
            if used {
                (*start, size) = (size, size + GRAIN);
                match self.runs.last_mut() {
                    Some(last) if open => last.slots.end = size,
                    _ => self.runs.push(AlignedRun { slots: *start..size, offset: grain * GRAIN }),
                }
            }
            open = used;
        }
        self.slots.extend(offsets.map(|offset| starts[offset / GRAIN] + offset % GRAIN));
    }

    /// Σ factor * row over the `terms`, by slot. Rows may end within the last vector.
    pub fn product<T: Real>(&self, terms: &[(&[T], f64)]) -> Vec<f64> {
        let mut sums = vec![0.0; self.size()];
        // Several rows at a time keep more reads from memory in flight.
        vectorized!(|_| for terms in terms.chunks(4) {
            let mut four = [(terms[0].0, 0.0); 4];
            four[..terms.len()].copy_from_slice(terms);
            let [a, b, c, d] = four;
            for AlignedRun { slots, offset } in &self.runs {
                let first = a.0[*offset..].iter().zip(&b.0[*offset..]);
                let second = c.0[*offset..].iter().zip(&d.0[*offset..]);
                for (sum, ((w, x), (y, z))) in sums[slots.clone()].iter_mut().zip(first.zip(second))
                {
                    *sum += (a.1 * w.wide() + b.1 * x.wide()) + (c.1 * y.wide() + d.1 * z.wide());
                }
            }
        });
        sums
    }
}
