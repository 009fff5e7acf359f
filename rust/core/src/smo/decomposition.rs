//! The outer loop, in one precision: select a working set, solve its subproblem, update the
//! gradient, shrink. At the end the gradient is reconstructed and the gap verified.

use std::ops::ControlFlow::{self, Break, Continue};

use oxsvm_simd::Real;

use super::deferred::DeferredUpdate;
use super::precision::{GradientError, Verifier};
use super::shrinking::{Active, Move, Variable};
use super::stopping::{Progress, Settings, StoppingRules, largest};
use super::subproblem::{Goal, Proposal, Subproblem};
use super::working_set::{REACH, Selector};
use crate::kernel::Term;
use crate::plan::{Method, Precision, SMALL};
use crate::runtime::{Phase, Stop, alongside};
use crate::store::{KernelRows, KernelStore, RowCache};
use crate::{Error, Result};

/// Shrinking is considered once this many kernel rows have been applied, which dwarfs its cost, and
/// done if it leaves at most this share of the samples.
const ROWS_BETWEEN_SHRINKS: usize = 100;
const MOST_KEPT: f64 = 0.8;
/// How often the shrunk samples may give a stalled solve more to do.
const MOST_STALLS: usize = 30;
/// A solve is hard once it has taken this many updates a sample.
const HARD_UPDATES: u64 = 10;

/// What passes from one solve to the next.
#[derive(Default)]
pub struct Buffers<T> {
    subproblem: Subproblem<T>,
    cache: RowCache<T>,
}

impl<T: Real> Buffers<T> {
    /// Readies them for other samples.
    pub fn clear(&mut self) {
        self.subproblem.clear();
        self.cache.clear();
    }
}

pub struct Decomposition<'a, T> {
    pub active: Active<'a>,
    pub error: GradientError,
    pub biases: [f64; 2],
    /// How far a gradient near the biases may be off, once the solve has ended.
    pub bias_error: f64,
    pub updates: u64,
    store: &'a KernelStore<'a>,
    rows: KernelRows<'a, T>,
    subproblem: &'a mut Subproblem<T>,
    selector: Selector,
    rules: StoppingRules<'a>,
    deferred: Option<DeferredUpdate>,
    /// The objective's fall so far, and the largest |β|.
    gained: f64,
    largest: f64,
    /// Kernel rows applied since shrinking was last considered.
    rows_applied: usize,
}

impl<'a, T: Real> Decomposition<'a, T> {
    pub fn new(
        active: Active<'a>,
        error: GradientError,
        buffers: &'a mut Buffers<T>,
        store: &'a KernelStore<'a>,
    ) -> Self {
        let (Buffers { subproblem, cache }, precision) = (buffers, Precision::of::<T>());
        subproblem.begin(active.dual);
        Self {
            selector: Selector::new(
                &active,
                store.plan.working_set(active.len, active.parts.len(), precision),
            ),
            rules: StoppingRules::new(active.dual, store.bounds.typical, precision),
            rows: KernelRows::new(store, cache),
            biases: [f64::NAN; 2],
            bias_error: 0.0,
            updates: 0,
            deferred: None,
            gained: 0.0,
            largest: 0.0,
            rows_applied: 0,
            active,
            error,
            store,
            subproblem,
        }
    }

    /// Runs from the feasible `parts` to the end. Returns why it stopped, and the gap in its unit.
    pub fn run(&mut self, parts: &[f64], settings: &Settings) -> Result<(Stop, f64)> {
        let moves = self.active.variables().map(|at| (at, parts[self.active.index(at)]));
        let moves = Vec::from_iter(moves.filter(|&(at, value)| value != self.active.value(at)));
        self.largest = largest(0.0, parts.iter().copied());
        let terms = self.assign(&moves);
        self.update_gradient(&terms)?;

        let (mut verifier, mut stalls) = (Verifier::new(&self.active), 0);
        let mut slack = self.store.plan.first_reconstruction();
        loop {
            let settings_now = Settings { tol: (1.0 - verifier.share) * settings.tol, ..*settings };
            let mut stop = self.iterate(&settings_now, std::mem::replace(&mut slack, 1.0))?;
            // The gap that rounding accounts for. A margin that vanishes accounts for any.
            let mut floor = f64::INFINITY;
            if stop == Stop::Stalled {
                let now = self.measure()?;
                floor = if self.rules.margin_vanishes(&now) { floor } else { now.gap };
            }
            self.reconstruct_gradient()?;
            let mut gap = self.measure()?.gap;
            if stop == Stop::Converged {
                let tol = settings.tol * self.unit();
                gap = self.verified_gap(&mut verifier, gap.min(10.0 * tol), tol)?;
                if gap > (1.0 - verifier.share) * settings.tol * self.unit() {
                    if !verifier.gives_up() {
                        continue;
                    }
                    (stop, floor) = (Stop::Stalled, self.error.in_any_entry());
                }
            }
            // Shrunk variables may violate the KKT conditions by far more than the active ones do.
            // A lower precision does not chase them, because the solve that follows will.
            let is_last = Precision::of::<T>().next().is_none();
            if is_last && gap > 2.0 * floor && stalls < MOST_STALLS {
                stalls += 1;
                continue;
            }
            // A gradient that is all rounding error may happen to look optimal.
            if stop > Stop::Stalled || (is_last && stop == Stop::Stalled) {
                let tol = settings.tol * self.unit();
                gap = self
                    .verified_gap(&mut verifier, gap, tol.max(0.1 * gap))?
                    .max(self.error.largest);
                stop = if gap <= (1.0 - verifier.share) * tol { Stop::Converged } else { stop };
            }
            self.bias_error = verifier.share * settings.tol * self.unit();
            return match self.active.neg_gradient.iter().sum::<f64>().is_finite() {
                true => Ok((stop, if gap > 0.0 { gap / self.unit() } else { 0.0 })),
                false => Err(Error::Overflow),
            };
        }
    }

