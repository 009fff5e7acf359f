//! The outer loop, in one precision: pick a block, optimise it, update the slopes, shrink.

use std::ops::ControlFlow::{self, Break, Continue};

use oxsvm_simd::Real;

use super::Settings;
use super::active::{Active, Move};
use super::audit::{Auditor, Drift};
use super::dual::Unit;
use super::engine::{Engine, Goal, Proposal};
use super::lag::Lag;
use super::schedule::{REACH, Schedule};
use crate::run::{Run, Stop, alongside};
use crate::source::{SMALL, Source};
use crate::{Error, Result};

/// The sleepers get a first look at this multiple of the tolerance, before much is built on a
/// wrong guess. Not if rows are cached, since waking empties the cache.
const FIRST_LOOK: f64 = 100.0;
/// Shrinking is considered once this many kernel rows have been applied, which dwarfs its cost, and
/// done if it leaves at most this share of the samples.
const ROWS_BETWEEN_SHRINKS: usize = 100;
const MOST_KEPT: f64 = 0.8;
/// A step whose rounding error in the slopes would be this share of their scale is refused.
const MOST_NOISE: f64 = 0.05;
/// A precision whose drift has mattered this often is not enough.
const MOST_FAILED_AUDITS: usize = 4;
/// How often the sleepers may give a stalled solve more to do.
const MOST_STALLS: usize = 30;
/// A margin that is known to be below this share of the kernel's scale, and still unresolved after
/// this many updates a sample, counts as zero. It would stand for a C of ten million or more.
const LEAST_MARGIN: f64 = 1e-7;
const UPDATES_TO_FIND_MARGIN: u64 = 50;
/// A solve is hard once it has taken this many updates a sample.
const HARD_UPDATES: u64 = 10;
/// Single precision gives up on a tolerance below this share of one term's rounding error.
const FINEST_SHARE: f64 = 0.2;

pub struct Descent<'a, T> {
    pub active: Active<'a>,
    engine: &'a mut Engine<T>,
    drift: &'a mut Drift,
    source: &'a Source<'a>,
    run: &'a Run<'a>,
    schedule: Schedule,
    lag: Option<Lag>,
    pub levels: [f64; 2],
    /// How far a slope near the levels may be off, once the solve has ended.
    pub slope_error: f64,
    /// The largest |β| so far, the largest that the bounds allow, and the largest |target|.
    largest: f64,
    widest: f64,
    target_scale: f64,
    /// Kernel rows applied since shrinking was last considered.
    rows_applied: usize,
    pub updates: u64,
    /// The objective's fall so far.
    gained: f64,
}

/// The best gap and objective at the last sign of progress, and the rounds since.
struct Record {
    gap: f64,
    gained: f64,
    rounds: usize,
}

/// The largest size among `start` and `values`, or NaN if any is.
fn largest(start: f64, values: impl Iterator<Item = f64>) -> f64 {
    values.fold(
        start,
        |most, value| if value.abs() <= most || most.is_nan() { most } else { value.abs() },
    )
}

impl<'a, T: Real> Descent<'a, T> {
    pub fn new(
        active: Active<'a>,
        engine: &'a mut Engine<T>,
        drift: &'a mut Drift,
        source: &'a Source<'a>,
        run: &'a Run<'a>,
    ) -> Self {
        engine.begin(active.dual);
        Self {
            schedule: Schedule::new::<T>(&active, source),
            lag: None,
            levels: [f64::NAN; 2],
            slope_error: 0.0,
            largest: 0.0,
            widest: largest(0.0, active.dual.low.iter().chain(&active.dual.high).copied()),
            target_scale: largest(0.0, active.dual.target.iter().copied()),
            rows_applied: 0,
            updates: 0,
            gained: 0.0,
            active,
            engine,
            drift,
            source,
            run,
        }
    }

