//! Loading, computing and saving overlap through two buffers. Prints a trace to open in Perfetto:
//!
//! `cargo run -p lanista-engine --example pipeline > trace.json`

use std::sync::{Arc, Mutex};

use lanista_engine::{Config, Device, Engine, Error, Lane, Task};

fn main() -> Result<(), Error> {
    let engine = Engine::new(Config { trace: true, ..Config::default() });
    let buffers = [(); 2].map(|()| (engine.variable(), Arc::new(Mutex::new(Vec::new()))));
    let total_var = engine.variable();
    let total = Arc::new(Mutex::new(0.0));
    let cpu = || Task::on(Device::Cpu(0));

    for chunk in 0..8 {
        let (var, buffer) = &buffers[chunk % 2];
        let filled = buffer.clone();
        let read = buffer.clone();
        let sum = total.clone();
        let saved = total.clone();
        engine.push(cpu().lane(Lane::Copy).name("load").writes(*var), move |_| {
            *filled.lock().unwrap() =
                (chunk * 1_000_000 + 1..=(chunk + 1) * 1_000_000).map(|n| n as f64).collect();
            Ok(())
        })?;
        engine.push(cpu().name("compute").reads(*var).writes(total_var), move |_| {
            *sum.lock().unwrap() += read.lock().unwrap().iter().map(|n| 6.0 / (n * n)).sum::<f64>();
            Ok(())
        })?;
        engine.push(cpu().lane(Lane::Priority).name("report").reads(total_var), move |_| {
            eprintln!("after chunk {chunk}, pi is about {:.9}", saved.lock().unwrap().sqrt());
            Ok(())
        })?;
    }
    engine.stop()?;
    println!("{}", engine.take_trace());
    Ok(())
}
