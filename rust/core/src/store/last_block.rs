//! The last working set's values, so that those among the samples that stay are not computed again.

use std::collections::HashMap;

use oxsvm_simd::Real;

use crate::Result;
use crate::kernel::Gram;
use crate::runtime::Run;

#[derive(Default)]
pub struct LastBlock<T> {
    slots: HashMap<u32, usize>,
    stride: usize,
    values: Vec<T>,
}

impl<T: Real> LastBlock<T> {
    /// Writes the values among `samples`, and remembers them.
    pub fn fill(&mut self, gram: &Gram, samples: &[u32], out: &mut [T], run: &Run) -> Result<()> {
        let old = Vec::from_iter(samples.iter().map(|sample| self.slots.get(sample).copied()));
        let (side, mut order) = (samples.len(), Vec::from_iter(0..samples.len()));
        order.sort_by_key(|&slot| old[slot].is_some());
        let mut fresh = vec![T::default(); side * old.iter().filter(|own| own.is_none()).count()];
        let ordered = Vec::from_iter(order.iter().map(|&slot| samples[slot]));
        gram.fill_upper(&ordered, &mut fresh, side, run)?;
        let stride = out.len() / side;
        for (row, &i) in order.iter().enumerate() {
            for (column, &j) in order.iter().enumerate().skip(row) {
                let value = match (old[i], old[j]) {
                    (Some(i), Some(j)) => self.values[i * self.stride + j],
                    _ => fresh[row * side + column],
                };
                (out[i * stride + j], out[j * stride + i]) = (value, value);
            }
        }
        (self.slots, self.stride) = (samples.iter().copied().zip(0..).collect(), stride);
        out.clone_into(&mut self.values);
        Ok(())
    }
}
