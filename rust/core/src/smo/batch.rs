//! Problems that share each working set, so that a row of the Gram matrix is read once for all.
//!
//! Labels, outputs and folds differ only in their targets and bounds. A round takes the samples with
//! the largest summed violations, solves each problem's subproblem on that one block, and updates
//! every gradient in one pass over the block's rows. This goes on while it pays. Each problem is then
//! finished and verified alone, which for most is a matter of measuring the gap.

use oxsvm_simd::headroom::Headroom;
use oxsvm_simd::{add_lines, spans, vectorized};

use super::problem::{Dual, scatter};
use super::shrinking::{Active, Move, Variable};
use super::subproblem::{Goal, Subproblem};
use super::violation::ViolatingPairs;
use super::{Settings, State};
use crate::Result;
use crate::kernel::Term;
use crate::plan::{FEWEST_TOGETHER, Precision, STREAMED_SET};
use crate::runtime::{Phase, each, for_each, map};
use crate::store::{KernelRows, KernelStore, RowCache};

/// Rows and columns that all the problems go through in turn, from the second-level cache.
const TILE: (usize, usize) = (64, 1024);
/// The share of the tolerance to reach, which leaves the verification its room.
const TOL_SHARE: f64 = 0.75;
/// A batch ends once its rows move fewer variables each than this, on average over a few rounds.
const LEAST_SHARING: f64 = 1.3;
/// It also ends after this many passes over the samples. What is left is hard, and needs shrinking.
const MOST_PASSES: usize = 30;
/// What a problem holds for each sample.
const SAMPLE_BYTES: usize = 160;

/// A problem on some of the Gram matrix's samples, and the point that it has reached.
pub struct Problem<'a> {
    pub dual: Dual,
    pub samples: &'a [u32],
    pub state: &'a mut State,
}

struct Member<'a> {
    active: Active<'a>,
    subproblem: Subproblem<f32>,
    biases: [f64; 2],
    gap: f64,
    updates: u64,
    /// The sum of the steps' sizes, each times its sample's error bound.
    travelled: f64,
    /// By sample: how far it violates, as a power of the share of the gap.
    scores: Vec<f32>,
}

/// Brings the `problems` near their optima. The store must have a Gram matrix in single precision.
pub fn advance(problems: &mut [Problem], settings: &Settings, store: &KernelStore) -> Result<()> {
    let Some((matrix, _)) = store.in_place::<f32>() else { return Ok(()) };
    let mut problems = Vec::from_iter(problems.iter_mut().filter(|problem| {
        problem.dual.sums == [0.0]
            && problem.state.precision == Precision::Single
            && problem.dual.is_bounded()
    }));
    let (all, count) = (&matrix.samples, matrix.samples.len());
    let _headroom = Headroom::claim(SAMPLE_BYTES * count * problems.len());
    let places = Vec::from_iter(
        problems.iter().map(|p| Vec::from_iter(p.samples.iter().map(|&s| matrix.index_of(s)))),
    );
    let duals = Vec::from_iter(
        problems.iter().zip(&places).map(|(p, places)| p.dual.embedded(places, count)),
    );
    let (mut members, mut terms) = (Vec::new(), Vec::new());
    for ((Problem { dual, state, .. }, places), whole) in
        problems.iter().map(|p| &**p).zip(&places).zip(&duals)
    {
        let (parts, product, _) = state.scaled_for(dual);
        let mut parts = scatter(&parts, places, count);
        let mut member =
            Member::new(Active::new(whole, all, parts.clone(), &scatter(&product, places, count)));
        whole.make_feasible(&mut parts, |index| member.active.neg_gradient[index]);
        terms.push(member.assign(&member.active.moves_to(&parts), store));
        members.push(member);
    }
    update(&mut Vec::from_iter(&mut members), &terms, store)?;
    iterate(&mut members, TOL_SHARE * settings.tol, store)?;
    for ((Problem { dual, state, .. }, places), member) in
        problems.iter_mut().map(|p| &mut **p).zip(&places).zip(members)
    {
        let (active, scale) = (&member.active, state.scaled_for(dual).2);
        let sides = active.parts.chunks(count);
        state.parts = sides.flat_map(|side| places.iter().map(|&place| side[place])).collect();
        state.product =
            places.iter().map(|&at| active.convert(at, active.neg_gradient[at])).collect();
        (state.beta, state.error) = (dual.join(&state.parts), state.error.scaled(scale));
        state.error.ceiling += Precision::Single.epsilon() * member.travelled;
        state.updates += member.updates;
    }
    Ok(())
}

fn iterate(members: &mut [Member], tol: f64, store: &KernelStore) -> Result<()> {
    let (run, mut running) = (store.run, Vec::from_iter(members));
    let count = running.first().map_or(0, |member| member.active.len);
    let mut sharing = running.len() as f64;
    for _ in 0..MOST_PASSES * count / STREAMED_SET {
        let cycles = (4 * count * running.len()) as f64;
        run.time(Phase::Selection, || each(cycles, running.iter_mut(), |member| member.measure()));
        running.retain(|member| member.gap > tol && member.gap.is_finite());
        if running.len() < FEWEST_TOGETHER || sharing < LEAST_SHARING || run.out_of_time() {
            break;
        }
        run.note(|| "route: Batch".into());
        run.report_gap(running.iter().fold(0.0, |most, member| member.gap.max(most)));
        let set = run.time(Phase::Selection, || select(&running));
        let terms = run.time(Phase::Subproblem, || {
            let block =
                store.block(&Vec::from_iter(set.iter().map(|&at| running[0].active.sample[at])))?;
            let store = store.within(&block);
            map(f64::INFINITY, running.iter_mut(), |member| member.solve(&set, tol, &store))
        })?;
        update(&mut running, &terms, store)?;
        sharing +=
            0.1 * (terms.iter().map(Vec::len).sum::<usize>() as f64 / set.len() as f64 - sharing);
    }
    Ok(())
}

