//! The rows of one problem, and the passes over them that the solvers share.

use std::sync::OnceLock;

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::{SparseRows, add_scaled, vectorized};

use super::Intercept;
use crate::Result;
use crate::data::rows::{add_row, dense_single, prefetch_row, prefetch_start};
use crate::data::{PackedWeights, Weights};
use crate::plan::linear::Rows;
use crate::runtime::{Run, for_each, task_rows};

/// Sums over rows are cut into at most this many parts, whatever the threads, and added in order.
const MOST_PARTS: usize = 8;

pub struct Design<'a> {
    pub matrix: Matrix<'a>,
    pub rows: &'a [u32],
    pub intercept: Intercept,
    pub shape: Rows,
    columns: OnceLock<SparseRows<f64>>,
}

/// Of so many rows of `matrix`.
pub fn shape(matrix: &Matrix, count: usize) -> Rows {
    let entries = matrix.stored() as f64 / matrix.rows as f64;
    Rows { count, columns: matrix.columns, entries, sparse: matrix.is_sparse() }
}

impl<'a> Design<'a> {
    pub fn new(matrix: Matrix<'a>, rows: &'a [u32], intercept: Intercept) -> Self {
        Self {
            matrix,
            rows,
            intercept,
            shape: shape(&matrix, rows.len()),
            columns: OnceLock::new(),
        }
    }

    /// A copy by columns, if the rows are sparse. The intercept's comes last.
    pub fn columns(&self) -> Option<&SparseRows<f64>> {
        let (width, mut buffer) = (self.width(), RowBuffer::default());
        let entries = |visit: &mut dyn FnMut(usize, u32, f64)| {
            for i in 0..self.len() {
                self.row(i, &mut buffer).for_each(|j, x| visit(j, i as u32, x));
                visit(width, i as u32, self.bias());
            }
        };
        self.shape
            .sparse
            .then(|| self.columns.get_or_init(|| SparseRows::transposed(width + 1, entries)))
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn width(&self) -> usize {
        self.matrix.columns
    }

    /// The mean squared norm of a sample of rows.
    pub fn mean_square(&self) -> f64 {
        let (count, mut buffer) = (self.len().min(32), RowBuffer::default());
        let square = |i| {
            self.row(i * self.len() / count, &mut buffer).values.iter().map(|x| x * x).sum::<f64>()
        };
        (0..count).map(square).sum::<f64>() / count as f64
    }

    /// The mean of the `costs` times that: how far a row's own dual variable can move its score.
    pub fn dual_curvature(&self, costs: &[f64]) -> f64 {
        self.mean_square() * costs.iter().sum::<f64>() / costs.len() as f64
    }

    /// What the intercept multiplies: 1, or 0 if there is none.
    pub fn bias(&self) -> f64 {
        f64::from(self.intercept != Intercept::None)
    }

    /// The intercept's L1 penalty. Its L2 penalty is the square of this.
    pub fn intercept_penalty(&self) -> f64 {
        match self.intercept {
            Intercept::None => 1.0,
            Intercept::Scaled(value) => 1.0 / value,
        }
    }

    /// The share of the duality gap that an intercept with this `neg_gradient` stands for. If it is free,
    /// or nearly, that depends on how far off it may be: the targets' `target_scale`.
    pub fn intercept_gap(&self, neg_gradient: f64, target_scale: f64) -> f64 {
        (0.5 * (neg_gradient / self.intercept_penalty()).powi(2))
            .min(neg_gradient.abs() * target_scale)
    }

    #[inline(always)]
    pub fn row<'b>(&'b self, index: usize, buffer: &'b mut RowBuffer) -> Row<'b> {
        self.matrix.row(self.rows[index] as usize, buffer)
    }

    #[inline(always)]
    pub fn prefetch(&self, index: usize) {
        prefetch_row(&self.matrix, self.rows[index] as usize);
    }

    /// Starts fetching what [`Self::prefetch`] will read itself.
    #[inline(always)]
    pub fn prefetch_start(&self, index: usize) {
        prefetch_start(&self.matrix, self.rows[index] as usize);
    }

    /// Writes each row's scores under `weights`, which end with the intercepts.
    pub fn multiply(&self, weights: &[f64], out: &mut [f64], run: &Run) -> Result<()> {
        let outputs = out.len() / self.len();
        let (values, intercepts) = weights.split_at(self.width() * outputs);
        let packed = PackedWeights::new(&self.matrix, Weights { values, intercepts })?;
        let height = task_rows(self.len(), 24, 8192);
        let cycles = self.len() as f64 * self.shape.product_cost() * outputs.div_ceil(4) as f64;
        for_each(
            cycles,
            self.rows.chunks(height).zip(out.chunks_mut(height * outputs)),
            |(rows, out)| {
                packed.write(&self.matrix, |i| rows[i] as usize, out);
                run.check()
            },
        )
    }

    /// Adds to `sums`, laid out as weights are, the row `first + i` times its entries in `factors`.
    pub fn add_rows(&self, first: usize, factors: &[f64], outputs: usize, sums: &mut [f64]) {
        let (mut buffer, bias) = (RowBuffer::default(), self.bias());
        let (sums, intercepts) = sums.split_at_mut(self.width() * outputs);
        // Listing the rows first keeps an unpredictable branch out of the loop.
        let (mut listed, mut count) = (vec![0; factors.len() / outputs + 1], 0);
        for (i, factors) in factors.chunks_exact(outputs).enumerate() {
            listed[count] = i;
            count += usize::from(factors.iter().fold(false, |any, &factor| any | (factor != 0.0)));
        }
        vectorized!(|simd| for &i in &listed[..count] {
            let factors = &factors[i * outputs..][..outputs];
            if let &[factor] = factors {
                match dense_single(&self.matrix, self.rows[first + i] as usize) {
                    Some(values) => add_scaled(simd, sums, factor, values),
                    None => add_row(simd, sums, factor, self.row(first + i, &mut buffer)),
                }
                intercepts[0] += bias * factor;
            } else {
                self.row(first + i, &mut buffer).for_each(
                    #[inline(always)]
                    |column, x| add_scaled(simd, &mut sums[column * outputs..], x, factors),
                );
                add_scaled(simd, intercepts, bias, factors);
            }
        });
    }
}

/// How many of `count` rows go in each part of a sum that takes `cycles`, when each part needs
/// `size` numbers of its own.
pub fn part_rows(count: usize, cycles: f64, size: usize) -> usize {
    let worthwhile = (cycles / (1e5 + 20.0 * size as f64)) as usize;
    let affordable = (1 << 23) / size.max(1);
    count.div_ceil(worthwhile.min(affordable).clamp(1, MOST_PARTS).next_power_of_two()).max(1)
}

pub fn add_to(sums: &mut [f64], part: &[f64]) {
    sums.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
}
