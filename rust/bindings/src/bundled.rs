//! The plugins that ship in this wheel. Python finds them only through their entry points.
#![allow(unsafe_code)]

use oxsvm_plugin::{CAPSULE_NAME, Kernel, table};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

fn add<K: Kernel>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // SAFETY: the table is static.
    module.add(K::NAME, unsafe {
        PyCapsule::new_with_pointer(module.py(), table::<K>(), CAPSULE_NAME)
    }?)
}

pub fn capsules(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    let module = PyModule::new(py, "bundled")?;
    add::<oxsvm_vector::AdditiveChi2>(&module)?;
    add::<oxsvm_vector::Chi2>(&module)?;
    add::<oxsvm_vector::Intersection>(&module)?;
    add::<oxsvm_vector::Cosine>(&module)?;
    add::<oxsvm_vector::Laplacian>(&module)?;
    add::<oxsvm_vector::Matern>(&module)?;
    add::<oxsvm_vector::MinMax>(&module)?;
    add::<oxsvm_vector::Tanimoto>(&module)?;
    add::<oxsvm_string::GappedKmer>(&module)?;
    add::<oxsvm_string::Mismatch>(&module)?;
    add::<oxsvm_string::Spectrum>(&module)?;
    add::<oxsvm_string::Subsequence>(&module)?;
    add::<oxsvm_string::WeightedDegree>(&module)?;
    Ok(module)
}
