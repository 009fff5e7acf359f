//! How symbols are compared: as they are, or as the bases of DNA.

use oxsvm_plugin::{Kind, Param, Params};

pub const ALPHABET: Param = Param::new(
    "alphabet",
    Kind::Alphabet,
    0.0,
    "'dna' ignores case, reads U as T, and lets anything but a base match nothing. 'symbols' \
     compares symbols as they are. 'auto' chooses by the training strings.",
);

/// Stands for anything but a base.
pub const UNKNOWN: u32 = b'N' as u32;
/// The same in the rows of a block, so that it does not match the columns' [`UNKNOWN`].
pub const UNKNOWN_IN_ROW: u32 = b'?' as u32;

#[derive(Clone, Copy, PartialEq)]
pub enum Alphabet {
    Symbols,
    /// Symbols, but in one case and with U as T, so that each has a complement.
    Iupac,
    Dna,
}

impl Alphabet {
    pub fn new(params: &Params, both_strands: bool) -> Self {
        match (params.flag("alphabet"), both_strands) {
            (true, _) => Self::Dna,
            (false, true) => Self::Iupac,
            (false, false) => Self::Symbols,
        }
    }

    /// What a symbol is compared as.
    pub fn canonical(self, symbol: u32) -> u32 {
        match (self, u8::try_from(symbol).map(|letter| letter.to_ascii_uppercase())) {
            (Self::Symbols, _) | (Self::Iupac, Err(_)) => symbol,
            (_, Ok(b'U')) => b'T'.into(),
            (Self::Iupac, Ok(letter)) | (_, Ok(letter @ (b'A' | b'C' | b'G' | b'T'))) => {
                letter.into()
            }
            (Self::Dna, _) => UNKNOWN,
        }
    }

    /// Whether canonical `symbols` include one that matches nothing.
    pub fn has_unknown(self, symbols: &[u32]) -> bool {
        self == Self::Dna && symbols.iter().any(|&symbol| is_unknown(symbol))
    }
}

/// For canonical symbols of DNA.
pub fn is_unknown(symbol: u32) -> bool {
    symbol == UNKNOWN || symbol == UNKNOWN_IN_ROW
}

/// By the IUPAC codes. Any other symbol, such as N, is its own complement.
pub fn complement(&symbol: &u32) -> u32 {
    const PAIRS: &[u8] = b"ATCGRYKMBVDH";
    PAIRS
        .iter()
        .position(|&letter| u32::from(letter) == symbol)
        .map_or(symbol, |i| PAIRS[i ^ 1].into())
}
