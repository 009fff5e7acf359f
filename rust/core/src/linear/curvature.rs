//! The Newton direction: by a Cholesky factor if there are few weights, else by conjugate gradients.

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::{Accum, MatMut, MatRef, Par};
use oxsvm_plugin::RowBuffer;
use oxsvm_simd::vectorized;

use super::design::{Design, add_to, part_rows};
use super::loss::Bend;
use super::rows::{add_row, dot_row};
use crate::Result;
use crate::cholesky::Cholesky;
use crate::face::MOST_FREE;
use crate::run::{Run, map};

/// Dense rows in one matrix product.
const BLOCK: usize = 256;

/// The columns that a Hessian is over, in order. The intercept comes after them.
pub struct Selection<'a> {
    pub columns: &'a [u32],
    /// Each column's index among them, or `u32::MAX`.
    pub index_of: &'a [u32],
}

/// Cycles for one row's outer product.
pub fn outer_cost(design: &Design) -> f64 {
    30.0 + design.entries().powi(2) * if design.matrix.is_sparse() { 0.8 } else { 0.08 }
}

/// Σ value * x xᵀ over `bends`, with the bias last in x. Entry (i, j ≥ i) is at `i * size + j`.
pub fn outer_products(
    design: &Design,
    bends: &[Bend],
    selection: Option<&Selection>,
    run: &Run,
) -> Result<Vec<f64>> {
    let size = selection.map_or(design.width(), |selection| selection.columns.len()) + 1;
    let cycles = bends.len() as f64 * outer_cost(design);
    let parts = map(cycles, bends.chunks(part_rows(bends.len(), cycles, size * size)), |bends| {
        let (mut sums, mut scratch) = (vec![0.0; size * size], Vec::new());
        for bends in bends.chunks(BLOCK) {
            match design.matrix.is_sparse() {
                true => add_sparse(design, bends, selection, size, &mut sums),
                false => add_dense(design, bends, selection, size, &mut sums, &mut scratch),
            }
            run.check()?;
        }
        Ok(sums)
    })?;
    let total = parts.into_iter().reduce(|mut total, part| {
        add_to(&mut total, &part);
        total
    });
    Ok(total.unwrap_or_else(|| vec![0.0; size * size]))
}

fn add_sparse(
    design: &Design,
    bends: &[Bend],
    selection: Option<&Selection>,
    size: usize,
    sums: &mut [f64],
) {
    let (mut buffer, mut entries) = (RowBuffer::default(), Vec::new());
    for bend in bends {
        entries.clear();
        design.row(bend.row as usize, &mut buffer).for_each(|column, x| {
            let index = selection.map_or(column as u32, |selection| selection.index_of[column]);
            entries.extend((index != u32::MAX).then_some((index as usize, x)));
        });
        entries.push((size - 1, design.bias()));
        for (first, &(i, x)) in entries.iter().enumerate() {
            let (line, scale) = (&mut sums[i * size..][..size], bend.value * x);
            entries[first..].iter().for_each(|&(j, y)| line[j] += scale * y);
        }
    }
}

fn add_dense(
    design: &Design,
    bends: &[Bend],
    selection: Option<&Selection>,
    size: usize,
    sums: &mut [f64],
    scratch: &mut Vec<f64>,
) {
    scratch.resize(2 * size * bends.len(), 0.0);
    let ((plain, scaled), mut buffer) =
        (scratch.split_at_mut(size * bends.len()), RowBuffer::default());
    for (bend, (plain, scaled)) in
        bends.iter().zip(plain.chunks_mut(size).zip(scaled.chunks_mut(size)))
    {
        let values = design.row(bend.row as usize, &mut buffer).values;
        match selection {
            Some(selection) => plain
                .iter_mut()
                .zip(selection.columns)
                .for_each(|(out, &j)| *out = values[j as usize]),
            None => plain[..size - 1].copy_from_slice(values),
        }
        plain[size - 1] = design.bias();
        scaled.iter_mut().zip(plain).for_each(|(out, x)| *out = bend.value * *x);
    }
    matmul(
        MatMut::from_column_major_slice_mut(sums, size, size),
        BlockStructure::TriangularLower,
        Accum::Add,
        MatRef::from_column_major_slice(scaled, size, bends.len()),
        BlockStructure::Rectangular,
        MatRef::from_row_major_slice(plain, bends.len(), size),
        BlockStructure::Rectangular,
        1.0,
        Par::Seq,
    );
}

