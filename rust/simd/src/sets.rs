//! The tile for sets of features. It counts in bytes, so a vector holds four or eight times as
//! many columns as in [`fold_sparse`](crate::fold_sparse).

use std::iter::repeat;

use crate::scatter::{Block, for_each_block};
use crate::sparse::SparseSink;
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
    let mut totals = Aligned::zeroed(HEIGHT.min(rows.len()) * SET_SPAN);
    let mut counts = [[0; SET_SPAN]; HEIGHT];
    let work = |Block { rows: span, columns, holds_row, line_of, table }: Block<u8>| {
        if holds_row {
            for (count, j) in counts[0].iter_mut().zip(columns.clone()) {
                *count = column(j).iter().map(|&f| u8::from(line_of[f as usize] > 0)).sum();
            }
        } else {
            let lines = table.as_chunks::<SET_SPAN>().0;
            vectorized!(|_| for (row, out) in rows[span.clone()].iter().zip(&mut counts) {
                let mut sums = [0u8; SET_SPAN];
                for &feature in *row {
                    let line = &lines[line_of[feature as usize] as usize];
                    (0..SET_SPAN).for_each(|j| sums[j] += line[j]);
                }
                *out = sums;
            });
        }
        let lines = span.clone().zip(&counts).zip(totals.as_chunks_mut::<SET_SPAN>().0);
        vectorized!(|_| for ((r, counts), out) in lines {
            let start = offsets.map(|(own, other)| (own[r], &other[columns.start..]));
            widen(counts, unit, start, out);
        });
        sink(span, columns, &mut totals)
    };
    let left = (rows.len(), |i: usize| (rows[i], repeat(1u8)));
    for_each_block(left, (count, |j| (column(j), repeat(1u8))), features, (HEIGHT, SET_SPAN), work)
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
