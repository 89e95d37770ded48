//! A pretend device whose streams are threads, so that work really does finish after it is submitted.

use std::any::Any;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use lanista_engine::{Cause, Config, Context, Device, Driver, Engine, Event, Lane, Outcome, Stream, Task};

use crate::{PATIENCE, cpu};

#[derive(Default)]
struct Pretend {
    streams: AtomicUsize,
    events: AtomicUsize,
}

struct Queue(mpsc::Sender<Box<dyn FnOnce() + Send>>);

#[derive(Default)]
struct Flag(Mutex<Arc<OnceLock<()>>>);

impl Driver for Pretend {
    fn stream(&self, device: Device) -> Result<Option<Box<dyn Stream>>, Cause> {
        match device {
            Device::Cpu(_) => return Ok(None),
            Device::Gpu(2..) => return Err("no such device".into()),
            Device::Gpu(_) => self.streams.fetch_add(1, SeqCst),
        };
        let (sender, work) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || work.iter().for_each(|work| work()));
        Ok(Some(Box::new(Queue(sender))))
    }

    fn event(&self, _: Device) -> Arc<dyn Event> {
        self.events.fetch_add(1, SeqCst);
        Arc::new(Flag::default())
    }
}

impl Queue {
    fn submit(&self, work: impl FnOnce() + Send + 'static) -> Outcome {
        self.0.send(Box::new(work)).map_err(|_| "the stream is gone".into())
    }
}

fn flag(event: &dyn Event) -> std::sync::MutexGuard<'_, Arc<OnceLock<()>>> {
    (event as &dyn Any).downcast_ref::<Flag>().unwrap().0.lock().unwrap()
}

impl Stream for Queue {
    fn record(&mut self, event: &dyn Event) -> Outcome {
        let reached = Arc::new(OnceLock::new());
        *flag(event) = reached.clone();
        self.submit(move || reached.set(()).unwrap())
    }

    fn wait(&mut self, event: &dyn Event) -> Outcome {
        let reached = flag(event).clone();
        self.submit(move || *reached.wait())
    }
}

impl Event for Flag {
    fn synchronize(&self) -> Outcome {
        let reached = flag(self).clone();
        reached.wait();
        Ok(())
    }
}

#[test]
fn events_order_work_across_streams_devices_and_the_host_and_are_reused() {
    for serial in [false, true] {
        let driver = Arc::new(Pretend::default());
        let engine = Engine::new(Config { serial, driver: Some(driver.clone()), ..Config::default() });
        let var = engine.variable();
        let turn = Arc::new(AtomicU64::new(0));
        let wrong = Arc::new(AtomicU64::new(0));
        let gpu = |index| Task::on(Device::Gpu(index));
        let places = [gpu(0), gpu(0).lane(Lane::Copy), gpu(1), cpu(0), gpu(0)];
        for round in 1..=2 {
            for step in 0..100 {
                let turn = turn.clone();
                let wrong = wrong.clone();
                let writes = step % 2 == 1;
                let check = move || {
                    std::thread::sleep(Duration::from_micros(100));
                    wrong
                        .fetch_add(u64::from(turn.fetch_add(writes.into(), SeqCst) % 50 != step / 2), SeqCst);
                };
                let work = move |context: &mut Context<'_>| match context.stream::<Queue>() {
                    Some(queue) => queue.submit(check),
                    None => {
                        check();
                        Ok(())
                    }
                };
                let task = places[step as usize % 5].clone();
                engine.push(if writes { task.writes(var) } else { task.reads(var) }, work).unwrap();
            }
            engine.wait_for(var, PATIENCE).unwrap();
            assert_eq!((turn.load(SeqCst), wrong.load(SeqCst)), (50 * round, 0));
            assert_eq!(driver.streams.load(SeqCst) as u64, 3 * round, "each start makes its own streams");
            engine.stop().unwrap();
            engine.start().unwrap();
        }
        assert!(driver.events.load(SeqCst) < 30);
        engine.push(gpu(2), |_| Ok(())).unwrap();
        assert!(engine.wait_all(PATIENCE).unwrap_err().to_string().ends_with("on gpu:2: no such device"));
    }
}
