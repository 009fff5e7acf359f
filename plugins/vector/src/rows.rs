//! A data set, stored densely or without its zeros as the reference set's values suit.

use std::ops::Range;
use std::sync::OnceLock;

use oxsvm_plugin::{Matrix, RowBuffer, Samples, checkpoint};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{
    LARGEST_SET, Panels, Real, SET_SPAN, SparseRows, Step, count_shared, spans, vectorized,
};

/// Rows with a larger share of nonzeros go to the dense tile.
const DENSE_SHARE: f64 = 0.3;
/// Rows that show that share, and where the centre is.
const PROBES: usize = 31;
/// Rows in a dense tile.
const HEIGHT: usize = 48;

/// What a kernel needs of its rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Non-negative, and always sparse.
    Histograms,
    NonNegative,
    /// Rows of 0 and 1 are also packed as bits, if counting those is faster.
    Bits,
    UnitLength,
    /// Only differences matter, so dense rows are centred to keep their digits.
    Centred,
}

#[derive(Default)]
pub struct Rows {
    /// Empty if the rows are dense.
    pub sparse: SparseRows<f64>,
    dense: Option<Dense>,
    /// Words for each row in turn, or none.
    bits: Vec<u64>,
    /// Whether the rows are sparse, of 0 and 1, and small enough to count in bytes.
    are_sets: bool,
    /// Each row's sum of sizes and of squares, over all its columns.
    pub masses: Vec<f64>,
    pub squares: Vec<f64>,
    pub width: usize,
    /// The original of each column, if the reference set uses few of very many.
    kept: Option<Vec<u32>>,
    centre: Vec<f64>,
}

struct Dense {
    double: Vec<f64>,
    single: OnceLock<Vec<f32>>,
}

impl Rows {
    pub fn new(samples: Samples, reference: Option<&Self>, form: Form) -> Result<Self, String> {
        let matrix = samples.vectors()?;
        let mut rows = match reference {
            Some(reference) => Self { width: reference.width, ..Self::default() },
            None => Self::measure(&matrix, form),
        };
        let Self { kept, centre, .. } = reference.unwrap_or(&rows);
        let (kept, centre, width) = (kept.clone(), centre.clone(), rows.width);
        let (mut buffer, mut dense) =
            (RowBuffer::default(), zeros::<f64>(matrix.rows * centre.len()));
        let mut is_binary = form == Form::Bits;
        for i in 0..matrix.rows {
            let row = matrix.row(i, &mut buffer);
            if matches!(form, Form::Histograms | Form::NonNegative)
                && let Some(at) = row.values.iter().position(|&x| x < 0.0)
            {
                let (column, x) =
                    (row.indices.map_or(at, |indices| indices[at] as usize), row.values[at]);
                return Err(format!(
                    "histograms cannot be negative, but row {i}, column {column} is {x}"
                ));
            }
            let scale = if form == Form::UnitLength { inverse_length(row.values) } else { 1.0 };
            let (mut mass, mut square, line) =
                (0.0, 0.0, &mut dense[i * centre.len()..][..centre.len()]);
            rows.sparse.reserve(if line.is_empty() { row.values.len() } else { 0 });
            vectorized!(|_| row.for_each_nonzero(|column, x| {
                let x = scale * x;
                (mass, square, is_binary) =
                    (mass + x.abs(), square + x * x, is_binary & (x == 1.0));
                match kept.as_ref().map_or(Ok(column), |kept| kept.binary_search(&(column as u32)))
                {
                    Ok(column) if line.is_empty() => {
                        rows.sparse.features.push(column as u32);
                        rows.sparse.values.push(x);
                    }
                    Ok(column) => line[column] = x,
                    Err(_) => {}
                }
            }));
            line.iter_mut().zip(&centre).for_each(|(x, centre)| *x -= centre);
            rows.sparse.end_row();
            rows.masses.push(mass);
            rows.squares.push(square);
            checkpoint();
        }
        rows.dense = (!centre.is_empty()).then(|| Dense { double: dense, single: OnceLock::new() });
        let is_small = |row| rows.sparse.get(row).0.len() <= LARGEST_SET;
        rows.are_sets = is_binary && !rows.is_dense() && (0..matrix.rows).all(is_small);
        // A word is counted in about the time that the sparse tile takes for three entries, and the
        // tile for sets for twelve.
        let entries = (width.div_ceil(64) * if rows.are_sets { 12 } else { 3 }) as f64;
        let counts = reference.map_or(entries < rows.entries(), |own| !own.bits.is_empty());
        if is_binary && counts {
            rows.pack_bits();
        }
        Ok(rows)
    }

