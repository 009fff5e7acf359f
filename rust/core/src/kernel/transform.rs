//! The feature transform, which gives samples the form that tiles read: shifted, scaled, and dense or sparse.
//!
//! The form follows the values, never the container. A dense array of mostly zeros gets the sparse
//! tile, and the same values give the same bits from any storage.

use oxsvm_plugin::{Matrix, Row, RowBuffer};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{Aligned, Real, SparseRows, dot, vectorized};

use super::Formula;
use crate::Result;
use crate::plan::tile::RowShape;
use crate::plan::{Forced, Tile};
use crate::runtime::{each, for_each};

/// Entries that a task converts, at most.
const TASK_ENTRIES: usize = 1 << 18;

pub(super) struct Transform {
    pub formula: Formula,
    /// Quantised rows may turn out to need the dense one.
    pub tile: Tile,
    /// The columns of a converted row.
    pub width: usize,
    /// The cost of a dot product, in dense entries.
    pub entries: f64,
    /// The one nonzero value of sparse rows that seem to be sets, such as one-hot codes.
    pub indicator: Option<f64>,
    centre: Vec<f64>,
    /// The columns in which the centre is not zero.
    shifted: Vec<u32>,
    /// The original column of each converted one, if they differ.
    pub kept: Option<Vec<u32>>,
}

/// Converted rows, each with minus half its squared norm.
#[derive(Default)]
pub(super) struct Rows<T> {
    dense: Aligned<T>,
    width: usize,
    /// Empty if the rows are dense.
    pub sparse: SparseRows<T>,
    pub norms: Vec<T>,
    /// Whether each sparse row holds nothing but the transform's indicator. Empty if it has none.
    pub sets: Vec<bool>,
}

impl<T> Rows<T> {
    #[inline(always)]
    pub fn get(&self, row: usize) -> Row<'_, T> {
        if self.sparse.count() == 0 {
            return Row { indices: None, values: &self.dense[row * self.width..][..self.width] };
        }
        let (indices, values) = self.sparse.get(row);
        Row { indices: Some(indices), values }
    }
}

impl Transform {
    pub fn new(formula: Formula, matrix: &Matrix, forced: &Forced) -> Self {
        let kept = matrix.few_used_columns();
        let width = kept.as_ref().map_or(matrix.columns, Vec::len);
        let centre = vec![0.0; width];
        let mut transform = Self {
            formula,
            tile: Tile::Sparse,
            width,
            entries: 0.0,
            indicator: None,
            centre,
            shifted: vec![],
            kept,
        };
        let count = ((matrix.rows / 16).clamp(7, 63) | 1).min(matrix.rows);
        let sample: Vec<u32> =
            (0..count).map(|i| ((2 * i + 1) * matrix.rows / (2 * count)) as u32).collect();
        let optional = if formula.allows_shift() {
            transform.centre_on_medians(matrix, &sample)
        } else {
            vec![]
        };
        let mut rows = Rows::<f32>::default();
        transform.convert_sparse(matrix, &sample, &mut rows);
        let indicator = sole_value(matrix, &sample);
        let shape = RowShape {
            columns: width,
            nonzeros: rows.sparse.values.len() as f64 / count.max(1) as f64,
            has_one_value: indicator.is_some(),
            is_hypersparse: transform.kept.is_some(),
        };
        (transform.tile, transform.entries) = Tile::for_rows(&shape, forced);
        transform.indicator = indicator.filter(|_| transform.tile == Tile::Sets);
        if transform.tile.is_sparse() {
            optional.into_iter().for_each(|column| transform.centre[column as usize] = 0.0);
            transform.shifted.retain(|&column| transform.centre[column as usize] != 0.0);
        }
        transform
    }

