//! Kernels on vectors: histograms, fingerprints, and distances other than the RBF kernel's.
//!
//! Each is a function of one sum over the columns, which [`rows`] finds on the dense or the sparse
//! tile, whichever suits the values.

mod chi2;
mod distance;
mod intersection;
mod rows;
mod similarity;

pub use chi2::{AdditiveChi2, Chi2};
pub use distance::{Laplacian, Matern};
pub use intersection::Intersection;
pub use similarity::{Cosine, MinMax, Tanimoto};

/// The methods of a kernel whose data are [`rows::Rows`] of this form, and which has a method
/// `block` for either precision.
macro_rules! on_rows {
    ($form:expr) => {
        const INPUT: oxsvm_plugin::Input = oxsvm_plugin::Input::Vectors;
        type Data = Rows;

        fn prepare(
            &self,
            samples: oxsvm_plugin::Samples,
            reference: Option<&Rows>,
        ) -> Result<Rows, String> {
            Rows::new(samples, reference, $form)
        }

        fn fill(&self, a: &Rows, rows: &[u32], b: &Rows, columns: &[u32], out: &mut [f64]) {
            self.block(Block { a, rows, b, columns }, out);
        }

        fn fill_single(&self, a: &Rows, rows: &[u32], b: &Rows, columns: &[u32], out: &mut [f32]) {
            self.block(Block { a, rows, b, columns }, out);
        }
    };
}
use on_rows;