    /// Does rounds until the active samples meet the tolerance, or `slack` times it if some are shrunk.
    fn iterate(&mut self, settings: &Settings, slack: f64) -> Result<Stop> {
        self.rules.restart(self.gained);
        loop {
            let slack = if self.active.shrunk.is_empty() { 1.0 } else { slack };
            let settings = &Settings { tol: slack * settings.tol, ..*settings };
            let proposal = match self.deferred.take() {
                None => match self.propose(settings)? {
                    Break(stop) => return Ok(stop),
                    Continue(proposal) => proposal,
                },
                Some(mut deferred) => {
                    // Shrinking and stopping wait until the whole gradient is known.
                    let (store, unshrunk) =
                        (self.store, Settings { shrinking: false, ..*settings });
                    let next = alongside(|| deferred.apply(store), || self.propose(&unshrunk))?;
                    deferred.give_back(&mut self.active);
                    let Continue(mut proposal) = next else { continue };
                    if settings.shrinking {
                        self.shrink(proposal.gap, &mut proposal.moves);
                    }
                    proposal
                }
            };
            if !self.accept(&proposal)? {
                return Ok(Stop::Stalled);
            }
        }
    }

    /// Selects a working set and solves its subproblem, unless it is time to stop.
    fn propose(&mut self, settings: &Settings) -> Result<ControlFlow<Stop, Proposal>> {
        let (now, run) = (self.measure()?, self.store.run);
        if let Some(stop) = self.rules.check(&now, settings, run.out_of_time()) {
            return Ok(Break(stop));
        }
        let target = settings.tol * self.unit();
        if self.reports() {
            let violators = self.active.estimate_violators(self.biases, target);
            run.report_settled(self.updates as f64 / (1.0 + self.updates as f64 + violators));
        }
        if settings.shrinking && self.shrink(now.gap, &mut []) {
            self.measure()?;
        }
        let select = || self.selector.select(&self.active, self.biases, now.gap, self.updates);
        let set = run.time(Phase::Selection, select);
        // Going past the target saves a round, unless the working set holds every variable.
        let share = if self.selector.plan.method == Method::RowsOnDemand { 0.9 } else { 0.6 };
        let goal = Goal {
            biases: self.biases,
            gap: now.gap,
            target: set.reduction.of::<T>(now.gap).max(share * target),
            most_updates: set.most_updates.min(settings.max_updates - self.updates),
            hard: self.updates > HARD_UPDATES * self.active.member.len() as u64,
        };
        let solve = || self.subproblem.solve(&self.active, &set.variables, &goal, &mut self.rows);
        run.time(Phase::Subproblem, solve).map(Continue)
    }

    /// Takes the subproblem's steps, unless they are too large for the precision.
    fn accept(&mut self, proposal: &Proposal) -> Result<bool> {
        let moves = &proposal.moves;
        let largest = largest(self.largest, moves.iter().map(|&(_, value)| value));
        if !self.rules.can_represent(&Progress { largest, ..self.progress(proposal.gap) }) {
            return Ok(false);
        }
        let step = |&(at, value): &Move| {
            (value - self.active.value(at), self.active.neg_gradient[at.position])
        };
        let before = Vec::from_iter(moves.iter().map(step));
        let (terms, precision) = (self.assign(moves), Precision::of::<T>());
        let defers = self.store.plan.defers(self.active.len, precision)
            && self.selector.is_partial(&self.active);
        match &proposal.neg_gradient {
            Some(known) => self.active.neg_gradient[..known.len()].copy_from_slice(known),
            None if !terms.is_empty() && defers => {
                let (mut near, far) =
                    DeferredUpdate::split(&mut self.active, &terms, moves, self.biases, precision);
                self.store.run.note(|| "route: Deferred".into());
                near.apply(self.store)?;
                near.give_back(&mut self.active);
                self.deferred = Some(far);
            }
            None => self.update_gradient(&terms)?,
        }
        (self.largest, self.biases) = (largest, proposal.biases);
        self.updates += proposal.updates;
        for ((at, _), (step, old)) in moves.iter().zip(before) {
            let mean = 0.5 * (old + self.active.neg_gradient[at.position]);
            self.gained += step * (mean + self.active.dual.offset(at.side));
        }
        Ok(true)
    }