    /// The median ignores outliers, and turns a column with one usual value, such as a
    /// standardised indicator, back into a sparse one. Returns the columns that neither need
    /// the shift, since they often hold zero, nor gain by it.
    fn centre_on_medians(&mut self, matrix: &Matrix, sample: &[u32]) -> Vec<u32> {
        let mut buffer = RowBuffer::default();
        let mut visit_sample = |transform: &Self, visit: &mut dyn FnMut(usize, usize, f64)| {
            for (i, &row) in sample.iter().enumerate() {
                matrix.row(row as usize, &mut buffer).for_each(|column, x| {
                    if let Some(column) = transform.renumber(column).filter(|_| x != 0.0) {
                        visit(i, column, x);
                    }
                });
            }
        };
        let mut counts = vec![0u32; self.width];
        visit_sample(self, &mut |_, column, _| counts[column] += 1);
        let mostly_set = |&column: &u32| 2 * counts[column as usize] as usize > sample.len();
        let candidates: Vec<u32> = (0..self.width as u32).filter(mostly_set).collect();
        counts.fill(u32::MAX);
        (0..).zip(&candidates).for_each(|(slot, &column)| counts[column as usize] = slot);
        let mut values = zeros::<f64>(candidates.len() * sample.len());
        visit_sample(self, &mut |i, column, x| {
            if counts[column] != u32::MAX {
                values[counts[column] as usize * sample.len() + i] = x;
            }
        });
        let mut optional = Vec::new();
        for (&column, values) in candidates.iter().zip(values.chunks_mut(sample.len().max(1))) {
            let median = *values.select_nth_unstable_by(sample.len() / 2, f64::total_cmp).1;
            let count = |wanted: f64| values.iter().filter(|&&x| x == wanted).count();
            optional.extend((count(0.0) > count(median)).then_some(column));
            self.centre[column as usize] = median;
        }
        self.shifted = candidates;
        optional
    }

    #[inline(always)]
    pub fn renumber(&self, column: usize) -> Option<usize> {
        self.kept.as_ref().map_or(Some(column), |kept| kept.binary_search(&(column as u32)).ok())
    }

    pub fn centre(&self) -> &[f64] {
        &self.centre
    }

    /// Replaces `out` with the converted `rows` of `matrix`.
    pub fn convert<T: Real>(&self, matrix: &Matrix, rows: &[u32], out: &mut Rows<T>) -> Result<()> {
        if self.tile.is_sparse() {
            let entries = matrix.stored() as f64 / matrix.rows.max(1) as f64;
            let height = (TASK_ENTRIES / 4 / (1 + entries as usize)).max(1);
            let mut parts = Vec::from_iter(rows.chunks(height).skip(1).map(|_| Rows::default()));
            let cycles = 4.0 * entries * (parts.len() * height) as f64;
            let outs = std::iter::once(&mut *out).chain(&mut parts);
            let tasks = rows.chunks(height).chain(rows.is_empty().then_some(rows)).zip(outs);
            each(cycles, tasks, |(rows, out)| self.convert_sparse(matrix, rows, out));
            out.sparse.append(parts.iter().map(|part| &part.sparse));
            for Rows { norms, sets, .. } in parts {
                out.norms.extend(norms);
                out.sets.extend(sets);
            }
            return Ok(());
        }
        let width = self.width;
        if out.dense.len() < rows.len() * width {
            out.dense = Aligned::zeroed(rows.len() * width);
        }
        out.width = width;
        out.norms.resize(rows.len(), T::default());
        let height = (TASK_ENTRIES / width.max(1)).clamp(1, 256);
        let tasks = rows
            .chunks(height)
            .zip(out.dense.chunks_mut(height * width).zip(out.norms.chunks_mut(height)));
        for_each((rows.len() * width) as f64 / 4.0, tasks, |(rows, (lines, norms))| {
            let (mut buffer, scale) = (RowBuffer::default(), self.formula.scale());
            vectorized!(|simd| for (i, line) in
                lines.chunks_exact_mut(width).take(rows.len()).enumerate()
            {
                let row = matrix.row(rows[i] as usize, &mut buffer);
                if row.indices.is_some() {
                    line.iter_mut()
                        .zip(&self.centre)
                        .for_each(|(out, c)| *out = T::of((0.0 - c) * scale));
                    row.for_each(|j, x| line[j] = T::of((x - self.centre[j]) * scale));
                } else {
                    for ((out, x), c) in line.iter_mut().zip(row.values).zip(&self.centre) {
                        *out = T::of((x - c) * scale);
                    }
                }
                norms[i] = dot(simd, line, line) * T::of(-0.5);
            });
            Ok(())
        })
    }

