//! Lets the host stop a plugin's long loops, for Ctrl-C or a time limit.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;

/// The host's question, valid while the request that brought it is being answered.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Poll {
    context: *const c_void,
    must_stop: unsafe extern "C" fn(*const c_void) -> bool,
}

/// What [`checkpoint`] unwinds with.
pub(crate) struct Interrupted;

thread_local! {
    pub(crate) static POLL: Cell<Option<Poll>> = const { Cell::new(None) };
}

pub(crate) fn with_poll<R>(poll: Poll, work: impl FnOnce() -> R) -> R {
    struct Restore(Option<Poll>);
    impl Drop for Restore {
        fn drop(&mut self) {
            POLL.set(self.0);
        }
    }
    let _restore = Restore(POLL.replace(Some(poll)));
    work()
}

/// For the host: does `work`, in which any plugin on this thread asks `must_stop` at its
/// checkpoints. That must not panic.
pub fn interruptible<F: Fn() -> bool, R>(must_stop: &F, work: impl FnOnce() -> R) -> R {
    unsafe extern "C" fn ask<F: Fn() -> bool>(context: *const c_void) -> bool {
        // SAFETY: `context` is the `must_stop` of a call to `interruptible` that has not returned.
        unsafe { (*context.cast::<F>())() }
    }
    with_poll(Poll { context: std::ptr::from_ref(must_stop).cast(), must_stop: ask::<F> }, work)
}

/// Unwinds out of the current method of [`Kernel`](crate::Kernel) if the host wants it to stop.
/// It takes some 50 ns. Call it in any loop that could run for a tenth of a second.
pub fn checkpoint() {
    // SAFETY: a poll is set only while it is valid.
    if POLL.get().is_some_and(|poll| unsafe { (poll.must_stop)(poll.context) }) {
        std::panic::resume_unwind(Box::new(Interrupted));
    }
}
