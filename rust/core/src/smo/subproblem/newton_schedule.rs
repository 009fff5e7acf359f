//! Decides when a working set takes a [Newton step](super::newton), and on how many variables.
//!
//! A step waits until the SMO iterations since the last have cost as much, so steps that do not help
//! at most double the time. In a hard solve, steps take a sample of the free variables. A sample
//! larger than the kernel's numerical rank has flat directions, along which one step does the work
//! of thousands of updates. The sample grows for as long as steps gain too little.

use oxsvm_simd::Real;

use super::pairs::Outcome;

/// The first step waits for this many SMO iterations. Below it SMO is quick anyway, and its path is
/// the same for every way of giving a kernel, which a Newton step on a singular one is not.
const FEWEST_UPDATES: f64 = 2000.0;
/// Later steps wait for enough to free a few more variables.
const FEWEST_LATER: f64 = 50.0;
/// In single precision a step costs this share, and need not keep to any path.
const SINGLE_SHARE: f64 = 0.4;
/// The first sample's size, and the factor from one size to the next.
const SMALLEST_SAMPLE: f64 = 64.0;
const GROWTH: f64 = 1.5;
/// A step pays if it gains this many times what the updates before it did.
const PAYING_GAIN: f64 = 3.0;

#[derive(Default)]
pub struct NewtonSchedule {
    /// SMO iterations since the last step, and the objective's fall in them.
    effort: u64,
    gained: f64,
    pub steps: u64,
    /// How often the sample has grown.
    growths: i32,
}

impl NewtonSchedule {
    /// How many of the `free` variables the next step takes.
    pub fn reach(&self, free: usize, hard: bool) -> usize {
        if hard { free.min((SMALLEST_SAMPLE * GROWTH.powi(self.growths)) as usize) } else { free }
    }

    /// The SMO iterations left before a step on `reach` variables, in a working set of `size`.
    pub fn wait<T: Real>(&self, reach: usize, size: usize) -> u64 {
        let (reach, scale) = (reach as f64, if T::SINGLE { SINGLE_SHARE } else { 1.0 });
        let cycles = reach.powi(3) / 24.0 + 30.0 * reach * reach + 2e4;
        let fewest = if self.steps > 0 { FEWEST_LATER } else { FEWEST_UPDATES };
        let due = scale * (cycles / (size as f64 + 100.0)).max(fewest).max(4.0 * reach);
        (due as u64).saturating_sub(self.effort)
    }

    pub fn count_updates(&mut self, outcome: &Outcome) {
        self.effort += outcome.updates;
        self.gained += outcome.gained;
    }

    /// Records a step's `gain`, and whether it took as many variables as a step can.
    pub fn count_step(&mut self, gain: f64, whole: bool) {
        match (gain > PAYING_GAIN * self.gained, whole) {
            (false, false) => self.growths += 1,
            (true, true) => self.growths = (self.growths - 1).max(0),
            _ => {}
        }
        self.steps += 1;
        self.wait_anew();
    }

    pub fn wait_anew(&mut self) {
        (self.effort, self.gained) = (0, 0.0);
    }
}
