//! Measures the gap, and picks the variables for the next block.

use oxsvm_simd::vectorized;

use super::active::{Active, Place};

/// Once the active samples would fill only this many blocks, this share of a block may be kept.
const ENDING_BLOCKS: usize = 4;
const KEPT_AT_END: f64 = 0.8;

/// For each group, the best gain from raising a variable and the least loss from lowering one.
#[derive(Clone, Copy)]
pub struct Extremes {
    pub up: [f64; 2],
    pub down: [f64; 2],
}

impl Extremes {
    pub fn of(active: &Active) -> Self {
        Selector::new(active, Mix::default()).scan(active, 0)
    }

    pub fn gap(&self) -> f64 {
        (self.up[0] - self.down[0]).max(self.up[1] - self.down[1]).max(0.0)
    }

    /// The middle of each group's extremes, or the one that exists.
    pub fn middles(&self) -> [f64; 2] {
        [0, 1].map(|group| match (self.up[group], self.down[group]) {
            (f64::NEG_INFINITY, f64::INFINITY) => 0.0,
            (f64::NEG_INFINITY, only) | (only, f64::INFINITY) => only,
            (up, down) => 0.5 * (up + down),
        })
    }

    /// The `guess` at each group's level if it lies between the extremes, else their middle.
    pub fn levels(&self, guess: [f64; 2]) -> [f64; 2] {
        let middles = self.middles();
        [0, 1].map(|g| {
            if self.down[g] < guess[g] && guess[g] < self.up[g] { guess[g] } else { middles[g] }
        })
    }
}

/// The shares of a block that go to the worst violators, and at most to the last block's free
/// variables. Random violators fill the rest.
#[derive(Clone, Copy, Default)]
pub struct Mix {
    pub worst: f64,
    pub kept: f64,
}

pub struct Selector {
    mix: Mix,
    random: fastrand::Rng,
    /// The worst variable of each bucket of positions, in each direction.
    worst: Vec<Place>,
    /// The last block, youngest first.
    last: Vec<Place>,
    /// By variable.
    taken: Vec<bool>,
}

impl Selector {
    pub fn new(active: &Active, mix: Mix) -> Self {
        let taken = vec![false; active.parts.len()];
        Self {
            mix,
            random: fastrand::Rng::with_seed(0),
            worst: Vec::new(),
            last: Vec::new(),
            taken,
        }
    }

    /// Finds the extremes, and candidates for a block of `size`.
    ///
    /// One winner from each of many buckets needs no sorting, and is more varied than the worst
    /// overall, which tend to be near-duplicates.
    pub fn scan(&mut self, active: &Active, size: usize) -> Extremes {
        let mut extremes = Extremes { up: [f64::NEG_INFINITY; 2], down: [f64::INFINITY; 2] };
        let buckets = ((size as f64 * self.mix.worst) as usize / 2 / active.rise.len())
            .next_multiple_of(8)
            .max(8)
            .min(active.len)
            .max(1);
        self.worst.clear();
        for side in 0..active.rise.len() {
            let group = active.dual.group(side);
            for (sign, offsets) in [(1.0, &active.rise[side]), (-1.0, &active.fall[side])] {
                let (mut best, mut start) = (vec![f64::NEG_INFINITY; buckets], vec![0; buckets]);
                let chunks =
                    active.slope[..active.len].chunks(buckets).zip(offsets.chunks(buckets));
                vectorized!(|_| for (index, (slopes, offsets)) in chunks.enumerate() {
                    for ((best, start), (slope, offset)) in
                        best.iter_mut().zip(&mut start).zip(slopes.iter().zip(offsets))
                    {
                        let value = sign * (slope + offset);
                        let better = usize::from(value > *best).wrapping_neg();
                        *start = (*start & !better) | ((index * buckets) & better);
                        *best = if value > *best { value } else { *best };
                    }
                });
                let winners = (0..buckets).filter(|&bucket| best[bucket] > f64::NEG_INFINITY);
                self.worst
                    .extend(winners.map(|bucket| Place { side, position: start[bucket] + bucket }));
                let best = best.into_iter().fold(f64::NEG_INFINITY, f64::max);
                match sign > 0.0 {
                    true => extremes.up[group] = extremes.up[group].max(best),
                    false => extremes.down[group] = extremes.down[group].min(-best),
                }
            }
        }
        extremes
    }

    /// Up to `size` variables, in order: the winners of the last scan, the last block's free
    /// variables, and violators drawn at random; then, if room is left, those within `reach` of
    /// violating.
    pub fn pick(
        &mut self,
        active: &Active,
        levels: [f64; 2],
        reach: f64,
        size: usize,
    ) -> Vec<Place> {
        let mut chosen = Vec::with_capacity(size);
        let mut take = |chosen: &mut Vec<Place>, place: Place| {
            if chosen.len() < size
                && !std::mem::replace(&mut self.taken[active.variable(place)], true)
            {
                chosen.push(place);
            }
        };
        for &place in self.worst.iter().filter(|&&place| active.violation(place, levels) >= 0.0) {
            take(&mut chosen, place);
        }
        let worst = chosen.len();
        // Near the end, free variables that fit are kept together, so that Newton steps can work.
        let ending = active.free < size && active.len < ENDING_BLOCKS * size;
        let room = (size as f64 * if ending { KEPT_AT_END } else { self.mix.kept }) as usize;
        for &place in self.last.iter().filter(|&&place| active.is_free(place)).take(room) {
            take(&mut chosen, place);
        }
        let kept = chosen.len() - worst;

        let stride = coprime_stride(active.len, &mut self.random);
        let (mut position, mut spare) = (self.random.usize(..active.len), Vec::new());
        for _ in 0..active.len.min(16 * size) {
            position += stride;
            position -= if position >= active.len { active.len } else { 0 };
            for place in (0..active.rise.len()).map(|side| Place { side, position }) {
                match active.violation(place, levels) {
                    0.0.. => take(&mut chosen, place),
                    violation if violation > -reach => spare.push(place),
                    _ => {}
                }
            }
            if chosen.len() == size {
                break;
            }
        }
        spare.into_iter().for_each(|place| take(&mut chosen, place));

        chosen.iter().for_each(|&place| self.taken[active.variable(place)] = false);
        chosen[worst..].rotate_left(kept);
        self.last.clone_from(&chosen);
        chosen.sort_unstable();
        chosen
    }

    /// Follows the samples to new positions: `moved(position)` is `None` for one set aside.
    pub fn relocate(&mut self, moved: impl Fn(usize) -> Option<usize>) {
        self.last.retain_mut(|place| {
            moved(place.position).map(|position| place.position = position).is_some()
        });
    }
}

/// A random step that visits all of `0..len` before it repeats.
fn coprime_stride(len: usize, random: &mut fastrand::Rng) -> usize {
    let coprime = |&stride: &usize| {
        let (mut a, mut b) = (len, stride);
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a == 1
    };
    (len / 4 + random.usize(..=len / 2)..len).find(coprime).unwrap_or(1)
}
