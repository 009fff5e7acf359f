//! Solves symmetric positive definite systems.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::RealField;
use faer::{Accum, MatMut, MatRef, Par};
use oxsvm_simd::{Aligned, Real, add_scaled, dot, vectorized};

use crate::runtime::each;

/// The side of the squares that threads share. It is fixed, so the bits do not depend on them.
const PANEL: usize = 192;
/// Right-hand sides in a task: enough to hide the cost of reading the factor.
const SOLVED_TOGETHER: usize = 24;

/// The factor L of A = L Lᵀ, by columns.
pub struct Cholesky<T> {
    factor: Aligned<T>,
    size: usize,
}

impl<T: Real + RealField> Cholesky<T> {
    /// Factorises the matrix with these entries (j ≥ i), its diagonal raised by the share `damping`
    /// to cover rounding error. Each of the further `tries` damps a thousand times more. `None` if
    /// it is still not positive definite.
    pub fn new(
        size: usize,
        entry: impl Fn(usize, usize) -> f64 + Sync,
        damping: f64,
        tries: i32,
    ) -> Option<Self> {
        let least = (0..size).map(|i| entry(i, i)).filter(|&x| x > 0.0).fold(f64::MAX, f64::min);
        let mut factor = Aligned::<T>::zeroed(size * size);
        (0..tries).find(|&attempt| {
            let panels = factor.chunks_mut(PANEL * size).zip((0..).step_by(PANEL));
            each((size * size) as f64, panels, |(lines, first)| {
                for (line, i) in lines.chunks_mut(size).zip(first..) {
                    line[i..].iter_mut().zip(i..).for_each(|(out, j)| *out = T::of(entry(i, j)));
                    let own = entry(i, i);
                    line[i] = T::of(own + damping * 1e3f64.powi(attempt) * own.max(least));
                }
            });
            factorise(MatMut::from_column_major_slice_mut(&mut factor, size, size)).is_some()
        })?;
        Some(Self { factor, size })
    }

    /// Replaces each column of `x` with A⁻¹ times it.
    pub fn solve(&self, x: &mut [T]) {
        let size = self.size;
        let factor = MatRef::from_column_major_slice(&self.factor, size, size);
        each((x.len() * size) as f64, x.chunks_mut(SOLVED_TOGETHER * size), |x| {
            if x.len() <= 2 * size {
                return x.chunks_mut(size).for_each(|x| self.solve_one(x));
            }
            let columns = x.len() / size;
            let mut x = MatMut::from_column_major_slice_mut(x, size, columns);
            solve_lower_triangular_in_place(factor, x.rb_mut(), Par::Seq);
            solve_upper_triangular_in_place(factor.transpose(), x, Par::Seq);
        });
    }

    fn solve_one(&self, x: &mut [T]) {
        let columns = self.factor.chunks_exact(self.size).enumerate();
        vectorized!(|simd| {
            for (i, column) in columns.clone() {
                x[i] /= column[i];
                let scale = -x[i];
                add_scaled(simd, &mut x[i + 1..], scale, &column[i + 1..]);
            }
            for (i, column) in columns.rev() {
                x[i] = (x[i] - dot(simd, &column[i + 1..], &x[i + 1..])) / column[i];
            }
        });
    }
}

/// Overwrites the lower triangle, a panel of columns at a time.
fn factorise<T: Real + RealField>(mut matrix: MatMut<T>) -> Option<()> {
    let size = matrix.nrows();
    let needs = cholesky_in_place_scratch::<T>(size.min(PANEL), Par::Seq, Default::default());
    let mut scratch = MemBuffer::new(needs);
    for first in (0..size).step_by(PANEL) {
        let (width, height) = (PANEL.min(size - first), size - first);
        let (done, rest) = matrix.rb_mut().subrows_mut(first, height).split_at_col_mut(first);
        let (done, mut panel) = (done.rb(), rest.subcols_mut(0, width));
        let cycles = (height * width * first) as f64 / 8.0;
        each(cycles, squares(panel.rb_mut()), |(top, square)| {
            let (left, right) = (done.subrows(top, square.nrows()), done.subrows(0, width));
            matmul(square, Accum::Add, left, right.transpose(), T::of(-1.0), Par::Seq);
        });
        let (mut corner, below) = panel.split_at_row_mut(width);
        let stack = MemStack::new(&mut scratch);
        cholesky_in_place(corner.rb_mut(), Default::default(), Par::Seq, stack, Default::default())
            .ok()?;
        let corner = corner.rb();
        each((below.nrows() * width * width) as f64 / 8.0, squares(below), |(_, square)| {
            solve_lower_triangular_in_place(corner, square.transpose_mut(), Par::Seq);
        });
    }
    Some(())
}

/// Each run of [`PANEL`] rows, with the number of its first.
fn squares<T>(matrix: MatMut<'_, T>) -> impl Iterator<Item = (usize, MatMut<'_, T>)> {
    let (height, mut rest) = (matrix.nrows(), Some(matrix));
    (0..height).step_by(PANEL).filter_map(move |top| {
        let (square, below) = rest.take()?.split_at_row_mut(PANEL.min(height - top));
        rest = Some(below);
        Some((top, square))
    })
}
