//! A pool of threads that lasts for one call.
//!
//! A call may be over in a millisecond, and alternates between serial and shared work many times in
//! each. The system takes longer than that to spread new threads over the cores, and to wake one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use oxsvm_simd::headroom::{self, Headroom};

use super::lock;

/// More than the stack of a thread, and than its scratch space.
const THREAD_BYTES: usize = 4 << 20;
/// An idle thread looks for work this long before it sleeps.
const PATIENCE: Duration = Duration::from_millis(1);
/// It then sleeps for this share of the time that it has been idle, up to a limit.
const SLEEP_SHARE: f64 = 0.1;
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// Does `work` in a new pool, each of whose threads runs inside `wrap`. The caller's thread calls
/// `watch` at each `interval`.
pub(super) fn run<R: Send>(
    threads: usize,
    wrap: impl Fn(&mut dyn FnMut()) + Sync,
    (interval, watch): (Duration, impl Fn()),
    work: impl FnOnce() -> R + Send,
) -> R {
    let _headroom = Headroom::claim(threads * THREAD_BYTES);
    // The C library aborts if it cannot allocate a new thread's variables.
    headroom::require_free(threads * THREAD_BYTES);
    let (cores, wrap, idlers) = (&Mutex::default(), &wrap, Arc::<Idlers>::default());
    let result = thread::scope(|scope| {
        let (_dismiss, idlers) = (Dismiss(&idlers), idlers.clone());
        let spawn = |thread: rayon::ThreadBuilder| {
            let mut thread = Some(thread);
            let serve = move || {
                take_own_core(cores);
                wrap(&mut || thread.take().into_iter().for_each(rayon::ThreadBuilder::run));
            };
            thread::Builder::new().spawn_scoped(scope, serve).map(drop)
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).spawn_handler(spawn);
        let pool = pool.start_handler(move |_| idlers.look_for_work()).build();
        pool.unwrap_or_else(|_| headroom::out_of_memory()).in_place_scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            scope.spawn(move |_| drop(sender.send(work())));
            loop {
                match receiver.recv_timeout(interval) {
                    Err(mpsc::RecvTimeoutError::Timeout) => watch(),
                    result => return result,
                }
            }
        })
    });
    result.expect("the scope passes on a panic")
}

/// Stands in for rayon's own idle loop, which sleeps after some microseconds.
#[derive(Default)]
struct Idlers {
    dismissed: AtomicBool,
    threads: Mutex<Vec<Thread>>,
}

impl Idlers {
    fn look_for_work(&self) {
        lock(&self.threads).push(thread::current());
        let mut idle_since = Instant::now();
        while !self.dismissed.load(Relaxed) {
            match (rayon::yield_now(), idle_since.elapsed()) {
                (Some(rayon::Yield::Executed), _) => idle_since = Instant::now(),
                (_, idle) if idle < PATIENCE => thread::yield_now(),
                (_, idle) => thread::park_timeout(idle.mul_f64(SLEEP_SHARE).min(LONGEST_SLEEP)),
            }
        }
    }
}

/// Lets the threads end, however the work did.
struct Dismiss<'a>(&'a Idlers);

impl Drop for Dismiss<'_> {
    fn drop(&mut self) {
        self.0.dismissed.store(true, Relaxed);
        lock(&self.0.threads).iter().for_each(Thread::unpark);
    }
}

/// Moves this thread off the cores that are `taken`, if it may use another. It is not bound there.
#[cfg(target_os = "linux")]
fn take_own_core(taken: &Mutex<Vec<usize>>) {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

    let (own, mut taken) = (sched_getcpu(), lock(taken));
    if !taken.contains(&own) {
        taken.push(own);
        drop(taken);
        // Another of the pool's threads may be queued behind this one.
        return thread::yield_now();
    }
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut cores = (1..CpuSet::MAX_CPU).map(|step| (own + step) % CpuSet::MAX_CPU);
    let Some(free) = cores.find(|core| allowed.is_set(*core) && !taken.contains(core)) else {
        return;
    };
    taken.push(free);
    drop(taken);
    let mut only = CpuSet::new();
    only.set(free);
    let _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
}

#[cfg(not(target_os = "linux"))]
fn take_own_core(_: &Mutex<Vec<usize>>) {}
