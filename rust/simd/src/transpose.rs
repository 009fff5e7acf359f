//! Transposes in squares of one 128-bit vector a side, where every processor shuffles cheaply.

use fearless_simd::prelude::*;

use crate::{Real, Vector, vectorized};

type Short<T, S> = <Vector<T, S> as SimdBase<S>>::Block;

/// Writes `line(i)[j]` to `out[start(j) + i]`, for `lines` lines of `length` entries.
#[inline(always)]
pub fn transpose<'a, T: Real>(
    (lines, length): (usize, usize),
    line: impl Fn(usize) -> &'a [T],
    out: &mut [T],
    start: impl Fn(usize) -> usize,
) {
    vectorized!(|simd| squares(simd, (lines, length), line, out, start));
}

#[inline(always)]
fn squares<'a, T: Real, S: Simd>(
    simd: S,
    (lines, length): (usize, usize),
    line: impl Fn(usize) -> &'a [T],
    out: &mut [T],
    start: impl Fn(usize) -> usize,
) {
    let n = Short::<T, S>::LEN;
    let (whole_lines, whole_length) = (lines / 4 * 4, length / n * n);
    for i in (0..whole_lines).step_by(4) {
        let four = [
            &line(i)[..length],
            &line(i + 1)[..length],
            &line(i + 2)[..length],
            &line(i + 3)[..length],
        ];
        let mut j = 0;
        while j + n <= length {
            let mut v = [Short::<T, S>::splat(simd, T::default()); 4];
            for k in 0..4 {
                v[k] = Short::<T, S>::from_slice(simd, &four[k][j..j + n]);
            }
            // Two perfect shuffles leave the four lines' entries in column order.
            for _ in 0..2 {
                let ((a, b), (c, d)) = (v[0].interleave(v[2]), v[1].interleave(v[3]));
                v = [a, b, c, d];
            }
            for k in 0..4 {
                let at = start(j + k * n / 4) + i + k * n % 4;
                v[k].store_slice(&mut out[at..at + n]);
            }
            j += n;
        }
        for j in whole_length..length {
            out[start(j) + i..][..4]
                .copy_from_slice(&[four[0][j], four[1][j], four[2][j], four[3][j]]);
        }
    }
    for i in whole_lines..lines {
        line(i)[..length].iter().enumerate().for_each(|(j, &value)| out[start(j) + i] = value);
    }
}
