//! How large the rounding error of each sample's kernel values can be, in machine epsilons.

use crate::kernel::{Gram, LARGEST_SINGLE_BOUND, Map};
use crate::plan::{Forced, Precision};
use crate::runtime::Run;
use crate::{Error, Result};

/// Rows that show the size of a kernel's values, which its diagonal bounds only if it is positive
/// semi-definite.
const SIZE_PROBES: usize = 4;

pub struct ErrorBounds {
    by_sample: Vec<f64>,
    /// The median, and the most.
    pub typical: f64,
    pub largest: f64,
    /// The one that was wanted, or a higher one if that cannot represent the kernel.
    pub precision: Precision,
}

impl ErrorBounds {
    /// Also readies the kernel for training on these `samples`.
    pub fn measure(
        gram: &Gram,
        samples: &[u32],
        wanted: Precision,
        forced: &Forced,
        run: &Run,
    ) -> Result<Self> {
        let mut precision = wanted;
        let by_sample = prepare(gram, samples, &mut precision, forced, run)?;
        let own = || samples.iter().map(|&sample| by_sample[sample as usize]);
        let mut probes =
            Vec::from_iter(own().step_by(samples.len().div_ceil(15)).filter(|&x| x != 0.0));
        probes.sort_by(f64::total_cmp);
        let typical = probes.get(probes.len() / 2).copied().unwrap_or(1.0);
        if !(1e-12..1e12).contains(&typical) {
            precision = Precision::Double;
        }
        let largest = own().fold(typical, f64::max);
        typical
            .is_finite()
            .then_some(Self { by_sample, typical, largest, precision })
            .ok_or(Error::Overflow)
    }

    pub(super) fn cap(&mut self, most: f64) {
        let all = self.by_sample.iter_mut().chain([&mut self.largest]);
        all.for_each(|bound| *bound = bound.min(most));
    }

    /// No less than the typical one, since the error depends on the other sample too.
    pub fn of(&self, sample: u32) -> f64 {
        self.by_sample[sample as usize].max(self.typical)
    }
}

fn prepare(
    gram: &Gram,
    samples: &[u32],
    precision: &mut Precision,
    forced: &Forced,
    run: &Run,
) -> Result<Vec<f64>> {
    match gram {
        Gram::Vectors(vectors) => vectors.prepare(precision, forced),
        Gram::Combined(operator, parts) => {
            let first = prepare(&parts[0], samples, precision, forced, run)?;
            Ok(operator.join(first, &prepare(&parts[1], samples, precision, forced, run)?))
        }
        Gram::Mapped(map, inner) => {
            let inner = prepare(inner, samples, precision, forced, run)?;
            let bounds = Vec::from_iter(inner.into_iter().map(|bound| map.error_bound(bound)));
            if matches!(map, Map::Rbf { .. })
                && bounds.iter().any(|&bound| bound > LARGEST_SINGLE_BOUND)
            {
                *precision = Precision::Double;
            }
            Ok(bounds)
        }
        _ => {
            let step = samples.len().div_ceil(SIZE_PROBES);
            let probes = Vec::from_iter(samples.iter().copied().step_by(step));
            let mut block = vec![0.0f64; probes.len() * samples.len()];
            gram.fill(&probes, &gram.columns(samples)?, &mut block, run)?;
            let mut sizes = vec![0.0; samples.iter().max().map_or(0, |&last| last as usize + 1)];
            for line in block.chunks(samples.len()).chain([&gram.diagonal(samples)?[..]]) {
                for (&sample, value) in samples.iter().zip(line) {
                    sizes[sample as usize] = value.abs().max(sizes[sample as usize]);
                }
            }
            Ok(sizes)
        }
    }
}
