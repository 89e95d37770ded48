use std::cell::Cell;
use std::sync::{Arc, mpsc};

use lanista_engine::{Config, Engine, Error, Lane};

use crate::{PATIENCE, cpu, engines};

thread_local! {
    /// Dropped only when its thread ends.
    static WITNESS: Cell<Option<Arc<()>>> = const { Cell::new(None) };
}

#[test]
fn a_thousand_starts_and_stops_leave_no_thread_behind() {
    let engine = Engine::new(Config::default());
    let witness = Arc::new(());
    let var = engine.variable();
    for _ in 0..1000 {
        engine.start().unwrap();
        for task in [cpu(0), cpu(1).lane(Lane::Copy)] {
            let witness = witness.clone();
            let work = move |_: &mut lanista_engine::Context<'_>| {
                WITNESS.set(Some(witness));
                Ok(())
            };
            engine.push(task.writes(var), work).unwrap();
        }
        engine.wait_all(PATIENCE).unwrap();
        assert_eq!(Arc::strong_count(&witness), 3);
        engine.stop().unwrap();
        assert_eq!(Arc::strong_count(&witness), 1);
    }
    assert_eq!(engine.version(var).unwrap(), 2000);
}

#[test]
fn stop_drains_then_reports_then_refuses_every_lane() {
    for engine in engines() {
        let (sender, ran) = mpsc::channel();
        engine.push(cpu(0), |_| Err("unseen".into())).unwrap();
        engine.push(cpu(0), move |_| Ok(sender.send(())?)).unwrap();
        assert!(engine.stop().unwrap_err().to_string().ends_with("unseen"));
        ran.try_recv().unwrap();
        for lane in [Lane::Normal, Lane::Priority, Lane::Copy] {
            assert!(matches!(engine.push(cpu(0).lane(lane), |_| Ok(())), Err(Error::Stopped)));
        }
        engine.stop().unwrap();
    }
}

#[test]
fn threads_that_start_stop_and_push_at_once_lose_nothing_that_was_accepted() {
    let engine = Engine::new(Config::default());
    let var = engine.variable();
    let churn = || {
        let cycle = |_: &usize| {
            engine.start().unwrap();
            let accepted = engine.push(cpu(0).writes(var), |_| Ok(())).is_ok();
            engine.stop().unwrap();
            accepted
        };
        (0..200).filter(cycle).count() as u64
    };
    let accepted: u64 = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(churn)).map(|t| t.join().unwrap()).iter().sum()
    });
    assert_eq!(engine.version(var).unwrap(), accepted);
}

#[test]
fn an_operation_may_drop_the_last_reference_to_its_engine() {
    let engine = Arc::new(Engine::new(Config::default()));
    let (go, wait) = mpsc::channel();
    let (sender, ran) = mpsc::channel();
    let last = engine.clone();
    engine.push(cpu(0), move |_| Ok(wait.recv().map(|()| drop(last))?)).unwrap();
    engine.push(cpu(0), move |_| Ok(sender.send(())?)).unwrap();
    drop(engine);
    go.send(()).unwrap();
    ran.recv().unwrap();
}

#[test]
fn a_trace_has_a_named_track_for_each_worker_and_a_slice_for_each_operation() {
    let engine = Engine::new(Config { trace: true, ..Config::default() });
    let var = engine.variable();
    engine.push(cpu(0).name("learn").writes(var), |_| Ok(())).unwrap();
    engine.push(cpu(1).lane(Lane::Copy).name("say \"save\"").reads(var), |_| Ok(())).unwrap();
    engine.wait_all(PATIENCE).unwrap();
    let trace: serde_json::Value = serde_json::from_str(&engine.take_trace()).unwrap();
    let [_, track, first, second] = trace["traceEvents"].as_array().unwrap().as_slice() else {
        panic!("{trace}")
    };
    assert_eq!((&track["args"]["name"], &track["tid"]), (&"cpu:1 Copy".into(), &second["tid"]));
    assert_eq!(second["name"], "say \"save\"");
    assert!(first["dur"].as_f64() <= second["ts"].as_f64());
}
