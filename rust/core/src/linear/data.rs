//! The training matrix: borrowed if it can be, otherwise copied once into a form that suits.
//!
//! Columns that share a huge offset are nearly parallel to each other and to the intercept, which
//! costs a solver most of its digits. A free intercept absorbs their centre. Otherwise a
//! reflection, which leaves the L2 penalty unchanged, turns their centre onto one axis, and all
//! that remains is a badly scaled column. The L1 penalty has [its own way](super::l1::offsets).

use std::collections::HashMap;

use oxsvm_plugin::{Layout, Matrix, RowBuffer};
use oxsvm_simd::headroom::zeros;
use oxsvm_simd::{SparseRows, vectorized};

use super::{Design, Intercept};
use crate::Result;
use crate::data::rows::as_matrix;
use crate::plan::linear::compresses;
use crate::runtime::Run;

/// A column is offset if its values differ by less than this share of their size.
const OFFSET: f64 = 1e-3;
/// The same for the L1 penalty, whose coordinate descent suffers sooner from parallel columns.
const L1_OFFSET: f64 = 0.05;
const SAMPLE_ROWS: usize = 31;

pub struct Data<'a> {
    matrix: Matrix<'a>,
    /// As the caller asked for it.
    intercept: Intercept,
    copy: Option<Copy>,
}

/// The plain columns in order, then the offset ones.
struct Copy {
    rows: Rows,
    plain: Vec<u32>,
    offset: Vec<u32>,
    /// The offset columns' centre. A penalised intercept's value follows.
    centre: Vec<f64>,
    /// The unit normal of the mirror, and where the centre lands on the first offset axis.
    reflection: Option<(Vec<f64>, f64)>,
    /// Whether a last row stands for the origin.
    has_origin: bool,
}

/// The row at the uncentred origin, and the centre of the last columns.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub row: u32,
    pub centre: &'a [f64],
}

enum Rows {
    Dense(Vec<f64>),
    Sparse(SparseRows<f64>),
}

impl<'a> Data<'a> {
    /// `round` says that the penalty is L2, which a reflection preserves.
    pub fn new(matrix: Matrix<'a>, intercept: Intercept, round: bool, run: &Run) -> Result<Self> {
        let free = intercept == Intercept::Scaled(f64::INFINITY);
        let (offsets, density) =
            offsets_and_density(&matrix, if round { OFFSET } else { L1_OFFSET });
        let compress = compresses(density, matrix.columns);
        let used = matrix.few_used_columns();
        let misfit =
            matches!(matrix.layout, Layout::ColumnMajor) || (compress && !matrix.is_sparse());
        if offsets.is_empty() && used.is_none() && !misfit {
            return Ok(Self { matrix, intercept, copy: None });
        }
        let (offset, mut centre): (Vec<u32>, Vec<f64>) = offsets.into_iter().unzip();
        let mut plain = used.unwrap_or_else(|| (0..matrix.columns as u32).collect());
        plain.retain(|column| offset.binary_search(column).is_err());
        let tied = !free && !offset.is_empty();
        if let (true, Intercept::Scaled(value)) = (tied, intercept) {
            centre.push(value);
        }
        let (reflection, has_origin) =
            ((tied && round).then(|| mirror_for(&centre)), tied && !round);
        let count = matrix.rows + usize::from(has_origin);
        let rows = match compress || matrix.is_sparse() {
            true => Rows::Sparse(SparseRows::default()),
            false => Rows::Dense(zeros(count * (plain.len() + centre.len()))),
        };
        let mut copy = Copy { rows, plain, offset, centre, reflection, has_origin };
        copy.fill(&matrix, run)?;
        Ok(Self { matrix, intercept, copy: Some(copy) })
    }

    pub fn origin(&self) -> Option<Origin<'_>> {
        let copy = self.copy.as_ref().filter(|copy| copy.has_origin)?;
        Some(Origin { row: self.matrix.rows as u32, centre: &copy.centre })
    }

    pub fn design<'b>(&'b self, rows: &'b [u32]) -> Design<'b> {
        let Some(copy) = &self.copy else { return Design::new(self.matrix, rows, self.intercept) };
        let count = self.matrix.rows + usize::from(copy.has_origin);
        let columns = copy.plain.len() + copy.centre.len();
        let matrix = match &copy.rows {
            Rows::Dense(values) => Matrix::dense(values, count, columns),
            Rows::Sparse(rows) => as_matrix(rows, columns),
        };
        let intercept = match copy.reflection {
            Some(_) => Intercept::None,
            None if copy.has_origin => Intercept::Scaled(f64::INFINITY),
            None => self.intercept,
        };
        Design::new(matrix, rows, intercept)
    }

    /// The reverse of [`Self::restore`], unless columns were centred.
    pub fn adopt(&self, weight: impl Fn(usize) -> f64) -> Option<Vec<f64>> {
        let Some(copy) = &self.copy else {
            return Some((0..=self.matrix.columns).map(weight).collect());
        };
        let columns = copy.plain.iter().map(|&column| column as usize).chain([self.matrix.columns]);
        copy.offset.is_empty().then(|| columns.map(weight).collect())
    }

    /// Calls `set(column, weight)` in the caller's terms, last for the intercept, which counts as
    /// the column after the others. `weights` is one output's, on the design.
    pub fn restore(&self, weights: &[f64], mut set: impl FnMut(usize, f64)) {
        let Some(copy) = &self.copy else {
            return weights.iter().enumerate().for_each(|(column, &weight)| set(column, weight));
        };
        let (plain, rest) = weights.split_at(copy.plain.len());
        let (mut block, mut intercept) =
            (rest[..copy.centre.len()].to_vec(), rest[copy.centre.len()]);
        copy.reflection.iter().for_each(|(normal, _)| reflect(&mut block, normal));
        let terms = block.iter().zip(&copy.centre).map(|(w, c)| w * c);
        match copy.reflection.is_some() || copy.has_origin {
            true => intercept = terms.skip(copy.offset.len()).sum(),
            false => intercept -= terms.sum::<f64>(),
        }
        let columns = copy.plain.iter().zip(plain).chain(copy.offset.iter().zip(&block));
        columns.for_each(|(&column, &weight)| set(column as usize, weight));
        set(self.matrix.columns, intercept);
    }
}

