//! What the kernels that compare strings directly have in common: storage, panels, normalising.

use std::sync::Arc;

use oxsvm_plugin::{Input, Kernel, Param, Params, Samples, Scorer, checkpoint};
use oxsvm_simd::Real;
use oxsvm_simd::headroom::{Headroom, reserve};

use crate::alphabet::{Alphabet, UNKNOWN, UNKNOWN_IN_ROW};

use crate::normaliser;

/// Strings in a panel: a multiple of every vector's lanes.
const PANEL: usize = 64;

/// An unnormalised kernel.
pub trait Pairwise: Sized + Send + Sync + 'static {
    const NAME: &'static str;
    const DOC: &'static str;
    const PARAMS: &'static [Param];

    fn new(params: &Params) -> Result<Self, String>;

    /// Writes the block over zeros, row by row, with about the precision of `T`. `columns` come
    /// shortest first.
    fn compare<T: Real>(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]);

    /// Writes the block's diagonal over zeros.
    fn compare_diagonal(&self, rows: &[&[u32]], columns: &[&[u32]], out: &mut [f64]) {
        for ((&row, &column), out) in rows.iter().zip(columns).zip(out.chunks_mut(1)) {
            self.compare::<f64>(&[row], &[column], out);
        }
    }

    /// Cycles for two strings of this length.
    fn cost(&self, length: f64) -> f64;

    fn is_psd(&self) -> bool {
        true
    }

    fn both_strands(&self) -> bool {
        false
    }

    /// The gamma of an RBF kernel on top of the normalised values, if there is one.
    fn rbf_gamma(&self) -> Option<f64> {
        None
    }

    /// Cycles to collapse some of these `strings`, and then for each symbol of a string.
    fn collapse_cost(&self, _strings: &[Vec<u32>]) -> Option<[f64; 2]> {
        None
    }

    /// A cheaper form of a weighted sum of strings, if one can be made within `cycles`.
    fn collapse(&self, _terms: &[(&[u32], f64)], _cycles: f64) -> Option<Collapsed> {
        None
    }
}

/// The sum at a string.
type Sum = Box<dyn Fn(&[u32]) -> f64 + Send + Sync>;

pub struct Collapsed {
    pub sum: Sum,
    /// The terms that `sum` lacks.
    pub left_out: Vec<usize>,
    /// What `sum` spends, once, when it meets strings with unknown symbols.
    pub masked_cycles: f64,
}

/// Lays `strings` side by side: `lanes` entries for each position up to the longest's end.
pub fn interleave<T: Copy>(
    strings: &[&[u32]],
    lanes: usize,
    padding: T,
    convert: impl Fn(u32) -> T,
) -> Vec<T> {
    let (mut panel, len) = (Vec::new(), lanes * longest(strings));
    reserve(&mut panel, len);
    panel.resize(len, padding);
    for (lane, string) in strings.iter().enumerate() {
        panel
            .chunks_exact_mut(lanes)
            .zip(*string)
            .for_each(|(line, &symbol)| line[lane] = convert(symbol));
    }
    panel
}

pub fn longest(strings: &[&[u32]]) -> usize {
    strings.iter().map(|string| string.len()).max().unwrap_or(0)
}

pub struct Normalised<P> {
    kernel: Arc<P>,
    alphabet: Alphabet,
    normalize: bool,
}

pub struct Sequences {
    strings: Vec<Vec<u32>>,
    /// As rows of a block, if they differ from that: see [`UNKNOWN_IN_ROW`].
    as_rows: Vec<Option<Vec<u32>>>,
    scales: Vec<f64>,
}

