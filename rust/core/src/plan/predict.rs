//! The precision of a prediction.

use std::ops::Range;

use super::{Forced, Precision};

/// How far a score of single-precision input may be from the double-precision one.
pub const SINGLE_ERROR: f64 = 1e-4;
/// Preparing a lower precision costs about as much as this many rows, besides its probes. Callers
/// who bring fewer may never bring more.
const FEWEST_ROWS: usize = 64;
/// A row that costs fewer cycles than this gains less than bounding its error takes.
const CHEAPEST_ROW: f64 = 400.0;

/// Scores are about 1 in size. If those of 16-bit integers are in doubt below the start of this range,
/// few rows are left for double precision. Beyond its end, most would be left.
const RESCREENED: Range<f64> = 0.1..1.0;
/// Single precision is worth a turn if it leaves this many times less doubt. With a small gamma, the
/// rounding of the kernel's value is most of the error in both.
const CLEARER: f64 = 3.0;

/// What the caller needs of the scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accuracy {
    Exact,
    /// Their signs, and their values within [`SINGLE_ERROR`].
    Absolute,
    /// Their values within that share of their scale.
    Relative,
    Signs,
}

/// For `rows` that each take `cycles` in double precision. Only signs, which are the same in any
/// precision, may depend on how many there are.
pub fn precision(
    accuracy: Accuracy,
    rows: usize,
    vectors: usize,
    cycles: f64,
    forced: &Forced,
) -> Precision {
    let usual = match accuracy {
        _ if vectors == 0 => return Precision::Double,
        Accuracy::Exact => return Precision::Double,
        _ if cycles < CHEAPEST_ROW => Precision::Double,
        Accuracy::Signs if rows < FEWEST_ROWS => Precision::Double,
        Accuracy::Signs => Precision::Rounded,
        Accuracy::Absolute | Accuracy::Relative => Precision::Single,
    };
    forced.pick([Precision::Rounded, Precision::Single, Precision::Double]).unwrap_or(usual)
}

/// Whether integers leave enough `doubt` to prepare single precision too.
pub fn prepares_single(doubt: f64) -> bool {
    doubt > RESCREENED.start
}

/// The precisions that screen labels in turn, given the doubt that integers and single precision leave.
pub fn screens(rounded: f64, single: f64) -> &'static [Precision] {
    match rounded {
        _ if rounded < CLEARER * single => &[Precision::Rounded],
        _ if rounded < RESCREENED.end => &[Precision::Rounded, Precision::Single],
        _ => &[Precision::Single],
    }
}