impl Rows {
    fn push(&mut self, row: usize, width: usize, entries: &[(usize, f64)]) {
        match self {
            Self::Dense(values) => entries.iter().for_each(|&(j, x)| values[row * width + j] = x),
            Self::Sparse(rows) => {
                rows.reserve(entries.len());
                rows.features.extend(entries.iter().map(|entry| entry.0 as u32));
                rows.values.extend(entries.iter().map(|entry| entry.1));
                rows.end_row();
            }
        }
    }
}

impl Copy {
    fn fill(&mut self, matrix: &Matrix, run: &Run) -> Result<()> {
        let (mut buffer, mut block) = (RowBuffer::default(), self.centre.clone());
        let (plain, width) = (self.plain.len(), self.plain.len() + self.centre.len());
        let mut entries = Vec::new();
        for i in 0..matrix.rows {
            entries.clear();
            block.fill(0.0);
            (0..self.offset.len()).for_each(|k| block[k] = -self.centre[k]);
            vectorized!(|_| matrix.row(i, &mut buffer).for_each_nonzero(|column, x| {
                match self.offset.binary_search(&(column as u32)) {
                    Ok(k) => block[k] += x,
                    Err(before) if plain + self.offset.len() == matrix.columns => {
                        entries.push((column - before, x))
                    }
                    Err(_) => entries
                        .push((self.plain.partition_point(|&other| (other as usize) < column), x)),
                }
            }));
            if let Some((normal, landing)) = &self.reflection {
                reflect(&mut block, normal);
                block[0] += landing;
            }
            entries.extend((plain..).zip(block.iter().copied()));
            self.rows.push(i, width, &entries);
            if i % 256 == 0 {
                run.check()?;
            }
        }
        if self.has_origin {
            let entries = Vec::from_iter((plain..).zip(self.centre.iter().map(|c| -c)));
            self.rows.push(matrix.rows, width, &entries);
        }
        Ok(())
    }
}

/// From a sample of rows: each offset column with one of its values, and the share of nonzeros.
fn offsets_and_density(matrix: &Matrix, share: f64) -> (Vec<(u32, f64)>, f64) {
    let (count, mut buffer) = (SAMPLE_ROWS.min(matrix.rows), RowBuffer::default());
    // Each candidate's column, first value, and greatest distance from that.
    let (mut candidates, mut nonzeros): (Vec<(u32, f64, f64)>, usize) = (Vec::new(), 0);
    for i in 0..count {
        let row = matrix.row(i * matrix.rows / count, &mut buffer);
        nonzeros += row.values.iter().filter(|&&x| x != 0.0).count();
        if i == 0 {
            row.for_each(|column, x| candidates.push((column as u32, x, 0.0)));
        }
        let indices = row.indices.filter(|_| !candidates.is_empty()).unwrap_or_default();
        let positions = HashMap::<u32, usize>::from_iter(indices.iter().copied().zip(0..));
        candidates.retain_mut(|(column, first, range)| {
            let position =
                row.indices.map_or(Some(*column as usize), |_| positions.get(column).copied());
            *range = range.max((position.map_or(0.0, |at| row.values[at]) - *first).abs());
            *range < share * first.abs()
        });
    }
    candidates.sort_unstable_by_key(|candidate| candidate.0);
    // A constant of ordinary size does no harm.
    candidates.retain(|&(_, first, range)| range > 0.0 || first.abs() > 1.0 / OFFSET);
    (
        candidates.into_iter().map(|(column, first, _)| (column, first)).collect(),
        nonzeros as f64 / (count * matrix.columns) as f64,
    )
}

/// Householder's mirror for `centre`, and the first coordinate of its image. The others are zero.
fn mirror_for(centre: &[f64]) -> (Vec<f64>, f64) {
    let length = |vector: &[f64]| vector.iter().fold(0.0, |sum: f64, &x| sum.hypot(x));
    let (landing, mut normal) = (-length(centre).copysign(centre[0]), centre.to_vec());
    normal[0] -= landing;
    let size = length(&normal);
    (normal.into_iter().map(|x| x / size).collect(), landing)
}

fn reflect(vector: &mut [f64], normal: &[f64]) {
    let overlap: f64 = vector.iter().zip(normal).map(|(a, b)| a * b).sum();
    vector.iter_mut().zip(normal).for_each(|(x, n)| *x -= 2.0 * overlap * n);
}
