//! Gives the solver kernel values, from wherever the [`Plan`] keeps them.

mod bounds;
mod gram_matrix;
mod last_block;
mod row_cache;

pub use bounds::ErrorBounds;
pub use gram_matrix::GramMatrix;
use last_block::LastBlock;
use oxsvm_simd::{Real, vectorized};
pub use row_cache::RowCache;

use crate::Result;
use crate::kernel::{Gram, Term};
use crate::plan::{Plan, Precision, Store};
use crate::runtime::Run;

/// What all the problems of a fit share.
pub struct KernelStore<'a> {
    pub plan: Plan,
    pub bounds: &'a ErrorBounds,
    pub run: &'a Run<'a>,
    gram: &'a Gram<'a>,
    matrix: Option<(&'a GramMatrix, Gram<'a>)>,
}

/// Writes the row of a sample.
pub type RowReader<'a, T> = Box<dyn Fn(u32, &mut [T]) -> Result<()> + 'a>;

impl<'a> KernelStore<'a> {
    /// `matrix` is there if the plan has one.
    pub fn new(
        gram: &'a Gram<'a>,
        matrix: Option<&'a GramMatrix>,
        plan: Plan,
        bounds: &'a ErrorBounds,
        run: &'a Run<'a>,
    ) -> Self {
        Self { plan, bounds, run, gram, matrix: matrix.map(|matrix| (matrix, matrix.gram())) }
    }

    /// The cheapest way to values that are good to `T`'s precision.
    fn gram<T: Real>(&self) -> &Gram<'a> {
        match (&self.matrix, self.plan.store(Precision::of::<T>())) {
            (Some((_, stored)), Store::Matrix(_)) => stored,
            _ => self.gram,
        }
    }

    /// `out[r] += Σ K(rows[r], sample) * factor` over the `terms`.
    pub fn add_product(
        &self,
        precision: Precision,
        rows: &[u32],
        terms: &[Term],
        out: &mut [f64],
    ) -> Result<()> {
        match precision {
            Precision::Double => self.gram::<f64>().add_product::<f64>(rows, terms, out, self.run),
            _ => self.gram::<f32>().add_product::<f32>(rows, terms, out, self.run),
        }
    }

    pub fn diagonal<T: Real>(&self, samples: &[u32]) -> Result<Vec<f64>> {
        self.gram::<T>().diagonal(samples)
    }

    /// Gives one row at a time, against these `samples`.
    pub fn reader<T: Real>(&self, samples: &[u32]) -> Result<RowReader<'_, T>> {
        let gram = self.gram::<T>();
        if let Gram::Precomputed(stored) = gram {
            let columns = stored.locate(samples);
            return Ok(Box::new(move |sample, out| {
                vectorized!(|_| stored.read(sample, &columns, out));
                Ok(())
            }));
        }
        let columns = gram.columns(samples)?;
        Ok(Box::new(move |sample, out| {
            self.run.count_values(columns.count());
            gram.write(&[sample], &columns, out, 0)
        }))
    }

    /// Every value, if they can be read as `T` where they lie.
    pub fn in_place<T: Real>(&self) -> Option<(&'a GramMatrix, &'a [T])> {
        self.matrix.as_ref().and_then(|(matrix, _)| Some((*matrix, matrix.values()?)))
    }
}

/// The rows of one problem against its active samples. A position is an index into those.
pub struct KernelRows<'a, T> {
    pub store: &'a KernelStore<'a>,
    cache: Option<&'a mut RowCache<T>>,
    last: LastBlock<T>,
}

impl<'a, T: Real> KernelRows<'a, T> {
    /// `cache` is empty, or from a solve on the same samples.
    pub fn new(store: &'a KernelStore<'a>, cache: &'a mut RowCache<T>) -> Self {
        cache.bytes = store.plan.cache_bytes;
        let cache = (store.plan.store == Store::RowCache).then_some(cache);
        Self { store, cache, last: LastBlock::default() }
    }

    /// Adds to `out` the row at each position of `terms`, which are distinct, times its factor.
    /// `is_free` says which rows will soon be wanted again.
    pub fn add_rows(
        &mut self,
        samples: &[u32],
        terms: &[Term],
        is_free: &dyn Fn(u32) -> bool,
        out: &mut [f64],
    ) -> Result<()> {
        let KernelStore { gram, run, .. } = *self.store;
        match &mut self.cache {
            _ if terms.is_empty() => Ok(()),
            Some(cache) => cache.add_product(gram, samples, terms, is_free, out, run),
            None => {
                let terms = Vec::from_iter(terms.iter().map(|t| (samples[t.0 as usize], t.1)));
                self.store.add_product(Precision::of::<T>(), samples, &terms, out)
            }
        }
    }

    /// Writes the values among `positions` to `out`, whose rows may be padded.
    pub fn fill(&mut self, samples: &[u32], positions: &[u32], out: &mut [T]) -> Result<()> {
        let (gram, run) = (self.store.gram::<T>(), self.store.run);
        if let Some(cache) = &mut self.cache {
            return cache.fill(gram, samples, positions, out, run);
        }
        let chosen = Vec::from_iter(positions.iter().map(|&at| samples[at as usize]));
        match self.store.plan.store {
            Store::Expanded => self.last.fill(gram, &chosen, out, run),
            _ => gram.fill_square(&chosen, out, run),
        }
    }

    /// Whether a row costs no more than reading it, so that shrinking would gain little.
    pub fn are_cheap(&self) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.has_room())
    }

    /// Only the increasing `positions` stay active, and become 0, 1, 2 and so on.
    pub fn shrink(&mut self, positions: &[u32]) {
        self.cache.iter_mut().for_each(|cache| cache.retain(positions));
    }

    /// The active samples are others now.
    pub fn clear(&mut self) {
        self.cache.iter_mut().for_each(|cache| cache.clear());
    }
}

#[cfg(test)]
mod tests;
