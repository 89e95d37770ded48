use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, mpsc};

use lanista_engine::{Config, Device, Engine, Error, Lane};

use crate::{PATIENCE, cpu};

/// Runs a gang whose leader and members all wait for each other.
fn meet(engine: &Engine, devices: &[usize]) -> Result<(), Error> {
    let barrier = Barrier::new(devices.len() + 1);
    let wait = || {
        barrier.wait();
    };
    engine.run_gang("meeting", devices.iter().map(|&index| (Device::Cpu(index), wait)), wait)
}

#[test]
fn gangs_that_cross_or_repeat_devices_all_finish() {
    let engine = Engine::new(Config { capacity: 1, ..Config::default() });
    std::thread::scope(|scope| {
        for devices in [&[1, 2][..], &[2, 1], &[3, 2, 3], &[3, 1]] {
            scope.spawn(|| (0..100).try_for_each(|_| meet(&engine, devices)).unwrap());
        }
    });
    engine.stop().unwrap();
}

#[test]
fn a_leader_that_panics_still_waits_for_its_members() {
    /// Lets the member go on only once the leader is unwinding.
    fn panic_holding(_release: mpsc::Sender<()>) {
        panic!("the leader broke");
    }
    let engine = Engine::new(Config::default());
    let (release, released) = mpsc::channel();
    let mut finished = false;
    let flag = &mut finished;
    let member = move || *flag = released.recv().is_err();
    let gang = || engine.run_gang("member", [(Device::Cpu(1), member)], || panic_holding(release));
    assert!(catch_unwind(AssertUnwindSafe(gang)).is_err());
    assert!(finished);
}

#[test]
fn a_members_panic_is_the_engines_failure() {
    let engine = Engine::new(Config::default());
    engine.run_gang("member", [(Device::Cpu(1), || panic!("oops"))], || ()).unwrap();
    assert_eq!(engine.wait_all(PATIENCE).unwrap_err().to_string(), "member on cpu:1: panicked: oops");
}

#[test]
fn a_gang_that_could_never_finish_is_refused() {
    let serial = Engine::new(Config { serial: true, ..Config::default() });
    assert!(matches!(meet(&serial, &[1]), Err(Error::GangOnSerialEngine)));

    let engine = Arc::new(Engine::new(Config::default()));
    let lead_from = |lane| {
        let inner = engine.clone();
        let (sender, outcome) = mpsc::channel();
        engine.push(cpu(1).lane(lane), move |_| Ok(sender.send(meet(&inner, &[1]))?)).unwrap();
        outcome.recv().unwrap()
    };
    assert!(matches!(lead_from(Lane::Normal), Err(Error::WaitInsideOperation)));
    lead_from(Lane::Priority).unwrap();

    engine.stop().unwrap();
    assert!(matches!(meet(&engine, &[1]), Err(Error::Stopped)));
}
