//! The outer loop, in one precision: pick a block, optimise it, update the slopes, shrink.

use oxsvm_simd::Real;

use super::Settings;
use super::active::Active;
use super::audit::{Auditor, Drift};
use super::dual::Unit;
use super::engine::{Engine, Goal};
use super::select::{Extremes, Selector};
use crate::run::{Run, Stop};
use crate::source::{SMALL, Source};
use crate::{Error, Result, knob};

/// A block is solved until its gap is this share of the outer one.
const BLOCK_REDUCTION: f64 = 0.1;
/// A step whose rounding error in the slopes would be this share of their scale is refused.
const MOST_NOISE: f64 = 0.05;
/// A precision whose drift has mattered this often is not enough.
const MOST_FAILED_AUDITS: usize = 4;

pub struct Descent<'a, T> {
    pub active: Active<'a>,
    engine: &'a mut Engine<T>,
    drift: &'a mut Drift,
    source: &'a Source<'a>,
    run: &'a Run<'a>,
    selector: Selector,
    block_size: usize,
    /// Whether each block holds every variable in play, and gets its rows one by one.
    fetches: bool,
    levels: [f64; 2],
    /// The largest |β| so far, and the largest |target|.
    largest: f64,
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

impl<'a, T: Real> Descent<'a, T> {
    pub fn new(
        active: Active<'a>,
        engine: &'a mut Engine<T>,
        drift: &'a mut Drift,
        source: &'a Source<'a>,
        run: &'a Run<'a>,
    ) -> Self {
        let largest = |values: &[f64]| values.iter().fold(0.0, |a: f64, b| a.max(b.abs()));
        engine.forget_block();
        let block_size = match active.len {
            len @ ..=SMALL => len * active.rise.len(),
            len => first_block_size::<T>(len, source),
        };
        Self {
            selector: Selector::new(&active),
            block_size,
            fetches: source.fetches_rows::<T>(active.len),
            levels: [f64::NAN; 2],
            largest: largest(&active.parts),
            target_scale: largest(&active.dual.target),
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
        let values: Vec<_> =
            self.active.places().map(|place| (place, parts[self.active.variable(place)])).collect();
        self.largest = parts.iter().fold(self.largest, |a, b| a.max(b.abs()));
        let terms = self.active.assign(values.into_iter());
        self.spread(&terms, None)
    }

    /// Applies `terms` to the active slopes, unless the result is `known`.
    fn spread(&mut self, terms: &[(u32, f64)], known: Option<Vec<f64>>) -> Result<()> {
        let roughness = |position: u32| {
            self.source
                .roughness(self.active.sample[position as usize])
                .max(self.source.typical_roughness)
        };
        self.drift.ceiling +=
            T::EPSILON * terms.iter().map(|term| term.1.abs() * roughness(term.0)).sum::<f64>();
        self.rows_applied += terms.len();
        if let Some(slopes) = known {
            self.active.slope[..slopes.len()].copy_from_slice(&slopes);
            return Ok(());
        }
        super::stat(6, (terms.len() * self.active.len) as f64);
        let t = std::time::Instant::now();
        let r = self.engine.spread(&mut self.active, terms, self.source, self.run);
        super::stat(3, t.elapsed().as_secs_f64());
        r
    }

    /// What the gap is measured against.
    fn unit(&self) -> f64 {
        match self.active.dual.unit {
            Unit::Absolute => 1.0,
            Unit::Margin => (0.5 * (self.levels[1] - self.levels[0]).abs()).min(1.0),
            // The level is zero if the origin lies within the data; the floor still lets that end.
            Unit::Level => self.levels[0]
                .abs()
                .max(1e-3 * self.active.dual.sums[0] * self.source.typical_roughness.min(1.0))
                .min(1.0),
        }
    }

    fn scan(&mut self) -> Result<Extremes> {
        let extremes = self.selector.scan(&self.active, self.block_size);
        self.levels = extremes.levels(self.levels);
        self.run.report_gap(extremes.gap() / self.unit());
        if extremes.gap().is_finite() { Ok(extremes) } else { Err(Error::Overflow) }
    }

    /// Runs to the end. Returns why it stopped, and the gap in its unit.
    pub fn run(&mut self, settings: &Settings) -> Result<(Stop, f64)> {
        let mut auditor = Auditor::new(&self.active);
        // A first look at the sleepers comes early, while a wrong guess has cost little.
        let mut patience = knob("EARLY", 100.0);
        loop {
            let mut stop = self.descend(settings, patience, auditor.share)?;
            patience = 1.0;
            self.wake(stop != Stop::OutOfTime)?;
            let mut gap = self.scan()?.gap();
            if stop == Stop::Converged {
                let t = std::time::Instant::now();
                let state = (
                    self.levels,
                    gap.min(10.0 * settings.tol * self.unit()),
                    settings.tol * self.unit(),
                );
                auditor.audit(&mut self.active, self.drift, state, self.source, self.run)?;
                super::stat(5, t.elapsed().as_secs_f64());
                gap = self.scan()?.gap();
                if gap > (1.0 - auditor.share) * settings.tol * self.unit() {
                    if auditor.failures < MOST_FAILED_AUDITS {
                        continue;
                    }
                    stop = Stop::Stalled;
                }
            }
            if !self.active.slope.iter().sum::<f64>().is_finite() {
                return Err(Error::Overflow);
            }
            return Ok((stop, if gap > 0.0 { gap / self.unit() } else { 0.0 }));
        }
    }

    /// Does rounds until the active samples meet the tolerance, or `slack` times it if some sleep.
    fn descend(&mut self, settings: &Settings, slack: f64, share: f64) -> Result<Stop> {
        let mut record = Record { gap: f64::INFINITY, gained: self.gained, rounds: 0 };
        self.rows_applied = if slack == 1.0 { usize::MAX / 2 } else { 0 };
        let (mut checkpoint, mut rounds) = (f64::INFINITY, 0);
        loop {
            let gap = self.scan()?.gap();
            let slack = if self.active.dormant.is_empty() { 1.0 } else { slack };
            let target = slack * (1.0 - share) * settings.tol * self.unit();
            if knob("TRACE", 0.0) > 0.0 {
                eprintln!(
                    "gap {gap:.5} active {} free {} q {} updates {} rows {}",
                    self.active.len,
                    self.active.free,
                    self.block_size,
                    self.updates,
                    self.rows_applied % 1000000
                );
            }
            if gap <= target {
                return Ok(Stop::Converged);
            } else if self.updates >= settings.max_updates {
                return Ok(Stop::IterationLimit);
            } else if self.run.out_of_time() {
                return Ok(Stop::OutOfTime);
            } else if self.is_stalled(gap, &mut record) {
                return Ok(Stop::Stalled);
            }
            if settings.shrinking && (!self.fetches || knob("FSH", 1.0) > 0.0) && self.shrink(gap) {
                self.scan()?;
            }
            if !self.round(gap, target, settings.max_updates - self.updates)? {
                return Ok(Stop::Stalled);
            }
            // Blocks that hold few of the free variables undo each other's work.
            rounds += 1;
            if rounds % knob("GROW", 8.0) as usize == 0 {
                let crowded = 2 * self.active.free > self.block_size
                    && (self.active.len as f64) < knob("GROWN", 1e9) * self.block_size as f64;
                if gap > 0.5 * std::mem::replace(&mut checkpoint, gap) && crowded {
                    self.block_size = (2 * self.block_size)
                        .min(largest_block::<T>(self.source).min(knob("QMAX", 2048.0) as usize))
                        .max(self.block_size);
                }
            }
        }
    }

    fn is_stalled(&self, gap: f64, record: &mut Record) -> bool {
        record.rounds += 1;
        if gap < 0.9 * record.gap || self.gained > 1.05 * record.gained {
            *record = Record { gap: gap.min(record.gap), gained: self.gained, rounds: 0 };
        }
        let noise = f64::EPSILON * self.source.typical_roughness * self.largest;
        gap < noise || record.rounds > 50 + self.active.len / 20
    }

    /// Returns whether the precision allowed a step.
    fn round(&mut self, gap: f64, target: f64, most_updates: u64) -> Result<bool> {
        let variables = self.active.len * self.active.rise.len();
        let (places, reduction) = if self.fetches || variables <= self.block_size {
            // A block of everything has no outer gap to wait for, only its own precision.
            let reach = if self.fetches { knob("NEAR", 0.25) * gap } else { f64::MAX };
            (
                self.active.places_near(self.levels, reach),
                if T::SINGLE { knob("FRED", 1e-3) } else { 1e-5 },
            )
        } else {
            (
                self.selector.pick(
                    &self.active,
                    self.levels,
                    knob("REACH", 0.25) * gap,
                    self.block_size,
                ),
                knob("RED", BLOCK_REDUCTION),
            )
        };
        // Once the support vectors show, a block of those alone is faster than one of everything.
        let crowded = self.fetches && places.len() > 2 * self.active.free;
        let most_updates = if crowded {
            most_updates.min((knob("CR", 0.25) * places.len() as f64) as u64 + 100)
        } else {
            most_updates
        };
        let most_updates = if !self.fetches && variables > 2 * self.block_size {
            most_updates.min((knob("LIM", 2.0) * places.len() as f64) as u64)
        } else {
            most_updates
        };
        let goal = Goal {
            levels: self.levels,
            gap,
            target: (reduction * gap).max(0.6 * target),
            most_updates,
        };
        let proposal = self.engine.optimise(&self.active, &places, &goal, self.source, self.run)?;
        super::stat(7, 1.0);

        let largest = proposal
            .values
            .iter()
            .fold(self.largest, |a, b| if b.1.abs() <= a { a } else { b.1.abs() });
        let scale = match self.active.dual.unit {
            Unit::Absolute => self.target_scale,
            _ => self.unit().max(gap),
        };
        let noise = T::EPSILON * self.source.typical_roughness * largest;
        if noise.is_nan() || noise > MOST_NOISE * scale {
            return Ok(false);
        }
        (self.largest, self.levels) = (largest, proposal.levels);
        self.updates += proposal.updates;

        let before: Vec<f64> =
            proposal.values.iter().map(|&(place, _)| self.active.slope[place.position]).collect();
        let steps: Vec<f64> = proposal
            .values
            .iter()
            .map(|&(place, value)| value - self.active.parts[self.active.variable(place)])
            .collect();
        let terms = self.active.assign(proposal.values.iter().copied());
        self.spread(&terms, proposal.slopes)?;
        for ((&(place, _), before), step) in proposal.values.iter().zip(before).zip(steps) {
            self.gained += step
                * (0.5 * (before + self.active.slope[place.position])
                    + self.active.dual.offset(place.side));
        }
        Ok(true)
    }

    /// Sets aside the samples that are far from violating, if they are enough to matter.
    fn shrink(&mut self, gap: f64) -> bool {
        if self.rows_applied < knob("EVERY", 100.0) as usize
            || self.active.len <= SMALL
            || self.engine.rows_fit(self.source)
        {
            return false;
        }
        self.rows_applied = 0;
        let kept = self.active.near(self.levels, knob("THETA", 0.25) * gap);
        if kept.len() as f64 > knob("FRAC", 0.8) * self.active.len as f64 {
            return false;
        }
        self.selector.relocate(|position| kept.binary_search(&(position as u32)).ok());
        self.engine.retain_rows(&kept);
        self.active.shrink(&kept);
        true
    }

    /// Makes every sample active, and brings the sleepers' slopes up to date if asked.
    fn wake(&mut self, catch_up: bool) -> Result<()> {
        let active = &mut self.active;
        if active.dormant.is_empty() {
            return Ok(());
        }
        let t = std::time::Instant::now();
        let mut sample_of = vec![0; active.member.len()];
        active
            .member
            .iter()
            .zip(&active.sample)
            .for_each(|(&member, &sample)| sample_of[member as usize] = sample);
        for batch in std::mem::take(&mut active.dormant).into_iter().filter(|_| catch_up) {
            let terms = batch
                .snapshot
                .iter()
                .map(|&(member, then)| (sample_of[member as usize], then - active.beta(member)));
            let terms: Vec<(u32, f64)> = terms.filter(|term| term.1 != 0.0).collect();
            let (rows, slopes) =
                (&active.sample[batch.positions.clone()], &mut active.slope[batch.positions]);
            super::stat(8, (terms.len() * rows.len()) as f64);
            self.source.gram::<T>().add_product::<T>(rows, &terms, slopes, self.run)?;
        }
        self.selector.relocate(|position| Some(active.member[position] as usize));
        self.engine.forget_rows();
        active.restore();
        super::stat(4, t.elapsed().as_secs_f64());
        super::stat(9, 1.0);
        Ok(())
    }
}

fn largest_block<T>(source: &Source) -> usize {
    (source.block_bytes / size_of::<T>()).isqrt().clamp(128, 2048) / 32 * 32
}

fn first_block_size<T>(samples: usize, source: &Source) -> usize {
    let size = (if source.row_bytes > 0 { knob("QD", 3.0) } else { knob("QS", 6.0) }
        * (samples as f64).sqrt()) as usize;
    size.next_multiple_of(32)
        .clamp(
            if source.row_bytes > 0 { 128 } else { knob("QMIN", 640.0) as usize },
            knob("QTOP", 1024.0) as usize,
        )
        .min(largest_block::<T>(source))
}
