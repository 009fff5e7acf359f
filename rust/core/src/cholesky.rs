//! Solves symmetric positive definite systems.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, Par};
use oxsvm_simd::{add_scaled, dot, vectorized};

/// The factor L of A = L Lᵀ, by columns.
pub struct Cholesky {
    factor: Vec<f64>,
    size: usize,
}

impl Cholesky {
    /// Reads the entries `matrix[i * size + j]` with j ≥ i. `None` if A is not positive definite.
    pub fn new(mut matrix: Vec<f64>, size: usize) -> Option<Self> {
        let needs = cholesky_in_place_scratch::<f64>(size, Par::Seq, Default::default());
        cholesky_in_place(
            MatMut::from_column_major_slice_mut(&mut matrix, size, size),
            Default::default(),
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(needs)),
            Default::default(),
        )
        .ok()?;
        Some(Self { factor: matrix, size })
    }

    /// Factorises the matrix with these entries (j ≥ i), its diagonal raised by the share `damping`
    /// to cover rounding error. Each of the further `tries` damps a thousand times more.
    pub fn damped(
        size: usize,
        entry: impl Fn(usize, usize) -> f64,
        damping: f64,
        tries: i32,
    ) -> Option<Self> {
        let least = (0..size).map(|i| entry(i, i)).filter(|&x| x > 0.0).fold(f64::MAX, f64::min);
        (0..tries).find_map(|attempt| {
            let mut matrix = vec![0.0; size * size];
            for (i, line) in matrix.chunks_mut(size).enumerate() {
                (i..size).for_each(|j| line[j] = entry(i, j));
                line[i] += damping * 1e3f64.powi(attempt) * line[i].max(least);
            }
            Self::new(matrix, size)
        })
    }

    /// Replaces x with L⁻¹x.
    pub fn forward(&self, x: &mut [f64]) {
        vectorized!(simd => for (i, column) in self.factor.chunks_exact(self.size).enumerate() {
            if x[i] != 0.0 {
                x[i] /= column[i];
                let scale = -x[i];
                add_scaled(simd, &mut x[i + 1..], scale, &column[i + 1..]);
            }
        });
    }

    /// Replaces x with L⁻ᵀx.
    pub fn backward(&self, x: &mut [f64]) {
        vectorized!(simd => for (i, column) in self.factor.chunks_exact(self.size).enumerate().rev() {
            x[i] = (x[i] - dot(simd, &column[i + 1..], &x[i + 1..])) / column[i];
        });
    }

    /// Replaces x with A⁻¹x.
    pub fn solve(&self, x: &mut [f64]) {
        self.forward(x);
        self.backward(x);
    }
}