    /// Moves to the feasible `parts`.
    pub fn jump(&mut self, parts: &[f64]) -> Result<()> {
        let values = self.active.places().map(|place| (place, parts[self.active.variable(place)]));
        let moves: Vec<_> = values
            .filter(|&(place, value)| value != self.active.parts[self.active.variable(place)])
            .collect();
        self.largest = largest(0.0, parts.iter().copied());
        let terms = self.assign(&moves);
        self.engine.spread(&mut self.active, &terms, self.source, self.run)
    }

    /// Makes the `moves`, and returns the terms that the slopes must take.
    fn assign(&mut self, moves: &[Move]) -> Vec<(u32, f64)> {
        let terms = self.active.assign(moves);
        let roughness = |at: u32| self.source.roughness(self.active.sample[at as usize]);
        self.drift.ceiling +=
            T::EPSILON * terms.iter().map(|term| term.1.abs() * roughness(term.0)).sum::<f64>();
        self.rows_applied += terms.len();
        terms
    }

    /// What the gap is measured against.
    fn unit(&self) -> f64 {
        let unit = match self.active.dual.unit {
            Unit::Absolute => 1.0,
            Unit::Margin => 0.5 * (self.levels[1] - self.levels[0]).abs(),
            // The level is zero if the origin lies within the data; the floor still lets that end.
            Unit::Level => self.levels[0]
                .abs()
                .max(1e-3 * self.active.dual.sums[0] * self.source.typical_roughness.min(1.0)),
        };
        unit.min(1.0)
    }

    /// The gap among the active samples that do not lag.
    fn scan(&mut self) -> Result<f64> {
        let extremes = self.schedule.scan(&self.active);
        self.levels = extremes.levels(self.levels);
        self.run.report_gap(extremes.gap() / self.unit());
        if extremes.gap().is_finite() { Ok(extremes.gap()) } else { Err(Error::Overflow) }
    }

    /// Runs to the end. Returns why it stopped, and the gap in its unit.
    pub fn run(&mut self, settings: &Settings) -> Result<(Stop, f64)> {
        let (mut auditor, mut stalls) = (Auditor::new(&self.active), 0);
        let mut slack = if self.source.row_bytes > 0 { 1.0 } else { FIRST_LOOK };
        loop {
            let mut stop =
                self.descend(settings, std::mem::replace(&mut slack, 1.0), auditor.share)?;
            // The gap that rounding accounts for. A margin that vanishes accounts for any.
            let mut floor = f64::INFINITY;
            if stop == Stop::Stalled {
                floor =
                    Some(self.scan()?).filter(|&gap| !self.margin_vanishes(gap)).unwrap_or(floor);
            }
            self.wake()?;
            let mut gap = self.scan()?;
            if stop == Stop::Converged {
                let tol = settings.tol * self.unit();
                gap = self.audited_gap(&mut auditor, gap.min(10.0 * tol), tol)?;
                if gap > (1.0 - auditor.share) * settings.tol * self.unit() {
                    if auditor.failures < MOST_FAILED_AUDITS {
                        continue;
                    }
                    (stop, floor) = (Stop::Stalled, self.drift.in_any_slope());
                }
            }
            // The sleepers may violate by far more. Single precision leaves them to double.
            if !T::SINGLE && gap > 2.0 * floor && stalls < MOST_STALLS {
                stalls += 1;
                continue;
            }
            // Slopes that are all rounding error may happen to agree.
            if stop > Stop::Stalled || (!T::SINGLE && stop == Stop::Stalled) {
                let tol = settings.tol * self.unit();
                gap = self.audited_gap(&mut auditor, gap, tol.max(0.1 * gap))?;
                gap = gap.max(self.drift.largest);
                stop = if gap <= (1.0 - auditor.share) * tol { Stop::Converged } else { stop };
            }
            self.slope_error = auditor.share * settings.tol * self.unit();
            if !self.active.slope.iter().sum::<f64>().is_finite() {
                return Err(Error::Overflow);
            }
            return Ok((stop, if gap > 0.0 { gap / self.unit() } else { 0.0 }));
        }
    }

