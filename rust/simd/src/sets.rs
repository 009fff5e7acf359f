//! The tile for sets of features. It counts in bytes, so a vector holds four or eight times as
//! many columns as in [`fold_sparse`](crate::fold_sparse).

use std::iter::repeat;

use crate::sparse::SparseSink;
use crate::spread::{FEW_ROWS, with_spread};
use crate::{Aligned, Offsets, Real, vectorized};

/// Columns in a panel, which is also the stride of each tile.
pub const SET_SPAN: usize = 128;
/// No column may have more features than a byte can count.
pub const LARGEST_SET: usize = u8::MAX as usize;
/// Rows in a tile: few, to leave the first-level cache to the table.
const HEIGHT: usize = 12;

/// For each pair of a row and a column: the sum of their `offsets`, and `unit` for each feature
/// that they share. The rest is as for [`fold_sparse`](crate::fold_sparse).
pub fn count_shared<'a, T: Real, E>(
    rows: &[&[u32]],
    (count, column): (usize, impl Fn(usize) -> &'a [u32]),
    (features, unit): (usize, T),
    offsets: Offsets<T>,
    sink: SparseSink<T, E>,
) -> Result<(), E> {
    let panels = (0..count).step_by(SET_SPAN).map(|start| start..count.min(start + SET_SPAN));
    let mut totals = Aligned::zeroed(HEIGHT.min(rows.len()) * SET_SPAN);
    let start = |row: usize, first: usize| offsets.map(|(own, other)| (own[row], &other[first..]));
    if rows.len() <= FEW_ROWS {
        return rows.iter().enumerate().try_for_each(|(i, &row)| {
            with_spread([(row, repeat(1u8))].into_iter(), (features, 1), |line_of, _| {
                panels.clone().try_for_each(|panel| {
                    let mut counts = [0; SET_SPAN];
                    for (count, j) in counts.iter_mut().zip(panel.clone()) {
                        *count = column(j).iter().map(|&f| u8::from(line_of[f as usize] > 0)).sum();
                    }
                    widen(&counts, unit, start(i, panel.start), &mut totals);
                    sink(i..i + 1, panel, &mut totals)
                })
            })
        });
    }
    let mut counts = [[0; SET_SPAN]; HEIGHT];
    for panel in panels {
        let columns = panel.clone().map(|j| (column(j), repeat(1u8)));
        with_spread(columns, (features, SET_SPAN), |line_of, table| {
            let lines = table.as_chunks::<SET_SPAN>().0;
            (0..rows.len()).step_by(HEIGHT).try_for_each(|first| {
                let span = first..rows.len().min(first + HEIGHT);
                vectorized!(|_| for (row, out) in rows[span.clone()].iter().zip(&mut counts) {
                    let mut sums = [0u8; SET_SPAN];
                    for &feature in *row {
                        let line = &lines[line_of[feature as usize] as usize];
                        (0..SET_SPAN).for_each(|j| sums[j] += line[j]);
                    }
                    *out = sums;
                });
                let lines = span.clone().zip(&counts).zip(totals.chunks_exact_mut(SET_SPAN));
                vectorized!(|_| for ((r, counts), out) in lines {
                    widen(counts, unit, start(r, panel.start), out);
                });
                sink(span, panel.clone(), &mut totals)
            })
        })?;
    }
    Ok(())
}

#[inline(always)]
fn widen<T: Real>(counts: &[u8; SET_SPAN], unit: T, start: Option<(T, &[T])>, out: &mut [T]) {
    let products = counts.iter().map(|&count| T::of(count.into()) * unit);
    match start {
        Some((own, others)) => {
            for ((out, product), &other) in out.iter_mut().zip(products).zip(&others[..SET_SPAN]) {
                *out = product + (own + other);
            }
        }
        None => out.iter_mut().zip(products).for_each(|(out, product)| *out = product),
    }
}