/// The system (penalty + bends / stiffness) direction = slope. Vectors are laid out as weights are.
pub struct System<'a> {
    pub design: &'a Design<'a>,
    pub outputs: usize,
    pub bends: &'a [Bend],
    pub stiffness: f64,
    pub intercept_penalty: f64,
}

pub fn is_explicit(design: &Design, outputs: usize) -> bool {
    (design.width() + 1) * outputs <= MOST_FREE
}

/// The sum of the bends' outer products, by output and then by column, kept up to date by adding
/// only what changed.
#[derive(Default)]
pub struct Hessian {
    sums: Vec<f64>,
    bends: Vec<Bend>,
    /// The most bends that `sums` has held since it was last made afresh.
    peak: usize,
}

impl Hessian {
    fn update(&mut self, system: &System, run: &Run) -> Result<()> {
        let (side, bends) = (system.design.width() + 1, system.bends);
        let size = side * system.outputs;
        let mut changes = difference(bends, &self.bends);
        self.peak = self.peak.max(bends.len());
        // Taking most of a sum away would leave mostly its rounding error.
        if self.sums.is_empty() || changes.len() >= bends.len() || 16 * bends.len() < self.peak {
            (self.sums, self.peak, changes) = (vec![0.0; size * size], bends.len(), bends.to_vec());
        }
        self.bends = bends.to_vec();
        changes.sort_by_key(|bend| bend.outputs);
        for block in changes.chunk_by(|a, b| a.outputs == b.outputs) {
            let (a, b) = (block[0].outputs.0 as usize * side, block[0].outputs.1 as usize * side);
            for (i, line) in
                outer_products(system.design, block, None, run)?.chunks(side).enumerate()
            {
                add_to(&mut self.sums[(a + i) * size + b + i..], &line[i..]);
                if a != b {
                    (i + 1..side).for_each(|j| self.sums[(a + j) * size + b + i] += line[j]);
                }
            }
        }
        Ok(())
    }

    /// `None` if no damping makes the system positive definite, as when it has overflowed.
    pub fn solve(&mut self, system: &System, slope: &[f64], run: &Run) -> Result<Option<Vec<f64>>> {
        self.update(system, run)?;
        let (side, size, outputs) = (system.design.width() + 1, slope.len(), system.outputs);
        let penalty = |i: usize| if i % side == side - 1 { system.intercept_penalty } else { 1.0 };
        let entry = |i: usize, j: usize| {
            self.sums[i * size + j] * (1.0 / system.stiffness)
                + if i == j { penalty(i) } else { 0.0 }
        };
        Ok(Cholesky::damped(size, entry, f64::EPSILON, 5).map(|factor| {
            let mut direction: Vec<f64> =
                (0..size).map(|i| slope[i % side * outputs + i / side]).collect();
            factor.solve(&mut direction);
            (0..size).map(|i| direction[i % outputs * side + i / outputs]).collect()
        }))
    }
}

/// What must be added to the sorted `old` bends to give the sorted `new` ones.
fn difference(new: &[Bend], old: &[Bend]) -> Vec<Bend> {
    let (key, negated) = (
        |bend: &Bend| (bend.row, bend.outputs),
        |bend: &Bend| Bend { value: -bend.value, ..*bend },
    );
    let (mut changes, mut old) = (Vec::new(), old.iter().peekable());
    for bend in new {
        while let Some(gone) = old.next_if(|other| key(other) < key(bend)) {
            changes.push(negated(gone));
        }
        let value = bend.value
            - old.next_if(|other| key(other) == key(bend)).map_or(0.0, |same| same.value);
        changes.extend((value != 0.0).then_some(Bend { value, ..*bend }));
    }
    changes.extend(old.map(negated));
    changes
}

