//! The standard kernels, as functions of a dot product.

use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, Vector, exp2, lanes, load, splat, tanh, vectorized};

/// Lines of dot products and of column norms are padded to a multiple of this: four of the
/// widest vectors.
pub(super) const PADDING: usize = 64;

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
    pub(super) fn roughness(self, half_square: f64) -> f64 {
        match self {
            Self::Linear { .. } => 2.0 * half_square,
            Self::Polynomial { coef0, degree, .. } => {
                (2.0 * half_square + coef0.abs()).powf(degree.into())
            }
            Self::Rbf { .. } | Self::Sigmoid { .. } => 1.0 + half_square,
        }
    }

    /// Turns lines of dot products into kernel values, given ½|x|² for the rows and the `width`
    /// columns. `half_distance(row, column)` is asked for where the norms would lose it.
    pub(super) fn activate<T: Real>(
        self,
        (values, stride): (&mut [T], usize),
        row_norms: &[T],
        (column_norms, width): (&[T], usize),
        half_distance: &dyn Fn(usize, usize) -> f64,
    ) {
        if self.is_linear() {
            return;
        }
        vectorized!(simd => for (row, (line, &norm)) in values.chunks_mut(stride).zip(row_norms).enumerate() {
            let line = &mut line[..width.next_multiple_of(4 * lanes::<T, _>(simd))];
            if matches!(self, Self::Rbf { .. }) && !T::SINGLE && norm.wide() > FAR {
                far_rbf(&mut line[..width], norm, column_norms, &|column| half_distance(row, column));
            } else {
                self.activate_line(simd, line, norm, column_norms);
            }
        });
    }

    #[inline(always)]
    fn activate_line<T: Real, S: Simd>(self, simd: S, line: &mut [T], norm: T, norms: &[T]) {
        match self {
            Self::Linear { .. } => {}
            Self::Rbf { .. } => map_quads(
                simd,
                line,
                norms,
                #[inline(always)]
                |mut dots, norms| {
                    for i in 0..4 {
                        dots[i] -= norms[i] + norm;
                    }
                    exp2::<T, S, 4>(simd, dots)
                },
            ),
            Self::Sigmoid { coef0, .. } => map_quads(
                simd,
                line,
                norms,
                #[inline(always)]
                |dots, _| tanh::<T, S, 4>(simd, shift::<T, S>(dots, coef0)),
            ),
            Self::Polynomial { coef0, degree, .. } => map_quads(
                simd,
                line,
                norms,
                #[inline(always)]
                |dots, _| power::<T, S>(simd, shift::<T, S>(dots, coef0), degree),
            ),
        }
    }
}

type Quad<T, S> = [Vector<T, S>; 4];

#[inline(always)]
fn map_quads<T: Real, S: Simd>(
    simd: S,
    line: &mut [T],
    norms: &[T],
    map: impl Fn(Quad<T, S>, Quad<T, S>) -> Quad<T, S>,
) {
    let n = lanes::<T, S>(simd);
    let norms = &norms[..line.len()];
    for (line, norms) in line.chunks_exact_mut(4 * n).zip(norms.chunks_exact(4 * n)) {
        let (mut a, mut b) = ([load(simd, line); 4], [load(simd, norms); 4]);
        for i in 1..4 {
            (a[i], b[i]) = (load(simd, &line[i * n..]), load(simd, &norms[i * n..]));
        }
        let mapped = map(a, b);
        for i in 0..4 {
            mapped[i].store_slice(&mut line[i * n..][..n]);
        }
    }
}

#[inline(always)]
fn shift<T: Real, S: Simd>(mut quad: Quad<T, S>, by: f64) -> Quad<T, S> {
    for vector in &mut quad {
        *vector += T::of(by);
    }
    quad
}

#[inline(always)]
fn power<T: Real, S: Simd>(simd: S, mut base: Quad<T, S>, mut exponent: u32) -> Quad<T, S> {
    let mut result = [splat(simd, T::of(1.0)); 4];
    while exponent > 0 {
        for i in 0..4 {
            if exponent & 1 == 1 {
                result[i] *= base[i];
            }
            base[i] = base[i] * base[i];
        }
        exponent >>= 1;
    }
    result
}

/// RBF values for a row far from the centre: exact distances wherever the value is not surely 0.
#[cold]
fn far_rbf<T: Real>(line: &mut [T], norm: T, norms: &[T], half_distance: &dyn Fn(usize) -> f64) {
    for (column, (value, &other)) in line.iter_mut().zip(norms).enumerate() {
        let both = (norm + other).wide();
        let surely_zero = value.wide() - both * (1.0 - 1e-12) < T::EXP2_FLOOR;
        *value = T::of(if surely_zero && both.is_finite() {
            0.0
        } else {
            (-half_distance(column)).exp2()
        });
    }
}
