//! Block SMO: one solver for every formulation. [`dual`] states the problem.
//!
//! Each round picks a few hundred variables ([`schedule`], [`select`]), optimises them on their own
//! kernel block ([`block`], [`newton`]), and applies the steps of those that moved to the slopes of
//! the samples still in play ([`active`]). Large problems run in single precision, checked by
//! [`audit`], and fall back to double precision if that is not enough.

mod active;
mod audit;
mod best;
mod block;
mod descent;
mod dual;
mod engine;
mod fetch;
mod lag;
mod layout;
mod newton;
mod pace;
mod rows;
mod schedule;
mod select;

use active::Active;
use audit::Drift;
use descent::Descent;
pub use dual::{Dual, Unit};
use engine::Engine;
use oxsvm_simd::Real;
use select::Extremes;

use crate::face::snap;
use crate::run::{Run, Stop};
use crate::source::{MEDIUM, Source};
use crate::{Error, Result};

/// A first guess comes from one sample in this many.
const THINNING: usize = 10;

#[derive(Clone, Copy)]
pub struct Settings {
    pub tol: f64,
    pub shrinking: bool,
    pub max_updates: u64,
}

impl Settings {
    /// For a solution that only guides a choice.
    pub fn rough(max_updates: usize) -> Self {
        Self { tol: 0.2, shrinking: true, max_updates: max_updates as u64 }
    }
}

/// Buffers for one solver at a time.
#[derive(Default)]
pub struct Workspace {
    single: Engine<f32>,
    double: Engine<f64>,
}

/// A point to resume from.
#[derive(Clone)]
pub struct State {
    pub beta: Vec<f64>,
    /// Kβ.
    pub product: Vec<f64>,
    /// The variables, if `beta` came from a solve. Both parts of a sample may be nonzero.
    parts: Vec<f64>,
    drift: Drift,
    single: bool,
    /// The β at the last call of `follow`, and what that returned.
    followed: Option<(Vec<f64>, Vec<f64>)>,
}

impl State {
    fn cold(samples: usize, single: bool) -> Self {
        let (beta, product) = (vec![0.0; samples], vec![0.0; samples]);
        Self { beta, product, parts: vec![], drift: Drift::default(), single, followed: None }
    }

    /// The sample and β of each support vector.
    pub fn terms(&self, samples: &[u32]) -> Vec<(u32, f64)> {
        nonzero(samples, self.beta.iter().copied())
    }
}

fn nonzero(samples: &[u32], factors: impl Iterator<Item = f64>) -> Vec<(u32, f64)> {
    samples.iter().copied().zip(factors).filter(|term| term.1 != 0.0).collect()
}

pub struct Solution {
    /// For each sum, the slope of its free variables.
    pub levels: [f64; 2],
    /// The least level that is surely above the slope of each variable that can rise.
    pub safe_level: f64,
    pub updates: u64,
    pub gap: f64,
    pub stop: Stop,
}

/// Solves problems on one set of samples, each starting from the last, with one cache.
pub struct Solver<'a> {
    samples: &'a [u32],
    source: &'a Source<'a>,
    workspace: &'a mut Workspace,
    run: &'a Run<'a>,
    pub state: State,
}

impl<'a> Solver<'a> {
    pub fn new(
        samples: &'a [u32],
        source: &'a Source<'a>,
        workspace: &'a mut Workspace,
        run: &'a Run<'a>,
    ) -> Self {
        workspace.single.forget();
        workspace.double.forget();
        Self { samples, source, workspace, run, state: State::cold(samples.len(), source.single) }
    }

    /// Makes the next solve start from zero.
    pub fn reset(&mut self) {
        self.state = State::cold(self.samples.len(), self.source.single);
    }

    /// Makes the next solve start from `beta`, which need not be feasible.
    pub fn seed(&mut self, beta: Vec<f64>) -> Result<()> {
        (self.state.beta, self.state.parts) = (beta, vec![]);
        let terms = self.state.terms(self.samples);
        let total: f64 =
            terms.iter().map(|term| term.1.abs() * self.source.roughness(term.0)).sum();
        let epsilon = if self.state.single { <f32 as Real>::EPSILON } else { f64::EPSILON };
        self.state.drift = Drift { ceiling: epsilon * total, largest: 0.0 };
        let mut product = vec![0.0; self.samples.len()];
        self.add_product(self.state.single, self.samples, &terms, &mut product)?;
        self.state.product = product;
        Ok(())
    }

