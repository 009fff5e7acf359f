//! `oxsvm._native`: convert, detach from Python, call the core, convert back.
//!
//! The Python package validates what users give. `python/oxsvm/_native.pyi` describes this module.

mod arrays;
mod bundled;
mod call;
mod callback;
mod fit;
mod gram;
mod linear;
mod plugin;
mod predict;
mod shapley;

use oxsvm_simd::headroom;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: headroom::Allocator = headroom::Allocator;

/// threadpoolctl knows this library by this symbol.
#[expect(unsafe_code, reason = "no other library has the name")]
#[unsafe(no_mangle)]
pub extern "C" fn oxsvm_library() {}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    call::guarded(|| Ok(headroom::Headroom::claim(0)))?;
    module.add("OutOfTime", module.py().get_type::<call::OutOfTime>())?;
    module.add_function(wrap_pyfunction!(arrays::asymmetry, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("simd_level", oxsvm_simd::level_name().map_err(PyValueError::new_err)?)?;
    module.add("bundled", bundled::capsules(module.py())?)?;
    module.add_class::<plugin::Plugin>()?;
    module.add_class::<plugin::Instance>()?;
    module.add_class::<plugin::Prepared>()?;
    module.add_class::<predict::Predictor>()?;
    module.add_function(wrap_pyfunction!(arrays::all_finite, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::is_canonical, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::pooled_moments, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::has_repeats, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::sorted_rows, module)?)?;
    module.add_function(wrap_pyfunction!(call::thread_count, module)?)?;
    module.add_function(wrap_pyfunction!(fit::fit, module)?)?;
    module.add_function(wrap_pyfunction!(gram::fill, module)?)?;
    module.add_function(wrap_pyfunction!(linear::fit_linear, module)?)?;
    module.add_function(wrap_pyfunction!(linear::linear_scores, module)?)?;
    module.add_function(wrap_pyfunction!(predict::decide, module)?)?;
    module.add_function(wrap_pyfunction!(predict::fit_sigmoid, module)?)?;
    module.add_function(wrap_pyfunction!(gram::fill_square, module)?)?;
    module.add_function(wrap_pyfunction!(gram::is_expensive, module)?)?;
    module.add_function(wrap_pyfunction!(gram::diagonal, module)?)?;
    module.add_function(wrap_pyfunction!(shapley::shapley, module)?)?;
    Ok(())
}
