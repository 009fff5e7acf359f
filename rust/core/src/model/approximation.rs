//! A model in lower precision, with a bound on each score's error.
//!
//! Rounding errors add up like a random walk (Higham and Mary, 2019), so their size follows the
//! root of the coefficients' summed squares. Similar support vectors can err alike, though. That
//! matters only if more than the root of their number do, so that many are scored in both precisions,
//! and the bound is far above both the estimate and the largest error seen.

use super::Coefficients;
use super::scorer::Scorer;
use crate::Result;
use crate::kernel::{Formula, Gram};
use crate::plan::Precision;
use crate::runtime::{Run, map};

/// The bound is at least this many times the largest error in the probes, and the estimate.
const PROBE_SAFETY: f64 = 4.0;
const ESTIMATE_SAFETY: f64 = 1.0;
/// A label, which must be right, is given this many times the bound.
pub const LABEL_SAFETY: f64 = 4.0;
const FEWEST_PROBES: usize = 32;
/// A normal distribution's standard deviation, in median absolute deviations.
const DEVIATIONS: f64 = 1.48;

pub struct Approximation {
    pub scorer: Scorer<f32>,
    /// By pair: the bound for a row whose own factor is 1.
    pub bounds: Vec<f64>,
    /// The largest of them, and the largest as a share of its own scores' standard deviation.
    pub largest: f64,
    pub largest_share: f64,
    formula: Formula,
    /// The least factor that a row is given.
    pub typical: f64,
    /// Whether its values are coarser than single precision.
    pub is_rounded: bool,
}

/// What a sample's [`Formula::error_bound`] multiplies the error by, as a row and as a support vector.
/// An RBF value is large only if the two are alike, so that the row speaks for both.
fn factors(formula: Formula, bound: f64) -> (f64, f64) {
    if let Formula::Rbf { .. } = formula { (bound, 1.0) } else { (bound.sqrt(), bound.sqrt()) }
}

impl Approximation {
    /// `None` if the kernel has no such form, or `precision` cannot represent it.
    pub fn new(
        gram: &Gram,
        model: &Coefficients,
        exact: &Scorer<f64>,
        precision: Precision,
        run: &Run,
    ) -> Result<Option<Self>> {
        let Gram::Vectors(vectors) = gram else { return Ok(None) };
        let (formula, lower) = (vectors.formula, vectors.in_precision(precision));
        let roundoff = lower.roundoff().max(f32::EPSILON.into());
        let scorer = Scorer::new(&Gram::Vectors(lower), model)?;
        let own = exact.columns.error_bounds(gram, model.support)?.into_iter();
        let (mut by_row, by_vector): (Vec<_>, Vec<_>) = own.map(|b| factors(formula, b)).unzip();
        if !by_row.iter().all(|factor| *factor < 1e15) {
            return Ok(None);
        }
        let walk =
            |pair| model.terms(pair).map(|(s, c)| (c * by_vector[s]).powi(2)).sum::<f64>().sqrt();
        let walks = Vec::from_iter(model.problems().map(walk));
        let typical = median(&mut by_row);
        let is_rounded = precision == Precision::Rounded && roundoff > f32::EPSILON.into();
        let mut found = Self {
            scorer,
            bounds: walks,
            largest: 0.0,
            largest_share: 0.0,
            formula,
            typical,
            is_rounded,
        };
        let (worst, scores) = found.probe(gram, model.support, exact, run)?;
        let unit = (PROBE_SAFETY * worst).max(ESTIMATE_SAFETY * roundoff);
        found.bounds.iter_mut().for_each(|bound| *bound *= unit);
        for (pair, &bound) in found.bounds.iter().enumerate() {
            found.largest = found.largest.max(bound);
            if model.classes() == 1 {
                let own =
                    Vec::from_iter(scores.iter().skip(pair).step_by(found.bounds.len()).copied());
                found.largest_share = found.largest_share.max(bound / deviation(own));
            }
        }
        Ok(worst.is_finite().then_some(found))
    }

    /// The score below which a typical row's label is in doubt.
    pub fn doubt(&self) -> f64 {
        LABEL_SAFETY * self.largest * self.typical
    }

    /// The largest error at some support vectors, in units of their bounds. Also gives the scores of a
    /// model of one class.
    fn probe(
        &self,
        gram: &Gram,
        support: &[u32],
        exact: &Scorer<f64>,
        run: &Run,
    ) -> Result<(f64, Vec<f64>)> {
        let count = support.len().isqrt().max(FEWEST_PROBES).min(support.len());
        let probes = Vec::from_iter((0..count).map(|i| support[i * support.len() / count]));
        let parts = map(count as f64 * exact.cost, probes.chunks(exact.height(count)), |rows| {
            let (mut truth, mut worst) = (Vec::new(), 0.0f64);
            exact.score(gram, rows, run, |_, scores| {
                truth.push(scores.to_vec());
                Ok(())
            })?;
            self.score(gram, rows, run, |index, scores, factor| {
                for ((score, truth), bound) in scores.iter().zip(&truth[index]).zip(&self.bounds) {
                    let error = (score - truth).abs() / (factor * bound).max(f64::MIN_POSITIVE);
                    worst = if error.is_nan() { f64::INFINITY } else { worst.max(error) };
                }
                Ok(())
            })?;
            Ok((worst, if exact.classes == 1 { truth.concat() } else { vec![] }))
        })?;
        let worst = parts.iter().fold(0.0, |worst, part| part.0.max(worst));
        Ok((worst, parts.into_iter().flat_map(|part| part.1).collect()))
    }

    /// As [`Scorer::score`], with each row's factor on the bounds.
    pub fn score(
        &self,
        queries: &Gram,
        rows: &[u32],
        run: &Run,
        mut take: impl FnMut(usize, &mut [f64], f64) -> Result<()>,
    ) -> Result<()> {
        let bounds = self.scorer.columns.error_bounds(queries, rows)?;
        self.scorer.score(queries, rows, run, |index, scores| {
            take(index, scores, factors(self.formula, bounds[index]).0.max(self.typical))
        })
    }
}

/// The standard deviation, but for outliers.
fn deviation(mut values: Vec<f64>) -> f64 {
    let centre = median(&mut values);
    values.iter_mut().for_each(|value| *value = (*value - centre).abs());
    DEVIATIONS * median(&mut values)
}

fn median(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}