    /// The gap, once the slopes within `reach` of the levels are known to be good to `tol`.
    fn audited_gap(&mut self, auditor: &mut Auditor, reach: f64, tol: f64) -> Result<f64> {
        let Self { active, drift, levels, source, run, .. } = self;
        auditor.audit(active, drift, (*levels, reach, tol), source, run)?;
        self.scan()
    }

    /// Does rounds until the active samples meet the tolerance less the `share` left for drift, or
    /// `slack` times that if some sleep.
    fn descend(&mut self, settings: &Settings, slack: f64, share: f64) -> Result<Stop> {
        let mut record = Record { gap: f64::INFINITY, gained: self.gained, rounds: 0 };
        loop {
            let (lag, source, run) = (self.lag.take(), self.source, self.run);
            let slack = if self.active.dormant.is_empty() { 1.0 } else { slack };
            let settings = &Settings { tol: slack * (1.0 - share) * settings.tol, ..*settings };
            let (proposal, gap) = match lag {
                None => match self.propose(settings, &mut record)? {
                    Break(stop) => return Ok(stop),
                    Continue(round) => round,
                },
                Some(mut lag) => {
                    // Shrinking waits until all the slopes are known.
                    let unshrunk = Settings { shrinking: false, ..*settings };
                    let next = alongside(
                        || lag.catch_up::<T>(source.gram::<T>(), run),
                        || self.propose(&unshrunk, &mut record),
                    )?;
                    lag.give_back(&mut self.active);
                    // Whether to stop is for a round in which nothing lags.
                    let Continue((mut proposal, gap)) = next else { continue };
                    if settings.shrinking {
                        self.shrink(gap, &mut proposal.moves);
                    }
                    (proposal, gap)
                }
            };
            if !self.accept(&proposal, gap)? {
                return Ok(Stop::Stalled);
            }
        }
    }

    /// Picks a block and optimises it, unless it is time to stop. Also returns the gap before.
    fn propose(
        &mut self,
        settings: &Settings,
        record: &mut Record,
    ) -> Result<ControlFlow<Stop, (Proposal, f64)>> {
        let gap = self.scan()?;
        let target = settings.tol * self.unit();
        if gap <= target {
            return Ok(Break(Stop::Converged));
        } else if self.updates >= settings.max_updates {
            return Ok(Break(Stop::IterationLimit));
        } else if self.run.out_of_time() {
            return Ok(Break(Stop::OutOfTime));
        } else if self.is_stalled(gap, settings.tol, record) || self.margin_vanishes(gap) {
            return Ok(Break(Stop::Stalled));
        }
        if settings.shrinking && self.shrink(gap, &mut []) {
            self.scan()?;
        }
        let plan = self.schedule.plan::<T>(&self.active, self.levels, gap, self.updates);
        let goal = Goal {
            levels: self.levels,
            gap,
            // Going past the target saves a round, unless the block holds every variable.
            target: (plan.reduction * gap)
                .max(if self.schedule.fetches { 0.9 } else { 0.6 } * target),
            most_updates: plan.most_updates.min(settings.max_updates - self.updates),
            hard: self.updates > HARD_UPDATES * self.active.member.len() as u64,
        };
        let proposal =
            self.engine.optimise(&self.active, &plan.places, &goal, self.source, self.run)?;
        Ok(Continue((proposal, gap)))
    }

    /// Whether rounding error stands in the way, or neither the gap nor the objective has improved
    /// in as many rounds as visit every sample many times.
    fn is_stalled(&self, gap: f64, tol: f64, record: &mut Record) -> bool {
        record.rounds += 1;
        // With a kernel of low rank the gap stays put while variables travel to their bounds.
        let travels =
            gap > self.drift.ceiling && self.gained - record.gained > 0.05 * gap * self.widest;
        if gap < 0.9 * record.gap || self.gained > 1.05 * record.gained || travels {
            *record = Record { gap: gap.min(record.gap), gained: self.gained, rounds: 0 };
        }
        let term = self.source.typical_roughness * self.largest;
        // The unit is known only to within the gap.
        let too_fine = tol * (self.unit() + gap) < FINEST_SHARE * T::EPSILON * term;
        let rises = self.gained < record.gained;
        (T::SINGLE && (too_fine || rises))
            || gap < f64::EPSILON * term
            || record.rounds > 50 + self.active.len / 20
    }

