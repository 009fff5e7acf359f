//! Evaluates a kernel model, in double precision, once over the distinct support vectors for all
//! class pairs. A row's result does not depend on the batch that it comes in.

use std::ops::Range;

use super::{Coefficients, Output, SparseWeights, class_pairs};
use crate::kernel::{Columns, Gram, TileValues, plugin_height};
use crate::runtime::{Run, for_each, task_rows};
use crate::{Error, Result};
use oxsvm_plugin::{Expansion, RowBuffer};
use oxsvm_simd::headroom::{Headroom, zeros};
use oxsvm_simd::{Panels, vectorized};

/// With more classes than this, a tile's values meet all of a class's coefficients in one matrix
/// product. With fewer, most of that product would be padding.
const FEW_CLASSES: usize = 4;
/// Bytes of sums that a task should hold, and that it may hold in order to fill a tile's rows.
const TASK_BYTES: usize = 1 << 19;
const MOST_TASK_BYTES: usize = 1 << 25;

/// Support vectors of one class that no tile cuts through.
struct Segment {
    class: usize,
    vectors: Range<usize>,
    panels: Panels<f64>,
}

enum Terms {
    /// The coefficients by row, and where each class ends.
    Few(Vec<f64>, Vec<usize>),
    Many(Vec<Segment>),
    /// A plugin's own form of each pair.
    Expanded(Vec<Expansion>),
}

/// A model with its support vectors packed.
pub struct Predictor {
    columns: Columns<f64>,
    terms: Terms,
    classes: usize,
    intercepts: Vec<f64>,
    /// For the linear kernel. These pairs are not scored by their support vectors.
    weights: Option<SparseWeights>,
    cost: f64,
}

impl Predictor {
    /// `model.support` numbers the samples of `gram`.
    pub fn new(gram: &Gram, model: &Coefficients, weights: Option<SparseWeights>) -> Result<Self> {
        let intercepts = model.intercepts;
        let _headroom = Headroom::claim(32 * intercepts.len() + 128 * model.support.len());
        let classes = model.classes();
        let columns = gram.columns::<f64>(model.support)?;
        let columns = if classes <= 2 { columns.fused() } else { columns };
        let few = || Terms::Few(model.values.to_vec(), model.starts[1..].to_vec());
        let terms = match gram {
            _ if classes > FEW_CLASSES => Terms::Many(segments(model, columns.grain())),
            Gram::Plugin(data) => expand(data, model)?.map_or_else(few, Terms::Expanded),
            _ => few(),
        };
        Ok(Self {
            columns,
            terms,
            classes,
            intercepts: intercepts.to_vec(),
            weights,
            cost: 2.0 * gram.cost() + classes as f64 / 8.0,
        })
    }

    /// Writes `output` for each sample of `queries` to `out`, whose length gives their number.
    pub fn predict(
        &self,
        queries: &Gram,
        output: Output,
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let (width, pairs) = (output.width(self.classes), self.intercepts.len());
        let rows = Vec::from_iter(0..(out.len() / width) as u32);
        let direct = self.weights.as_ref().zip(queries.linear().map(|vectors| &vectors.matrix));
        let extra = direct.map_or(0.0, |(weights, matrix)| weights.cost(matrix.stored() as f64));
        let cycles = extra
            + rows.len() as f64 * (self.columns.count() as f64 * self.cost + 4.0 * pairs as f64);
        run.execute(if queries.calls_back() { 0.0 } else { cycles }, || {
            let rows_in = |bytes: usize| (bytes / 8 / self.sums_per_row()).clamp(1, 1024);
            let height =
                task_rows(rows.len(), rows_in(MOST_TASK_BYTES).min(12), rows_in(TASK_BYTES));
            for_each(
                cycles,
                rows.chunks(height).zip(out.chunks_mut(height * width)),
                |(rows, out)| {
                    let sums = self.sums(queries, rows, run)?;
                    let (mut scores, mut buffer) = (zeros(pairs), RowBuffer::default());
                    let sums = rows.iter().zip(sums.chunks(self.sums_per_row()));
                    for ((&row, sums), out) in sums.zip(out.chunks_mut(width)) {
                        self.pair_scores(sums, &mut scores);
                        if let Some((weights, matrix)) = direct {
                            for pair in weights.pairs.iter().map(|&pair| pair as usize) {
                                scores[pair] = self.intercepts[pair];
                            }
                            weights.add_scores(matrix.row(row as usize, &mut buffer), &mut scores);
                        }
                        output.decide(&mut scores, self.classes, out)?;
                    }
                    run.check()
                },
            )
        })
    }

    fn others(&self) -> usize {
        (self.classes - 1).max(1)
    }

    fn sums_per_row(&self) -> usize {
        self.classes * self.others()
    }

