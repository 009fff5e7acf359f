//! A weighted sum of strings under a kernel on pairs of windows, as one weight for each possible
//! window: the windows' counts, convolved with the weights of the distances.
//!
//! A symbol without a digit is unknown, and matches nothing. A term's window that has some is added
//! to each entry near it. A row's window that has some is looked up in a smaller table over its
//! other positions, which is made when it is first wanted.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use oxsvm_plugin::checkpoint;
use oxsvm_simd::Aligned;

use crate::convolution::convolve;
use crate::neighbourhood::Differences;

/// 128 MB: windows of 12 bases, or of 5 amino acids.
const MOST_ENTRIES: usize = 1 << 24;
/// Cycles to make an entry, for each position of the window.
const ENTRY_CYCLES: f64 = 0.7;
/// Windows whose entries are fetched from memory together.
const BATCH: usize = 256;
const ABSENT: u8 = u8::MAX;

/// The symbols that a table has room for, numbered.
#[derive(Clone)]
pub struct Digits {
    /// By symbol. Only those below 256 can have one.
    digits: [u8; 256],
    size: usize,
    window: usize,
}

/// A window's digits as a number, and a bit for each that is unknown and so counts as 0. Both start
/// from its last position.
#[derive(Clone, Copy)]
pub struct Window {
    pub number: usize,
    unknown: u32,
}

impl Digits {
    /// The commonest of these `symbols` that fit, if two would.
    pub fn new(symbols: impl Iterator<Item = u32>, window: usize) -> Option<Self> {
        let mut counts = [0usize; 256];
        symbols.filter(|&symbol| symbol < 256).for_each(|symbol| counts[symbol as usize] += 1);
        let mut symbols = Vec::from_iter((0..256).filter(|&symbol| counts[symbol] > 0));
        symbols.sort_by_key(|&symbol| std::cmp::Reverse(counts[symbol]));
        let fits =
            |size: &usize| size.checked_pow(window as u32).is_some_and(|n| n <= MOST_ENTRIES);
        let size = (2..=symbols.len().clamp(2, ABSENT.into())).take_while(fits).last()?;
        let mut digits = [ABSENT; 256];
        (0..).zip(symbols.iter().take(size)).for_each(|(digit, &symbol)| digits[symbol] = digit);
        Some(Self { digits, size, window })
    }

    pub fn has(&self, symbol: u32) -> bool {
        self.digits.get(symbol as usize).is_some_and(|&digit| digit != ABSENT)
    }

    /// Cycles to make a table.
    pub fn table_cost(&self) -> f64 {
        ENTRY_CYCLES * (self.window * self.power(self.window)) as f64
    }

    /// How many entries a window with one unknown symbol is added to, if distances are below `reach`.
    pub fn neighbours(&self, reach: usize) -> f64 {
        let (mut ways, mut total) = (self.size as f64, 0.0);
        for distance in 1..reach.min(self.window + 1) {
            total += ways;
            ways *= ((self.window - distance) * (self.size - 1)) as f64 / distance as f64;
        }
        total
    }

    fn power(&self, exponent: usize) -> usize {
        self.size.pow(exponent as u32)
    }

    pub fn windows(&self, string: &[u32]) -> impl Iterator<Item = Window> {
        let (entries, mut window) = (self.power(self.window), Window { number: 0, unknown: 0 });
        let (size, first_place, all) = (self.size, entries / self.size, (1 << self.window) - 1);
        let digit = |symbol: u32| match self.digits.get(symbol as usize) {
            Some(&digit) if digit != ABSENT => (usize::from(digit), 0),
            _ => (0, 1),
        };
        let push = move |window: Window, symbol: u32| Window {
            number: window.number * size + digit(symbol).0,
            unknown: (window.unknown << 1 | digit(symbol).1) & all,
        };
        let (head, lasts) = string.split_at(string.len().min(self.window - 1));
        window = head.iter().copied().fold(window, push);
        lasts.iter().zip(string).map(move |(&last, &first)| {
            let whole = push(window, last);
            window = Window { number: whole.number - digit(first).0 * first_place, ..whole };
            whole
        })
    }

    /// The window without the positions in `pattern`.
    fn without(&self, mut window: Window, mut pattern: u32) -> Window {
        while pattern != 0 {
            let position = pattern.ilog2();
            let (place, below) = (self.power(position as usize), (1 << position) - 1);
            window.number = window.number / (place * self.size) * place + window.number % place;
            window.unknown = (window.unknown >> 1 & !below) | (window.unknown & below);
            pattern &= below;
        }
        window
    }
}

/// The kernel's value for two windows.
pub type Weight = Box<dyn Fn(Differences) -> f64 + Send + Sync>;
type Table = Arc<OnceLock<Aligned<f64>>>;

pub struct WindowTable {
    digits: Digits,
    weight: Weight,
    /// Windows that differ in this many positions count for nothing.
    reach: usize,
    terms: Vec<(Vec<u32>, f64)>,
    pub whole: Aligned<f64>,
    /// By the positions that a row's window leaves unknown.
    partial: Mutex<HashMap<u32, Table>>,
}

