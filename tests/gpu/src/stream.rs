//! A stream is a thread.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

type Work = Box<dyn FnOnce() + Send>;

pub struct Stream {
    pub device: usize,
    queue: Sender<Work>,
    pending: Arc<AtomicUsize>,
    dead: AtomicBool,
}

static ALL: Mutex<Vec<Arc<Stream>>> = Mutex::new(Vec::new());

pub fn wait_until(mut done: impl FnMut() -> bool) {
    while !done() {
        std::thread::sleep(Duration::from_micros(50));
    }
}

impl Stream {
    /// Gives the handle of a new stream.
    pub fn create(device: usize) -> usize {
        let ((queue, works), pending) = (channel::<Work>(), Arc::new(AtomicUsize::new(0)));
        let left = pending.clone();
        std::thread::spawn(move || {
            for work in works {
                // Late enough that whoever does not wait sees old data.
                std::thread::sleep(Duration::from_micros(20));
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
                    .unwrap_or_else(|_| std::process::abort());
                left.fetch_sub(1, SeqCst);
            }
        });
        let mut all = ALL.lock().unwrap();
        all.push(Arc::new(Self { device, queue, pending, dead: false.into() }));
        all.len()
    }

    pub fn of(handle: usize) -> Arc<Self> {
        let stream = ALL.lock().unwrap()[handle - 1].clone();
        assert!(!stream.dead.load(SeqCst), "a stream was used after its device was reset");
        assert_eq!(stream.device, crate::driver::current(), "a stream was used in another context");
        stream
    }

    pub fn reset(device: usize) {
        ALL.lock()
            .unwrap()
            .iter()
            .filter(|it| it.device == device)
            .for_each(|it| it.dead.store(true, SeqCst));
    }

    /// What the driver does before it frees memory.
    pub fn wait_for_all() {
        wait_until(|| ALL.lock().unwrap().iter().all(|stream| stream.is_idle()));
    }

    pub fn enqueue(&self, work: impl FnOnce() + Send + 'static) {
        self.pending.fetch_add(1, SeqCst);
        self.queue.send(Box::new(work)).unwrap();
    }

    pub fn is_idle(&self) -> bool {
        self.pending.load(SeqCst) == 0
    }
}
