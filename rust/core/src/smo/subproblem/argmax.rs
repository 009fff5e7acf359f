//! A running maximum that carries its slot in its lowest bits, so that one instruction tracks both.

use oxsvm_simd::prelude::*;
use oxsvm_simd::{Real, Vector, lanes, splat};

use crate::kernel::GRAIN;

/// Enough for the two sides of a medium problem, with padding.
pub const MOST_SLOTS: usize = 1 << 13;

type Bits<T, S> = <Vector<T, S> as SimdFloat<S>>::Bits;

pub struct Best<T: Real, S: Simd> {
    simd: S,
    value: Vector<T, S>,
    slots: Bits<T, S>,
}

impl<T: Real, S: Simd> Best<T, S> {
    /// Double precision gives up more bits than the slot needs, and rounds them, so that values
    /// which differ only by rounding error tie, and the choice does not depend on that error.
    const MASK: u64 = if T::SINGLE { MOST_SLOTS as u64 - 1 } else { (1 << 26) - 1 };

    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let value = splat(simd, T::of(f64::NEG_INFINITY));
        Self { simd, value, slots: value.to_bits() }
    }

    /// The next grain offered is the one at slot `first`.
    #[inline(always)]
    pub fn seek(&mut self, first: usize) {
        let lane = Bits::<T, S>::from_fn(
            self.simd,
            #[inline(always)]
            |lane| T::bits(lane as u64),
        );
        self.slots = lane + T::bits(first as u64);
    }

    /// Takes one grain, `scores(at)` being the vector that starts `at` slots into it. Single
    /// precision marks only the grain and the lane, and leaves the rest to [`Self::winner`].
    #[inline(always)]
    pub fn offer(&mut self, mut scores: impl FnMut(usize) -> Vector<T, S>) {
        let n = lanes::<T, S>(self.simd);
        let together = if T::SINGLE { GRAIN / n } else { 1 };
        for part in 0..GRAIN / n / together {
            let mut most = scores(part * n);
            for k in 1..together {
                most = most.max(scores(k * n));
            }
            let bits = most.to_bits() + T::bits(if T::SINGLE { 0 } else { Self::MASK / 2 });
            let marked = (bits & T::bits(!Self::MASK)) | self.slots;
            self.value = Vector::<T, S>::from_bits(marked).max(self.value);
            self.slots += T::bits((together * n) as u64);
        }
    }

    /// The best slot, or 0 if none was offered, and its `score`.
    #[inline(always)]
    pub fn winner(self, score: impl Fn(usize) -> f64) -> (usize, f64) {
        let n = lanes::<T, S>(self.simd);
        let first = self.value.reduce_max().pattern() as usize % MOST_SLOTS;
        let (mut slot, mut most) = (first, score(first));
        for k in 1..if T::SINGLE { GRAIN / n } else { 1 } {
            let value = score(first + k * n);
            slot = std::hint::select_unpredictable(value > most, first + k * n, slot);
            most = std::hint::select_unpredictable(value > most, value, most);
        }
        (slot, most)
    }
}