    /// Makes the `moves`, and returns the terms, by position, that the gradient must take.
    fn assign(&mut self, moves: &[Move]) -> Vec<Term> {
        let terms = self.active.assign(moves);
        let error =
            |term: &Term| term.1.abs() * self.store.bounds.of(self.active.sample[term.0 as usize]);
        self.error.ceiling += T::EPSILON * terms.iter().map(error).sum::<f64>();
        self.rows_applied += terms.len();
        terms
    }

    fn update_gradient(&mut self, terms: &[Term]) -> Result<()> {
        let Active { sample, neg_gradient, i_up, i_low, len, .. } = &mut self.active;
        let is_free =
            |at: u32| i_up.iter().zip(&*i_low).any(|(up, low)| up[at as usize] == low[at as usize]);
        let update =
            || self.rows.add_rows(&sample[..*len], terms, &is_free, &mut neg_gradient[..*len]);
        self.store.run.time(Phase::GradientUpdate, update)
    }

    /// Threads that each solve many quick problems would only wait for the lock on the progress.
    /// Their gaps are reported when they have ended.
    fn reports(&self) -> bool {
        self.active.member.len().max(self.updates as usize) > SMALL
    }

    fn unit(&self) -> f64 {
        self.rules.unit(self.biases)
    }

    fn progress(&self, gap: f64) -> Progress {
        let Self { biases, updates, gained, largest, .. } = *self;
        Progress {
            gap,
            active: self.active.len,
            biases,
            updates,
            gained,
            largest,
            error: self.error.ceiling,
        }
    }

    /// Finds the gap among the active samples whose update is not deferred, and the biases.
    fn measure(&mut self) -> Result<Progress> {
        let pairs = self.store.run.time(Phase::Selection, || self.selector.scan(&self.active));
        self.biases = pairs.biases(self.biases);
        if self.reports() {
            self.store.run.report_gap(pairs.gap() / self.unit());
        }
        if pairs.gap().is_finite() { Ok(self.progress(pairs.gap())) } else { Err(Error::Overflow) }
    }

    /// The gap, once the gradient within `reach` of the biases is known to be good to `tol`.
    fn verified_gap(&mut self, verifier: &mut Verifier, reach: f64, tol: f64) -> Result<f64> {
        let Self { active, error, biases, store, .. } = self;
        store.run.time(Phase::Verification, || {
            verifier.verify(active, error, *biases, reach, tol, store)
        })?;
        Ok(self.measure()?.gap)
    }

    /// Shrinks the samples that are far from violating, if they are enough to matter. Those with
    /// `moves` to make stay, and the moves follow them.
    fn shrink(&mut self, gap: f64, moves: &mut [Move]) -> bool {
        let on_demand = self.selector.plan.method == Method::RowsOnDemand;
        let pointless = self.active.len <= SMALL || on_demand || self.rows.are_cheap();
        let too_soon = !self.store.plan.shrinks(self.active.member.len(), self.updates);
        if pointless || too_soon || self.rows_applied < ROWS_BETWEEN_SHRINKS {
            return false;
        }
        self.rows_applied = 0;
        self.store.run.time(Phase::Shrinking, || {
            let kept = self.active.near(self.biases, REACH * gap, moves);
            if kept.len() as f64 > MOST_KEPT * self.active.len as f64 {
                return false;
            }
            self.selector.relocate(|position| kept.binary_search(&(position as u32)).ok());
            for (Variable { position, .. }, _) in moves {
                *position = kept.partition_point(|&at| (at as usize) < *position);
            }
            self.rows.shrink(&kept);
            self.active.shrink(&kept);
            true
        })
    }

    /// Makes every sample active, with its gradient up to date.
    fn reconstruct_gradient(&mut self) -> Result<()> {
        let Self { active, store, .. } = self;
        if !active.shrunk.is_empty() {
            self.selector.relocate(|position| Some(active.member[position] as usize));
            self.rows.clear();
            self.rows_applied = ROWS_BETWEEN_SHRINKS;
            store.run.time(Phase::Shrinking, || {
                active.reconstruct_gradient(store, Precision::of::<T>())
            })?;
        }
        Ok(())
    }
}
