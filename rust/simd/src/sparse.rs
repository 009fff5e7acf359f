//! The tile for sparse vectors: rows against a panel of columns that is [scattered](crate::scatter).

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::headroom::{reserve, zeros};
use crate::scatter::{Block, for_each_block};
use crate::{Aligned, Offsets, Real, lanes, load, splat, vectorized};

/// Vectors in a line: enough independent totals to keep the arithmetic units busy. With many
/// features the lines are half as long, so that the table stays in the second-level cache.
const LONG_LINE: usize = 8;
const SHORT_LINE: usize = 4;
pub const MANY_FEATURES: usize = 1500;
/// Rows in a tile: few, to leave the first-level cache to the table.
const HEIGHT: usize = 24;

/// Increasing features, and their nonzero values.
pub type Entries<'a, T> = (&'a [u32], &'a [T]);

/// `a` less `b`, at each feature that either has.
pub fn differences<T: Real>(a: Entries<T>, b: Entries<T>) -> impl Iterator<Item = f64> {
    let (mut i, mut j) = (0, 0);
    std::iter::from_fn(move || {
        let feature = a.0.get(i).into_iter().chain(b.0.get(j)).min()?;
        let take = |own: Entries<T>, at: &mut usize| {
            let has = own.0.get(*at) == Some(feature);
            *at += usize::from(has);
            if has { own.1[*at - 1].wide() } else { 0.0 }
        };
        Some(take(a, &mut i) - take(b, &mut j))
    })
}

/// Compressed rows.
pub struct SparseRows<T> {
    pub features: Vec<u32>,
    pub values: Vec<T>,
    starts: Vec<usize>,
}

impl<T> Default for SparseRows<T> {
    fn default() -> Self {
        Self { features: Vec::new(), values: Vec::new(), starts: vec![0] }
    }
}

impl<T> SparseRows<T> {
    /// Makes room for a row of so many entries.
    pub fn reserve(&mut self, entries: usize) {
        reserve(&mut self.features, entries);
        reserve(&mut self.values, entries);
        reserve(&mut self.starts, 1);
    }

    pub fn push_row(&mut self, features: &[u32], values: impl IntoIterator<Item = T>) {
        self.reserve(features.len());
        self.features.extend_from_slice(features);
        self.values.extend(values);
        self.end_row();
    }

    /// Adds all the rows of `parts`.
    pub fn append<'a>(&mut self, parts: impl Iterator<Item = &'a Self> + Clone)
    where
        T: Copy + 'a,
    {
        self.reserve(parts.clone().map(|part| part.values.len()).sum());
        for part in parts {
            reserve(&mut self.starts, part.count());
            self.starts.extend(part.starts[1..].iter().map(|start| start + self.values.len()));
            self.features.extend_from_slice(&part.features);
            self.values.extend_from_slice(&part.values);
        }
    }

    /// Makes a row of the entries pushed since the last one.
    pub fn end_row(&mut self) {
        self.starts.push(self.values.len());
    }

    pub fn clear(&mut self) {
        self.features.clear();
        self.values.clear();
        self.starts.truncate(1);
    }

    /// Where each row starts, and the last one ends.
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }

    /// The values, the features and the starts.
    pub fn into_parts(self) -> (Vec<T>, Vec<u32>, Vec<usize>) {
        (self.values, self.features, self.starts)
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Entries<'_, T> {
        let span = self.starts[row]..self.starts[row + 1];
        (&self.features[span.clone()], &self.values[span])
    }
}

/// One step of a fold over two vectors. For sparse ones, it must leave `total` as it is if one entry
/// is zero.
pub trait Step {
    fn step<S: Simd, V: SimdFloat<S>>(total: V, row_entry: V, column_entry: V) -> V;
}

/// The dot product.
pub struct Multiply;

impl Step for Multiply {
    #[inline(always)]
    fn step<S: Simd, V: SimdFloat<S>>(total: V, a: V, b: V) -> V {
        a.mul_add(b, total)
    }
}

/// Columns in a panel, which is also the stride of each tile.
pub fn sparse_span<T: Real>(features: usize) -> usize {
    let vectors = if features < MANY_FEATURES { LONG_LINE } else { SHORT_LINE };
    vectorized!(|simd| vectors * lanes::<T, _>(simd))
}

/// Takes the totals for a range of rows and a range of columns.
pub type SparseSink<'a, T, E> =
    &'a mut dyn FnMut(Range<usize>, Range<usize>, &mut [T]) -> Result<(), E>;

