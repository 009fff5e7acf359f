//! Summaries of a matrix that come out the same, to the bit, from dense and sparse storage.

use oxsvm_plugin::{Matrix, Row, RowBuffer, Values};
use oxsvm_simd::{Real, spans, transpose, vectorized};

use super::copies::in_blocks;
use crate::Result;
use crate::runtime::{Run, for_each, map};

/// Entry j is summed in lane j mod `LANES` whatever the storage, and zeros add nothing.
const LANES: usize = 16;
/// A task has this many rows, unless there are too few to go round.
const TASK_ROWS: usize = 512;
const FEWEST_TASKS: usize = 16;

#[inline(always)]
fn sum_nonzero(row: Row, term: impl Fn(f64) -> f64) -> f64 {
    let mut sums = [0.0; LANES];
    let term = |x: f64| if x == 0.0 { 0.0 } else { term(x) };
    if row.indices.is_some() {
        row.for_each(|column, x| sums[column % LANES] += term(x));
    } else {
        let (chunks, rest) = row.values.as_chunks::<LANES>();
        for chunk in chunks {
            for lane in 0..LANES {
                sums[lane] += term(chunk[lane]);
            }
        }
        for (sum, &x) in sums.iter_mut().zip(rest) {
            *sum += term(x);
        }
    }
    (0..4).map(|i| (sums[i] + sums[i + 4]) + (sums[i + 8] + sums[i + 12])).sum()
}

/// The mean and the variance of all entries pooled, each row counted by its positive weight.
pub fn pooled_moments(matrix: &Matrix, weights: &[f64], run: &Run) -> Result<(f64, f64)> {
    let (width, cycles) = (matrix.columns as f64, matrix.stored() as f64);
    let height = matrix.rows.div_ceil(FEWEST_TASKS).clamp(1, TASK_ROWS);
    // The weight, mean and squared deviations of each task's rows.
    let mut parts = vec![[0.0; 3]; matrix.rows.div_ceil(height)];
    let summarise = |(task, part): (usize, &mut [f64; 3])| {
        let mut buffer = RowBuffer::default();
        let rows = task * height..matrix.rows.min((task + 1) * height);
        let weights = &weights[rows.clone()];
        in_blocks(matrix, rows, |block, own, places| {
            vectorized!(|_| for (i, &weight) in own.zip(&weights[places]) {
                if weight > 0.0 {
                    let row = block.row(i, &mut buffer);
                    let mean = sum_nonzero(row, |x| x) / width;
                    let zeros = width - row.values.iter().filter(|&&x| x != 0.0).count() as f64;
                    let squares =
                        sum_nonzero(row, |x| (x - mean) * (x - mean)) + zeros * mean * mean;
                    *part = merge(*part, [weight, mean, weight * squares / width]);
                }
            })
        });
        run.check()
    };
    run.execute(cycles, || for_each(cycles, parts.iter_mut().enumerate(), summarise))?;
    let [weight, mean, squares] =
        parts.into_iter().filter(|part| part[0] > 0.0).fold([0.0; 3], merge);
    Ok((mean, squares / weight))
}

/// How far a square dense matrix is from its transpose, relative to the size of each pair of
/// entries and of their diagonal ones. Also gives the worst row and column. Infinite if an entry is
/// not finite.
pub fn asymmetry(matrix: &Matrix, run: &Run) -> Result<(f64, usize, usize)> {
    match matrix.values {
        Values::Single(values) => asymmetry_of(&values, matrix.rows, run),
        Values::Double(values) => asymmetry_of(&values, matrix.rows, run),
    }
}

fn asymmetry_of<T: Real>(values: &[T], side: usize, run: &Run) -> Result<(f64, usize, usize)> {
    /// The side of the squares that are compared: two fit in the first-level cache.
    const TILE: usize = 48;
    let roots = Vec::from_iter(values.iter().step_by(side + 1).map(|x| x.wide().abs().sqrt()));
    // With a zero diagonal, the rounding error of a value near zero must not count as large.
    let mean = |row: usize| {
        values[row * side..][..side].iter().map(|x| x.wide().abs() / side as f64).sum::<f64>()
    };
    let floor = mean(0).min(mean(side - 1)).max(f64::MIN_POSITIVE);
    let distance = |a: T, b: T, scale: f64| {
        let (a, b) = (a.wide(), b.wide());
        let distance = (a - b).abs() / (a.abs() + b.abs() + scale + floor);
        if distance >= 0.0 { distance } else { f64::INFINITY }
    };
    let strip = |rows: std::ops::Range<usize>| {
        let (mut worst, mut mirror) = ((0.0, 0, 0), vec![T::default(); TILE * TILE]);
        for first in (rows.start..side).step_by(TILE) {
            let width = TILE.min(side - first);
            let line = |j: usize| &values[(first + j) * side + rows.start..];
            transpose((width, rows.len()), line, &mut mirror, |i| i * TILE);
            vectorized!(|_| for (i, mirror) in rows.clone().zip(mirror.chunks(TILE)) {
                let own =
                    values[i * side + first..][..width].iter().zip(mirror).zip(&roots[first..]);
                let distances = own.map(|((&a, &b), root)| distance(a, b, root * roots[i]));
                if distances.clone().fold(false, |any, found| any | (found > worst.0)) {
                    let (j, most) =
                        distances.enumerate().fold((0, 0.0), |a, b| if b.1 > a.1 { b } else { a });
                    worst = (most, i, first + j);
                }
            });
        }
        run.check().map(|()| worst)
    };
    let cycles = values.len() as f64;
    let strips = run.execute(cycles, || map(cycles, spans(side, TILE), strip))?;
    Ok(strips.into_iter().fold((0.0, 0, 0), |a, b| if b.0 > a.0 { b } else { a }))
}

/// The pairwise update of Chan, Golub and LeVeque, which a large offset does not upset.
#[inline(always)]
fn merge(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    let (share, step) = (b[0] / (a[0] + b[0]), b[1] - a[1]);
    [a[0] + b[0], a[1] + step * share, a[2] + b[2] + a[0] * share * step * step]
}
