//! The standard kernels, as functions of a dot product.

use oxsvm_simd::prelude::*;
use oxsvm_simd::{Offsets, Real, Strided, Vector, exp2, map_in_place, splat, tanh, vectorized};

/// Column norms are padded by this many, the widest panel.
pub(super) const PADDING: usize = 128;

/// An RBF exponent found from norms this large has lost six digits or more to cancellation.
const FAR: f64 = 1e5;

#[derive(Clone, Copy, Debug)]
pub enum Formula {
    /// `centred` moves the origin into the data. That changes no solution whose coefficients sum
    /// to zero, and keeps a large offset from costing digits.
    Linear {
        centred: bool,
    },
    Polynomial {
        gamma: f64,
        coef0: f64,
        degree: u32,
    },
    Rbf {
        gamma: f64,
    },
    Sigmoid {
        gamma: f64,
        coef0: f64,
    },
}

impl Formula {
    pub(super) fn is_linear(self) -> bool {
        matches!(self, Self::Linear { .. })
    }

    pub(super) fn allows_shift(self) -> bool {
        matches!(self, Self::Linear { centred: true } | Self::Rbf { .. })
    }

    /// The factor on each sample that takes gamma out of the formula. RBF becomes 2^(-|x - z|²/2).
    pub(super) fn scale(self) -> f64 {
        match self {
            Self::Linear { .. } => 1.0,
            Self::Polynomial { gamma, .. } | Self::Sigmoid { gamma, .. } => gamma.sqrt(),
            Self::Rbf { gamma } => gamma.sqrt() * (2.0 * std::f64::consts::LOG2_E).sqrt(),
        }
    }

    /// The rounding error of a scaled sample's kernel values, in units of the machine epsilon.
    pub(super) fn error_bound(self, half_square: f64) -> f64 {
        match self {
            Self::Linear { .. } => 2.0 * half_square,
            Self::Polynomial { coef0, degree, .. } => {
                (2.0 * half_square + coef0.abs()).powf(degree.into())
            }
            Self::Rbf { .. } | Self::Sigmoid { .. } => 1.0 + half_square,
        }
    }

    /// About how fast a scaled sample's kernel values change as it moves.
    pub(super) fn slope(self, half_square: f64) -> f64 {
        let length = (2.0 * half_square).sqrt();
        match self {
            Self::Rbf { .. } => length.min(0.5),
            Self::Polynomial { .. } => self.error_bound(half_square) / length,
            Self::Linear { .. } | Self::Sigmoid { .. } => length,
        }
    }

    /// What the tile adds to its dot products, given −½|x|² for the rows and the columns.
    pub(super) fn offsets<'a, T>(self, rows: &'a [T], columns: &'a [T]) -> Offsets<'a, T> {
        matches!(self, Self::Rbf { .. }).then_some((rows, columns))
    }

    /// Turns a tile's lines into kernel values, given −½|x|² for its rows and its columns.
    /// `half_distance(row, column)` is asked for where those would lose it. If `fused`, RBF values
    /// are left as exponents, and the result says so.
    pub(super) fn activate<T: Real>(
        self,
        Strided { values, stride }: Strided<&mut [T]>,
        (rows, columns): (&[T], &[T]),
        half_distance: &dyn Fn(usize, usize) -> f64,
        fused: bool,
    ) -> bool {
        if matches!(self, Self::Rbf { .. }) && !T::SINGLE {
            for (row, norm) in rows.iter().enumerate().filter(|(_, norm)| norm.wide() < -FAR) {
                mend_far_row(&mut values[row * stride..], norm.wide(), columns, &|column| {
                    half_distance(row, column)
                });
            }
        }
        if fused && matches!(self, Self::Rbf { .. }) {
            return true;
        }
        // Full lines are one long run.
        let (run, width) = match columns.len() == stride {
            true => (rows.len() * stride, rows.len() * stride),
            false => (stride, columns.len().next_multiple_of(64 / size_of::<T>()).min(stride)),
        };
        vectorized!(|simd| for line in values[..rows.len() * stride].chunks_mut(run) {
            self.apply(simd, &mut line[..width]);
        });
        false
    }

    #[inline(always)]
    pub(super) fn apply<T: Real, S: Simd>(self, simd: S, values: &mut [T]) {
        match self {
            Self::Linear { .. } => {}
            Self::Rbf { .. } => map_in_place(
                simd,
                values,
                #[inline(always)]
                |x| exp2::<T, S>(simd, x),
            ),
            Self::Sigmoid { coef0, .. } => {
                map_in_place(
                    simd,
                    values,
                    #[inline(always)]
                    |x| tanh::<T, S>(simd, x + T::of(coef0)),
                );
            }
            // The usual degrees are constants, which takes the loop over their bits away.
            Self::Polynomial { coef0, degree: 2, .. } => raise(simd, values, coef0, 2),
            Self::Polynomial { coef0, degree: 3, .. } => raise(simd, values, coef0, 3),
            Self::Polynomial { coef0, degree, .. } => raise(simd, values, coef0, degree),
        }
    }
}

#[inline(always)]
fn raise<T: Real, S: Simd>(simd: S, values: &mut [T], coef0: f64, degree: u32) {
    map_in_place(
        simd,
        values,
        #[inline(always)]
        |x| power::<T, S>(simd, x + T::of(coef0), degree),
    );
}

#[inline(always)]
fn power<T: Real, S: Simd>(simd: S, mut base: Vector<T, S>, mut exponent: u32) -> Vector<T, S> {
    let mut result = splat(simd, T::of(1.0));
    while exponent > 1 {
        if exponent & 1 == 1 {
            result *= base;
        }
        (base, exponent) = (base * base, exponent >> 1);
    }
    if exponent == 1 { result * base } else { result }
}

/// Gives a row far from the centre exact exponents, wherever the value is not surely zero.
#[cold]
fn mend_far_row<T: Real>(
    line: &mut [T],
    own: f64,
    norms: &[T],
    half_distance: &dyn Fn(usize) -> f64,
) {
    for (column, (exponent, other)) in line.iter_mut().zip(norms).enumerate() {
        let surely_zero = exponent.wide() - 1e-12 * (own + other.wide()) < T::EXP2_FLOOR;
        if !surely_zero {
            *exponent = T::of(-half_distance(column));
        }
    }
}
