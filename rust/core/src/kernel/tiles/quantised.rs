//! Standard kernels on wide rows whose values are small multiples of one step, as pixels, counts
//! and codes are. Their dot products are then exact in integers, and much faster.

use std::sync::{Arc, OnceLock};

use oxsvm_plugin::{Matrix, RowBuffer};
use oxsvm_simd::{Aligned, IntegerPanels, Real, vectorized};

use super::dense;
use crate::Result;
use crate::kernel::transform::Transform;
use crate::kernel::{Formula, Sink, TileValues, Vectors};
use crate::plan::{Precision, Tile};
use crate::runtime::map;
use oxsvm_simd::spans;

/// How far a value may be from the grid, in steps: a little more than rounding moves it, in double
/// precision and in single.
const DOUBLE_SLACK: f64 = 1e-11;
const SINGLE_SLACK: f64 = 4e-5;
/// Squared norms below this keep every product and distance within 32 bits.
const LARGEST_SQUARE: f64 = (1 << 29) as f64;
/// When rows are rounded, a new one may be this many times as long as the longest known.
const HEADROOM: f64 = 1.15;
const HEIGHT: usize = 48;

/// The multiples of `step`, and how many steps from one a value may be.
#[derive(Clone, Copy, Default)]
pub(in crate::kernel) struct Grid {
    pub step: f64,
    pub slack: f64,
}

/// Rows, less the transform's centre, in steps.
#[derive(Default)]
pub(in crate::kernel) struct Quantised {
    pub grid: Grid,
    depth: usize,
    words: Aligned<i32>,
    /// Negative for a row that is not on the grid.
    squares: Vec<i32>,
}

impl Quantised {
    /// All the rows of `matrix`, if they lie on a grid as far as `precision` can tell.
    pub fn find(transform: &Transform, matrix: &Matrix, precision: Precision) -> Option<Self> {
        if transform.tile != Tile::Quantised {
            return None;
        }
        let (mut least, mut most, mut buffer) = (f64::INFINITY, 0.0f64, RowBuffer::default());
        let sample: Vec<u32> = (0..matrix.rows as u32).step_by(matrix.rows.div_ceil(16)).collect();
        for &row in &sample {
            matrix.row(row as usize, &mut buffer).for_each(|column, x| {
                let size = (x - transform.centre()[column]).abs();
                if x != 0.0 && size > 0.0 {
                    (least, most) = (least.min(size), most.max(size));
                }
            });
        }
        // The largest value fixes the step to more digits than the smallest.
        let slack = if precision == Precision::Double { DOUBLE_SLACK } else { SINGLE_SLACK };
        let grid = Grid { step: most / (most / least).round(), slack };
        Self::on(grid, transform, matrix, &sample)?;
        Self::on(grid, transform, matrix, &Vec::from_iter(0..matrix.rows as u32))
    }

    /// All the rows, rounded to the finest grid that holds one of length `longest`.
    pub fn rounded(transform: &Transform, matrix: &Matrix, longest: f64) -> Option<Self> {
        let grid = Grid { step: HEADROOM * longest / LARGEST_SQUARE.sqrt(), slack: 0.5 };
        Self::on(grid, transform, matrix, &Vec::from_iter(0..matrix.rows as u32))
    }

    fn on(grid: Grid, transform: &Transform, matrix: &Matrix, rows: &[u32]) -> Option<Self> {
        let mut quantised = Self { grid, ..Self::default() };
        quantised.convert(transform, matrix, rows).ok()?;
        quantised.squares.iter().all(|&square| square >= 0).then_some(quantised)
    }

    fn convert(&mut self, transform: &Transform, matrix: &Matrix, rows: &[u32]) -> Result<()> {
        let (depth, grid) = (transform.width.div_ceil(2), self.grid);
        if self.words.len() < rows.len() * depth {
            self.words = Aligned::zeroed(rows.len() * depth);
        }
        let parts = map(
            (rows.len() * depth) as f64,
            rows.chunks(256).zip(self.words.chunks_mut(256 * depth)),
            |(rows, words)| {
                let (mut buffer, mut full) = (RowBuffer::default(), Vec::new());
                let convert_row = |(&row, words): (&u32, &mut [i32])| {
                    let mut row = matrix.row(row as usize, &mut buffer);
                    if row.indices.is_some() {
                        full.clear();
                        full.resize(transform.width, 0.0);
                        row.for_each(|column, x| full[column] = x);
                        row.values = &full;
                    }
                    let out = bytemuck::cast_slice_mut(words);
                    vectorized!(|_| quantise(row.values, transform.centre(), grid, out))
                };
                Ok(rows.iter().zip(words.chunks_mut(depth)).map(convert_row).collect::<Vec<i32>>())
            },
        )?;
        (self.depth, self.squares) = (depth, parts.concat());
        Ok(())
    }

    fn row(&self, index: usize) -> &[i32] {
        &self.words[index * self.depth..][..self.depth]
    }

    /// −½|x|² of each row, in the transform's scale.
    pub fn norms(&self, formula: Formula) -> impl Iterator<Item = f64> {
        self.squares.iter().map(move |&square| {
            -0.5 * f64::from(square) * (self.grid.step * formula.scale()).powi(2)
        })
    }
}

