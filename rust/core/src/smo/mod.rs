//! One solver for every formulation: decomposition (Joachims, 1999), with SMO on each working set.
//!
//! [`problem`] states the dual, and [`decomposition`] is the outer loop. A solve starts in the plan's
//! precision, and goes on in the next if that stalls.
//!
//! | Index | Numbers |
//! |---|---|
//! | `sample` | A row of the caller's data |
//! | `member` | A sample of this problem |
//! | `position` | A member, in the order in which shrinking keeps them |
//! | [`Variable`](shrinking::Variable) | A position, and the sign of the part of its coefficient |
//! | `slot` | A variable of the subproblem |

mod decomposition;
mod deferred;
mod precision;
mod problem;
mod shrinking;
mod stopping;
mod subproblem;
mod violation;
mod working_set;

use decomposition::{Buffers, Decomposition};
use oxsvm_simd::Real;
use precision::GradientError;
pub use problem::{Dual, Unit};
use shrinking::Active;
pub use stopping::Settings;
use violation::ViolatingPairs;

use crate::kernel::Term;
use crate::plan::{MEDIUM, Precision};
use crate::runtime::{Phase, Stop};
use crate::store::KernelStore;
use crate::{Error, Result};

/// The starting point of a large nu form comes from one sample in this many.
const THINNING: usize = 10;

/// Buffers for one solver at a time.
#[derive(Default)]
pub struct Workspace {
    single: Buffers<f32>,
    double: Buffers<f64>,
}

/// A point to resume from.
#[derive(Clone)]
pub struct State {
    pub beta: Vec<f64>,
    /// Kβ.
    pub product: Vec<f64>,
    /// Whether it was solved in the weights. SMO cannot go on from there, since the gradient came
    /// from weights that the coefficients add up to only roughly.
    pub primal: bool,
    /// The variables, if `beta` came from a solve. Both parts of a sample may be nonzero.
    parts: Vec<f64>,
    error: GradientError,
    precision: Precision,
}

impl State {
    fn cold(samples: usize, precision: Precision) -> Self {
        let (beta, product) = (vec![0.0; samples], vec![0.0; samples]);
        Self {
            beta,
            product,
            primal: false,
            parts: vec![],
            error: GradientError::default(),
            precision,
        }
    }

    /// The sample and β of each support vector.
    pub fn terms(&self, samples: &[u32]) -> Vec<Term> {
        let mut terms = Vec::from_iter(samples.iter().copied().zip(self.beta.iter().copied()));
        terms.retain(|term| term.1 != 0.0);
        terms
    }
}

pub struct Solution {
    /// For each sum, the negative gradient of its free variables.
    pub biases: [f64; 2],
    /// The least bias that is surely above the negative gradient of every variable in I_up.
    pub safe_bias: f64,
    pub updates: u64,
    pub gap: f64,
    pub stop: Stop,
}

/// Solves problems on one set of samples, each starting from the last.
pub struct Solver<'a> {
    samples: &'a [u32],
    store: &'a KernelStore<'a>,
    workspace: &'a mut Workspace,
    pub state: State,
}

impl<'a> Solver<'a> {
    pub fn new(
        samples: &'a [u32],
        store: &'a KernelStore<'a>,
        workspace: &'a mut Workspace,
    ) -> Self {
        workspace.single.clear();
        workspace.double.clear();
        Self { samples, store, workspace, state: State::cold(samples.len(), store.plan.precision) }
    }

    /// Makes the next solve start from zero.
    pub fn reset(&mut self) {
        self.state = State::cold(self.samples.len(), self.store.plan.precision);
    }

    /// Makes the next solve start from `beta`, which need not be feasible.
    pub fn seed(&mut self, beta: Vec<f64>) -> Result<()> {
        let Self { samples, store, state, .. } = self;
        *state = State { beta, ..State::cold(samples.len(), state.precision) };
        let terms = state.terms(samples);
        let total: f64 = terms.iter().map(|term| term.1.abs() * store.bounds.of(term.0)).sum();
        state.error.ceiling = state.precision.epsilon() * total;
        let product = || store.add_product(state.precision, samples, &terms, &mut state.product);
        store.run.time(Phase::GradientUpdate, product)
    }

    /// Takes a point that was found some other way, and measures it as a solution of `dual`.
    pub fn adopt(&mut self, dual: &Dual, beta: Vec<f64>, product: Vec<f64>) -> Solution {
        let active = Active::new(dual, self.samples, dual.split(&beta), &product);
        let gap = ViolatingPairs::of(&active).gap();
        (self.state.beta, self.state.product, self.state.parts) = (beta, product, active.parts);
        let (biases, safe_bias) =
            violation::biases(dual, self.samples, &self.state.parts, &self.state.product);
        Solution { biases, safe_bias, updates: 0, gap, stop: Stop::Converged }
    }