    /// With no rows yet. The centre is empty if they are to be sparse.
    fn measure(matrix: &Matrix, form: Form) -> Self {
        let (kept, mut buffer) = (matrix.few_used_columns(), RowBuffer::default());
        let width = kept.as_ref().map_or(matrix.columns, Vec::len);
        let probes = Vec::from_iter((0..matrix.rows).step_by(matrix.rows.div_ceil(PROBES).max(1)));
        let count =
            |&i: &usize| matrix.row(i, &mut buffer).values.iter().filter(|&&x| x != 0.0).count();
        let share =
            probes.iter().map(count).sum::<usize>() as f64 / (probes.len() * matrix.columns) as f64;
        let is_dense = form != Form::Histograms && kept.is_none() && share > DENSE_SHARE;
        let mut centre = vec![0.0; if is_dense { width } else { 0 }];
        if is_dense && form == Form::Centred {
            let mut columns = zeros::<f64>(width * probes.len());
            for (k, &i) in probes.iter().enumerate() {
                matrix.row(i, &mut buffer).for_each(|j, x| columns[j * probes.len() + k] = x);
            }
            for (centre, values) in centre.iter_mut().zip(columns.chunks_mut(probes.len())) {
                *centre = *values.select_nth_unstable_by(probes.len() / 2, f64::total_cmp).1;
            }
        }
        Self { kept, width, centre, ..Self::default() }
    }

    fn pack_bits(&mut self) {
        let words = self.width.div_ceil(64);
        let mut bits = zeros::<u64>(words * self.masses.len());
        for (row, bits) in bits.chunks_mut(words).enumerate() {
            self.for_each(row, |j, x| bits[j / 64] |= u64::from(x != 0.0) << (j % 64));
        }
        self.bits = bits;
    }

    /// Visits a row's stored entries.
    pub fn for_each(&self, row: usize, mut visit: impl FnMut(usize, f64)) {
        let (columns, values) = self.sparse.get(row);
        columns.iter().zip(values).for_each(|(&j, &x)| visit(j as usize, x));
        let dense =
            self.dense.iter().flat_map(|dense| &dense.double[row * self.width..][..self.width]);
        dense.enumerate().for_each(|(j, &x)| visit(j, x));
    }

    /// 1 over the weighted mean of Σ `term(entry, its column's mean)`, or 1 if the rows are all alike.
    pub fn inverse_mean_distance(&self, weights: &[f64], term: fn(f64, f64) -> f64) -> f64 {
        let total: f64 = weights.iter().sum();
        let visit_all = |visit: &mut dyn FnMut(usize, f64, f64)| {
            for (row, weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                self.for_each(row, |j, x| visit(j, x, weight / total));
            }
        };
        // Each column's mean, and the share of rows that do not store it.
        let (mut means, mut empty, mut distance) =
            (vec![0.0; self.width], vec![1.0; self.width], 0.0);
        visit_all(&mut |j, x, share| {
            (means[j], empty[j]) = (means[j] + share * x, empty[j] - share)
        });
        visit_all(&mut |j, x, share| distance += share * term(x, means[j]));
        distance += means.iter().zip(empty).map(|(mean, share)| mean.abs() * share).sum::<f64>();
        if distance > 1e-12 * means.iter().map(|mean| mean.abs()).sum::<f64>() {
            1.0 / distance
        } else {
            1.0
        }
    }

    pub fn is_dense(&self) -> bool {
        self.dense.is_some()
    }

    /// The mean number that are stored in a row.
    pub fn entries(&self) -> f64 {
        let sparse = self.sparse.values.len() as f64 / self.masses.len().max(1) as f64;
        if self.is_dense() { self.width as f64 } else { sparse }
    }

    /// Cycles for a sum whose step takes so many vector `operations`.
    pub fn cost(&self, operations: f64) -> f64 {
        match self.bits.is_empty() {
            true if self.are_sets => 0.04 * self.entries(),
            true => self.entries() * operations * if self.is_dense() { 0.05 } else { 0.12 },
            false => 0.4 * self.width.div_ceil(64) as f64,
        }
    }

    fn lines<T: Real>(&self, rows: &[u32]) -> Option<Vec<&[T]>> {
        let Dense { double, single } = self.dense.as_ref()?;
        let narrow = || {
            let mut values = zeros::<f32>(double.len());
            values.iter_mut().zip(double).for_each(|(out, &x)| *out = x as f32);
            values
        };
        let values: &[T] = if T::SINGLE {
            bytemuck::cast_slice(single.get_or_init(narrow))
        } else {
            bytemuck::cast_slice(double)
        };
        Some(rows.iter().map(|&row| &values[row as usize * self.width..][..self.width]).collect())
    }
}