/// The increasing positions with the largest summed scores.
fn select(members: &[&mut Member]) -> Vec<usize> {
    let mut totals = members[0].scores.clone();
    vectorized!(|_| for member in &members[1..] {
        totals.iter_mut().zip(&member.scores).for_each(|(total, score)| *total += score);
    });
    // Ties, as at a cold start, fall in an order that mixes the classes.
    let key = |(at, total): (usize, &f32)| {
        u64::from(!total.to_bits()) << 32 | u64::from((at as u32).reverse_bits())
    };
    let mut keys = Vec::from_iter(totals.iter().enumerate().map(key));
    let size = STREAMED_SET.min(keys.len() - 1);
    let mut set = Vec::from_iter(
        keys.select_nth_unstable(size).0.iter().map(|&key| (key as u32).reverse_bits() as usize),
    );
    set.sort_unstable();
    set
}

/// Adds each member's `terms`, which are by increasing position, to its gradient.
fn update(members: &mut [&mut Member], terms: &[Vec<Term>], store: &KernelStore) -> Result<()> {
    let (matrix, values) = store.in_place::<f32>().expect("a batch has a Gram matrix");
    let mut rows = Vec::from_iter(terms.iter().flatten().map(|term| term.0));
    rows.sort_unstable();
    rows.dedup();
    let within = |rows: &[u32], terms: &[Term]| {
        let own = &terms[terms.partition_point(|t| t.0 < rows[0])
            ..terms.partition_point(|t| t.0 <= rows[rows.len() - 1])];
        Vec::from_iter(own.iter().map(|t| (t.0 as usize * matrix.stride(), t.1 as f32)))
    };
    let groups = Vec::from_iter(
        rows.chunks(TILE.0).map(|rows| Vec::from_iter(terms.iter().map(|own| within(rows, own)))),
    );
    let mut tasks =
        Vec::from_iter(spans(matrix.samples.len(), TILE.1).map(|span| (span.start, Vec::new())));
    for member in members {
        let pieces = member.active.neg_gradient.chunks_mut(TILE.1);
        tasks.iter_mut().zip(pieces).for_each(|(task, piece)| task.1.push(piece));
    }
    let add = |(first, mut pieces): (usize, Vec<&mut [f64]>)| {
        for group in &groups {
            pieces
                .iter_mut()
                .zip(group)
                .for_each(|(out, terms)| add_lines(&values[first..], terms, out));
        }
        store.run.check()
    };
    let cycles = (rows.len() * matrix.samples.len()) as f64;
    store.run.time(Phase::GradientUpdate, || for_each(cycles, tasks.into_iter(), add))
}

impl<'a> Member<'a> {
    fn new(active: Active<'a>) -> Self {
        let (subproblem, scores) = (Subproblem::default(), vec![0.0; active.len]);
        Self {
            active,
            subproblem,
            scores,
            biases: [f64::NAN; 2],
            gap: 0.0,
            updates: 0,
            travelled: 0.0,
        }
    }

    fn measure(&mut self) {
        let (active, scores) = (&self.active, &mut self.scores);
        let pairs = ViolatingPairs::of(active);
        (self.biases, self.gap) = (pairs.biases(self.biases), pairs.gap());
        let (bias, unit) = (self.biases[0], 1.0 / self.gap);
        scores.fill(0.0);
        vectorized!(|_| for (up, low) in active.i_up.iter().zip(&active.i_low) {
            for ((score, value), (up, low)) in
                scores.iter_mut().zip(&active.neg_gradient).zip(up.iter().zip(low))
            {
                let (above, below) = (value + up - bias, bias - value - low);
                let share = (unit * if above > below { above } else { below }) as f32;
                *score += if share > 1e-3 { share * share } else { 0.0 };
            }
        });
    }

    /// Solves the subproblem on the positions in `set`. Returns the terms of its steps.
    fn solve(&mut self, set: &[usize], tol: f64, store: &KernelStore) -> Result<Vec<Term>> {
        let Self { biases, gap, .. } = *self;
        let sides = 0..self.active.sides();
        let variables = Vec::from_iter(
            sides.flat_map(|side| set.iter().map(move |&position| Variable { side, position })),
        );
        let goal = Goal {
            biases,
            gap,
            target: (0.1 * gap).max(0.6 * tol),
            most_updates: 3 * set.len() as u64,
            hard: false,
        };
        self.subproblem.clear();
        self.subproblem.begin(self.active.dual);
        let mut unused = RowCache::default();
        let proposal = self.subproblem.solve(
            &self.active,
            &variables,
            &goal,
            &mut KernelRows::new(store, &mut unused),
        )?;
        (self.biases, self.updates) = (proposal.biases, self.updates + proposal.updates);
        Ok(self.assign(&proposal.moves, store))
    }

    fn assign(&mut self, moves: &[Move], store: &KernelStore) -> Vec<Term> {
        let terms = self.active.assign(moves);
        self.travelled += self.active.rounding(&terms, store.bounds);
        terms
    }
}
