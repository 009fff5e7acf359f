//! Chooses the instruction set, once a process.

use std::sync::LazyLock;

use fearless_simd::Level;

/// The levels that this processor has, best first.
fn available() -> Vec<(&'static str, Level)> {
    let mut levels = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        levels.extend(Level::new().as_avx512().map(|simd| ("avx512", Level::Avx512(simd))));
        levels.extend(Level::new().as_avx2().map(|simd| ("avx2", Level::Avx2(simd))));
    }
    levels.extend([("baseline", Level::baseline())]);
    levels
}

static CHOSEN: LazyLock<Result<(&'static str, Level), String>> = LazyLock::new(|| {
    const NAMES: [&str; 3] = ["avx512", "avx2", "baseline"];
    let wanted = std::env::var("OXSVM_SIMD").unwrap_or_default().to_lowercase();
    let allowed = match NAMES.iter().position(|name| *name == wanted) {
        Some(rank) => &NAMES[rank..],
        None if wanted.is_empty() => &NAMES[..],
        None => return Err(format!("OXSVM_SIMD must be one of {NAMES:?}, got {wanted:?}.")),
    };
    let best = available().into_iter().find(|(name, _)| allowed.contains(name));
    Ok(best.expect("the baseline is always available and allowed"))
});

/// The best level that the processor has and the `OXSVM_SIMD` environment variable allows.
#[inline]
pub fn level() -> Level {
    CHOSEN.as_ref().map_or(Level::baseline(), |chosen| chosen.1)
}

/// The name of [`level`], or what is wrong with `OXSVM_SIMD`.
pub fn level_name() -> Result<&'static str, String> {
    CHOSEN.clone().map(|chosen| chosen.0)
}

/// Evaluates the body with the token of the chosen level. It is written as a closure so that
/// rustfmt formats it, and `return` and `?` leave only the body.
#[macro_export]
macro_rules! vectorized {
    (@with $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        let $simd = token;
        $crate::prelude::Simd::vectorize(
            token,
            #[inline(always)]
            || $body,
        )
    }};
    (|$simd:pat_param| $body:expr) => {
        match $crate::level() {
            #[cfg(target_arch = "x86_64")]
            $crate::fearless_simd::Level::Avx512(token) => {
                $crate::vectorized!(@with token, $simd => $body)
            }
            #[cfg(target_arch = "x86_64")]
            $crate::fearless_simd::Level::Avx2(token) => {
                $crate::vectorized!(@with token, $simd => $body)
            }
            #[cfg(target_arch = "x86_64")]
            level => {
                let token = level.as_sse2().expect("every x86-64 processor has SSE2");
                $crate::vectorized!(@with token, $simd => $body)
            }
            #[cfg(not(target_arch = "x86_64"))]
            level => $crate::fearless_simd::dispatch!(level, $simd => $body),
        }
    };
}