/// Without overflow. Zero for a row of zeros.
fn inverse_length(values: &[f64]) -> f64 {
    let largest = values.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
    let length = largest * values.iter().map(|x| (x / largest).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 { length.recip().min(f64::MAX) } else { 0.0 }
}

/// Some rows of `a` against some columns of `b`, which is its reference set or itself.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub a: &'a Rows,
    pub rows: &'a [u32],
    pub b: &'a Rows,
    pub columns: &'a [u32],
}

impl Block<'_> {
    /// Writes the fold of `F` for each pair, row by row.
    pub fn fold<T: Real, F: Step>(self, out: &mut [T]) {
        let Self { a, rows, b, columns } = self;
        let Some((left, right)) = a.lines::<T>(rows).zip(b.lines::<T>(columns)) else {
            return a.sparse.fill::<T, F>(rows, &b.sparse, columns, b.width, out);
        };
        let (mut panels, stride) =
            (Panels::zeroed(right.len(), b.width), right.len().next_multiple_of(32));
        panels.set(0, &right);
        let mut totals = vec![T::default(); HEIGHT.min(left.len()) * stride];
        for span in spans(left.len(), HEIGHT) {
            panels.fold::<F>(&left[span.clone()], 0..right.len(), None, &mut totals, stride);
            for (row, totals) in span.zip(totals.chunks(stride.max(1))) {
                out[row * right.len()..][..right.len()].copy_from_slice(&totals[..right.len()]);
            }
        }
    }

    /// Writes `finish(the ones that a pair shares, the ones that its rows have)`, if both data sets
    /// are stored for counting. Counts are exact in `T`.
    #[inline(always)]
    pub fn count_shared<T: Real>(self, out: &mut [T], finish: impl Fn(T, T) -> T) -> bool {
        let (Self { a, rows, b, columns }, words) = (self, self.b.width.div_ceil(64));
        let has_bits = !a.bits.is_empty() && !b.bits.is_empty();
        if !(has_bits || (a.are_sets && b.are_sets)) {
            return false;
        }
        let others = Vec::from_iter(columns.iter().map(|&j| T::of(b.squares[j as usize])));
        let mut write = |lines: Range<usize>, span: Range<usize>, counts: &mut [T], stride| {
            vectorized!(|_| for (i, counts) in lines.zip(counts.chunks(stride)) {
                let own = T::of(a.squares[rows[i] as usize]);
                let out = out[i * columns.len()..][span.clone()].iter_mut();
                for (out, (&count, &other)) in out.zip(counts.iter().zip(&others[span.clone()])) {
                    *out = finish(count, own + other);
                }
            });
        };
        if !has_bits {
            let left = Vec::from_iter(rows.iter().map(|&row| a.sparse.get(row as usize).0));
            let right = (columns.len(), |j: usize| b.sparse.get(columns[j] as usize).0);
            let mut sink = |lines, span, counts: &mut [T]| {
                write(lines, span, counts, SET_SPAN);
                Ok::<(), !>(())
            };
            let Ok(()) = count_shared(&left, right, (b.width, T::of(1.0)), None, &mut sink);
            return true;
        }
        let mut counts = vec![T::default(); columns.len()];
        for (i, &row) in rows.iter().enumerate() {
            let own = &a.bits[row as usize * words..][..words];
            vectorized!(|_| for (&column, out) in columns.iter().zip(&mut counts) {
                let pairs = own.iter().zip(&b.bits[column as usize * words..][..words]);
                *out =
                    T::of(pairs.map(|(x, y)| u64::from((x & y).count_ones())).sum::<u64>() as f64);
            });
            write(i..i + 1, 0..columns.len(), &mut counts, columns.len().max(1));
        }
        true
    }

    /// Replaces each value with `finish(value, the sum of its row's and its column's size)`.
    #[inline(always)]
    pub fn finish<T: Real>(
        self,
        size: fn(&Rows) -> &[f64],
        out: &mut [T],
        finish: impl Fn(f64, f64) -> f64,
    ) {
        let others =
            Vec::from_iter(self.columns.iter().map(|&column| size(self.b)[column as usize]));
        vectorized!(|_| for (line, &row) in out.chunks_mut(others.len().max(1)).zip(self.rows) {
            let own = size(self.a)[row as usize];
            for (value, other) in line.iter_mut().zip(&others) {
                *value = T::of(finish(value.wide(), own + other));
            }
        });
    }
}