    /// The gap of the last solution, as one of `dual`.
    pub fn gap(&self, dual: &Dual) -> f64 {
        let State { parts, product, .. } = &self.state;
        Extremes::of(&Active::new(dual, self.samples, parts.clone(), product)).gap()
    }

    /// Takes a solution that was found some other way, and measures it.
    pub fn adopt(&mut self, dual: &Dual, beta: Vec<f64>, product: Vec<f64>) -> Solution {
        (self.state.parts, self.state.beta, self.state.product) =
            (dual.split(&beta), beta, product);
        let gap = self.gap(dual);
        let (levels, safe_level) = levels(dual, self.samples, &self.state);
        Solution { levels, safe_level, updates: 0, gap, stop: Stop::Converged }
    }

    /// Kβ at other samples, good to `tol`. The `rows` must be the same after every solve: from a
    /// table, whose rounding is the same each time, it reads only those whose β did more than grow
    /// with C.
    pub fn follow(&mut self, rows: &[u32], tol: f64) -> Result<Vec<f64>> {
        let single = self.state.single && !self.state.drift.exceeds(tol);
        let (mut terms, mut values) = (self.state.terms(self.samples), vec![0.0; rows.len()]);
        let (beta, last) = (&self.state.beta, self.state.followed.take().filter(|_| single));
        let size = |beta: &[f64]| beta.iter().fold(0.0, |most: f64, beta| most.max(beta.abs()));
        if let Some((last, known)) = last.filter(|last| size(&last.0) > 0.0) {
            let scale = size(beta) / size(&last);
            let changes = beta.iter().zip(last).map(|(beta, last)| beta - scale * last);
            let changes = nonzero(self.samples, changes);
            if changes.len() < terms.len() {
                (terms, values) = (changes, known.iter().map(|value| scale * value).collect());
            }
        }
        self.add_product(single, rows, &terms, &mut values)?;
        if single && !rows.is_empty() && self.source.table().is_some() {
            self.state.followed = Some((self.state.beta.clone(), values.clone()));
        }
        Ok(values)
    }

    fn add_product(
        &self,
        single: bool,
        rows: &[u32],
        terms: &[(u32, f64)],
        out: &mut [f64],
    ) -> Result<()> {
        match single {
            true => self.source.gram::<f32>().add_product::<f32>(rows, terms, out, self.run),
            false => self.source.gram::<f64>().add_product::<f64>(rows, terms, out, self.run),
        }
    }

    pub fn solve(&mut self, dual: &Dual, settings: &Settings) -> Result<Solution> {
        let mut spent = 0;
        if self.state.single {
            let Workspace { single, .. } = self.workspace;
            match descend(
                single,
                &mut self.state,
                (dual, settings),
                self.samples,
                self.source,
                self.run,
            ) {
                Ok(Solution { stop: Stop::Stalled, updates, .. }) => spent = updates,
                Err(Error::Overflow) => {}
                other => return other,
            }
            *single = Engine::default();
            self.state.single = false;
            let parts = std::mem::take(&mut self.state.parts);
            self.seed(self.state.beta.clone())?;
            self.state.parts = parts;
        }
        let settings = Settings { max_updates: settings.max_updates - spent, ..*settings };
        let engine = &mut self.workspace.double;
        let solution = descend(
            engine,
            &mut self.state,
            (dual, &settings),
            self.samples,
            self.source,
            self.run,
        )?;
        if self.source.single {
            *engine = Engine::default();
        }
        Ok(Solution { updates: solution.updates + spent, ..solution })
    }
}

