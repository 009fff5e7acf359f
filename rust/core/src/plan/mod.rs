//! Chooses a fit's route from its shape and its budget. Every threshold that does so is in this
//! folder, and nothing here reads data or depends on another module.
//!
//! Only the number of threads and how outputs are grouped may depend on the machine, and neither
//! changes a bit of the result.

mod kernel;
pub mod linear;
pub mod predict;
pub mod tile;

pub use kernel::{
    Expansion, LARGEST_WORKING_SET, MEDIUM, Method, Plan, SMALL, Shape, Solver, Store,
    WorkingSetPlan,
};
use oxsvm_simd::Real;
pub use tile::Tile;

/// The most variables to factorise: a tenth of a second, and 32 MB.
pub const MOST_FACTORISED: usize = 2048;
/// A tolerance below this is nearer to single precision's error than correcting that repays.
const FINEST_SINGLE: f64 = 1e-5;
/// Starting and joining a thread takes about a fifth of this many cycles.
const CYCLES_PER_THREAD: f64 = 1e6;
/// More than any machine that this suits, and few enough for any system to start.
const MOST_THREADS: f64 = 512.0;

/// Of the values that a solver works with, from lowest to highest. A solve that stalls in one goes
/// on in the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Single, from wide dense rows that are rounded to 16-bit integers. Other rows stay as they are.
    Rounded,
    Single,
    Double,
}

impl Precision {
    pub fn of<T: Real>() -> Self {
        if T::SINGLE { Self::Single } else { Self::Double }
    }

    /// The lowest that can reach `tol`.
    pub fn for_tol(tol: f64) -> Self {
        if tol >= FINEST_SINGLE { Self::Single } else { Self::Double }
    }

    pub fn next(self) -> Option<Self> {
        [Self::Single, Self::Double].get(self as usize).copied()
    }

    pub fn bytes(self) -> usize {
        if self == Self::Double { 8 } else { 4 }
    }

    pub fn epsilon(self) -> f64 {
        if self == Self::Double { f64::EPSILON } else { f32::EPSILON.into() }
    }
}

/// Routes that a test demands, by the names that the log gives them.
#[derive(Clone, Debug, Default)]
pub struct Forced(pub Vec<String>);

impl Forced {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|own| own == name)
    }

    /// The one of `choices` that is demanded, if any.
    pub fn pick<C: std::fmt::Debug>(&self, choices: impl IntoIterator<Item = C>) -> Option<C> {
        choices.into_iter().find(|choice| !self.0.is_empty() && self.has(&format!("{choice:?}")))
    }
}

/// The threads that work of so many `cycles` repays. `available` is asked only if it matters.
pub fn threads(cycles: f64, available: impl FnOnce() -> usize) -> usize {
    match (cycles / CYCLES_PER_THREAD).min(MOST_THREADS) as usize {
        0 | 1 => 1,
        useful => useful.min(available()),
    }
}

#[cfg(test)]
mod tests;