/// Folds `F` along each pair of a row and a column, whose features are below `features`.
/// Each total starts from the sum of their `offsets`; the columns' must be padded to whole panels.
/// No total depends on which other rows or columns are there.
pub fn fold_sparse<'a, T: Real, F: Step, E>(
    rows: &[Entries<T>],
    (count, column): (usize, impl Fn(usize) -> Entries<'a, T>),
    features: usize,
    offsets: Offsets<T>,
    sink: SparseSink<T, E>,
) -> Result<(), E> {
    let stride = sparse_span::<T>(features);
    let mut totals = Aligned::zeroed(HEIGHT.min(rows.len()) * stride);
    let work = |Block { rows: span, columns, holds_row, line_of, table }: Block<T>| {
        vectorized!(|simd| for (r, out) in span.clone().zip(totals.chunks_exact_mut(stride)) {
            let start = offsets.map(|(own, other)| (own[r], &other[columns.start..]));
            if holds_row {
                for (total, j) in out.iter_mut().zip(columns.clone()) {
                    let start = offsets.map_or(T::default(), |(own, other)| other[j] + own[r]);
                    *total = fold_one::<T, F, _>(simd, start, column(j), line_of, table);
                }
            } else if features < MANY_FEATURES {
                fold_panel::<T, F, _, LONG_LINE>(simd, start, rows[r], line_of, table, out)
            } else {
                fold_panel::<T, F, _, SHORT_LINE>(simd, start, rows[r], line_of, table, out)
            }
        });
        sink(span, columns, &mut totals)
    };
    let left = (rows.len(), |i: usize| listed(rows[i]));
    for_each_block(left, (count, |j| listed(column(j))), features, (HEIGHT, stride), work)
}

fn listed<T: Copy>((features, values): Entries<'_, T>) -> (&[u32], impl Iterator<Item = T>) {
    (features, values.iter().copied())
}

#[inline(always)]
fn fold_panel<T: Real, F: Step, S: Simd, const N: usize>(
    simd: S,
    start: Option<(T, &[T])>,
    row: Entries<T>,
    line_of: &[u32],
    table: &[T],
    out: &mut [T],
) {
    let n = lanes::<T, S>(simd);
    let mut totals = [splat(simd, T::default()); N];
    if let Some((own, theirs)) = start {
        let theirs = &theirs[..N * n];
        for i in 0..N {
            totals[i] = load(simd, &theirs[i * n..]) + own;
        }
    }
    for (&feature, &value) in row.0.iter().zip(row.1) {
        let start = line_of[feature as usize] as usize * N * n;
        let line = &table[start..start + N * n];
        for i in 0..N {
            totals[i] = F::step(totals[i], splat(simd, value), load(simd, &line[i * n..]));
        }
    }
    let out = &mut out[..N * n];
    for i in 0..N {
        totals[i].store_slice(&mut out[i * n..][..n]);
    }
}

/// A column against a scattered row: the steps of [`fold_panel`] in the same order, so the same bits.
#[inline(always)]
fn fold_one<T: Real, F: Step, S: Simd>(
    simd: S,
    start: T,
    column: Entries<T>,
    line_of: &[u32],
    table: &[T],
) -> T {
    let mut total = splat(simd, start);
    for (&feature, &value) in column.0.iter().zip(column.1) {
        total = F::step(
            total,
            splat(simd, table[line_of[feature as usize] as usize]),
            splat(simd, value),
        );
    }
    total[0]
}

impl SparseRows<f64> {
    /// So many rows, from entries that come by column. `entries` is called twice, and gives each
    /// one's row, feature and value.
    pub fn transposed(
        count: usize,
        mut entries: impl FnMut(&mut dyn FnMut(usize, u32, f64)),
    ) -> Self {
        let mut starts = zeros::<usize>(count + 2);
        entries(&mut |row, _, _| starts[row + 2] += 1);
        (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let (mut features, mut values) = (zeros(starts[count + 1]), zeros(starts[count + 1]));
        entries(&mut |row, feature, value| {
            (features[starts[row + 1]], values[starts[row + 1]]) = (feature, value);
            starts[row + 1] += 1;
        });
        starts.pop();
        Self { features, values, starts }
    }
    /// Writes the fold of `F` for each of `rows` and each of `other`'s `columns`, row by row.
    pub fn fill<T: Real, F: Step>(
        &self,
        rows: &[u32],
        other: &Self,
        columns: &[u32],
        features: usize,
        out: &mut [T],
    ) {
        let (left, right) = (self.select::<T>(rows), other.select::<T>(columns));
        let rows: Vec<Entries<T>> = (0..rows.len()).map(|row| left.get(row)).collect();
        let stride = sparse_span::<T>(features);
        let Ok(()) = fold_sparse::<T, F, std::convert::Infallible>(
            &rows,
            (columns.len(), |j| right.get(j)),
            features,
            None,
            &mut |rows, span, totals| {
                for (row, totals) in rows.zip(totals.chunks(stride)) {
                    out[row * columns.len()..][span.clone()].copy_from_slice(&totals[..span.len()]);
                }
                Ok(())
            },
        );
    }

    fn select<T: Real>(&self, rows: &[u32]) -> SparseRows<T> {
        let mut selected = SparseRows::default();
        for &row in rows {
            let (features, values) = self.get(row as usize);
            // A value too small for `T` must not become a stored zero.
            let convert = |&x: &f64| {
                T::of(if T::SINGLE && x.abs() < 1e-37 { 1e-37f64.copysign(x) } else { x })
            };
            selected.push_row(features, values.iter().map(convert));
        }
        selected
    }
}
