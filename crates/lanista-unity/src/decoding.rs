//! Shares the decoding of a message's images with the engine's workers.
//!
//! Whoever is free claims the next image, the caller included. So the caller waits only for images that a
//! worker is in the middle of, and never for a worker that is busy learning.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use lanista_engine::{Device, Engine, Lane, Task};

use crate::images::{Image, Pixels};

/// The least that is worth a thread: about a third of a millisecond of decoding.
const VALUES_PER_THREAD: usize = 250_000;

/// The workers that may help. The default has none.
#[derive(Clone, Default)]
pub struct Workers(Arc<[Worker]>);

struct Worker {
    engine: Arc<Engine>,
    device: Device,
    /// Whether a request for help is in its queue. More would pile up behind a long update.
    is_asked: Arc<AtomicBool>,
}

/// The images of one message.
pub struct Batch {
    images: Vec<Image>,
    decoded: Vec<OnceLock<Result<Pixels, String>>>,
    next_unclaimed: AtomicUsize,
}

impl Workers {
    /// The caller counts as the first of `threads`.
    pub fn new(engine: Arc<Engine>, threads: usize) -> Workers {
        let worker =
            |index| Worker { engine: engine.clone(), device: Device::Cpu(index), is_asked: Arc::default() };
        Workers((1..threads).map(worker).collect())
    }

    /// Returns once every image has been claimed.
    pub fn decode(&self, images: Vec<Image>) -> Arc<Batch> {
        let threads = images.iter().map(Image::compressed_values).sum::<usize>() / VALUES_PER_THREAD;
        let helpers = threads.min(images.len()).saturating_sub(1);
        let decoded = images.iter().map(|_| OnceLock::new()).collect();
        let batch = Arc::new(Batch { images, decoded, next_unclaimed: AtomicUsize::new(0) });
        for worker in self.0.iter().filter(|worker| !worker.is_asked.load(Relaxed)).take(helpers) {
            worker.ask_to_help(&batch);
        }
        batch.decode_unclaimed();
        batch
    }
}

impl Worker {
    fn ask_to_help(&self, batch: &Arc<Batch>) {
        // A worker that comes late finds the batch gone.
        let batch = Arc::downgrade(batch);
        let is_asked = self.is_asked.clone();
        is_asked.store(true, Relaxed);
        let task = Task::on(self.device).lane(Lane::Normal).name("decode images");
        let pushed = self.engine.push(task, move |_| {
            is_asked.store(false, Relaxed);
            if let Some(batch) = batch.upgrade() {
                batch.decode_unclaimed();
            }
            Ok(())
        });
        // A stopped engine leaves the work to the caller.
        if pushed.is_err() {
            self.is_asked.store(false, Relaxed);
        }
    }
}

impl Batch {
    /// One image, or what is wrong with it. Waits if a worker is decoding it.
    pub fn pixels(&self, index: usize) -> &Result<Pixels, String> {
        self.decoded[index].get_or_init(|| self.images[index].decode())
    }

    fn decode_unclaimed(&self) {
        loop {
            let index = self.next_unclaimed.fetch_add(1, Relaxed);
            if index >= self.images.len() {
                return;
            }
            self.pixels(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use lanista_engine::Config;

    use super::*;
    use crate::images::tests::{compressed, png};

    const SIDE: usize = 300;

    /// Decodes four images, each worth a thread, and checks that they come back in order.
    fn decode_four(workers: &Workers) {
        let rgb = |shade: usize| vec![shade as u8; SIDE * SIDE * 3];
        let image = |shade| compressed(png(SIDE, SIDE, &rgb(shade)), &[], [SIDE, SIDE, 3]);
        let batch = workers.decode((0..4).map(image).collect());
        for index in 0..4 {
            assert!(matches!(batch.pixels(index), Ok(Pixels::Bytes(bytes)) if *bytes == rgb(index)));
        }
    }

    #[test]
    fn images_keep_their_order_with_workers_without_and_after_they_stop() {
        decode_four(&Workers::default());
        let engine = Arc::new(Engine::new(Config::default()));
        let workers = Workers::new(engine.clone(), 3);
        decode_four(&workers);
        engine.stop().unwrap();
        decode_four(&workers);
    }

    #[test]
    fn a_busy_worker_is_not_waited_for_and_is_asked_only_once() {
        let engine = Arc::new(Engine::new(Config { trace: true, ..Config::default() }));
        let (finish_update, update) = mpsc::channel::<()>();
        engine.push(Task::on(Device::Cpu(1)), move |_| Ok(update.recv()?)).unwrap();

        let workers = Workers::new(engine.clone(), 2);
        for _ in 0..3 {
            decode_four(&workers);
        }
        finish_update.send(()).unwrap();
        engine.wait_all(None).unwrap();
        assert_eq!(engine.take_trace().matches("decode images").count(), 1);
    }
}
