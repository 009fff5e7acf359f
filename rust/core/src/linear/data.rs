//! The training matrix: borrowed if it can be, otherwise copied once into a form that suits.
//!
//! Columns that share a huge offset are nearly parallel to each other and to the intercept, which
//! costs a solver most of its digits. A free intercept absorbs their centre. Otherwise a
//! reflection, which leaves the L2 penalty unchanged, turns their centre onto one axis, and all
//! that remains is a badly scaled column. The L1 penalty has [its own way](super::l1::offsets).

use std::collections::HashMap;

use oxsvm_plugin::{Layout, Matrix, Row, RowBuffer};
use oxsvm_simd::{Aligned, SparseRows, spans, vectorized};

use super::{Design, Intercept};
use crate::Result;
use crate::data::copies::{OwnedRows, in_blocks};
use crate::plan::linear::stores_sparse;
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
    /// Its rows, unless they are borrowed.
    rows: Option<OwnedRows>,
    /// The columns of those, unless they are the caller's.
    columns: Option<Columns>,
}

/// The plain columns in order, then the offset ones.
struct Columns {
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

impl<'a> Data<'a> {
    /// `round` says that the penalty is L2, which a reflection preserves.
    pub fn new(matrix: Matrix<'a>, intercept: Intercept, round: bool, run: &Run) -> Result<Self> {
        let free = intercept == Intercept::Scaled(f64::INFINITY);
        let (offsets, density) =
            offsets_and_density(&matrix, if round { OFFSET } else { L1_OFFSET });
        let density = match matrix.is_sparse() {
            true => matrix.stored() as f64 / (matrix.rows as f64 * matrix.columns as f64),
            false => density,
        };
        let sparse = stores_sparse(density, matrix.columns, matrix.is_sparse());
        let used = matrix.few_used_columns();
        if offsets.is_empty() && used.is_none() {
            let rows = match (matrix.layout, sparse) {
                (Layout::Sparse { .. }, true) | (Layout::RowMajor, false) => None,
                (_, true) => Some(OwnedRows::compressed(&matrix, run)?),
                (_, false) => Some(OwnedRows::dense(&matrix, run)?),
            };
            return Ok(Self { matrix, intercept, rows, columns: None });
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
        let columns = Columns { plain, offset, centre, reflection, has_origin };
        let rows = columns.convert(&matrix, sparse, run)?;
        Ok(Self { matrix, intercept, rows: Some(rows), columns: Some(columns) })
    }

    pub fn origin(&self) -> Option<Origin<'_>> {
        let own = self.columns.as_ref().filter(|own| own.has_origin)?;
        Some(Origin { row: self.matrix.rows as u32, centre: &own.centre })
    }

    pub fn design<'b>(&'b self, rows: &'b [u32]) -> Design<'b> {
        let width = self.columns.as_ref().map_or(self.matrix.columns, Columns::width);
        let matrix = self.rows.as_ref().map_or(self.matrix, |own| own.as_matrix(width));
        let intercept = match self.columns {
            Some(Columns { reflection: Some(_), .. }) => Intercept::None,
            Some(Columns { has_origin: true, .. }) => Intercept::Scaled(f64::INFINITY),
            _ => self.intercept,
        };
        Design::new(matrix, rows, intercept)
    }

    /// The reverse of [`Self::restore`], unless columns were centred.
    pub fn adopt(&self, weight: impl Fn(usize) -> f64) -> Option<Vec<f64>> {
        let Some(own) = &self.columns else {
            return Some((0..=self.matrix.columns).map(weight).collect());
        };
        let columns = own.plain.iter().map(|&column| column as usize).chain([self.matrix.columns]);
        own.offset.is_empty().then(|| columns.map(weight).collect())
    }

    /// Calls `set(column, weight)` in the caller's terms, last for the intercept, which counts as
    /// the column after the others. `weights` is one output's, on the design.
    pub fn restore(&self, weights: &[f64], mut set: impl FnMut(usize, f64)) {
        let Some(own) = &self.columns else {
            return weights.iter().enumerate().for_each(|(column, &weight)| set(column, weight));
        };
        let (plain, rest) = weights.split_at(own.plain.len());
        let (mut block, mut intercept) =
            (rest[..own.centre.len()].to_vec(), rest[own.centre.len()]);
        own.reflection.iter().for_each(|(normal, _)| reflect(&mut block, normal));
        let terms = block.iter().zip(&own.centre).map(|(w, c)| w * c);
        match own.reflection.is_some() || own.has_origin {
            true => intercept = terms.skip(own.offset.len()).sum(),
            false => intercept -= terms.sum::<f64>(),
        }
        let columns = own.plain.iter().zip(plain).chain(own.offset.iter().zip(&block));
        columns.for_each(|(&column, &weight)| set(column as usize, weight));
        set(self.matrix.columns, intercept);
    }
}

impl Columns {
    fn width(&self) -> usize {
        self.plain.len() + self.centre.len()
    }

    fn convert(&self, matrix: &Matrix, sparse: bool, run: &Run) -> Result<OwnedRows> {
        let (width, count) = (self.width(), matrix.rows + usize::from(self.has_origin));
        let (mut compressed, mut dense) =
            (SparseRows::default(), Aligned::zeroed(if sparse { 0 } else { count * width }));
        let mut push = |row: usize, entries: &[(usize, f64)]| match sparse {
            true => {
                compressed.reserve(entries.len());
                compressed.features.extend(entries.iter().map(|entry| entry.0 as u32));
                compressed.values.extend(entries.iter().map(|entry| entry.1));
                compressed.end_row();
            }
            false => entries.iter().for_each(|&(j, x)| dense[row * width + j] = x),
        };
        let (mut buffer, mut entries) = (RowBuffer::default(), Vec::new());
        for rows in spans(matrix.rows, 256) {
            in_blocks(matrix, rows.clone(), |block, own, places| {
                for (i, place) in own.zip(places) {
                    self.convert_row(block.row(i, &mut buffer), matrix.columns, &mut entries);
                    push(rows.start + place, &entries);
                }
            });
            run.check()?;
        }
        if self.has_origin {
            let origin = (self.plain.len()..).zip(self.centre.iter().map(|c| -c));
            push(matrix.rows, &Vec::from_iter(origin));
        }
        Ok(if sparse { OwnedRows::Sparse(compressed) } else { OwnedRows::Double(dense) })
    }

    /// Replaces `entries` with those of a `row` that has so many `columns`.
    fn convert_row(&self, row: Row, columns: usize, entries: &mut Vec<(usize, f64)>) {
        let mut block = vec![0.0; self.centre.len()];
        (0..self.offset.len()).for_each(|k| block[k] = -self.centre[k]);
        entries.clear();
        vectorized!(|_| row.for_each_nonzero(|column, x| {
            match self.offset.binary_search(&(column as u32)) {
                Ok(k) => block[k] += x,
                Err(before) if self.plain.len() + self.offset.len() == columns => {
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
        entries.extend((self.plain.len()..).zip(block));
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
