//! Sums a kernel model's terms, once over the distinct support vectors for all class pairs.

use std::ops::Range;

use oxsvm_plugin::Expansion;
use oxsvm_simd::headroom::{Headroom, zeros};
use oxsvm_simd::{Panels, Real, vectorized};

use super::{Coefficients, problems, row_for};
use crate::kernel::{Columns, Gram, TileValues, plugin_height};
use crate::runtime::{Run, task_rows};
use crate::{Error, Result};

/// With more rows of coefficients than this, a tile's values meet all of a class's in one matrix
/// product. With fewer, most of that product would be padding.
const FEW_ROWS: usize = 3;
/// A plugin's form of one problem may take tens of megabytes.
const MOST_EXPANDED: usize = 10;
/// Bytes of sums that a task should hold, and that it may hold in order to fill a tile's rows.
const TASK_BYTES: usize = 1 << 19;
const MOST_TASK_BYTES: usize = 1 << 25;

/// Support vectors of one class that no tile cuts through.
struct Segment<T> {
    class: usize,
    vectors: Range<usize>,
    panels: Panels<T>,
}

enum Terms<T> {
    /// The coefficients by row, and where each class ends.
    Few(Vec<T>, Vec<usize>),
    Many(Vec<Segment<T>>),
    /// A plugin's own form of each pair.
    Expanded(Vec<Expansion>),
    /// The kernel's summands with their weights, so that each can have its own form.
    Parts(Vec<(f64, Scorer<T>)>),
}

/// A model with its support vectors packed in the precision `T`.
pub struct Scorer<T> {
    pub columns: Columns<T>,
    pub classes: usize,
    pub intercepts: Vec<f64>,
    terms: Terms<T>,
    /// Cycles for a row.
    pub cost: f64,
}

impl<T: Real> Scorer<T> {
    /// `model.support` numbers the samples of `gram`.
    pub fn new(gram: &Gram, model: &Coefficients) -> Result<Self> {
        let (intercepts, classes) = (model.intercepts.to_vec(), model.classes());
        let _headroom = Headroom::claim(32 * intercepts.len() + 128 * model.support.len());
        let columns = gram.columns::<T>(if gram.splits() { &[] } else { model.support })?;
        let rows = model.values.len() / model.support.len().max(1);
        let columns = if rows <= 1 { columns.fused() } else { columns };
        let part = |(weight, part)| Ok((weight, Self::new(part, model)?));
        let terms = match gram {
            _ if gram.splits() => {
                Terms::Parts(gram.summands().into_iter().map(part).collect::<Result<_>>()?)
            }
            Gram::Plugin(data)
                if intercepts.len() <= MOST_EXPANDED
                    && let Some(pairs) = expand(data, model)? =>
            {
                Terms::Expanded(pairs)
            }
            _ if rows > FEW_ROWS => Terms::Many(segments(model, columns.grain())),
            _ => Terms::Few(narrowed(model.values), model.starts[1..].to_vec()),
        };
        let value = (gram.cost() + rows as f64 / 16.0) * size_of::<T>() as f64 / 4.0;
        let cost = model.support.len() as f64 * value + 4.0 * intercepts.len() as f64;
        Ok(Self { columns, classes, intercepts, terms, cost })
    }

    /// How many of `count` rows to score at a time.
    pub fn height(&self, count: usize) -> usize {
        let rows_in = |bytes: usize| (bytes / 8 / self.sums_per_row()).clamp(1, 1024);
        task_rows(count, rows_in(MOST_TASK_BYTES).min(12), rows_in(TASK_BYTES))
    }

