use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, mpsc};

use lanista_engine::{Config, Context, Engine, Error, Lane, Operation, Outcome};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{BRIEFLY, PATIENCE, block, cpu, engines};

const VARIABLES: usize = 40;

#[derive(Clone)]
struct Step {
    reads: Vec<usize>,
    write: usize,
}

impl Step {
    fn apply(&self, cells: &[AtomicU64]) {
        let mixed = self.reads.iter().fold(cells[self.write].load(Relaxed), |sum, &read| {
            sum.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(cells[read].load(Relaxed))
        });
        cells[self.write].store(mixed, Relaxed);
    }
}

/// Each thread's pushes are one subsequence of the program, which a shared log puts in one order.
#[test]
fn random_programs_from_eight_threads_equal_their_serial_result() {
    for (seed, serial) in [(1, false), (2, false), (3, false), (4, true)] {
        let engine =
            Engine::new(Config { normal_workers: 2, capacity: 64 << seed, serial, ..Config::default() });
        let vars: Vec<_> = (0..VARIABLES).map(|_| engine.variable()).collect();
        let fresh = || (1..=VARIABLES as u64).map(AtomicU64::new).collect::<Arc<[_]>>();
        let cells = fresh();
        let log = Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let engine = &engine;
                let vars = &vars;
                let cells = &cells;
                let log = &log;
                scope.spawn(move || {
                    let mut rng = SmallRng::seed_from_u64(8 * seed + thread);
                    for _ in 0..1250 {
                        let reads =
                            (0..rng.random_range(1..8)).map(|_| rng.random_range(0..VARIABLES)).collect();
                        let step = Step { reads, write: rng.random_range(0..VARIABLES) };
                        let lane = [Lane::Normal, Lane::Priority, Lane::Copy][rng.random_range(0..3)];
                        let task = cpu(rng.random_range(0..2)).lane(lane).priority(rng.random_range(0..2));
                        let task = step
                            .reads
                            .iter()
                            .fold(task.writes(vars[step.write]), |task, &i| task.reads(vars[i]));
                        let cells = cells.clone();
                        let mut log = log.lock().unwrap();
                        log.push(step.clone());
                        let work = move |_: &mut Context<'_>| {
                            step.apply(&cells);
                            Ok(())
                        };
                        engine.push(task, work).unwrap();
                    }
                });
            }
        });
        engine.wait_all(PATIENCE).unwrap();
        let expected = fresh();
        log.into_inner().unwrap().iter().for_each(|step| step.apply(&expected));
        assert_eq!(format!("{cells:?}"), format!("{expected:?}"));
    }
}

/// With no lock around the pushes, each thread's own order and the exclusion of writers must still hold.
#[test]
fn unsynchronised_pushes_to_the_same_variables_neither_stall_nor_overlap() {
    let engine = Engine::new(Config::default());
    let vars = [engine.variable(), engine.variable()];
    let total = Arc::new(AtomicU64::new(0));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let engine = &engine;
            let total = &total;
            let own = Arc::new(AtomicU64::new(0));
            scope.spawn(move || {
                for turn in 0..12_500 {
                    let total = total.clone();
                    let own = own.clone();
                    let task = cpu(thread % 3).writes(vars[thread % 2]).writes(vars[1 - thread % 2]);
                    let work = move |_: &mut Context<'_>| {
                        assert_eq!(own.fetch_add(1, Relaxed), turn);
                        total.store(total.load(Relaxed) + 1, Relaxed);
                        Ok(())
                    };
                    engine.push(task, work).unwrap();
                }
            });
        }
    });
    engine.wait_all(PATIENCE).unwrap();
    assert_eq!(total.load(Relaxed), 100_000);
}