impl Sequences {
    fn mean_length(&self) -> f64 {
        self.strings.iter().map(Vec::len).sum::<usize>() as f64 / self.strings.len().max(1) as f64
    }
    fn row(&self, number: u32) -> &[u32] {
        self.as_rows[number as usize].as_ref().unwrap_or(&self.strings[number as usize])
    }
    fn rows(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<&[u32]> {
        numbers.into_iter().map(|number| self.row(number)).collect()
    }
    fn get(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<&[u32]> {
        numbers.into_iter().map(|number| &self.strings[number as usize][..]).collect()
    }

    /// Positions in `numbers`, in panels. One takes as long as its longest string, so like lengths
    /// go together.
    fn panels(&self, numbers: &[u32]) -> Vec<Vec<usize>> {
        let mut order = Vec::from_iter(0..numbers.len());
        order.sort_by_key(|&j| self.strings[numbers[j] as usize].len());
        order.chunks(PANEL).map(Vec::from).collect()
    }

    /// Calls `visit(position in rows, position in columns, value)` on a block.
    fn compare<T: Real>(
        &self,
        kernel: &impl Pairwise,
        rows: &[u32],
        (other, columns): (&Self, &[u32]),
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let left = self.rows(rows.iter().copied());
        for panel in other.panels(if rows.is_empty() { &[] } else { columns }) {
            let mut values = vec![0.0; rows.len() * panel.len()];
            kernel.compare::<T>(&left, &other.get(panel.iter().map(|&j| columns[j])), &mut values);
            for (i, (values, &row)) in values.chunks(panel.len()).zip(rows).enumerate() {
                for (&j, value) in panel.iter().zip(values) {
                    let scale = self.scales[row as usize] * other.scales[columns[j] as usize];
                    visit(
                        i,
                        j,
                        kernel
                            .rbf_gamma()
                            .map_or(value * scale, |gamma| (gamma * (value * scale - 1.0)).exp()),
                    );
                }
            }
        }
    }

    /// The unnormalised value of each of these strings with itself.
    fn diagonal(&self, kernel: &impl Pairwise, numbers: &[u32]) -> Vec<f64> {
        let mut diagonal = vec![0.0; numbers.len()];
        for panel in self.panels(numbers) {
            let (own, mut values) = (|| panel.iter().map(|&i| numbers[i]), vec![0.0; panel.len()]);
            kernel.compare_diagonal(&self.rows(own()), &self.get(own()), &mut values);
            panel.iter().zip(values).for_each(|(&i, value)| diagonal[i] = value);
            checkpoint();
        }
        diagonal
    }
}

impl<P: Pairwise> Kernel for Normalised<P> {
    const NAME: &str = P::NAME;
    const DOC: &str = P::DOC;
    const INPUT: Input = Input::Strings;
    const PARAMS: &[Param] = P::PARAMS;
    type Data = Arc<Sequences>;

    fn new(params: &Params) -> Result<Self, String> {
        let kernel = Arc::new(P::new(params)?);
        let alphabet = Alphabet::new(params, kernel.both_strands());
        Ok(Self {
            normalize: params.flag("normalize") || kernel.rbf_gamma().is_some(),
            kernel,
            alphabet,
        })
    }

    fn prepare(&self, samples: Samples, _: Option<&Self::Data>) -> Result<Self::Data, String> {
        let given = samples.strings()?;
        let _headroom = Headroom::claim(8 * given.symbols.len() + 160 * given.starts.len());
        let canonical =
            |string: &[u32]| string.iter().map(|&symbol| self.alphabet.canonical(symbol)).collect();
        let strings: Vec<Vec<u32>> = given.iter().map(canonical).collect();
        let as_row = |string: &Vec<u32>| {
            let symbols = string.iter().map(|&x| if x == UNKNOWN { UNKNOWN_IN_ROW } else { x });
            self.alphabet.has_unknown(string).then(|| symbols.collect())
        };
        let (as_rows, count) = (strings.iter().map(as_row).collect(), strings.len());
        let mut data = Sequences { strings, as_rows, scales: vec![1.0; count] };
        if self.normalize {
            let diagonal = data.diagonal(&*self.kernel, &Vec::from_iter(0..count as u32));
            if let Some(i) = diagonal.iter().position(|own| !own.is_finite()) {
                return Err(format!("the value for string {i} overflows"));
            }
            data.scales = diagonal.into_iter().map(normaliser).collect();
        }
        Ok(Arc::new(data))
    }

    fn diagonal(&self, data: &Self::Data, rows: &[u32], out: &mut [f64]) {
        if !self.normalize {
            return out.copy_from_slice(&data.diagonal(&*self.kernel, rows));
        }
        for (&row, out) in rows.iter().zip(out) {
            let own = f64::from(data.scales[row as usize] > 0.0);
            *out = self.kernel.rbf_gamma().map_or(own, |gamma| (gamma * (own - 1.0)).exp());
        }
    }

    fn fill(&self, a: &Self::Data, rows: &[u32], b: &Self::Data, columns: &[u32], out: &mut [f64]) {
        a.compare::<f64>(&*self.kernel, rows, (b, columns), |i, j, x| {
            out[i * columns.len() + j] = x
        });
    }

    fn fill_single(
        &self,
        a: &Self::Data,
        rows: &[u32],
        b: &Self::Data,
        columns: &[u32],
        out: &mut [f32],
    ) {
        a.compare::<f32>(&*self.kernel, rows, (b, columns), |i, j, x| {
            out[i * columns.len() + j] = x as f32
        });
    }

    fn is_psd(&self) -> bool {
        self.kernel.is_psd()
    }

    fn cost(&self, data: &Self::Data) -> f64 {
        4.0 + self.kernel.cost(data.mean_length())
    }

    fn expansion_cost(&self, data: &Self::Data) -> Option<[f64; 2]> {
        self.kernel
            .collapse_cost(&data.strings)
            .map(|[build, symbol]| [build, symbol * data.mean_length()])
    }

    fn expand(&self, data: &Self::Data, coefficients: &[f64]) -> Option<Scorer<Self::Data>> {
        let numbers = (0..).zip(coefficients).filter(|term| *term.1 != 0.0);
        let (numbers, factors): (Vec<u32>, Vec<f64>) = numbers.unzip();
        let scaled = numbers.iter().zip(&factors).map(|(&i, own)| own * data.scales[i as usize]);
        let terms = Vec::from_iter(data.get(numbers.iter().copied()).into_iter().zip(scaled));
        let symbols: usize = terms.iter().map(|term| term.0.len()).sum();
        let _headroom = Headroom::claim(16 * symbols + 256 * terms.len());
        // No more than comparing the terms with these strings would take.
        let row_cycles = terms.len() as f64 * self.cost(data);
        let Collapsed { sum, left_out, masked_cycles } =
            self.kernel.collapse(&terms, data.strings.len() as f64 * row_cycles)?;
        // In a fit the rows are known, and a few with unknown symbols are sooner compared directly.
        let few_masked = data.as_rows.iter().flatten().count() as f64 * row_cycles < masked_cycles;
        let (kernel, own) = (self.kernel.clone(), Arc::clone(data));
        let all = Vec::from_iter(0..numbers.len());
        Some(Box::new(move |data, rows, out| {
            let is_direct = |&i: &usize| {
                few_masked && Arc::ptr_eq(data, &own) && data.as_rows[rows[i] as usize].is_some()
            };
            let (direct, summed): (Vec<_>, Vec<_>) = (0..rows.len()).partition(is_direct);
            out.fill(0.0);
            for &i in &summed {
                out[i] = sum(data.row(rows[i])) * data.scales[rows[i] as usize];
            }
            for (places, terms) in [(summed, &left_out), (direct, &all)] {
                let rows = Vec::from_iter(places.iter().map(|&i| rows[i]));
                let columns = Vec::from_iter(terms.iter().map(|&j| numbers[j]));
                data.compare::<f64>(&*kernel, &rows, (&own, &columns), |i, j, x| {
                    out[places[i]] += factors[terms[j]] * x
                });
            }
        }))
    }
}
