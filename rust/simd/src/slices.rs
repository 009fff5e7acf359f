//! Vector operations on whole slices.

use fearless_simd::prelude::*;

use crate::{Real, lanes, load, splat};

/// The dot product over the length of `a`.
#[inline(always)]
pub fn dot<T: Real, S: Simd>(simd: S, a: &[T], b: &[T]) -> T {
    let n = lanes::<T, S>(simd);
    let b = &b[..a.len()];
    let mut sums = [splat(simd, T::default()); 4];
    for (a, b) in a.chunks_exact(4 * n).zip(b.chunks_exact(4 * n)) {
        for i in 0..4 {
            sums[i] = load(simd, &a[i * n..]).mul_add(load(simd, &b[i * n..]), sums[i]);
        }
    }
    let done = a.len() / (4 * n) * (4 * n);
    for (a, b) in a[done..].chunks_exact(n).zip(b[done..].chunks_exact(n)) {
        sums[0] = load(simd, a).mul_add(load(simd, b), sums[0]);
    }
    let mut total = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
    for i in a.len() / n * n..a.len() {
        total += a[i] * b[i];
    }
    total
}

/// `sum += scale * values`, over the length of `values`.
#[inline(always)]
pub fn add_scaled<T: Real, S: Simd>(simd: S, sum: &mut [T], scale: T, values: &[T]) {
    let n = lanes::<T, S>(simd);
    let sum = &mut sum[..values.len()];
    for (sum, values) in sum.chunks_exact_mut(n).zip(values.chunks_exact(n)) {
        load(simd, values).mul_add(splat(simd, scale), load(simd, sum)).store_slice(sum);
    }
    for i in values.len() / n * n..values.len() {
        sum[i] += scale * values[i];
    }
}