    fn convert_sparse<T: Real>(&self, matrix: &Matrix, rows: &[u32], out: &mut Rows<T>) {
        let (mut buffer, scale) = (RowBuffer::default(), self.formula.scale());
        let Rows { sparse: out, norms, sets, .. } = out;
        out.clear();
        norms.clear();
        sets.clear();
        let (mut indices, mut values) = (Vec::new(), Vec::new());
        for &row in rows {
            let row = matrix.row(row as usize, &mut buffer);
            indices.resize(indices.len().max(row.values.len() + self.shifted.len()), 0);
            values.resize(indices.len(), 0.0);
            let mut count = 0;
            let unseen = self.shift_entries(
                row,
                #[inline(always)]
                |column, x| {
                    // Written first and kept only if nonzero, so that no branch depends on the
                    // data.
                    (indices[count], values[count]) = (column as u32, x);
                    count += usize::from(x != 0.0);
                },
            );
            let start = out.values.len();
            out.push_row(&indices[..count], values[..count].iter().map(|x| T::of(x * scale)));
            let mut squares = [0.0; 4];
            let add = |(sum, x): (&mut f64, &T)| *sum += x.wide() * x.wide();
            out.values[start..]
                .chunks(4)
                .for_each(|four| squares.iter_mut().zip(four).for_each(add));
            let square: f64 = squares.iter().sum();
            norms.push(T::of(-0.5 * (square + unseen * scale * scale)));
            // The centre is then 0 or the indicator, so a product of two entries is always its
            // square.
            sets.extend(self.indicator.map(|only| {
                row.values.iter().fold(true, |all, &x| all & ((x == 0.0) | (x == only)))
            }));
        }
    }

    /// Visits the entries of `row` less the centre, in column order. Returns the sum of squares of
    /// those in columns that the transform lacks.
    #[inline(always)]
    fn shift_entries(&self, row: Row, mut visit: impl FnMut(usize, f64)) -> f64 {
        let mut unseen = 0.0;
        if self.kept.is_none() && self.shifted.is_empty() {
            row.for_each(visit);
        } else if self.kept.is_none() && row.indices.is_none() {
            row.values.iter().zip(&self.centre).enumerate().for_each(|(j, (x, c))| visit(j, x - c));
        } else {
            let mut shifted = self.shifted.iter().map(|&column| column as usize).peekable();
            row.for_each(
                #[inline(always)]
                |column, x| {
                    let Some(column) = self.renumber(column) else {
                        unseen += x * x;
                        return;
                    };
                    while let Some(absent) = shifted.next_if(|&other| other <= column) {
                        if absent < column {
                            visit(absent, -self.centre[absent]);
                        }
                    }
                    visit(column, x - self.centre[column]);
                },
            );
            shifted.for_each(|absent| visit(absent, -self.centre[absent]));
        }
        unseen
    }
}

/// The nonzero value in `rows`, if they have just one.
fn sole_value(matrix: &Matrix, rows: &[u32]) -> Option<f64> {
    let (mut buffer, mut sole) = (RowBuffer::default(), None);
    for &row in rows {
        let mut values = matrix.row(row as usize, &mut buffer).values.iter().filter(|&&x| x != 0.0);
        values.all(|&x| *sole.get_or_insert(x) == x).then_some(())?;
    }
    sole
}