    /// For each row, class and row of coefficients: the sum over the class's support vectors.
    fn sums(&self, queries: &Gram, rows: &[u32], run: &Run) -> Result<Vec<f64>> {
        let mut sums = zeros(rows.len() * self.sums_per_row());
        let mut scratch = Vec::new();
        match (&self.terms, queries) {
            (Terms::Expanded(pairs), Gram::Plugin(data)) => {
                // A plugin may compare an unusual row with every support vector after all.
                let height = plugin_height(self.cost * self.columns.count() as f64);
                for (rows, sums) in
                    rows.chunks(height).zip(sums.chunks_mut(height * self.sums_per_row()))
                {
                    for ((i, j), pair) in class_pairs(self.classes).zip(pairs) {
                        let slots = sums[i * self.others() + j.saturating_sub(1)..]
                            .iter_mut()
                            .step_by(self.sums_per_row());
                        slots.zip(pair.score(data, rows)?).for_each(|(slot, score)| *slot = score);
                        run.check()?;
                    }
                }
            }
            (Terms::Expanded(_), _) => {
                return Err(Error::Invalid("The kernel is not the one that was fitted.".into()));
            }
            (Terms::Few(values, ends), _) => queries.visit(rows, &self.columns, run, |tile| {
                self.add_by_dots(&tile, values, ends, &mut sums)
            })?,
            (Terms::Many(segments), _) => queries.visit(rows, &self.columns, run, |tile| {
                self.add_by_panels(&tile, segments, &mut sums, &mut scratch)
            })?,
        }
        Ok(sums)
    }

    fn add_by_dots(
        &self,
        tile: &TileValues<f64>,
        values: &[f64],
        ends: &[usize],
        sums: &mut [f64],
    ) {
        let mut start = tile.columns.start;
        for (class, &end) in ends.iter().enumerate() {
            let end = end.clamp(start, tile.columns.end);
            for other in (0..self.others()).filter(|_| start < end) {
                let sums = &mut sums[class * self.others() + other..];
                tile.add_dots(
                    start..end,
                    &values[other * self.columns.count()..],
                    sums,
                    self.sums_per_row(),
                );
            }
            start = end;
        }
    }

    fn add_by_panels(
        &self,
        tile: &TileValues<f64>,
        segments: &[Segment],
        sums: &mut [f64],
        scratch: &mut Vec<f64>,
    ) {
        let (others, stride) = (self.others(), self.others().next_multiple_of(32));
        scratch.resize(tile.rows.len() * stride, 0.0);
        let first = segments.partition_point(|segment| segment.vectors.start < tile.columns.start);
        let mut lines = Vec::with_capacity(tile.rows.len());
        for segment in
            segments[first..].iter().take_while(|segment| segment.vectors.start < tile.columns.end)
        {
            lines.clear();
            lines.extend(
                tile.rows
                    .clone()
                    .map(|row| &tile.line(row)[segment.vectors.start - tile.columns.start..]),
            );
            segment.panels.dots(&lines, 0..others, None, scratch, stride);
            vectorized!(
                |_| for (row, found) in tile.rows.clone().zip(scratch.chunks_exact(stride)) {
                    let sums =
                        &mut sums[row * self.sums_per_row() + segment.class * others..][..others];
                    sums.iter_mut().zip(found).for_each(|(sum, found)| *sum += found);
                }
            );
        }
    }

    fn pair_scores(&self, sums: &[f64], scores: &mut [f64]) {
        let (others, mut pair) = (self.others(), 0);
        if self.classes == 1 {
            scores[0] = sums[0] + self.intercepts[0];
        }
        for i in 0..self.classes {
            for j in i + 1..self.classes {
                scores[pair] =
                    sums[i * others + j - 1] + sums[j * others + i] + self.intercepts[pair];
                pair += 1;
            }
        }
    }
}

fn segments(model: &Coefficients, grain: usize) -> Vec<Segment> {
    let (mut segments, mut start, count) = (Vec::new(), 0, model.support.len());
    for (class, &last) in model.starts[1..].iter().enumerate() {
        while start < last {
            let vectors = start..last.min((start + 1).next_multiple_of(grain));
            let rows: Vec<&[f64]> =
                model.values.chunks(count).map(|row| &row[vectors.clone()]).collect();
            let mut panels = Panels::zeroed(rows.len(), vectors.len());
            panels.set(0, &rows);
            start = vectors.end;
            segments.push(Segment { class, vectors, panels });
        }
    }
    segments
}

/// Each pair in the plugin's own form, if it has one.
fn expand(data: &oxsvm_plugin::Prepared, model: &Coefficients) -> Result<Option<Vec<Expansion>>> {
    let expand_pair = |classes| {
        let mut coefficients = vec![0.0; model.support.len()];
        model.terms(classes).for_each(|(index, value)| coefficients[index] = value);
        Ok(data.expand(&coefficients)?)
    };
    class_pairs(model.classes()).map(expand_pair).collect()
}
