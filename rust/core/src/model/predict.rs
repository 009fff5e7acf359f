//! Evaluates a kernel model: in a lower precision where that is known to be enough, and otherwise in
//! double. A row's result does not depend on the batch that it comes in.

use std::sync::OnceLock;

use oxsvm_plugin::RowBuffer;

use super::approximation::{Approximation, LABEL_SAFETY};
use super::scorer::Scorer;
use super::{Coefficients, Output, SparseWeights};
use crate::Result;
use crate::kernel::Gram;
use crate::plan::predict::{self, Accuracy, SINGLE_ERROR};
use crate::plan::{Forced, Precision};
use crate::runtime::{Run, for_each, map};

/// A row of the queries, and where its output goes.
type Slot<'a> = (u32, &'a mut [f64]);

pub struct Predictor {
    exact: Scorer<f64>,
    /// For each precision below double, once it has been wanted.
    approximations: [OnceLock<Option<Approximation>>; 2],
    /// For the linear kernel. These pairs are not scored by their support vectors.
    weights: Option<SparseWeights>,
}

impl Predictor {
    /// `model.support` numbers the samples of `gram`.
    pub fn new(gram: &Gram, model: &Coefficients, weights: Option<SparseWeights>) -> Result<Self> {
        Ok(Self { exact: Scorer::new(gram, model)?, approximations: Default::default(), weights })
    }

    /// The precision in which to try so many `rows` first.
    pub fn plan(
        &self,
        queries: &Gram,
        rows: usize,
        accuracy: Accuracy,
        forced: &Forced,
    ) -> Precision {
        match queries {
            Gram::Vectors(_) if self.weights.is_none() => predict::precision(
                accuracy,
                rows,
                self.exact.columns.count(),
                self.exact.cost,
                forced,
            ),
            _ => Precision::Double,
        }
    }

    pub fn is_ready(&self, precision: Precision) -> bool {
        self.approximations.get(precision as usize).is_none_or(|slot| slot.get().is_some())
    }

    /// Readies a lower `precision`, given the arguments of [`Self::new`] again.
    pub fn prepare(
        &self,
        gram: &Gram,
        model: &Coefficients,
        precision: Precision,
        run: &Run,
    ) -> Result<()> {
        let build = || Approximation::new(gram, model, &self.exact, precision, run);
        let approximation = run.execute(100.0 * self.exact.cost, build)?;
        if let Some(own) = &approximation
            && own.is_rounded
            && predict::prepares_single(own.doubt())
            && !self.is_ready(Precision::Single)
        {
            self.prepare(gram, model, Precision::Single, run)?;
        }
        let _ = self.approximations[precision as usize].set(approximation);
        Ok(())
    }

    /// The approximations that screen the rows in turn, when `first` is planned.
    fn screens(&self, first: Precision) -> Vec<(Precision, &Approximation)> {
        let ready = |own: Precision| self.approximations.get(own as usize)?.get()?.as_ref();
        let order = match (ready(first), ready(Precision::Single)) {
            (Some(own), Some(single)) if own.is_rounded => {
                predict::screens(own.doubt(), single.doubt())
            }
            _ => &[first],
        };
        order.iter().filter_map(|&own| Some((own, ready(own)?))).collect()
    }

    /// Writes `output` for each sample of `queries` to `out`, whose length gives their number.
    pub fn predict(
        &self,
        queries: &Gram,
        output: Output,
        accuracy: Accuracy,
        precision: Precision,
        out: &mut [f64],
        run: &Run,
    ) -> Result<()> {
        let width = output.width(self.exact.classes, self.exact.intercepts.len());
        let mut slots = Vec::from_iter((0..).zip(out.chunks_mut(width)));
        let screens = self.screens(precision);
        let direct = self.weights.as_ref().zip(queries.linear());
        let extra = direct.map_or(0.0, |(weights, rows)| weights.cost(rows.matrix.stored() as f64));
        let cost = screens.first().map_or(self.exact.cost, |own| own.1.scorer.cost);
        let (rows, cycles) = (slots.len(), extra + slots.len() as f64 * cost);
        run.execute(if queries.calls_back() { 0.0 } else { cycles }, || {
            for (precision, approximation) in screens {
                slots = screen(approximation, queries, output, accuracy, slots, run)?;
                let left = slots.len();
                run.note(|| {
                    format!("prediction: {precision:?} leaves {left} of {rows} rows in doubt")
                });
            }
            let (cycles, height) =
                (extra + slots.len() as f64 * self.exact.cost, self.exact.height(slots.len()));
            for_each(cycles, slots.chunks_mut(height), |slots| {
                self.write(queries, output, slots, run)
            })
        })
    }

    fn write(&self, queries: &Gram, output: Output, slots: &mut [Slot], run: &Run) -> Result<()> {
        let (rows, mut buffer) =
            (Vec::from_iter(slots.iter().map(|slot| slot.0)), RowBuffer::default());
        self.exact.score(queries, &rows, run, |index, scores| {
            if let Some((weights, vectors)) = self.weights.as_ref().zip(queries.linear()) {
                for pair in weights.pairs.iter().map(|&pair| pair as usize) {
                    scores[pair] = self.exact.intercepts[pair];
                }
                weights.add_scores(vectors.matrix.row(rows[index] as usize, &mut buffer), scores);
            }
            output.decide(scores, self.exact.classes, slots[index].1)
        })
    }
}

/// Fills the `slots` whose output the approximation settles, and returns the rest.
fn screen<'a>(
    approximation: &Approximation,
    queries: &Gram,
    output: Output,
    accuracy: Accuracy,
    mut slots: Vec<Slot<'a>>,
    run: &Run,
) -> Result<Vec<Slot<'a>>> {
    let Approximation { scorer, bounds, .. } = approximation;
    let (allowed, has_signs) = (
        if accuracy == Accuracy::Signs { f64::INFINITY } else { SINGLE_ERROR },
        accuracy != Accuracy::Relative,
    );
    let largest = if has_signs { approximation.largest } else { approximation.largest_share };
    let (cycles, height) = (slots.len() as f64 * scorer.cost, scorer.height(slots.len()));
    let settled = map(cycles, slots.chunks_mut(height), |slots| {
        let (rows, mut settled) =
            (Vec::from_iter(slots.iter().map(|s| s.0)), vec![false; slots.len()]);
        if largest * approximation.typical < allowed {
            approximation.score(queries, &rows, run, |index, scores, factor| {
                let is_sure =
                    |pair: usize| scores[pair].abs() > LABEL_SAFETY * factor * bounds[pair];
                settled[index] = largest * factor < allowed
                    && Output::check(scores).is_ok()
                    && (!has_signs || output.is_settled(scores, scorer.classes, is_sure));
                match settled[index] {
                    true => output.decide(scores, scorer.classes, slots[index].1),
                    false => Ok(()),
                }
            })?;
        }
        Ok(settled)
    })?;
    let mut settled = settled.into_iter().flatten();
    slots.retain(|_| settled.next() == Some(false));
    Ok(slots)
}
