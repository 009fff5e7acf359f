//! From a row's pair scores to what the user asked for.

use super::probability::{Sigmoid, couple};
use super::{class_pairs, pair_index};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// The scores themselves. A positive one favours the earlier class.
    Pairs,
    /// The class with most votes. A zero votes for the later class, and the earliest wins a tie:
    /// by each class's rank, if those are given.
    Winner(Option<&'a [u32]>),
    /// Each class's votes, plus a fraction that orders ties by summed score. Here a zero votes for
    /// the earlier class, as in scikit-learn.
    Votes,
    /// From Platt's a and b for each pair.
    Probabilities(&'a [f64]),
}

impl Output<'_> {
    pub fn width(self, classes: usize, scores: usize) -> usize {
        match self {
            Self::Pairs => scores,
            Self::Winner(_) => 1,
            Self::Votes | Self::Probabilities(_) => classes,
        }
    }

    pub(crate) fn check(scores: &[f64]) -> Result<()> {
        match scores.iter().fold(true, |all, score| all & score.is_finite()) {
            true => Ok(()),
            false => Err(Error::Invalid(
                "The decision values are not finite: the input overflows the model.".into(),
            )),
        }
    }

    /// Whether the output is the same whatever the signs of the pairs that are not sure.
    pub(super) fn is_settled(
        self,
        scores: &[f64],
        classes: usize,
        is_sure: impl Fn(usize) -> bool,
    ) -> bool {
        let winner = matches!(self, Self::Winner(_)).then(|| unbeaten(scores, classes)).flatten();
        match winner {
            Some(class) => {
                others(class, classes).all(|other| is_sure(pair_index(class, other, classes)))
            }
            None => (0..scores.len()).all(is_sure),
        }
    }

    /// `scores` may be overwritten.
    pub fn decide(self, scores: &mut [f64], classes: usize, out: &mut [f64]) -> Result<()> {
        Self::check(scores)?;
        match self {
            Self::Pairs => out.copy_from_slice(scores),
            Self::Winner(order) => {
                if let Some(class) = unbeaten(scores, classes) {
                    out[0] = class as f64;
                    return Ok(());
                }
                let rank = |class: usize| order.map_or(class, |ranks| ranks[class] as usize);
                for (score, (i, j)) in
                    scores.iter_mut().zip(class_pairs(order.map_or(0, <[_]>::len)))
                {
                    *score = if *score == 0.0 { f64::from(rank(i) > rank(j)) } else { *score };
                }
                let votes =
                    tally(
                        scores,
                        classes,
                        |score| if score > 0.0 { (1.0, 0.0) } else { (0.0, 1.0) },
                    );
                let standing = |&class: &usize| (-votes[class] as i64, rank(class));
                out[0] = (0..classes).min_by_key(standing).unwrap_or(0) as f64;
            }
            Self::Votes => {
                let votes =
                    tally(
                        scores,
                        classes,
                        |score| if score >= 0.0 { (1.0, 0.0) } else { (0.0, 1.0) },
                    );
                for (class, total) in
                    tally(scores, classes, |score| (score, -score)).into_iter().enumerate()
                {
                    out[class] = votes[class] + total / (3.0 * (total.abs() + 1.0));
                }
            }
            Self::Probabilities(sigmoids) => {
                if sigmoids.len() != 2 * scores.len() {
                    return Err(Error::Invalid(
                        "probA_ and probB_ need one entry a class pair.".into(),
                    ));
                }
                for (score, ab) in scores.iter_mut().zip(sigmoids.chunks(2)) {
                    *score = Sigmoid { a: ab[0], b: ab[1] }.at(*score);
                }
                couple(scores, out);
            }
        }
        Ok(())
    }
}

fn others(class: usize, classes: usize) -> impl Iterator<Item = usize> {
    (0..classes).filter(move |&other| other != class)
}

/// The class that wins all its pairs, as one usually does. A knockout finds it without the rest.
fn unbeaten(scores: &[f64], classes: usize) -> Option<usize> {
    let beats = |a: usize, b: usize| {
        let score = scores[pair_index(a, b, classes)];
        if a < b { score > 0.0 } else { score < 0.0 }
    };
    let last = (1..classes).fold(0, |best, class| if beats(class, best) { class } else { best });
    others(last, classes).all(|other| beats(last, other)).then_some(last)
}

/// Each class's total of what `split` gives the earlier and the later class of a pair.
fn tally(mut scores: &[f64], classes: usize, split: impl Fn(f64) -> (f64, f64)) -> Vec<f64> {
    let mut totals = vec![0.0; classes];
    for i in 0..classes {
        let (own, rest) = scores.split_at(classes - 1 - i);
        let mut total = 0.0;
        for (other, &score) in totals[i + 1..].iter_mut().zip(own) {
            let (earlier, later) = split(score);
            total += earlier;
            *other += later;
        }
        totals[i] += total;
        scores = rest;
    }
    totals
}
