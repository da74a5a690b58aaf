//! Lets a pool's threads join in work that the calling thread has begun.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use crate::sync::lock;

/// How long a caller waits for its helpers before it sleeps. Waking it would take a good part of that.
const PATIENCE: Duration = Duration::from_micros(100);

/// Calls `work` on this thread, and on up to `helpers` threads of the pool, or of the current one.
///
/// Unlike a scope, it does not wait for a helper that has not started. So a pool that is asleep, or busy
/// with a long job, does not hold up a short call.
pub(super) fn with_helpers(pool: Option<&ThreadPool>, helpers: usize, work: &(dyn Fn() + Sync)) {
    let panic = Mutex::new(None);
    let caught: &(dyn Fn() + Sync) = &|| {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            *lock(&panic) = Some(payload);
        }
    };
    // SAFETY: helpers use it only under the lock, and nothing unwinds before it is taken back below.
    let lent = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(caught) };
    let offer = Arc::new(RwLock::new(Some(lent)));
    for _ in 0..helpers {
        let offer = Arc::clone(&offer);
        let help = move || {
            if let Ok(Some(work)) = offer.try_read().as_deref() {
                work();
            }
        };
        match pool {
            Some(pool) => pool.spawn(help),
            None => rayon::spawn(help),
        }
    }
    caught();
    let start = Instant::now();
    while offer.try_write().is_err() && start.elapsed() < PATIENCE {
        std::thread::yield_now();
    }
    *offer.write().unwrap_or_else(std::sync::PoisonError::into_inner) = None;
    if let Some(payload) = lock(&panic).take() {
        resume_unwind(payload);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::{Barrier, mpsc};

    use super::*;

    fn pool() -> ThreadPool {
        rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap()
    }

    #[test]
    fn a_busy_pool_is_not_waited_for_and_does_no_work_later() {
        let (pool, calls, (release, released)) = (pool(), AtomicUsize::new(0), mpsc::channel());
        pool.spawn(move || released.recv().unwrap());
        with_helpers(Some(&pool), 1, &|| _ = calls.fetch_add(1, Relaxed));
        release.send(()).unwrap();
        assert_eq!(pool.install(|| calls.load(Relaxed)), 1);
    }

    #[test]
    fn a_helper_that_has_started_is_waited_for_and_its_panic_is_the_callers() {
        let (pool, both) = (pool(), Barrier::new(2));
        let work = || {
            both.wait();
            if rayon::current_thread_index().is_some() {
                std::thread::sleep(20 * PATIENCE);
                resume_unwind(Box::new(7));
            }
        };
        let payload = catch_unwind(AssertUnwindSafe(|| with_helpers(Some(&pool), 1, &work))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7));
    }
}
