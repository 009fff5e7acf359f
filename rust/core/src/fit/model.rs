//! The pairs' models side by side, in LIBSVM's layout.
//!
//! Support vectors are grouped by class. For classes i < j, the coefficients of i's vectors are in
//! row j − 1 and those of j's in row i.

use super::pair::PairModel;
use super::{TrainingSet, class_pairs};
use crate::Result;
use crate::error::zeros;
use crate::run::Stop;

/// A borrowed model's coefficients.
#[derive(Clone, Copy)]
pub struct Coefficients<'a> {
    /// The sample of each support vector, and how many each class has.
    pub support: &'a [u32],
    pub counts: &'a [u32],
    pub values: &'a [f64],
}

impl Coefficients<'_> {
    /// The index and coefficient of each support vector that a pair may use.
    pub(crate) fn terms(&self, (i, j): (usize, usize)) -> impl Iterator<Item = (usize, f64)> {
        let class = move |class: usize, row: usize| {
            let start = self.counts[..class].iter().sum::<u32>() as usize;
            (start..start + self.counts[class] as usize)
                .map(move |s| (s, self.values[row * self.support.len() + s]))
        };
        class(i, j.saturating_sub(1)).chain(class(j, i).filter(move |_| i != j))
    }

    /// A pair's coefficient for each of `samples`, which are numbered below `total`.
    pub(super) fn of_pair(
        &self,
        classes: (usize, usize),
        samples: &[u32],
        total: usize,
    ) -> Vec<f64> {
        let mut by_sample = vec![0.0; total];
        for (index, value) in self.terms(classes) {
            if let Some(slot) = by_sample.get_mut(self.support[index] as usize) {
                *slot = value;
            }
        }
        samples.iter().map(|&sample| by_sample[sample as usize]).collect()
    }
}

#[derive(Default)]
pub struct Fitted {
    pub support: Vec<u32>,
    pub counts: Vec<u32>,
    pub coefficients: Vec<f64>,
    /// The rest is by pair.
    pub intercepts: Vec<f64>,
    pub margins: Vec<f64>,
    pub updates: Vec<u64>,
    /// Platt's a and b, if they were asked for.
    pub sigmoids: Vec<f64>,
    /// The scores of the held-out samples.
    pub held_out: Vec<f64>,
    /// The linear kernel's weights as compressed rows: values, columns and starts.
    pub weights: Option<(Vec<f64>, Vec<u32>, Vec<u64>)>,
    /// The worst over the pairs.
    pub gap: f64,
    pub stop: Stop,
}

impl Fitted {
    pub(super) fn gather<'a>(
        set: &TrainingSet,
        pairs: impl Iterator<Item = &'a PairModel> + Clone,
    ) -> Result<Self> {
        const UNUSED: u32 = u32::MAX;
        let (mut fitted, mut index_of) = (Self::default(), vec![UNUSED; set.weights.len()]);
        pairs.clone().flat_map(|pair| &pair.terms).for_each(|term| index_of[term.0 as usize] = 0);
        let mut ends = Vec::new();
        for &class in &set.classes {
            let start = fitted.support.len();
            fitted
                .support
                .extend(class.iter().filter(|&&sample| index_of[sample as usize] != UNUSED));
            fitted.counts.push((fitted.support.len() - start) as u32);
            ends.push(fitted.support.len());
        }
        (0..).zip(&fitted.support).for_each(|(index, &sample)| index_of[sample as usize] = index);

        let width = fitted.support.len();
        fitted.coefficients = zeros((set.classes.len() - 1).max(1), width, "dual_coef_")?;
        for ((i, j), pair) in class_pairs(set.classes.len()).zip(pairs) {
            for &(sample, value) in &pair.terms {
                let index = index_of[sample as usize] as usize;
                let row = if index < ends[i] { j.saturating_sub(1) } else { i };
                fitted.coefficients[row * width + index] = value;
            }
            fitted.intercepts.push(pair.intercept);
            fitted.margins.push(pair.margin);
            fitted.updates.push(pair.updates);
            fitted.sigmoids.extend(pair.sigmoid.iter().flat_map(|sigmoid| [sigmoid.a, sigmoid.b]));
            fitted.held_out.extend_from_slice(&pair.held_out);
            if let Some(weights) = &pair.weights {
                let (values, columns, starts) =
                    fitted.weights.get_or_insert((vec![], vec![], vec![0]));
                values.extend(weights.iter().map(|weight| weight.1));
                columns.extend(weights.iter().map(|weight| weight.0));
                starts.push(values.len() as u64);
            }
            (fitted.gap, fitted.stop) = (fitted.gap.max(pair.gap), fitted.stop.max(pair.stop));
        }
        Ok(fitted)
    }
}
