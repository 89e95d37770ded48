//! Explores the interleavings of small programs. `loom` fails a test on any deadlock or lost wake-up, and on
//! any access to a cell that the engine has not ordered.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::{Config, Device, Engine, Error, Task};

fn explore(program: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.max_branches = 10_000;
    model.check(program);
}

#[derive(Default)]
struct Counter(UnsafeCell<usize>);

// SAFETY: that the engine orders all access is the property under test, and `loom` checks it.
unsafe impl Sync for Counter {}

impl Counter {
    /// Returns the new count.
    fn add(&self, amount: usize) -> usize {
        // SAFETY: `loom` panics before this runs if another access is unordered with it.
        self.0.with_mut(|count| unsafe {
            *count += amount;
            *count
        })
    }
}

fn increment(engine: &Engine, task: Task, counter: &Arc<Counter>) -> Result<(), Error> {
    let counter = counter.clone();
    engine.push(task, move |_| {
        counter.add(1);
        Ok(())
    })
}

#[test]
fn two_threads_writing_two_variables_in_opposite_orders_finish() {
    explore(|| {
        let engine = Arc::new(Engine::new(Config::default()));
        let counter = Arc::new(Counter::default());
        let a = engine.variable();
        let b = engine.variable();
        let other_engine = engine.clone();
        let other_counter = counter.clone();
        let other = thread::spawn(move || {
            increment(&other_engine, Task::on(Device::Cpu(0)).writes(b).writes(a), &other_counter)
        });
        increment(&engine, Task::on(Device::Cpu(0)).writes(a).writes(b), &counter).unwrap();
        other.join().unwrap().unwrap();
        engine.wait_for(a, None).unwrap();
        assert_eq!(counter.add(0), 2);
    });
}

#[test]
fn work_passes_between_devices_through_a_full_queue() {
    explore(|| {
        let engine = Engine::new(Config { capacity: 1, ..Config::default() });
        let var = engine.variable();
        let counter = Arc::new(Counter::default());
        for device in [0, 1] {
            increment(&engine, Task::on(Device::Cpu(device)).writes(var), &counter).unwrap();
        }
        engine.wait_all(None).unwrap();
        assert_eq!(counter.add(0), 2);
    });
}

#[test]
fn a_push_that_nobody_waits_for_is_still_seen() {
    explore(|| {
        let engine = Engine::new(Config::default());
        let (sender, receiver) = loom::sync::mpsc::channel();
        for sender in [sender.clone(), sender.clone(), sender] {
            engine.push(Task::on(Device::Cpu(0)), move |_| Ok(sender.send(1)?)).unwrap();
        }
        assert_eq!((0..3).map(|_| receiver.recv().unwrap()).sum::<i32>(), 3);
    });
}

#[test]
fn a_push_racing_with_stop_either_runs_or_is_refused() {
    explore(|| {
        let engine = Arc::new(Engine::new(Config::default()));
        let counter = Arc::new(Counter::default());
        let task = Task::on(Device::Cpu(0)).writes(engine.variable());
        increment(&engine, task.clone(), &counter).unwrap();
        let other_engine = engine.clone();
        let other_counter = counter.clone();
        let other = thread::spawn(move || increment(&other_engine, task, &other_counter).is_ok());
        engine.stop().unwrap();
        let accepted = other.join().unwrap();
        assert_eq!(counter.add(0), 1 + usize::from(accepted));
    });
}

#[test]
fn a_completion_from_another_thread_releases_the_next_operation() {
    explore(|| {
        let engine = Engine::new(Config::default());
        let counter = Arc::new(Counter::default());
        let task = Task::on(Device::Cpu(0)).writes(engine.variable());
        let first = counter.clone();
        let later = move |completion: crate::Completion| {
            first.add(1);
            completion.finish(Ok(()));
        };
        engine
            .push_async(task.clone(), move |_, completion| drop(thread::spawn(move || later(completion))))
            .unwrap();
        increment(&engine, task, &counter).unwrap();
        engine.wait_all(None).unwrap();
        assert_eq!(counter.add(0), 2);
    });
}
