//! Similarities that ignore the columns in which both rows are zero, as fingerprints want.

use oxsvm_plugin::{Kernel, Param, Params};
use oxsvm_simd::{Multiply, Real};

use crate::intersection::Minimum;
use crate::on_rows;
use crate::rows::{Block, Form, Rows};

/// What two rows share, over what either has. Two empty rows are alike.
#[inline(always)]
fn share<T: Real>(common: T, total: T) -> T {
    if total > T::default() { common / (total - common) } else { T::of(1.0) }
}

/// Ralaivola, Swamidass, Saigo and Baldi (2005), as is [`MinMax`].
pub struct Tanimoto;

impl Tanimoto {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        if !block.count_shared(out, share) {
            block.fold::<T, Multiply>(out);
            block.finish(|rows| &rows.squares, out, share);
        }
    }
}

impl Kernel for Tanimoto {
    const NAME: &str = "tanimoto";
    const DOC: &str = "x.y / (x.x + y.y - x.y). Two rows of zeros give 1.";
    const PARAMS: &[Param] = &[];
    on_rows!(Form::Bits);

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn cost(&self, data: &Rows) -> f64 {
        3.0 + data.cost(1.0)
    }
}

pub struct MinMax;

impl MinMax {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        block.fold::<T, Minimum>(out);
        block.finish(|rows| &rows.masses, out, share);
    }
}

impl Kernel for MinMax {
    const NAME: &str = "minmax";
    const DOC: &str = "sum(min(x, y)) / sum(max(x, y)). Two rows of zeros give 1.";
    const PARAMS: &[Param] = &[];
    on_rows!(Form::NonNegative);

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn cost(&self, data: &Rows) -> f64 {
        3.0 + data.cost(1.5)
    }
}

pub struct Cosine;

impl Cosine {
    fn block<T: Real>(&self, block: Block, out: &mut [T]) {
        block.fold::<T, Multiply>(out);
    }
}

impl Kernel for Cosine {
    const NAME: &str = "cosine";
    const DOC: &str = "x.y / (|x| |y|). A row of zeros gives 0.";
    const PARAMS: &[Param] = &[];
    on_rows!(Form::UnitLength);

    fn new(_: &Params) -> Result<Self, String> {
        Ok(Self)
    }

    fn cost(&self, data: &Rows) -> f64 {
        1.0 + data.cost(1.0)
    }
}
