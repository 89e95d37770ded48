use std::sync::{Arc, mpsc};

use lanista_engine::{Config, Engine, Error};

use crate::{BRIEFLY, PATIENCE, block, cpu, engines};

#[test]
fn a_failure_skips_dependents_spares_the_rest_and_is_reported_once() {
    for engine in engines() {
        let [a, b, unrelated] = [(); 3].map(|()| engine.variable());
        let (sender, ran) = mpsc::channel();
        let push = |task, name: &'static str| {
            let sender = sender.clone();
            engine.push(task, move |_| Ok(sender.send(name)?)).unwrap();
        };
        engine.push(cpu(0).name("load").writes(a), |_| Err("no disk".into())).unwrap();
        push(cpu(0).writes(unrelated), "unrelated");
        push(cpu(0).reads(a).writes(b), "skipped");
        push(cpu(0).writes(b).always(), "clean-up");
        assert_eq!(engine.wait_for(b, PATIENCE).unwrap_err().to_string(), "load on cpu:0: no disk");
        engine.check(a).unwrap();
        push(cpu(0).reads(a).writes(b), "afterwards");
        engine.wait_all(PATIENCE).unwrap();
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), ["unrelated", "clean-up", "afterwards"]);
    }
}

#[test]
fn every_failure_and_panic_reaches_wait_all_even_if_it_writes_nothing() {
    for engine in engines() {
        engine.push(cpu(0).name("first"), |_| Err("broke".into())).unwrap();
        engine.push(cpu(0).name("second"), |_| panic!("{} too", "this")).unwrap();
        let message = engine.wait_all(PATIENCE).unwrap_err().to_string();
        assert_eq!(message, "first on cpu:0: broke; second on cpu:0: panicked: this too");
    }
}

#[test]
fn a_late_completion_frees_its_worker_keeps_its_variables_and_can_fail() {
    for engine in engines() {
        let [held, free] = [(); 2].map(|()| engine.variable());
        let (sender, completions) = mpsc::channel();
        engine
            .push_async(cpu(0).name("upload").writes(held), move |_, done| sender.send(done).unwrap())
            .unwrap();
        engine.push(cpu(0).writes(free), |_| Ok(())).unwrap();
        engine.wait_for(free, PATIENCE).unwrap();
        let message = engine.wait_for(held, BRIEFLY).unwrap_err().to_string();
        assert_eq!(message, "timed out with these still running: upload on cpu:0");
        engine.push(cpu(0).writes(held), |_| Ok(())).unwrap();
        std::thread::spawn(move || completions.recv().unwrap().finish(Err("cable".into())));
        assert_eq!(engine.wait_for(held, PATIENCE).unwrap_err().to_string(), "upload on cpu:0: cable");
    }
}

#[test]
fn a_forgotten_completion_is_a_failure_rather_than_a_hang() {
    for engine in engines() {
        engine.push_async(cpu(0), |_, _| {}).unwrap();
        assert!(
            engine.wait_all(PATIENCE).unwrap_err().to_string().ends_with("its completion was dropped unused")
        );
    }
}

#[test]
fn waiting_or_stopping_inside_an_operation_is_an_error() {
    for engine in engines().map(Arc::new) {
        let inner = engine.clone();
        let var = engine.variable();
        let (sender, results) = mpsc::channel();
        let calls = move || [inner.wait_all(None), inner.wait_for(var, None), inner.stop(), inner.start()];
        engine.push(cpu(0).writes(var), move |_| Ok(sender.send(calls())?)).unwrap();
        assert!(
            results.recv().unwrap().iter().all(|result| matches!(result, Err(Error::WaitInsideOperation)))
        );
    }
}

#[test]
fn deletion_waits_its_turn_and_a_deleted_or_foreign_variable_is_refused() {
    let engine = Engine::new(Config::default());
    let var = engine.variable();
    let (sender, deleted) = mpsc::channel();
    let reader = block(&engine, cpu(0).reads(var));
    engine.delete(var, move || sender.send(()).unwrap()).unwrap();
    assert!(deleted.recv_timeout(BRIEFLY.unwrap()).is_err());
    drop(reader);
    engine.wait_all(PATIENCE).unwrap();
    deleted.try_recv().unwrap();

    let _reuses_its_place = engine.variable();
    for unknown in [var, Engine::new(Config::default()).variable()] {
        assert!(matches!(engine.wait_for(unknown, None), Err(Error::UnknownVariable)));
        engine.push(cpu(0).reads(unknown), |_| panic!("must not run")).unwrap();
        assert!(engine.wait_all(PATIENCE).unwrap_err().to_string().ends_with("belongs to another engine"));
    }
}
