//! Gets one row of a block, from a table or from narrow dense samples.

use oxsvm_simd::Real;

use crate::Result;
use crate::kernel::{Columns, Gram, Located, Lookup};

pub enum Fetcher<'a, T> {
    Read(&'a Lookup<'a>, Located),
    Compute(&'a Gram<'a>, Columns<T>),
}

impl<'a, T: Real> Fetcher<'a, T> {
    /// For a block of these `samples`.
    pub fn new(gram: &'a Gram<'a>, samples: &[u32]) -> Result<Self> {
        Ok(match gram {
            Gram::Lookup(lookup) => Self::Read(lookup, lookup.locate(samples)),
            _ => Self::Compute(gram, gram.columns(samples)?),
        })
    }

    pub fn fetch(&self, sample: u32, out: &mut [T]) -> Result<()> {
        match self {
            Self::Read(lookup, columns) => {
                oxsvm_simd::vectorized!(|_| lookup.read(sample, columns, out));
                Ok(())
            }
            Self::Compute(gram, columns) => gram.write(&[sample], columns, out, 0),
        }
    }
}