/// Returns the squared norm, or −1 if a value is off the grid or too large.
#[inline(always)]
fn quantise(values: &[f64], centre: &[f64], grid: Grid, out: &mut [i16]) -> i32 {
    // Adding this rounds to an integer, which it leaves in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let (mut fits, inverse) = (true, 1.0 / grid.step);
    for ((out, x), c) in out.iter_mut().zip(values).zip(centre) {
        let steps = (x - c) * inverse;
        fits &= ((steps + ROUNDER - ROUNDER - steps).abs() <= grid.slack)
            & (steps.abs() < f64::from(i16::MAX));
        *out = (steps + ROUNDER).to_bits() as i16;
    }
    let square: i64 = out.iter().map(|&k| i64::from(i32::from(k) * i32::from(k))).sum();
    if fits && (square as f64) < LARGEST_SQUARE { square as i32 } else { -1 }
}

pub(in crate::kernel) struct Columns<T> {
    pub transform: Arc<Transform>,
    grid: Grid,
    panels: IntegerPanels,
    squares: Vec<i32>,
    /// The same samples, for new rows that are off the grid.
    floats: OnceLock<dense::Columns<T>>,
}

impl<T: Real> Columns<T> {
    pub fn new(transform: Arc<Transform>, quantised: &Quantised, samples: &[u32]) -> Result<Self> {
        let rows: Vec<&[i32]> =
            samples.iter().map(|&sample| quantised.row(sample as usize)).collect();
        let panels = IntegerPanels::new(&rows, quantised.depth);
        let squares = samples.iter().map(|&sample| quantised.squares[sample as usize]).collect();
        Ok(Self { transform, grid: quantised.grid, panels, squares, floats: OnceLock::new() })
    }

    fn floats(&self) -> &dense::Columns<T> {
        let (count, width) = (self.squares.len(), self.transform.width);
        let unpack = || {
            let mut values: Vec<f64> = oxsvm_simd::headroom::zeros(count * width);
            for (index, line) in values.chunks_mut(width).enumerate() {
                let steps = self.panels.get(index).flat_map(bytemuck::cast::<i32, [i16; 2]>);
                line.iter_mut()
                    .zip(steps.zip(self.transform.centre()))
                    .for_each(|(x, (k, c))| *x = c + f64::from(k) * self.grid.step);
            }
            let source = Vectors::new(self.transform.formula, Matrix::dense(&values, count, width));
            dense::Columns::new(self.transform.clone(), &source, &Vec::from_iter(0..count as u32))
        };
        // Nothing in here may wait for other tasks: they could be waiting for this cell.
        self.floats.get_or_init(|| unpack().expect("packing cannot fail"))
    }

    /// `own` is the grid of `source`, if it is the set that these columns came from.
    pub fn sweep(
        &self,
        source: &Vectors,
        own: Option<&Quantised>,
        rows: &[u32],
        sink: Sink<T>,
    ) -> Result<()> {
        let own = own.filter(|own| own.grid.step == self.grid.step);
        let mut scratch = Quantised { grid: self.grid, ..Quantised::default() };
        let size = HEIGHT.min(rows.len().next_multiple_of(6)) * dense::span::<T>();
        let mut buffers = (Aligned::zeroed(size), Aligned::zeroed(size));
        for span in spans(rows.len(), HEIGHT) {
            let (quantised, places): (_, Vec<usize>) = match own {
                Some(quantised) => {
                    (quantised, rows[span.clone()].iter().map(|&row| row as usize).collect())
                }
                None => (
                    scratch
                        .convert(&self.transform, &source.matrix, &rows[span.clone()])
                        .map(|()| &scratch)?,
                    (0..span.len()).collect(),
                ),
            };
            let mut first = span.start;
            for run in
                places.chunk_by(|&a, &b| (quantised.squares[a] < 0) == (quantised.squares[b] < 0))
            {
                let sink: Sink<T> = &mut |tile| sink(tile.lowered(first));
                match quantised.squares[run[0]] {
                    ..0 => self.floats().sweep(source, &rows[first..][..run.len()], false, sink)?,
                    _ => self.sweep_run(quantised, run, &mut buffers, sink)?,
                }
                first += run.len();
            }
        }
        Ok(())
    }

    fn sweep_run(
        &self,
        quantised: &Quantised,
        places: &[usize],
        (dots, values): &mut (Aligned<i32>, Aligned<T>),
        sink: Sink<T>,
    ) -> Result<()> {
        let (formula, stride) = (self.transform.formula, dense::span::<T>());
        let lines: Vec<&[i32]> = places.iter().map(|&place| quantised.row(place)).collect();
        // RBF wants minus half the squared distance, and the others the dot product.
        let norm_mask = -i32::from(matches!(formula, Formula::Rbf { .. }));
        let scale = T::of(0.5 * (self.grid.step * formula.scale()).powi(2));
        for columns in spans(self.squares.len(), stride) {
            self.panels.dots(&lines, columns.clone(), dots, stride);
            vectorized!(|simd| for ((line, dots), &place) in
                values.chunks_mut(stride).zip(dots.chunks(stride)).zip(places)
            {
                let (own, others) = (quantised.squares[place], &self.squares[columns.clone()]);
                for ((value, dot), other) in line.iter_mut().zip(dots).zip(others) {
                    *value = scale * T::of(f64::from(2 * dot - (norm_mask & (own + other))));
                }
                formula.apply(simd, &mut line[..columns.len()]);
            });
            sink(TileValues::new(0..places.len(), columns, values, stride))?;
        }
        Ok(())
    }
}
