//! The plugin's side of the C boundary.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::slice::from_raw_parts_mut;

use crate::abi::{Block, Handle, Reply, Request};
use crate::interrupt::{Interrupted, with_poll};
use crate::{ABI_VERSION, Kernel, Params, Scorer, Slice, Table};

/// The address of `K`'s [`Table`], valid for ever: the content of its capsule.
pub fn table<K: Kernel>() -> NonNull<c_void> {
    let table: &'static Table = const {
        &Table {
            version: ABI_VERSION,
            input: K::INPUT,
            name: Slice::new(K::NAME.as_bytes()),
            doc: Slice::new(K::DOC.as_bytes()),
            params: Slice::new(K::PARAMS),
            call: call::<K>,
        }
    };
    NonNull::from(table).cast()
}

fn hand_over<T>(value: T) -> Handle {
    unsafe extern "C" fn release<T>(value: *mut c_void) {
        // SAFETY: `value` is the box that `hand_over` leaked.
        let value = unsafe { Box::from_raw(value.cast::<T>()) };
        // A panic must not unwind into the host, and there is nobody to report it to.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
    }
    Handle { value: Box::into_raw(Box::new(value)).cast(), release: release::<T> }
}

/// # Safety
/// `handle` must come from `hand_over::<T>`.
unsafe fn borrow<T>(handle: &Handle) -> &T {
    // SAFETY: the caller's promise.
    unsafe { &*handle.value.cast() }
}

unsafe extern "C" fn call<K: Kernel>(kernel: Option<&Handle>, request: &Request) -> Reply {
    // SAFETY: `host` passes only handles that this table made, and buffers of the stated size.
    let text = match catch_unwind(AssertUnwindSafe(|| unsafe { answer::<K>(kernel, request) })) {
        Ok(Ok(reply)) => return reply,
        Ok(Err(text)) => text,
        Err(panic) if panic.is::<Interrupted>() => return Reply::Interrupted,
        Err(panic) if panic.is::<std::alloc::Layout>() => return Reply::OutOfMemory,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            format!("panicked: {}", text.or(panic.downcast_ref().copied()).unwrap_or("no message"))
        }
    };
    let owner = hand_over(text);
    // SAFETY: the string lives as long as `owner`, as `Reply::Failure` says.
    let text: &'static String = unsafe { &*owner.value.cast() };
    Reply::Failure { text: text.as_bytes().into(), owner }
}

/// # Safety
/// Each handle must hold the type that its place in [`Request`] calls for, and each `out` must be
/// an initialised, unshared buffer of the size given there.
unsafe fn answer<K: Kernel>(handle: Option<&Handle>, request: &Request) -> Result<Reply, String> {
    // SAFETY: the caller's promise covers every `borrow` and `from_raw_parts_mut`.
    unsafe {
        let kernel = || borrow::<K>(handle.expect("only `New` comes without a kernel"));
        match request {
            Request::Interruptible { request, poll } => {
                return with_poll(*poll, || answer::<K>(handle, request));
            }
            Request::New { values } => {
                let kernel = K::new(&Params { declared: K::PARAMS, values })?;
                return Ok(Reply::Value(hand_over(kernel)));
            }
            Request::IsPsd => return Ok(Reply::Number(f64::from(kernel().is_psd()))),
            Request::Prepare { samples, reference } => {
                let data = kernel().prepare(*samples, reference.map(|data| borrow(data)))?;
                return Ok(Reply::Value(hand_over(data)));
            }
            Request::Cost { data } => return Ok(Reply::Number(kernel().cost(borrow(data)))),
            Request::ScaleGamma { data, weights } => {
                let gamma = kernel().scale_gamma(borrow(data), weights);
                return Ok(gamma.map_or(Reply::Nothing, Reply::Number));
            }
            Request::ExpansionCost { data, out } => {
                kernel().expansion_cost(borrow(data)).into_iter().for_each(|cost| out.write(cost));
            }
            Request::Expand { data, coefficients } => {
                let scorer = kernel().expand(borrow(data), coefficients);
                return Ok(scorer.map(hand_over).map_or(Reply::Nothing, Reply::Value));
            }
            Request::Fill { a, rows, b, columns, out } => {
                let (a, b, len) = (borrow(a), borrow(b), rows.len() * columns.len());
                match *out {
                    Block::Single(out) => {
                        kernel().fill_single(a, rows, b, columns, from_raw_parts_mut(out, len));
                    }
                    Block::Double(out) => {
                        kernel().fill(a, rows, b, columns, from_raw_parts_mut(out, len));
                    }
                }
            }
            Request::Diagonal { data, rows, out } => {
                kernel().diagonal(borrow(data), rows, from_raw_parts_mut(*out, rows.len()));
            }
            Request::Score { scorer, data, rows, out } => {
                let scorer = borrow::<Scorer<K::Data>>(scorer);
                scorer(borrow(data), rows, from_raw_parts_mut(*out, rows.len()));
            }
        }
    }
    Ok(Reply::Nothing)
}