thread_local! {
    /// A fit makes a table in each round, and fresh memory takes a third as long as the rest of that.
    static SPARE: Cell<Aligned<f64>> = Cell::default();
}

impl Drop for WindowTable {
    fn drop(&mut self) {
        // A pool's threads end with the call.
        if rayon::current_thread_index().is_some() {
            SPARE.set(std::mem::take(&mut self.whole));
        }
    }
}

impl WindowTable {
    pub fn new(digits: Digits, weight: Weight, reach: usize, terms: Vec<(Vec<u32>, f64)>) -> Self {
        let mut table = Self {
            digits,
            weight,
            reach,
            terms,
            whole: Aligned::default(),
            partial: Mutex::default(),
        };
        table.whole = table.build(0);
        table
    }

    /// The table for windows whose unknown positions are `pattern`.
    fn build(&self, pattern: u32) -> Aligned<f64> {
        let (digits, own) = (&self.digits, pattern.count_ones() as usize);
        let (window, mut known) = (digits.window - own, HashMap::new());
        // By distance, against a window with unknown symbols outside the pattern and within it.
        let weights = |outside: usize, within: usize| {
            let distances = 0..(self.reach - own).saturating_sub(outside).min(window - outside + 1);
            Vec::from_iter(distances.map(|d| (self.weight)([d, own - within, outside, within])))
        };
        let mut table = SPARE.take();
        if table.len() == digits.power(window) {
            table.fill(0.0);
        } else {
            table = Aligned::zeroed(digits.power(window));
        }
        // Other threads may be waiting for a partial table, so it must not wait for them.
        let shares = pattern == 0 && rayon::current_thread_index().is_some();
        let (mut masked, entries) = (Vec::new(), &mut table[..]);
        for (string, factor) in &self.terms {
            digits.windows(string).for_each(|whole| match whole.unknown {
                0 => entries[digits.without(whole, pattern).number] += factor,
                bits if ((bits | pattern).count_ones() as usize) < self.reach => {
                    oxsvm_simd::headroom::reserve(&mut masked, 1);
                    masked.push((whole, *factor));
                }
                _ => {}
            });
            checkpoint();
        }
        convolve(entries, &weights(0, 0), window, digits.size, shares);
        for (whole, factor) in masked {
            let counts = [whole.unknown & !pattern, whole.unknown & pattern]
                .map(|bits| bits.count_ones() as usize);
            let weights = known.entry(counts).or_insert_with(|| weights(counts[0], counts[1]));
            self.spread(
                entries,
                digits.without(whole, pattern),
                (1 << window) - 1,
                weights,
                factor,
            );
            checkpoint();
        }
        table
    }

    /// Adds `factor` times the weight of its distance to each entry that differs from `window` only
    /// where it is unknown, and at the positions whose bits are in `free`.
    fn spread(&self, table: &mut [f64], window: Window, free: usize, weights: &[f64], factor: f64) {
        let Window { number, unknown } = window;
        let (size, other) = (self.digits.size, |number, unknown| Window { number, unknown });
        if unknown != 0 {
            let position = unknown.ilog2() as usize;
            let place = self.digits.power(position);
            return (0..size).for_each(|digit| {
                let filled = other(number + digit * place, unknown & !(1 << position));
                self.spread(table, filled, free & !(1 << position), weights, factor);
            });
        }
        table[number] += factor * weights[0];
        let mut rest = if weights.len() > 1 { free } else { 0 };
        while rest != 0 {
            let place = self.digits.power(rest.trailing_zeros() as usize);
            rest &= rest - 1;
            let digit = number / place % size;
            for new in (0..size).filter(|&new| new != digit) {
                self.spread(
                    table,
                    other(number + new * place - digit * place, 0),
                    rest,
                    &weights[1..],
                    factor,
                );
            }
        }
    }

    pub fn sum(&self, string: &[u32]) -> f64 {
        let (table, mut windows) = (&self.whole[..], self.digits.windows(string));
        let (mut batch, mut sum) = ([0; BATCH], 0.0);
        loop {
            let mut len = 0;
            for window in windows.by_ref() {
                if window.unknown != 0 {
                    sum += self.masked(window);
                    continue;
                }
                oxsvm_simd::prefetch_beyond(&table[..1], 8 * window.number);
                batch[len] = window.number;
                len += 1;
                if len == BATCH {
                    break;
                }
            }
            sum += total(batch[..len].iter().map(|&number| table[number]));
            if len < BATCH {
                return sum;
            }
        }
    }

    #[inline(never)]
    fn masked(&self, window: Window) -> f64 {
        let bits = window.unknown;
        if bits.count_ones() as usize >= self.reach {
            return 0.0;
        }
        let lock = self.partial.lock();
        let table =
            lock.unwrap_or_else(|poisoned| poisoned.into_inner()).entry(bits).or_default().clone();
        table.get_or_init(|| self.build(bits))[self.digits.without(window, bits).number]
    }
}

/// Several sums in turn hide the latency of the additions.
pub fn total(values: impl Iterator<Item = f64>) -> f64 {
    values.fold([0.0; 3], |[a, b, c], value| [b, c, a + value]).iter().sum()
}
