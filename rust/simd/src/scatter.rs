//! Scatters a few sparse vectors into a table, with one line for each feature that any of them uses.
//! Another vector then meets them all in one step on a line for each of its entries.

use std::cell::Cell;
use std::ops::Range;

use bytemuck::Pod;

use crate::{Aligned, spans};

/// With this few rows, scattering each row is cheaper than scattering the columns.
const FEW_ROWS: usize = 3;

/// All zeros between uses. Line 0 stays zero, and stands for every absent feature.
#[derive(Default)]
struct Buffers {
    line_of: Vec<u32>,
    table: Aligned<f64>,
}

thread_local! {
    /// Zeroing fresh ones would cost more than a small job.
    static BUFFERS: Cell<Buffers> = Cell::default();
}

/// Some rows and a panel of columns, with one side scattered.
pub struct Block<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Whether the table holds the one row, in lines of one entry, and not the columns.
    pub holds_row: bool,
    /// By feature.
    pub line_of: &'a [u32],
    pub table: &'a [T],
}

/// Has every row meet every column, in tiles of up to `height` by `width`. Each side is a count,
/// and a way to each vector's features and values.
pub fn for_each_block<'a, T: Pod, R: Iterator<Item = T>, C: Iterator<Item = T>, E>(
    (rows, row): (usize, impl Fn(usize) -> (&'a [u32], R)),
    (columns, column): (usize, impl Fn(usize) -> (&'a [u32], C)),
    features: usize,
    (height, width): (usize, usize),
    mut work: impl FnMut(Block<T>) -> Result<(), E>,
) -> Result<(), E> {
    if rows <= FEW_ROWS {
        return spans(rows, 1).try_for_each(|rows| {
            with_scattered(rows.clone().map(&row), (features, 1), |line_of, table| {
                spans(columns, width).try_for_each(|columns| {
                    work(Block { rows: rows.clone(), columns, holds_row: true, line_of, table })
                })
            })
        });
    }
    spans(columns, width).try_for_each(|columns| {
        with_scattered(columns.clone().map(&column), (features, width), |line_of, table| {
            spans(rows, height).try_for_each(|rows| {
                work(Block { rows, columns: columns.clone(), holds_row: false, line_of, table })
            })
        })
    })
}

/// Calls `work` with each feature's line, and the table of `vectors` in lines of `width`.
/// Each vector is its features, which are below `features`, and their values.
fn with_scattered<'a, T: Pod, R>(
    vectors: impl Iterator<Item = (&'a [u32], impl Iterator<Item = T>)> + Clone,
    (features, width): (usize, usize),
    work: impl FnOnce(&[u32], &[T]) -> R,
) -> R {
    let mut buffers = BUFFERS.take();
    if buffers.line_of.len() < features {
        buffers.line_of = crate::headroom::zeros(features);
    }
    let entries: usize = vectors.clone().map(|vector| vector.0.len()).sum();
    let bytes = (entries.min(features) + 1) * width * size_of::<T>();
    let table: &mut [T] = bytemuck::cast_slice_mut(buffers.table.scratch(bytes.div_ceil(8)));
    let (line_of, mut lines) = (&mut buffers.line_of[..features], 0);
    // With few features each gets a line beforehand, and no entry waits for the one before it.
    let few = 2 * features <= entries;
    if few {
        line_of.iter_mut().zip(1..).for_each(|(line, number)| *line = number);
        lines = features as u32;
    }
    for (lane, (features, values)) in vectors.clone().enumerate() {
        let entries = features.iter().zip(values);
        if few {
            entries
                .for_each(|(&feature, value)| table[(feature as usize + 1) * width + lane] = value);
            continue;
        }
        for (&feature, value) in entries {
            let line = &mut line_of[feature as usize];
            let fresh = u32::from(*line == 0);
            lines += fresh;
            *line += fresh * lines;
            table[*line as usize * width + lane] = value;
        }
    }
    let result = work(line_of, table);
    table[..(lines as usize + 1) * width].fill(T::zeroed());
    if features < 16 * entries {
        line_of.fill(0);
    } else {
        vectors.flat_map(|vector| vector.0).for_each(|&feature| line_of[feature as usize] = 0);
    }
    BUFFERS.set(buffers);
    result
}
