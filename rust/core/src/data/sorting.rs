//! Puts each compressed row's entries in column order, which scikit-learn's vectorisers do not.

use oxsvm_plugin::{Matrix, RowBuffer};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{Real, spans, vectorized};

use crate::Result;
use crate::runtime::{Run, map, task_rows};

/// Up to this many entries, counting the smaller ones in vectors beats a comparison sort.
const MOST_COUNTED: usize = 256;

/// Whether some row of a sparse `matrix` has a column twice.
pub fn has_repeats(matrix: &Matrix) -> bool {
    let (mut last_row, mut buffer) = (zeros::<u32>(matrix.columns), RowBuffer::default());
    (1..=matrix.rows as u32).any(|row| {
        let columns = matrix.row(row as usize - 1, &mut buffer).indices.unwrap_or_default();
        let repeats = |&column: &u32| std::mem::replace(&mut last_row[column as usize], row) == row;
        columns.iter().any(repeats)
    })
}

/// Writes the sorted entries of a sparse `matrix`. Returns false if a row has a column twice.
pub fn sort_rows<T: Real>(
    matrix: &Matrix,
    mut indices: &mut [i32],
    mut values: &mut [T],
    run: &Run,
) -> Result<bool> {
    let cycles = 30.0 * values.len() as f64;
    run.execute(cycles, move || {
        let tasks = spans(matrix.rows, task_rows(matrix.rows, 1, 1024)).map(|rows| {
            let count = ..matrix.span(rows.end - 1).end - matrix.span(rows.start).start;
            (rows, indices.split_off_mut(count).zip(values.split_off_mut(count)))
        });
        let distinct = map(cycles, tasks, |(rows, out)| {
            let (indices, values) = out.expect("there is room for every entry");
            let (mut buffer, mut keys, mut start) = (RowBuffer::default(), Vec::new(), 0);
            let distinct = vectorized!(|_| {
                let mut distinct = true;
                for row in rows {
                    let row = matrix.row(row, &mut buffer);
                    let columns = bytemuck::cast_slice(row.indices.unwrap_or_default());
                    distinct &= order(columns, &mut keys);
                    for (place, &key) in (start..).zip(&keys) {
                        let from = key as u32 as usize;
                        (indices[place], values[place]) = (columns[from], T::of(row.values[from]));
                    }
                    start += columns.len();
                }
                distinct
            });
            run.check().map(|()| distinct)
        })?;
        Ok(!distinct.contains(&false))
    })
}

/// Lists the entries by increasing column, each in the low half of a key. Returns whether the
/// columns are distinct.
#[inline(always)]
fn order(columns: &[i32], keys: &mut Vec<u64>) -> bool {
    let count = columns.len();
    keys.clear();
    if count > MOST_COUNTED {
        keys.extend((0..).zip(columns).map(|(from, &column)| (column as u64) << 32 | from));
        keys.sort_unstable();
        return keys.windows(2).all(|pair| pair[0] >> 32 != pair[1] >> 32);
    }
    keys.resize(count, 0);
    let mut total = 0;
    for (first, some) in (0..).step_by(16).zip(columns.chunks(16)) {
        let (mut own, mut ranks) = ([0; 16], [0i32; 16]);
        own[..some.len()].copy_from_slice(some);
        for &other in columns {
            (0..16).for_each(|lane| ranks[lane] += i32::from(other < own[lane]));
        }
        for (from, &rank) in (first..).zip(&ranks[..some.len()]) {
            keys[rank as usize] = from;
            total += rank as usize;
        }
    }
    2 * total == count * count.saturating_sub(1)
}
