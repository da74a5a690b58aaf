//! Runs the library's work without the GIL, on threads that exist in this process, until Ctrl-C.

use std::ops::ControlFlow;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::errors::{OrRaise, warn};

/// How often Python gets to handle a signal, and hears of progress.
const POLL: Duration = Duration::from_millis(50);
const MAX_THREADS: usize = 4096;

static IMPORTED_BY: AtomicU32 = AtomicU32::new(0);

pub fn note_process() {
    IMPORTED_BY.store(process::id(), Relaxed);
}

/// Whether this process may have inherited rayon's global pool, but not its threads.
pub fn is_forked() -> bool {
    IMPORTED_BY.load(Relaxed) != process::id()
}

/// A pool for `threads`, unless the global one will do.
pub fn pool(threads: Option<usize>) -> PyResult<Option<ThreadPool>> {
    (threads.is_some() || is_forked()).then(|| own_pool(threads)).transpose()
}

pub fn own_pool(threads: Option<usize>) -> PyResult<ThreadPool> {
    if let Some(threads) = threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
        let help = format!("use from 1 to {MAX_THREADS}, or None for all cores");
        return Err(PyValueError::new_err(format!("`threads` is {threads}\nhelp: {help}")));
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build();
    pool.map_err(|cause| PyRuntimeError::new_err(format!("cannot start threads: {cause}")))
}

pub fn within<T: Send>(pool: Option<&ThreadPool>, work: impl FnOnce() -> T + Send) -> T {
    match pool {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

/// A long call. Its work gets a thread of its own, since Python handles signals only on the caller's.
#[derive(Default)]
pub struct Call<'a> {
    pub threads: Option<usize>,
    /// Takes the fraction done and a line about it.
    pub progress: Option<&'a Py<PyAny>>,
    /// The work cannot be told to stop, so Ctrl-C leaves it to end alone.
    pub is_deaf: bool,
}

enum Message {
    Progress(f64, String),
    Warning(ppe::Message),
}

/// The work's side of a [`Call`].
#[derive(Clone)]
pub struct Caller {
    messages: Sender<Option<Message>>,
    has_left: Arc<AtomicBool>,
    /// When progress was last sent; absent if no one listens.
    told: Option<Arc<Mutex<Option<Instant>>>>,
}

impl Caller {
    /// Reports progress, and says whether to go on.
    pub fn tell(&self, fraction: f64, text: impl FnOnce() -> String) -> ControlFlow<()> {
        if let Some(Ok(mut told)) = self.told.as_deref().map(Mutex::try_lock)
            && told.is_none_or(|told| told.elapsed() >= POLL)
        {
            *told = Some(Instant::now());
            self.send(Some(Message::Progress(fraction, text())));
        }
        if self.has_left.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    pub fn warn(&self, text: impl Into<ppe::Message>) {
        self.send(Some(Message::Warning(text.into())));
    }

    /// As [`Self::warn`], and straight to Python once the call is over, for what outlives it.
    pub fn warn_at_any_time(&self, text: ppe::Message) {
        if self.messages.send(Some(Message::Warning(text.clone()))).is_err() {
            Python::try_attach(|py| {
                warn(py, [text]).unwrap_or_else(|error| error.write_unraisable(py, None))
            });
        }
    }

    fn send(&self, message: Option<Message>) {
        // A caller that has left needs no news.
        let _ = self.messages.send(message);
    }
}

/// Ends the messages, even if the work panics or a clone of its [`Caller`] outlives it.
struct Ending(Caller);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.send(None);
    }
}

impl Call<'_> {
    /// After Ctrl-C, or an exception in the callback, this waits for the work to save itself and stop.
    /// A second Ctrl-C ends that wait.
    pub fn run<T: Send + 'static>(
        self,
        py: Python,
        work: impl FnOnce(&Caller) -> ppe::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (pool, (sender, mut messages)) = (pool(self.threads)?, mpsc::channel());
        let has_left = Arc::new(AtomicBool::new(false));
        let told = self.progress.map(|_| Arc::default());
        let ending = Ending(Caller { messages: sender, has_left: Arc::clone(&has_left), told });
        let worker = thread::Builder::new().spawn(move || {
            let ending = ending;
            within(pool.as_ref(), || work(&ending.0))
        })?;
        let mut raised = None;
        loop {
            let waiting = &mut messages;
            let heard = match py.detach(move || waiting.recv_timeout(POLL)) {
                Ok(None) | Err(RecvTimeoutError::Disconnected) => break,
                Ok(Some(message)) if raised.is_none() => self.hear(py, message),
                _ => Ok(()),
            };
            if let Err(error) = heard.and_then(|()| py.check_signals()) {
                if has_left.swap(true, Relaxed) || self.is_deaf {
                    return Err(error);
                }
                raised = Some(error);
            }
        }
        let outcome = py.detach(|| worker.join());
        raised.map_or_else(|| outcome.unwrap_or_else(|panic| resume_unwind(panic)).or_raise(), Err)
    }

    fn hear(&self, py: Python, message: Message) -> PyResult<()> {
        match (message, self.progress) {
            (Message::Progress(fraction, text), Some(progress)) => {
                progress.call1(py, (fraction, text)).map(drop)
            }
            (Message::Progress(..), None) => Ok(()),
            (Message::Warning(text), _) => warn(py, [text]),
        }
    }
}
