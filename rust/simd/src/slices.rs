//! Vector operations on whole slices.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::real::convert;
use crate::{Real, Vector, exp2, lanes, load, splat, vectorized};

/// `0..len` in pieces of `size`.
#[inline]
pub fn spans(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// The dot product over the length of `a`.
#[inline(always)]
pub fn dot<T: Real, S: Simd>(simd: S, a: &[impl Real], b: &[T]) -> T {
    let n = lanes::<T, S>(simd);
    let b = &b[..a.len()];
    let mut sums = [splat(simd, T::default()); 4];
    for (a, b) in a.chunks_exact(4 * n).zip(b.chunks_exact(4 * n)) {
        for i in 0..4 {
            sums[i] =
                convert::<T, _, S>(simd, &a[i * n..]).mul_add(load(simd, &b[i * n..]), sums[i]);
        }
    }
    let done = a.len() / (4 * n) * (4 * n);
    for (a, b) in a[done..].chunks_exact(n).zip(b[done..].chunks_exact(n)) {
        sums[0] = convert::<T, _, S>(simd, a).mul_add(load(simd, b), sums[0]);
    }
    let mut total = ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum();
    for i in a.len() / n * n..a.len() {
        total += T::of(a[i].wide()) * b[i];
    }
    total
}

/// `sum += scale * values`, over the length of `values`.
#[inline(always)]
pub fn add_scaled<T: Real, S: Simd>(simd: S, sum: &mut [T], scale: T, values: &[impl Real]) {
    let n = lanes::<T, S>(simd);
    let sum = &mut sum[..values.len()];
    for (sum, values) in sum.chunks_exact_mut(n).zip(values.chunks_exact(n)) {
        convert::<T, _, S>(simd, values)
            .mul_add(splat(simd, scale), load(simd, sum))
            .store_slice(sum);
    }
    for i in values.len() / n * n..values.len() {
        sum[i] += scale * T::of(values[i].wide());
    }
}

/// Applies `map` to every value. The last few go through it too, so none depends on its place.
#[inline(always)]
pub fn map_in_place<T: Real, S: Simd>(
    simd: S,
    values: &mut [T],
    map: impl Fn(Vector<T, S>) -> Vector<T, S>,
) {
    let mut vectors = values.chunks_exact_mut(lanes::<T, S>(simd));
    for vector in &mut vectors {
        map(load(simd, vector)).store_slice(vector);
    }
    let rest = vectors.into_remainder();
    if !rest.is_empty() {
        let mut padded = [T::default(); 16];
        padded[..rest.len()].copy_from_slice(rest);
        rest.copy_from_slice(&map(load(simd, &padded)).as_slice()[..rest.len()]);
    }
}

/// Replaces each value x with 2^(`factor` x).
pub fn exp2_in_place<T: Real>(values: &mut [T], factor: f64) {
    vectorized!(|simd| map_in_place(
        simd,
        values,
        #[inline(always)]
        |x| exp2::<T, _>(simd, x * T::of(factor))
    ));
}

/// Lines, or single values, that start `stride` apart.
pub struct Strided<V> {
    pub values: V,
    pub stride: usize,
}

/// Adds the dot product of `factors` with each of `count` lines to its one of `sums`.
/// With `EXP2`, each value in a line stands for that power of 2.
pub fn add_line_dots<T: Real, const EXP2: bool>(
    Strided { values: lines, stride }: Strided<&[T]>,
    count: usize,
    factors: &[T],
    Strided { values: sums, stride: step }: Strided<&mut [f64]>,
) {
    // Rows share the loads of `factors`, and hide each other's chains of dependent steps.
    const TOGETHER: usize = 3;
    let whole = count / TOGETHER * TOGETHER;
    vectorized!(|simd| {
        for first in (0..whole).step_by(TOGETHER) {
            let (lines, sums) = (&lines[first * stride..], &mut sums[first * step..]);
            line_dots::<T, _, TOGETHER, EXP2>(simd, lines, stride, factors, sums, step);
        }
        for first in whole..count {
            let (lines, sums) = (&lines[first * stride..], &mut sums[first * step..]);
            line_dots::<T, _, 1, EXP2>(simd, lines, stride, factors, sums, step);
        }
    });
}

#[inline(always)]
fn line_dots<T: Real, S: Simd, const R: usize, const EXP2: bool>(
    simd: S,
    values: &[T],
    stride: usize,
    factors: &[T],
    sums: &mut [f64],
    step: usize,
) {
    let n = lanes::<T, S>(simd);
    let whole = factors.len() / n * n;
    let (mut lines, mut totals) = ([factors; R], [splat(simd, T::default()); R]);
    for r in 0..R {
        lines[r] = &values[r * stride..][..factors.len()];
    }
    let mut start = 0;
    while start + n <= factors.len() {
        for r in 0..R {
            let values = load(simd, &lines[r][start..start + n]);
            let values = if EXP2 { exp2::<T, S>(simd, values) } else { values };
            totals[r] = values.mul_add(load(simd, &factors[start..start + n]), totals[r]);
        }
        start += n;
    }
    for r in 0..R {
        let mut total = totals[r].reduce_sum();
        for i in whole..factors.len() {
            total += factors[i]
                * if EXP2 { exp2::<T, S>(simd, splat(simd, lines[r][i]))[0] } else { lines[r][i] };
        }
        sums[r * step] += total.wide();
    }
}

/// `out += factor * values[start..]` for each (start, factor) of `terms`.
///
/// Each line must go on to a whole vector. Eight at a time are summed in `T`, which loses next to
/// nothing.
pub fn add_lines<T: Real>(values: &[T], terms: &[(usize, T)], out: &mut [f64]) {
    vectorized!(|simd| for terms in terms.chunks(8) {
        let n = lanes::<T, _>(simd);
        let len = out.len().next_multiple_of(n);
        let (mut lines, mut factors) =
            ([&values[terms[0].0..][..len]; 8], [splat(simd, T::default()); 8]);
        for (i, term) in terms.iter().enumerate() {
            (lines[i], factors[i]) = (&values[term.0..][..len], splat(simd, term.1));
        }
        let mut start = 0;
        while start + n <= len {
            let mut sum = splat(simd, T::default());
            for i in 0..8 {
                sum = load(simd, &lines[i][start..start + n]).mul_add(factors[i], sum);
            }
            match out.get_mut(start..start + n) {
                Some(out) => (0..n).for_each(|lane| out[lane] += sum[lane].wide()),
                None => out[start..]
                    .iter_mut()
                    .zip(sum.as_slice())
                    .for_each(|(out, x)| *out += x.wide()),
            }
            start += n;
        }
    });
}
