//! The Newton direction by conjugate gradients, for when there are too many weights to factor.

use oxsvm_plugin::RowBuffer;
use oxsvm_simd::{SparseRows, add_scaled, dot, vectorized};

use super::curvature::{System, by_row};
use super::design::{Design, add_to, part_rows};
use super::loss::Bend;
use super::rows::{add_row, as_matrix, dot_row};
use crate::Result;
use crate::run::{Run, map};

const MOST_STEPS: usize = 1000;
/// The share of the squared residual to get down to. A looser direction understates what Newton's
/// method has left to gain, so the smoothing narrows too soon and hard problems take far longer.
const REDUCTION: f64 = 0.002;
/// Sparse rows with fewer entries than this cost less than the mispredicted ends of their loops.
const SHORT_ROW: f64 = 40.0;
/// So up to this many entries are copied, with rows of equal length together.
const MOST_COPIED: f64 = 2e6;
/// The order holds within each run of this many rows, so that threads still get equal shares.
const SORTED_TOGETHER: u32 = 1024;

impl System<'_> {
    /// Adds to `sums` what `add` gives for runs of whole rows.
    fn add_terms(
        &self,
        sums: &mut [f64],
        add: impl Fn(&[Bend], &mut [f64]) + Sync,
        run: &Run,
    ) -> Result<()> {
        let (cycles, size) = (2.0 * self.bends.len() as f64 * self.design.row_cost(), sums.len());
        let height = part_rows(self.design.len(), cycles, size);
        if height >= self.design.len() {
            add(self.bends, sums);
            return run.check();
        }
        let start = |row: usize| self.bends.partition_point(|bend| (bend.row as usize) < row);
        let parts = map(cycles, (0..self.design.len()).step_by(height), |first| {
            let mut part = vec![0.0; size];
            add(&self.bends[start(first)..start(first + height)], &mut part);
            run.check().map(|()| part)
        })?;
        parts.iter().for_each(|part| add_to(sums, part));
        Ok(())
    }

    /// Adds the bends' Hessian times `vector`.
    fn add_product(&self, bends: &[Bend], vector: &[f64], sums: &mut [f64]) {
        let (width, bias) = (self.design.width(), self.design.bias());
        let (mut buffer, softness) = (RowBuffer::default(), 1.0 / self.stiffness);
        if self.outputs == 1 {
            // Short rows take less time than setting up the loops over outputs.
            return vectorized!(|simd| for bend in bends {
                let row = self.design.row(bend.row as usize, &mut buffer);
                let factor =
                    (dot_row(simd, row, vector) + bias * vector[width]) * (bend.value * softness);
                add_row(simd, sums, factor, row);
                sums[width] += bias * factor;
            });
        }
        let mut scores = Vec::new();
        vectorized!(|simd| for bends in by_row(bends) {
            let row = self.design.row(bends[0].row as usize, &mut buffer);
            scores.clear();
            for bend in bends {
                let weights = &vector[bend.output as usize * (width + 1)..];
                scores.push(dot_row(simd, row, weights) + bias * weights[width]);
            }
            let mean = scores.iter().sum::<f64>() / scores.len() as f64;
            for (bend, score) in bends.iter().zip(&scores) {
                let sums = &mut sums[bend.output as usize * (width + 1)..];
                let factor = (score - mean) * (bend.value * softness);
                add_row(simd, sums, factor, row);
                sums[width] += bias * factor;
            }
        });
    }

    /// The inverse of a diagonal preconditioner. The Hessian's whole diagonal would spread the many
    /// eigenvalues that equal the penalty, so only columns far above the usual size are scaled.
    fn preconditioner(&self, size: usize, run: &Run) -> Result<Vec<f64>> {
        let (side, mut diagonal) = (self.design.width() + 1, vec![0.0; size]);
        let add_squares = |bends: &[Bend], sums: &mut [f64]| {
            let mut buffer = RowBuffer::default();
            for bend in bends {
                let sums = &mut sums[bend.output as usize * side..];
                self.design
                    .row(bend.row as usize, &mut buffer)
                    .for_each(|j, x| sums[j] += bend.value * x * x);
                sums[side - 1] += bend.value * self.design.bias();
            }
        };
        self.add_terms(&mut diagonal, add_squares, run)?;
        let mut sizes: Vec<f64> =
            diagonal.iter().copied().filter(|&x| x > 0.0).chain([0.0]).collect();
        let middle = sizes.len() / 2;
        let usual = sizes.select_nth_unstable_by(middle, f64::total_cmp).1.max(self.stiffness);
        Ok(diagonal.into_iter().map(|x| 1.0 / (1.0 + x / (10.0 * usual))).collect())
    }

    /// Solves roughly, on a copy of the bent rows if that is faster to go over.
    pub(super) fn iterate(
        &self,
        slope: Vec<f64>,
        penalties: &[f64],
        run: &Run,
    ) -> Result<Vec<f64>> {
        let Self { design, bends, .. } = *self;
        let short = design.matrix.is_sparse() && design.entries() < SHORT_ROW;
        if !short || !(1.0..MOST_COPIED).contains(&(bends.len() as f64 * design.entries())) {
            return self.descend(slope, penalties, run);
        }
        let mut order = Vec::from_iter(by_row(bends));
        order.sort_by_cached_key(|bends| {
            (bends[0].row / SORTED_TOGETHER, design.row_entries(bends[0].row as usize))
        });
        let (mut copy, mut buffer) = (SparseRows::default(), RowBuffer::default());
        let mut renumbered = Vec::with_capacity(bends.len());
        for (row, bends) in (0..).zip(order) {
            let entries = design.row(bends[0].row as usize, &mut buffer);
            copy.push_row(entries.indices.unwrap_or_default(), entries.values.iter().copied());
            renumbered.extend(bends.iter().map(|&bend| Bend { row, ..bend }));
        }
        let rows = Vec::from_iter(0..copy.count() as u32);
        let design = &Design::new(as_matrix(&copy, design.width()), &rows, design.intercept);
        System { design, bends: &renumbered, ..*self }.descend(slope, penalties, run)
    }

    fn descend(&self, mut residual: Vec<f64>, penalties: &[f64], run: &Run) -> Result<Vec<f64>> {
        let (size, inverse) = (residual.len(), self.preconditioner(residual.len(), run)?);
        let (mut direction, mut search, mut product) =
            (vec![0.0; size], vec![0.0; size], vec![0.0; size]);
        let (mut first, mut last) = (None, f64::INFINITY);
        for _ in 0..(2 * self.bends.len().min(size) + 10).min(MOST_STEPS) {
            let norm = vectorized!(|simd| {
                let factors = residual.iter().zip(&inverse);
                product.iter_mut().zip(factors).for_each(|(out, (a, b))| *out = a * b);
                dot(simd, &product, &residual)
            });
            if norm <= REDUCTION * *first.get_or_insert(norm)
                || (last.is_finite() && run.out_of_time())
            {
                break;
            }
            let kept = norm / std::mem::replace(&mut last, norm);
            vectorized!(|_| for ((search, product), penalty) in
                search.iter_mut().zip(&mut product).zip(penalties)
            {
                *search = *product + kept * *search;
                *product = penalty * *search;
            });
            let add = |bends: &[Bend], sums: &mut [f64]| self.add_product(bends, &search, sums);
            self.add_terms(&mut product, add, run)?;
            vectorized!(|simd| {
                let length = norm / dot(simd, &search, &product);
                add_scaled(simd, &mut direction, length, &search);
                add_scaled(simd, &mut residual, -length, &product);
            });
        }
        Ok(direction)
    }
}
