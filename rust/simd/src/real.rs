//! The two floating-point types, and the vector functions that kernels need.

use bytemuck::Pod;
use fearless_simd::{SimdFloatElement, prelude::*};

/// The widest vector of `T` at level `S`.
pub type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// `f32` or `f64`.
pub trait Real: SimdFloatElement + Pod + Send + Sync {
    const EPSILON: f64;
    const SINGLE: bool;
    /// Stored bits of the significand.
    const FRACTION_BITS: u32;
    const EXPONENT_BIAS: f64;
    /// Arguments of [`exp2`] are raised to this. For `f32` it keeps products of the result clear
    /// of subnormals, which are slow; for `f64` it makes the result exactly zero.
    const EXP2_FLOOR: f64;

    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
    /// The low bits of `pattern`.
    fn bits(pattern: u64) -> Self::Bits;
    fn pattern(self) -> u64;
}

macro_rules! conversions {
    ($float:ty) => {
        const EPSILON: f64 = <$float>::EPSILON as f64;
        const SINGLE: bool = size_of::<$float>() == 4;
        const FRACTION_BITS: u32 = <$float>::MANTISSA_DIGITS - 1;
        const EXPONENT_BIAS: f64 = (<$float>::MAX_EXP - 1) as f64;

        #[inline(always)]
        fn of(value: f64) -> Self {
            value as _
        }
        #[inline(always)]
        fn wide(self) -> f64 {
            self as _
        }
        #[inline(always)]
        fn bits(pattern: u64) -> Self::Bits {
            pattern as _
        }
        #[inline(always)]
        fn pattern(self) -> u64 {
            self.to_bits() as _
        }
    };
}

impl Real for f32 {
    conversions!(f32);
    const EXP2_FLOOR: f64 = -80.0;
}

impl Real for f64 {
    conversions!(f64);
    const EXP2_FLOOR: f64 = -1023.0;
}

#[inline(always)]
pub fn lanes<T: Real, S: Simd>(_: S) -> usize {
    Vector::<T, S>::LEN
}

/// The first vector of `values`.
#[inline(always)]
pub fn load<T: Real, S: Simd>(simd: S, values: &[T]) -> Vector<T, S> {
    Vector::<T, S>::from_slice(simd, &values[..Vector::<T, S>::LEN])
}

/// The same, from values of either type.
#[inline(always)]
pub fn convert<T: Real, U: Real, S: Simd>(simd: S, values: &[U]) -> Vector<T, S> {
    let (values, mut own) = (&values[..Vector::<T, S>::LEN], [T::default(); 16]);
    if T::SINGLE == U::SINGLE {
        return load::<T, S>(simd, bytemuck::cast_slice(values));
    }
    for i in 0..values.len() {
        own[i] = T::of(values[i].wide());
    }
    load(simd, &own)
}

#[inline(always)]
pub fn splat<T: Real, S: Simd>(simd: S, value: T) -> Vector<T, S> {
    Vector::<T, S>::splat(simd, value)
}

/// 2^x to about one unit in the last place, for x that does not overflow.
#[inline(always)]
pub fn exp2<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    // Adding this rounds x to an integer, and leaves that in the low bits.
    let rounder = T::of(1.5 * (1u64 << T::FRACTION_BITS) as f64);
    let floor = splat(simd, T::of(T::EXP2_FLOOR));
    // Negative floats order backwards as integers, whose comparison spares the multiply-add units.
    let x = match T::SINGLE {
        true => Vector::<T, S>::from_bits(x.to_bits().min(floor.to_bits())),
        false => x.max(floor),
    };
    let rounded = x + rounder;
    let rest = x - (rounded - rounder);
    let fraction = if T::SINGLE {
        #[allow(clippy::approx_constant, reason = "the fitted slope lies near ln 2")]
        const MINIMAX: [f64; 5] =
            [0.009671512640, 0.055507337435, 0.240222420854, 0.693146977599, 1.0];
        let mut sum = splat(simd, T::of(0.001326472714));
        for coefficient in MINIMAX {
            sum = sum.mul_add(rest, T::of(coefficient));
        }
        sum
    } else {
        // The same accuracy would take a polynomial of degree ten, while the divider stood idle.
        let square = rest * rest;
        let odd = (square + T::of(874.8001404202922)).mul_add(square, T::of(65555.96262442159));
        let even = square
            .mul_add(T::of(43.30251068623498), T::of(10097.461425708074))
            .mul_add(square, T::of(189154.52435791053));
        rest.mul_add(odd, even) / (-rest).mul_add(odd, even)
    };
    Vector::<T, S>::from_bits(fraction.to_bits() + (rounded.to_bits() << T::FRACTION_BITS))
}

/// 1/√x within 5%, for positive x, by halving its bits: enough to rank by, and the same on any
/// processor.
#[inline(always)]
pub fn rough_inverse_root<T: Real, S: Simd>(x: Vector<T, S>) -> Vector<T, S> {
    let magic = (1.5 * (T::EXPONENT_BIAS - 0.045) * (1u64 << T::FRACTION_BITS) as f64) as u64;
    Vector::<T, S>::from_bits(
        <Vector<T, S> as SimdFloat<S>>::Bits::splat(x.token(), T::bits(magic)) - (x.to_bits() >> 1),
    )
}

/// tanh x, with an absolute error of about one unit in the last place of 1.
#[inline(always)]
pub fn tanh<T: Real, S: Simd>(simd: S, x: Vector<T, S>) -> Vector<T, S> {
    let small = exp2::<T, S>(simd, x.abs() * T::of(-2.0 * std::f64::consts::LOG2_E));
    let one = splat(simd, T::of(1.0));
    ((one - small) / (one + small)).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vectorized;

    fn errors<T: Real>() -> (f64, f64) {
        let (mut exp_error, mut tanh_error) = (0.0f64, 0.0f64);
        for step in -6000..6000 {
            let x = T::of(f64::from(step) * 0.00937);
            let (power, squashed) = vectorized!(|simd| {
                let x = splat(simd, x);
                (exp2::<T, _>(simd, x)[0], tanh::<T, _>(simd, x)[0])
            });
            exp_error = exp_error.max((power.wide() / x.wide().exp2() - 1.0).abs());
            tanh_error = tanh_error.max((squashed.wide() - x.wide().tanh()).abs());
        }
        (exp_error / T::EPSILON, tanh_error / T::EPSILON)
    }

    #[test]
    fn functions_are_accurate_to_a_few_units() {
        for (exp_error, tanh_error) in [errors::<f32>(), errors::<f64>()] {
            assert!(exp_error < 2.5 && tanh_error < 2.5, "{exp_error} {tanh_error}");
        }
    }

    #[test]
    fn double_precision_underflows_to_zero() {
        let power = vectorized!(|simd| exp2::<f64, _>(simd, splat(simd, -1e300))[0]);
        assert_eq!(power, 0.0);
    }
}
