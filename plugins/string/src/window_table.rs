//! A weighted sum of strings under a [`Hamming`] kernel, as one weight for each possible window.
//!
//! The weights are the windows' counts, convolved with the weights of the distances. That is a
//! plain scaling once each position is split into its mean over the alphabet and the deviations
//! from it, so the table takes two passes for each position, however many strings there are.

use crate::hamming::Hamming;

/// 32 MB: windows of 11 bases, or of 5 amino acids.
const MOST_ENTRIES: usize = 1 << 22;
/// Cycles to make an entry, for each position of the window.
const ENTRY_CYCLES: f64 = 6.0;
const ABSENT: u8 = u8::MAX;

/// The symbols that a table has room for, numbered.
#[derive(Clone)]
pub struct Digits {
    /// By symbol. Only those below 256 can have one.
    digits: [u8; 256],
    size: usize,
    window: usize,
}

impl Digits {
    /// The commonest symbols of `strings` that fit.
    pub fn new<'a>(strings: impl Iterator<Item = &'a [u32]>, window: usize) -> Self {
        let mut counts = [0usize; 256];
        for &symbol in strings.flatten().filter(|&&symbol| symbol < 256) {
            counts[symbol as usize] += 1;
        }
        let mut symbols = Vec::from_iter((0..256).filter(|&symbol| counts[symbol] > 0));
        symbols.sort_by_key(|&symbol| std::cmp::Reverse(counts[symbol]));
        let fits =
            |size: &usize| size.checked_pow(window as u32).is_some_and(|n| n <= MOST_ENTRIES);
        let size = (1..=symbols.len().min(ABSENT.into())).take_while(fits).count();
        let mut digits = [ABSENT; 256];
        (0..).zip(&symbols[..size]).for_each(|(digit, &symbol)| digits[symbol] = digit);
        Self { digits, size: size.max(1), window }
    }

    pub fn spells(&self, string: &[u32]) -> bool {
        string.iter().all(|&symbol| self.digits.get(symbol as usize).is_some_and(|&d| d != ABSENT))
    }

    /// Cycles to make a table.
    pub fn table_cost(&self) -> f64 {
        ENTRY_CYCLES * (self.window * self.entries()) as f64
    }

    fn entries(&self) -> usize {
        self.size.pow(self.window as u32)
    }

    /// The windows of a string that it spells, as numbers.
    pub fn windows(&self, string: &[u32]) -> impl Iterator<Item = usize> {
        let (entries, mut number) = (self.entries(), 0);
        let digit = |symbol: u32| usize::from(self.digits[symbol as usize]);
        let numbers = string.iter().enumerate().map(move |(i, &symbol)| {
            let leaving = i.checked_sub(self.window).map_or(0, |first| digit(string[first]));
            number = number * self.size + digit(symbol) - leaving * entries;
            number
        });
        numbers.skip(self.window - 1)
    }
}

pub struct WindowTable {
    alphabet: Digits,
    weights: Vec<f64>,
}

impl WindowTable {
    /// The `alphabet` must spell every term.
    pub fn new(hamming: &Hamming, alphabet: Digits, terms: &[(Vec<u32>, f64)]) -> Self {
        let mut weights = oxsvm_simd::headroom::zeros(alphabet.entries());
        for (string, factor) in terms {
            alphabet.windows(string).for_each(|window| weights[window] += factor);
        }
        convolve(&mut weights, alphabet.size, &eigenvalues(hamming, alphabet.size));
        Self { alphabet, weights }
    }

    /// `None` if the string has a symbol outside the alphabet.
    pub fn sum(&self, string: &[u32]) -> Option<f64> {
        self.alphabet.spells(string).then(|| self.total(self.alphabet.windows(string)))
    }

    pub fn total(&self, windows: impl Iterator<Item = usize>) -> f64 {
        // Several sums in turn hide the latency of the additions.
        let add = |[a, b, c]: [f64; 3], window: usize| [b, c, a + self.weights[window]];
        windows.fold([0.0; 3], add).iter().sum()
    }
}

/// The scaling, by how many positions hold deviations. With j of them, distance d contributes
/// the coefficient of z^d in (1 − z)^j (1 + (symbols − 1) z)^(window − j).
fn eigenvalues(hamming: &Hamming, symbols: usize) -> Vec<f64> {
    let eigenvalue = |deviations: usize| {
        let mut powers = vec![0.0; hamming.weights.len()];
        powers[0] = 1.0;
        for position in 0..hamming.window {
            let factor = if position < deviations { -1.0 } else { (symbols - 1) as f64 };
            (1..powers.len()).rev().for_each(|d| powers[d] += factor * powers[d - 1]);
        }
        powers.iter().zip(&hamming.weights).map(|(power, weight)| power * weight).sum()
    };
    (0..=hamming.window).map(eigenvalue).collect()
}

/// Splits on the first position, convolves each part over the others, and joins them again.
fn convolve(table: &mut [f64], symbols: usize, eigenvalues: &[f64]) {
    let (len, count) = (table.len() / symbols, symbols as f64);
    if len == 1 {
        let shared = table.iter().sum::<f64>() / count * (eigenvalues[0] - eigenvalues[1]);
        return table.iter_mut().for_each(|x| *x = *x * eigenvalues[1] + shared);
    }
    // The first symbol's deviation follows from the others, so its part holds the mean.
    let (mean, rest) = table.split_at_mut(len);
    rest.chunks(len).for_each(|part| add(mean, 1.0, part));
    mean.iter_mut().for_each(|x| *x /= count);
    for part in rest.chunks_mut(len) {
        add(part, -1.0, mean);
        convolve(part, symbols, &eigenvalues[1..]);
    }
    convolve(mean, symbols, eigenvalues);
    rest.chunks_mut(len).for_each(|part| add(part, 1.0, mean));
    mean.iter_mut().for_each(|x| *x *= count);
    rest.chunks(len).for_each(|part| add(mean, -1.0, part));
}

#[inline(always)]
fn add(sums: &mut [f64], factor: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}