    /// Whether much work has only pinned the margin closer and closer to zero. The gap is measured
    /// against the margin, so it would go on to the limit of precision, a thousand times as long.
    fn margin_vanishes(&self, gap: f64) -> bool {
        matches!(self.active.dual.unit, Unit::Margin)
            && self.updates > UPDATES_TO_FIND_MARGIN * self.active.member.len().max(SMALL) as u64
            && (self.unit()..LEAST_MARGIN * self.source.typical_roughness).contains(&gap)
    }

    /// Takes the block's steps, unless they are too large for the precision.
    fn accept(&mut self, proposal: &Proposal, gap: f64) -> Result<bool> {
        let moves = &proposal.moves;
        let largest = largest(self.largest, moves.iter().map(|&(_, value)| value));
        let scale = if let Unit::Absolute = self.active.dual.unit {
            self.target_scale
        } else {
            self.unit().max(gap)
        };
        let noise = T::EPSILON * self.source.typical_roughness * largest;
        if noise.is_nan() || noise > MOST_NOISE * scale {
            return Ok(false);
        }

        let step = |&(place, value)| {
            (
                value - self.active.parts[self.active.variable(place)],
                self.active.slope[place.position],
            )
        };
        let before: Vec<(f64, f64)> = moves.iter().map(step).collect();
        let terms = self.assign(moves);
        let Self { active, engine, source, run, .. } = self;
        match &proposal.slopes {
            Some(slopes) => active.slope[..slopes.len()].copy_from_slice(slopes),
            None if !terms.is_empty() && Lag::pays::<T>(active, source) => {
                let gram = source.gram::<T>();
                self.lag = Some(Lag::spread::<T>(active, (&terms, moves), self.levels, gram, run)?);
            }
            None => engine.spread(active, &terms, source, run)?,
        }
        (self.largest, self.levels) = (largest, proposal.levels);
        self.updates += proposal.updates;
        for ((place, _), (step, slope)) in moves.iter().zip(before) {
            let mean = 0.5 * (slope + self.active.slope[place.position]);
            self.gained += step * (mean + self.active.dual.offset(place.side));
        }
        Ok(true)
    }

    /// Sets aside the samples that are far from violating, if they are enough to matter. Those
    /// with `moves` to make stay, and the moves follow them.
    fn shrink(&mut self, gap: f64, moves: &mut [Move]) -> bool {
        let pointless = self.active.len <= SMALL || self.schedule.fetches || self.engine.rows_fit();
        if pointless || self.rows_applied < ROWS_BETWEEN_SHRINKS {
            return false;
        }
        self.rows_applied = 0;
        let kept = self.active.near_or_moved(self.levels, REACH * gap, moves);
        if kept.len() as f64 > MOST_KEPT * self.active.len as f64 {
            return false;
        }
        self.schedule.selector.relocate(|position| kept.binary_search(&(position as u32)).ok());
        for (place, _) in moves {
            place.position = kept.partition_point(|&at| (at as usize) < place.position);
        }
        self.engine.retain_rows(&kept);
        self.active.shrink(&kept);
        true
    }

    /// Makes every sample active, and brings the sleepers' slopes up to date.
    fn wake(&mut self) -> Result<()> {
        let active = &mut self.active;
        if active.dormant.is_empty() {
            return Ok(());
        }
        active.update_sleepers::<T>(self.source.gram::<T>(), self.run)?;
        self.schedule.selector.relocate(|position| Some(active.member[position] as usize));
        self.engine.forget_rows();
        active.restore();
        self.rows_applied = ROWS_BETWEEN_SHRINKS;
        Ok(())
    }
}