    /// Kβ at other samples, good to `tol`.
    pub fn product_at(&self, rows: &[u32], tol: f64) -> Result<Vec<f64>> {
        let Self { state, samples, store, .. } = self;
        let precision = if state.error.exceeds(tol) { Precision::Double } else { state.precision };
        let mut values = vec![0.0; rows.len()];
        store.add_product(precision, rows, &state.terms(samples), &mut values).map(|()| values)
    }

    pub fn solve(&mut self, dual: &Dual, settings: &Settings) -> Result<Solution> {
        let mut spent = 0;
        loop {
            let Self { samples, store, workspace: Workspace { single, double }, state } = self;
            let settings = Settings { max_updates: settings.max_updates - spent, ..*settings };
            let result = match state.precision {
                Precision::Double => solve_in(double, state, dual, &settings, samples, store),
                _ => solve_in(single, state, dual, &settings, samples, store),
            };
            // The budget covers the buffers of one precision, and the next problem starts anew.
            if state.precision > store.plan.precision {
                *double = Buffers::default();
            }
            state.precision = match (result, state.precision.next()) {
                (Err(Error::Overflow), Some(higher)) => higher,
                (Ok(Solution { stop: Stop::Stalled, updates, .. }), Some(higher)) => {
                    spent += updates;
                    higher
                }
                (result, _) => return result.map(|s| Solution { updates: s.updates + spent, ..s }),
            };
            store.run.note(|| format!("hand-over: to {:?} precision", state.precision));
            *single = Buffers::default();
            let (beta, parts) = (std::mem::take(&mut state.beta), std::mem::take(&mut state.parts));
            self.seed(beta)?;
            self.state.parts = parts;
        }
    }
}

/// Solves from `state` in one precision. `state` stays valid if this fails.
fn solve_in<T: Real>(
    buffers: &mut Buffers<T>,
    state: &mut State,
    dual: &Dual,
    settings: &Settings,
    samples: &[u32],
    store: &KernelStore,
) -> Result<Solution> {
    let resumes = state.parts.len() == dual.low.len();
    let mut parts = if resumes { state.parts.clone() } else { dual.split(&state.beta) };
    let scale = dual.best_scale(&parts, &state.product);
    parts.iter_mut().for_each(|value| *value *= scale);
    let product = Vec::from_iter(state.product.iter().map(|value| value * scale));
    let active = Active::new(dual, samples, parts.clone(), &product);
    let guess = match parts.iter().all(|&value| value == 0.0) {
        true => &guess_gradient(buffers, dual, settings, samples, store)?,
        false => &active.neg_gradient,
    };
    dual.make_feasible(&mut parts, |member| guess[member]);

    let mut solve = Decomposition::new(active, state.error.scaled(scale), buffers, store);
    let end = store.run.in_time(solve.run(&parts, settings))?;
    let Decomposition { active, error, updates, biases, bias_error, .. } = solve;
    let (stop, gap) = end.unwrap_or((Stop::OutOfTime, f64::INFINITY));
    // After an interruption the variables are feasible, but the gradient is part way through an update.
    let product = |i| end.map_or(f64::NAN, |_| active.convert(i, active.neg_gradient[i]));
    state.product = (0..samples.len()).map(product).collect();
    (state.beta, state.parts, state.error) = (dual.join(&active.parts), active.parts, error);
    let (biases, highest) = match end {
        Some(_) => violation::biases(dual, samples, &state.parts, &state.product),
        None => (biases.map(|bias| if bias.is_nan() { 0.0 } else { bias }), f64::NEG_INFINITY),
    };
    let safe_bias = highest + bias_error.max(1e-13 * biases[0].abs());
    Ok(Solution { biases, safe_bias, updates, gap, stop })
}

/// Which variables a cold start should move to meet the sums. An arbitrary choice would have to be
/// moved back, so a large problem asks a rough solution on a few of its samples.
fn guess_gradient<T: Real>(
    buffers: &mut Buffers<T>,
    dual: &Dual,
    settings: &Settings,
    samples: &[u32],
    store: &KernelStore,
) -> Result<Vec<f64>> {
    let (mut product, rough) = (vec![0.0; samples.len()], Settings::rough(samples.len()));
    if dual.sums[0] == 0.0 || samples.len() <= MEDIUM || settings.max_updates < rough.max_updates {
        return Ok(product);
    }
    store.run.note(|| "route: start from a thinned problem".into());
    let (thinned, few) = dual.thinned(THINNING, samples);
    let mut state = State::cold(few.len(), Precision::of::<T>());
    solve_in(buffers, &mut state, &thinned, &rough, &few, store)?;
    buffers.clear();
    let add = || store.add_product(state.precision, samples, &state.terms(&few), &mut product);
    store.run.time(Phase::GradientUpdate, add)?;
    Ok(dual.target.iter().zip(product).map(|(target, product)| target - product).collect())
}

#[cfg(test)]
mod tests;