#[test]
fn readers_overlap_and_a_waiting_writer_holds_back_later_ones() {
    let engine = Engine::new(Config::default());
    let var = engine.variable();
    let (sender, events) = mpsc::channel();
    let readers = [0, 1].map(|device| block(&engine, cpu(device).reads(var)));
    engine.wait_for(var, BRIEFLY).expect("waiting for writes ignores readers");
    for (task, name) in [(cpu(2).writes(var), "write"), (cpu(3).reads(var), "read")] {
        let sender = sender.clone();
        engine.push(task, move |_| Ok(sender.send(name)?)).unwrap();
    }
    assert!(matches!(engine.wait_until_free(var, BRIEFLY), Err(Error::TimedOut { .. })));
    assert!(events.try_recv().is_err());
    drop((readers, sender));
    assert_eq!(events.iter().collect::<Vec<_>>(), ["write", "read"]);
}

#[test]
fn versions_count_writes_and_a_variable_both_read_and_written_does_not_wait_for_itself() {
    for engine in engines() {
        let var = engine.variable();
        let operations = [cpu(0).reads(var), cpu(0).reads(var).writes(var).writes(var)]
            .map(|task| Operation::new(task, |_| Ok(())));
        for (operation, version) in operations.iter().zip([0, 10]) {
            (0..10).for_each(|_| engine.push_operation(operation).unwrap());
            engine.wait_all(PATIENCE).unwrap();
            assert_eq!(engine.version(var).unwrap(), version);
        }
    }
}

#[test]
fn priority_orders_ready_work_and_lanes_do_not_wait_for_each_other() {
    let engine = Engine::new(Config::default());
    let blocker = block(&engine, cpu(0));
    let (sender, order) = mpsc::channel();
    let push = |task, label: u16| {
        let sender = sender.clone();
        engine.push(task, move |_| Ok(sender.send(label)?)).unwrap();
    };
    [0, 5, 9, 1].into_iter().for_each(|priority| push(cpu(0).priority(priority), priority));
    for lane in [Lane::Priority, Lane::Copy] {
        push(cpu(0).lane(lane), 100);
        assert_eq!(order.recv(), Ok(100));
    }
    drop(blocker);
    assert_eq!(order.iter().take(4).collect::<Vec<_>>(), [9, 5, 1, 0]);
}

#[test]
fn all_workers_of_a_lane_run_at_once() {
    let engine = Engine::new(Config { normal_workers: 3, ..Config::default() });
    for _ in 0..200 {
        let meeting = Arc::new(Barrier::new(3));
        let meet = Operation::new(cpu(0), move |_| {
            meeting.wait();
            Ok(())
        });
        (0..3).for_each(|_| engine.push_operation(&meet).unwrap());
        engine.wait_all(PATIENCE).unwrap();
    }
}

#[test]
fn a_bulk_is_one_operation_and_one_failure_skips_the_rest_of_it() {
    for engine in engines() {
        let [a, b] = [engine.variable(), engine.variable()];
        let (sender, ran) = mpsc::channel();
        let mut bulk = engine.bulk(3);
        for (index, task) in [cpu(0).writes(a), cpu(0).writes(a), cpu(1).writes(a), cpu(1), cpu(1).writes(b)]
            .into_iter()
            .enumerate()
        {
            let sender = sender.clone();
            bulk.push(task, move |_| -> Outcome {
                if index == 3 { Err("no".into()) } else { Ok(sender.send(index)?) }
            })
            .unwrap();
        }
        assert!(engine.wait_for(b, PATIENCE).is_err());
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), [0, 1, 2]);
        assert_eq!(engine.version(a).unwrap(), 2);
    }
}

#[test]
fn a_full_queue_holds_back_its_producer_but_not_operations() {
    let engine = Arc::new(Engine::new(Config { capacity: 4, ..Config::default() }));
    let blocker = block(&engine, cpu(0));
    let (sender, pushed) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..10).for_each(|_| sender.send(engine.push(cpu(0), |_| Ok(()))).unwrap()));
        assert_eq!(pushed.iter().take(3).count(), 3);
        assert!(pushed.recv_timeout(BRIEFLY.unwrap()).is_err());
        drop(blocker);
    });
    let inner = engine.clone();
    engine.push(cpu(0), move |_| Ok((0..10).try_for_each(|_| inner.push(cpu(0), |_| Ok(())))?)).unwrap();
    engine.wait_all(PATIENCE).unwrap();
}