    /// Gives `take` the index among `rows` of each, and its pairs' scores. Those do not depend on
    /// the other rows.
    pub fn score(
        &self,
        queries: &Gram,
        rows: &[u32],
        run: &Run,
        mut take: impl FnMut(usize, &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        let (sums, mut scores) = (self.sums(queries, rows, run)?, zeros(self.intercepts.len()));
        for (index, sums) in sums.chunks(self.sums_per_row()).enumerate() {
            self.pair_scores(sums, &mut scores);
            take(index, &mut scores)?;
        }
        run.check()
    }

    fn others(&self) -> usize {
        if self.classes > 1 { self.classes - 1 } else { self.intercepts.len() }
    }

    fn sums_per_row(&self) -> usize {
        self.classes * self.others()
    }

    /// For each row, class and row of coefficients: the sum over the class's support vectors.
    fn sums(&self, queries: &Gram, rows: &[u32], run: &Run) -> Result<Vec<f64>> {
        let (mut sums, mut scratch) = (zeros(rows.len() * self.sums_per_row()), Vec::new());
        match (&self.terms, queries) {
            (Terms::Expanded(pairs), Gram::Plugin(data)) => {
                // A plugin may compare an unusual row with every support vector after all.
                let (height, step) = (plugin_height(self.cost), self.sums_per_row());
                for (rows, sums) in rows.chunks(height).zip(sums.chunks_mut(height * step)) {
                    for ((i, j), pair) in problems(self.classes, pairs.len()).zip(pairs) {
                        let slots = sums[i * self.others() + row_for(j, self.classes)..].iter_mut();
                        let scores = pair.score(data, rows)?;
                        slots.step_by(step).zip(scores).for_each(|(slot, score)| *slot = score);
                        run.check()?;
                    }
                }
            }
            (Terms::Parts(parts), _) => {
                for ((weight, part), (_, queries)) in parts.iter().zip(queries.summands()) {
                    sums.iter_mut()
                        .zip(part.sums(queries, rows, run)?)
                        .for_each(|(sum, own)| *sum += weight * own);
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

    fn add_by_dots(&self, tile: &TileValues<T>, values: &[T], ends: &[usize], sums: &mut [f64]) {
        let mut start = tile.columns.start;
        for (class, &end) in ends.iter().enumerate() {
            let end = end.clamp(start, tile.columns.end);
            for other in (0..self.others()).filter(|_| start < end) {
                let sums = &mut sums[class * self.others() + other..];
                let factors = &values[other * self.columns.count()..];
                tile.add_dots(start..end, factors, sums, self.sums_per_row());
            }
            start = end;
        }
    }

    fn add_by_panels(
        &self,
        tile: &TileValues<T>,
        segments: &[Segment<T>],
        sums: &mut [f64],
        scratch: &mut Vec<T>,
    ) {
        let (others, stride) = (self.others(), self.others().next_multiple_of(32));
        scratch.resize(tile.rows.len() * stride, T::default());
        let before = |column| segments.partition_point(|segment| segment.vectors.start < column);
        let mut lines = Vec::with_capacity(tile.rows.len());
        for segment in &segments[before(tile.columns.start)..before(tile.columns.end)] {
            let skip = segment.vectors.start - tile.columns.start;
            lines.clear();
            lines.extend(tile.rows.clone().map(|row| &tile.line(row)[skip..]));
            segment.panels.dots(&lines, 0..others, None, scratch, stride);
            let found = tile.rows.clone().zip(scratch.chunks_exact(stride));
            vectorized!(|_| for (row, found) in found {
                let sums = &mut sums[row * self.sums_per_row() + segment.class * others..];
                sums[..others].iter_mut().zip(found).for_each(|(sum, x)| *sum += x.wide());
            });
        }
    }

    fn pair_scores(&self, sums: &[f64], scores: &mut [f64]) {
        let (others, mut pair) = (self.others(), 0);
        if self.classes == 1 {
            (0..others).for_each(|output| scores[output] = sums[output] + self.intercepts[output]);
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

fn narrowed<T: Real>(values: &[f64]) -> Vec<T> {
    let mut narrow = zeros(values.len());
    narrow.iter_mut().zip(values).for_each(|(out, &x)| *out = T::of(x));
    narrow
}

fn segments<T: Real>(model: &Coefficients, grain: usize) -> Vec<Segment<T>> {
    let (mut segments, mut start, count) = (Vec::new(), 0, model.support.len());
    for (class, &last) in model.starts[1..].iter().enumerate() {
        while start < last {
            let vectors = start..last.min((start + 1).next_multiple_of(grain));
            let rows = model.values.chunks(count).flat_map(|row| &row[vectors.clone()]);
            let values = Vec::from_iter(rows.map(|&x| T::of(x)));
            let rows = Vec::from_iter(values.chunks(vectors.len()));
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
    model.problems().map(expand_pair).collect()
}