impl System<'_> {
    /// Adds to `sums` a term for each row's bends. These vectors are by output, then by column.
    fn add_terms(
        &self,
        sums: &mut [f64],
        add: impl Fn(&[Bend], &mut [f64]) + Sync,
        run: &Run,
    ) -> Result<()> {
        let (cycles, size) = (2.0 * self.bends.len() as f64 * self.design.row_cost(), sums.len());
        let parts =
            map(cycles, self.bends.chunks(part_rows(self.bends.len(), cycles, size)), |bends| {
                let mut part = vec![0.0; size];
                add(bends, &mut part);
                run.check().map(|()| part)
            })?;
        parts.iter().for_each(|part| add_to(sums, part));
        Ok(())
    }

    fn add_product(&self, bends: &[Bend], vector: &[f64], sums: &mut [f64]) {
        let (width, bias, mut buffer) =
            (self.design.width(), self.design.bias(), RowBuffer::default());
        let (mut scores, mut factors) = (vec![f64::NAN; self.outputs], vec![0.0; self.outputs]);
        vectorized!(simd => for bends in bends.chunk_by(|a, b| a.row == b.row) {
            let row = self.design.row(bends[0].row as usize, &mut buffer);
            let used = || bends.iter().flat_map(|bend| [bend.outputs.0 as usize, bend.outputs.1 as usize]);
            for k in used() {
                if scores[k].is_nan() {
                    let weights = &vector[k * (width + 1)..];
                    scores[k] = dot_row(simd, row, weights) + bias * weights[width];
                }
            }
            for &Bend { outputs: (a, b), value, .. } in bends {
                factors[a as usize] += value * scores[b as usize];
                factors[b as usize] += if a == b { 0.0 } else { value * scores[a as usize] };
            }
            for k in used() {
                if !std::mem::replace(&mut scores[k], f64::NAN).is_nan() {
                    let (sums, factor) = (&mut sums[k * (width + 1)..], std::mem::take(&mut factors[k]) / self.stiffness);
                    add_row(simd, sums, factor, row);
                    sums[width] += bias * factor;
                }
            }
        });
    }

    /// Conjugate gradients with a diagonal preconditioner, until the residual is `reduction` times
    /// what it was.
    pub fn iterate(&self, slope: &[f64], reduction: f64, run: &Run) -> Result<Vec<f64>> {
        let (side, size, outputs) = (self.design.width() + 1, slope.len(), self.outputs);
        let penalty: Vec<f64> = (0..size)
            .map(|i| if i % side == side - 1 { self.intercept_penalty } else { 1.0 })
            .collect();
        let mut diagonal = vec![0.0; size];
        let add_squares = |bends: &[Bend], sums: &mut [f64]| {
            let mut buffer = RowBuffer::default();
            for bend in bends.iter().filter(|bend| bend.outputs.0 == bend.outputs.1) {
                let sums = &mut sums[bend.outputs.0 as usize * side..];
                self.design
                    .row(bend.row as usize, &mut buffer)
                    .for_each(|j, x| sums[j] += bend.value * x * x);
                sums[side - 1] += bend.value * self.design.bias();
            }
        };
        self.add_terms(&mut diagonal, add_squares, run)?;
        // The full diagonal would spread the many eigenvalues that equal the penalty, so only
        // columns well above the usual size are scaled (after Hsia, Chiang and Lin, 2018).
        let mut sizes: Vec<f64> = diagonal.iter().copied().filter(|&x| x > 0.0).collect();
        let middle = sizes.len() / 2;
        let usual = if sizes.is_empty() {
            0.0
        } else {
            *sizes.select_nth_unstable_by(middle, f64::total_cmp).1
        };
        let inverse: Vec<f64> = diagonal
            .iter()
            .map(|x| 1.0 / (1.0 + x / (100.0 * usual.max(self.stiffness))))
            .collect();

        let dot = |a: &[f64], b: &[f64]| vectorized!(simd => oxsvm_simd::dot(simd, a, b));
        let mut residual: Vec<f64> =
            (0..size).map(|i| slope[i % side * outputs + i / side]).collect();
        let (mut direction, mut search, mut product) =
            (vec![0.0; size], vec![0.0; size], vec![0.0; size]);
        let (mut first, mut last) = (None, f64::INFINITY);
        for _ in 0..(2 * self.bends.len().min(size) + 10).min(1000) {
            (0..size).for_each(|i| product[i] = residual[i] * inverse[i]);
            let norm = dot(&product, &residual);
            if norm <= reduction * reduction * *first.get_or_insert(norm)
                || (last.is_finite() && run.out_of_time())
            {
                break;
            }
            for i in 0..size {
                search[i] = product[i] + norm / last * search[i];
                product[i] = penalty[i] * search[i];
            }
            self.add_terms(
                &mut product,
                |bends, sums| self.add_product(bends, &search, sums),
                run,
            )?;
            let length = norm / dot(&search, &product);
            for i in 0..size {
                direction[i] += length * search[i];
                residual[i] -= length * product[i];
            }
            last = norm;
        }
        Ok((0..size).map(|i| direction[i % outputs * side + i / outputs]).collect())
    }
}