/// Solves from `state` in one precision. `state` stays valid if this fails.
fn descend<T: Real>(
    engine: &mut Engine<T>,
    state: &mut State,
    (dual, settings): (&Dual, &Settings),
    samples: &[u32],
    source: &Source,
    run: &Run,
) -> Result<Solution> {
    let mut parts = if state.parts.len() == dual.low.len() {
        state.parts.clone()
    } else {
        dual.split(&state.beta)
    };
    let scale = dual.best_scale(&parts, &state.product);
    parts.iter_mut().for_each(|value| *value *= scale);
    let product: Vec<f64> = state.product.iter().map(|value| value * scale).collect();
    let mut drift =
        Drift { ceiling: scale * state.drift.ceiling, largest: scale * state.drift.largest };

    let active = Active::new(dual, samples, parts.clone(), &product);
    let cold = parts.iter().all(|&value| value == 0.0);
    let guess = if cold {
        &guess_slopes(engine, (dual, settings), samples, source, run)?
    } else {
        &active.slope
    };
    dual.make_feasible(&mut parts, |member| guess[member]);
    let mut descent = Descent::new(active, engine, &mut drift, source, run);
    let end = run.in_time(descent.jump(&parts).and_then(|()| descent.run(settings)))?;
    let Descent { active, updates, slope_error, levels: last, .. } = descent;
    let Some((stop, gap)) = end else {
        // The variables are feasible, but their slopes are part way through an update.
        state.product.fill(f64::NAN);
        (state.beta, state.parts) = (dual.join(&active.parts), active.parts);
        let levels = last.map(|level| if level.is_nan() { 0.0 } else { level });
        let (gap, stop) = (f64::INFINITY, Stop::OutOfTime);
        return Ok(Solution { levels, safe_level: levels[0], updates, gap, stop });
    };
    state.product = (0..active.len).map(|i| active.convert(i, active.slope[i])).collect();
    (state.beta, state.parts, state.drift) = (dual.join(&active.parts), active.parts, drift);
    let (levels, highest) = levels(dual, samples, state);
    let safe_level = highest + slope_error.max(1e-13 * levels[0].abs());
    Ok(Solution { levels, safe_level, updates, gap, stop })
}

/// Which variables a cold start should move to meet the sums. An arbitrary choice would have to be
/// moved back, so a large problem asks a rough solution on a few of its samples.
fn guess_slopes<T: Real>(
    engine: &mut Engine<T>,
    (dual, settings): (&Dual, &Settings),
    samples: &[u32],
    source: &Source,
    run: &Run,
) -> Result<Vec<f64>> {
    let mut product = vec![0.0; samples.len()];
    let rough = Settings::rough(samples.len());
    if dual.sums[0] == 0.0 || samples.len() <= MEDIUM || settings.max_updates < rough.max_updates {
        return Ok(product);
    }
    let (coarse, members) = dual.thinned(THINNING);
    let few: Vec<u32> = members.into_iter().map(|member| samples[member]).collect();
    let mut state = State::cold(few.len(), T::SINGLE);
    descend(engine, &mut state, (&coarse, &rough), &few, source, run)?;
    engine.forget();
    source.gram::<T>().add_product::<T>(samples, &state.terms(&few), &mut product, run)?;
    Ok(dual.target.iter().zip(product).map(|(target, product)| target - product).collect())
}

/// Each group's mean slope over its free variables; if it has none, the middle of what is allowed.
/// Also the first group's highest slope among the variables that can rise.
fn levels(dual: &Dual, samples: &[u32], state: &State) -> ([f64; 2], f64) {
    // The sums' rounding error may leave one variable a hair off its bound, where it is not free.
    let size = 100.0 * state.parts.iter().map(|value| value.abs()).sum::<f64>();
    let settle = |(v, &value): (usize, &f64)| {
        snap(value, dual.low[v], dual.high[v], size.min(1e6 * (dual.high[v] - dual.low[v])))
    };
    let active = &Active::new(
        dual,
        samples,
        state.parts.iter().enumerate().map(settle).collect(),
        &state.product,
    );
    let (mut sums, mut counts) = ([0.0; 2], [0.0; 2]);
    for place in active.places().filter(|&place| active.is_free(place)) {
        sums[active.dual.group(place.side)] +=
            active.slope[place.position] + active.dual.offset(place.side);
        counts[active.dual.group(place.side)] += 1.0;
    }
    let extremes = Extremes::of(active);
    let middles = extremes.middles();
    let level = |g: usize| if counts[g] > 0.0 { sums[g] / counts[g] } else { middles[g] };
    ([0, 1].map(level), extremes.up[0])
}
