//! Copies of a matrix in another storage. A pandas frame lies by columns, and the solvers read rows.

use std::ops::Range;

use oxsvm_plugin::{Layout, Matrix, RowBuffer, Values};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{Aligned, Real, SparseRows, prefetch, spans, transpose, vectorized};

use super::rows::as_matrix;
use crate::Result;
use crate::runtime::{Run, for_each, map};

/// A block of rows has about this many entries, to stay in the second-level cache, and takes whole
/// cache lines from each column.
const BLOCK_ENTRIES: usize = 1 << 15;
const LEAST_HEIGHT: usize = 24;
/// Columns that are transposed while the next are fetched.
const STRIP: usize = 16;
/// Blocks in a task.
const TASK_BLOCKS: usize = 4;

pub enum OwnedRows {
    Single(Aligned<f32>),
    Double(Aligned<f64>),
    Sparse(SparseRows<f64>),
}

impl OwnedRows {
    /// Row-major, in the type of `matrix`.
    pub fn dense(matrix: &Matrix, run: &Run) -> Result<Self> {
        Ok(match matrix.values {
            Values::Single(own) => Self::Single(by_blocks(matrix, run, |rows, out| {
                write_rows(matrix, &own, rows, out)
            })?),
            Values::Double(own) => Self::Double(by_blocks(matrix, run, |rows, out| {
                write_rows(matrix, &own, rows, out)
            })?),
        })
    }

    /// A row-major `matrix` in single precision, unless it is so already.
    pub fn single(matrix: &Matrix, run: &Run) -> Result<Option<Self>> {
        let Values::Double(values) = matrix.values else { return Ok(None) };
        let copy = by_blocks(matrix, run, |rows, out| {
            let own = &values[rows.start * matrix.columns..];
            vectorized!(|_| out.iter_mut().zip(own).for_each(|(out, &x)| *out = x as f32));
        })?;
        Ok(Some(Self::Single(copy)))
    }

    /// The nonzeros of a dense `matrix`.
    pub fn compressed(matrix: &Matrix, run: &Run) -> Result<Self> {
        let tasks = spans(matrix.rows, TASK_BLOCKS * block_height(matrix));
        let parts = map(matrix.stored() as f64, tasks, |rows| {
            let (mut part, mut buffer) = (SparseRows::default(), RowBuffer::default());
            let (mut columns, mut values) = (vec![0; matrix.columns], vec![0.0; matrix.columns]);
            in_blocks(matrix, rows, |block, own, _| {
                vectorized!(|_| for row in own {
                    let mut count = 0;
                    block.row(row, &mut buffer).for_each_nonzero(
                        #[inline(always)]
                        |column, x| {
                            (columns[count], values[count]) = (column as u32, x);
                            count += 1;
                        },
                    );
                    part.push_row(&columns[..count], values[..count].iter().copied());
                })
            });
            run.check().map(|()| part)
        })?;
        let mut all = SparseRows::default();
        all.append(parts.iter());
        Ok(Self::Sparse(all))
    }

    pub fn as_matrix(&self, columns: usize) -> Matrix<'_> {
        match self {
            Self::Single(values) => row_major(values, columns),
            Self::Double(values) => row_major(values, columns),
            Self::Sparse(own) => as_matrix(own, columns),
        }
    }
}

/// Reads `rows` of `matrix` where each lies in one piece. `visit` gets a matrix, some of its rows,
/// and their places among `rows`.
pub fn in_blocks(
    matrix: &Matrix,
    rows: Range<usize>,
    mut visit: impl FnMut(&Matrix, Range<usize>, Range<usize>),
) {
    type Visit<'a> = &'a mut dyn FnMut(&Matrix, Range<usize>, Range<usize>);
    fn transposed<T: Real>(matrix: &Matrix, values: &[T], rows: Range<usize>, visit: Visit) {
        let height = block_height(matrix).min(rows.len()).max(1);
        let mut buffer = zeros(height * matrix.columns);
        for places in spans(rows.len(), height) {
            let block = &mut buffer[..places.len() * matrix.columns];
            write_rows(matrix, values, rows.start + places.start..rows.start + places.end, block);
            visit(&row_major(block, matrix.columns), 0..places.len(), places);
        }
    }
    match (matrix.layout, matrix.values) {
        (Layout::ColumnMajor, Values::Single(own)) => transposed(matrix, &own, rows, &mut visit),
        (Layout::ColumnMajor, Values::Double(own)) => transposed(matrix, &own, rows, &mut visit),
        _ => visit(matrix, rows.clone(), 0..rows.len()),
    }
}

/// The dense rows that `write` makes of each block of `matrix`.
fn by_blocks<T: Real>(
    matrix: &Matrix,
    run: &Run,
    write: impl Fn(Range<usize>, &mut [T]) + Sync,
) -> Result<Aligned<T>> {
    let (mut copy, height) =
        (Aligned::zeroed(matrix.rows * matrix.columns), TASK_BLOCKS * block_height(matrix));
    let tasks = spans(matrix.rows, height).zip(copy.chunks_mut(height * matrix.columns));
    for_each(matrix.stored() as f64, tasks, |(rows, out)| {
        write(rows, out);
        run.check()
    })?;
    Ok(copy)
}

fn block_height(matrix: &Matrix) -> usize {
    (BLOCK_ENTRIES / matrix.columns.max(1)).max(1).next_multiple_of(LEAST_HEIGHT)
}

fn row_major<T: Real>(values: &[T], columns: usize) -> Matrix<'_> {
    let rows = values.len() / columns;
    let values = match T::SINGLE {
        true => Values::Single(bytemuck::cast_slice(values).into()),
        false => Values::Double(bytemuck::cast_slice(values).into()),
    };
    Matrix { rows, columns, values, layout: Layout::RowMajor }
}

/// Writes `rows` of a matrix with these `values` to `out`, which holds zeros if it is sparse.
fn write_rows<T: Real>(matrix: &Matrix, values: &[T], rows: Range<usize>, out: &mut [T]) {
    let (width, mut buffer) = (matrix.columns, RowBuffer::default());
    let Layout::ColumnMajor = matrix.layout else {
        return rows.zip(out.chunks_mut(width)).for_each(|(row, out)| {
            matrix.row(row, &mut buffer).for_each(|column, x| out[column] = T::of(x))
        });
    };
    let column = |j: usize| &values[j * matrix.rows..][rows.clone()];
    for strip in spans(width, STRIP) {
        (strip.end..width.min(strip.end + STRIP)).for_each(|later| prefetch(column(later)));
        let line = |j| column(strip.start + j);
        transpose((strip.len(), rows.len()), line, out, |row| row * width + strip.start);
    }
}
