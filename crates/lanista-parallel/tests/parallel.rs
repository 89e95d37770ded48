use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lanista_device::{Executor, Options};
use lanista_engine::{Config, Engine, Lane, Task};
use lanista_graph::{Adam, Buffer, Graph, Init, Linear, Tensor, Weights};
use lanista_parallel::{Cause, Collective, DataParallel, Device, Error, LoaderOptions, Reduce};

fn replicas(count: usize) -> DataParallel<()> {
    DataParallel::new((), &(0..count).map(Device::Cpu).collect::<Vec<_>>())
}

/// Batches of these sizes, whose samples count up from zero.
fn counting(sizes: Vec<usize>) -> impl Iterator<Item = Result<Vec<Tensor>, Cause>> {
    sizes.into_iter().scan(0, |next, size| {
        *next += size;
        Some(Ok(vec![Tensor::from_fn(&[size], |i| (*next - size + i) as f32)]))
    })
}

/// The batches that each replica got.
fn deal(count: usize, sizes: &[usize], options: LoaderOptions) -> Vec<Vec<Vec<f32>>> {
    let values = |batch: Result<lanista_parallel::Batch, Error>| Ok(batch?.tensors[0].values().to_vec());
    replicas(count)
        .epoch(counting(sizes.to_vec()), options, |(), loader, _| loader.map(values).collect())
        .unwrap()
}

fn reduce(group: &mut dyn Collective, values: &[f32], how: Reduce, scale: f32) -> Result<Vec<f32>, Error> {
    let mut buffers = vec![Buffer::default()];
    buffers[0].set(values);
    group.all_reduce(&mut buffers, how, scale).map(|()| buffers[0].to_vec())
}

#[test]
fn uneven_replicas_take_the_gradient_and_the_steps_of_one() {
    let mut start = Weights::default();
    let hidden = Linear::new(&mut start.scope(1).at("hidden"), 5, 33, Init::He(1.0));
    let head = Linear::new(&mut start.scope(1).at("head"), 33, 1, Init::He(1.0));
    let params = start.params().to_vec();
    let adam = Adam::new(&mut start, "adam", &params);
    let graph = Graph::training();
    let x = graph.input("x", [graph.extent("rows"), 5.into()]);
    let loss = (head.forward(hidden.forward(x).swish()) - x.sum(1)).square().mean_all();
    let gradients: Vec<_> = adam.gradients(loss).into_iter().map(|gradient| gradient.all_reduce()).collect();
    adam.step(&gradients, graph.scalar(0.01));
    let program = graph.finish(&gradients).unwrap();
    let data = Tensor::from_fn(&[100, 5], |i| (i as f32).sin());

    let train = |cuts: &[usize]| {
        let mut parallel =
            DataParallel::new(start.clone(), &(1..cuts.len()).map(Device::Cpu).collect::<Vec<_>>());
        let gradients = parallel.run(|weights, replica| {
            let mut executor =
                Executor::with_options(&program, Options { replicated: true, ..Options::default() });
            let from = cuts[replica.group.rank()];
            let to = cuts[replica.group.rank() + 1];
            executor.input(0).set(&data.values()[5 * from..5 * to]);
            (0..20).try_for_each(|_| replica.group.step(&mut executor, weights, to - from))?;
            Ok((0..4).flat_map(|position| executor.output(position).to_vec()).collect::<Vec<f32>>())
        });
        assert!(parallel.models().iter().all(|weights| *weights == parallel.models()[0]));
        gradients.unwrap().remove(0)
    };
    let whole = train(&[0, 100]);
    let norm = whole.iter().map(|x| x * x).sum::<f32>().sqrt();
    for cuts in [&[0, 50, 100][..], &[0, 3, 3, 70, 100]] {
        let distance = train(cuts).iter().zip(&whole).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        assert!(distance < 1e-5 * norm, "{distance} of {norm}");
    }
}

#[test]
fn collectives_combine_in_rank_order_and_scale_even_alone_or_in_subgroups() {
    let results = replicas(3).run(|(), replica| {
        let group = &mut replica.group;
        let own = [1.0, 2.0, 4.0];
        let rank = group.rank();
        for (how, expected) in
            [(Reduce::Sum, 7.0), (Reduce::Product, 8.0), (Reduce::Min, 1.0), (Reduce::Max, 4.0)]
        {
            assert_eq!(reduce(group, &[own[rank]; 5], how, 0.5)?, [expected * 0.5; 5]);
        }
        assert_eq!(reduce(group, &[[1e8, -1e8, 1.0][rank]], Reduce::Sum, 1.0)?, [1.0]);
        assert_eq!(group.all_gather(&own[..rank])?, [&own[..0], &own[..1], &own[..2]]);
        assert_eq!(group.rendezvous("names", vec![rank as u8])?, [[0], [1], [2]]);
        let mut value = [own[rank]];
        group.broadcast(&mut value, 1)?;
        assert_eq!(value, [2.0]);
        let mut smaller = group.subgroup(&[0, 2]).or(group.subgroup(&[1])).unwrap();
        Ok(reduce(&mut smaller, &[own[rank]], Reduce::Mean { samples: 1 }, 10.0)?[0])
    });
    assert_eq!(results.unwrap(), [25.0, 20.0, 25.0]);
}

#[test]
fn no_sample_is_dropped_unasked() {
    for (count, batches) in [(4, 10), (4, 3), (0, 3), (3, 0)] {
        for batch_size in [None, NonZeroUsize::new(4)] {
            let sizes: Vec<usize> = (0..batches).map(|i| 1 + i * 5 % 7).collect();
            let dealt = deal(count, &sizes, LoaderOptions { batch_size, ..LoaderOptions::default() });
            assert!(dealt.iter().all(|own| own.len() == dealt[0].len()));
            let in_turn =
                (0..dealt[0].len()).flat_map(|round| dealt.iter().flat_map(move |own| own[round].clone()));
            assert!(in_turn.eq((0..sizes.iter().sum()).map(|i: usize| i as f32)));
        }
    }
    let fixed =
        LoaderOptions { batch_size: NonZeroUsize::new(2), drop_remainder: true, ..LoaderOptions::default() };
    assert_eq!(deal(2, &[3, 4], fixed), [[[0.0, 1.0]], [[2.0, 3.0]]]);
}

#[test]
fn batches_are_cut_along_the_batch_axis_and_must_agree_on_it() {
    let options =
        LoaderOptions { batch_axis: 1, batch_size: NonZeroUsize::new(2), ..LoaderOptions::default() };
    let load = |source: Vec<Vec<Tensor>>| {
        replicas(1).epoch(source.into_iter().map(Ok), options, |(), loader, _| {
            Ok(loader.collect::<Result<Vec<_>, _>>()?)
        })
    };
    let batches =
        load(vec![vec![Tensor::from_fn(&[2, 3], |i| i as f32)], vec![Tensor::new(&[2, 1], &[6.0, 7.0])]])
            .unwrap();
    assert_eq!(batches[0][1].tensors, [Tensor::new(&[2, 2], &[2.0, 6.0, 5.0, 7.0])]);
    let error = load(vec![vec![Tensor::zeros(&[2, 3]), Tensor::zeros(&[2, 4])]]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "batch 0 could not be loaded: its tensors [[2, 3], [2, 4]] do not agree on axis 1"
    );
}

#[test]
fn a_source_that_fails_or_panics_reaches_the_caller_even_if_replicas_ignore_it() {
    for panics in [false, true] {
        let fail = move || if panics { panic!("bad file") } else { Err("bad file".into()) };
        let source = counting(vec![1; 40]).chain(std::iter::once_with(fail));
        let outcome =
            replicas(3).epoch(source, LoaderOptions::default(), |(), loader, _| Ok(loader.flatten().count()));
        let message = outcome.unwrap_err().to_string();
        assert!(
            message.starts_with("batch 40 could not be loaded") && message.ends_with("bad file"),
            "{message}"
        );
    }
}

#[test]
fn a_replica_that_fails_panics_or_leaves_wakes_the_rest_and_is_named() {
    type Exit = fn() -> Result<(), Cause>;
    let exits: [(Exit, &str); 3] = [
        (|| Err("out of memory".into()), "replica 1 (cpu:1) failed: out of memory"),
        (|| panic!("oops"), "replica 1 (cpu:1) failed: panicked: oops"),
        (|| Ok(()), "replica 1 (cpu:1) left before the others were done"),
    ];
    for (exit, message) in exits {
        for (batches, collective) in [(300, true), (300, false), (9, false)] {
            let outcome = replicas(3).epoch(
                counting(vec![1; batches]),
                LoaderOptions::default(),
                |(), loader, replica| {
                    for (step, batch) in loader.enumerate() {
                        if (step, replica.group.rank()) == (1, 1) {
                            return exit();
                        }
                        let batch = batch?;
                        if collective {
                            reduce(&mut replica.group, batch.tensors[0].values(), Reduce::Sum, 1.0)?;
                        }
                    }
                    Ok(())
                },
            );
            assert_eq!(outcome.unwrap_err().to_string(), message);
        }
    }
}

#[test]
fn different_calls_and_absent_replicas_are_diagnosed() {
    let different = replicas(2).run(|(), replica| {
        let values = vec![0.0; 1 + replica.group.rank()];
        Ok(reduce(&mut replica.group, &values, Reduce::Sum, 1.0)?)
    });
    let expected = "all_reduce Sum of [1] on 0 (cpu:0), all_reduce Sum of [2] on 1 (cpu:1)";
    assert_eq!(different.unwrap_err().to_string(), format!("the replicas made different calls: {expected}"));

    let gave_up = std::sync::Barrier::new(2);
    let absent = replicas(2).with_timeout(Duration::from_millis(20)).run(|(), replica| {
        let outcome = match replica.group.rank() {
            0 => replica.group.rendezvous("save", Vec::new()),
            _ => Ok(Vec::new()),
        };
        gave_up.wait();
        Ok(outcome?)
    });
    assert_eq!(absent.unwrap_err().to_string(), "timed out in save, waiting for 1 (cpu:1)");
}

#[test]
fn contexts_outlast_epochs_sources_do_not_and_no_devices_means_this_thread() {
    let caller = std::thread::current().id();
    let witness = Arc::new(());
    for count in [0, 2] {
        let mut parallel = replicas(count);
        for epoch in 1..=3 {
            let held = witness.clone();
            let endless =
                std::iter::repeat_with(move || Ok(vec![Tensor::zeros(&[Arc::strong_count(&held)])]));
            let results = parallel.epoch(endless, LoaderOptions::default(), |(), loader, replica| {
                let seen = replica.context.get_or_insert_with("seen", || 0);
                *seen += loader.take(5).flatten().count();
                Ok((*seen, replica.device, std::thread::current().id() == caller))
            });
            let expected = (0..count.max(1)).map(|rank| (5 * epoch, Device::Cpu(rank), rank == 0));
            assert_eq!(results.unwrap(), expected.collect::<Vec<_>>());
            assert_eq!(Arc::strong_count(&witness), 1);
        }
    }
}

#[test]
fn groups_that_share_an_engine_take_turns_on_its_workers() {
    let engine = Arc::new(Engine::new(Config::default()));
    for (leader, devices) in [[0, 1, 2], [1, 2, 1], [2, 1, 1]].into_iter().enumerate() {
        let mut parallel = DataParallel::new((), &devices.map(Device::Cpu)).with_engine(engine.clone());
        let update = move |_: &mut lanista_engine::Context<'_>| {
            for round in 0..100 {
                let own = (100 * leader + round) as f32;
                let sums = parallel.run(|(), replica| {
                    let lane = if replica.group.rank() == 0 { "Priority" } else { "Normal" };
                    assert_eq!(std::thread::current().name(), Some(&*format!("{} {lane}", replica.device)));
                    Ok(reduce(&mut replica.group, &[own], Reduce::Sum, 1.0)?)
                })?;
                assert_eq!(sums, [[3.0 * own]; 3]);
            }
            Ok(())
        };
        engine.push(Task::on(Device::Cpu(leader)).lane(Lane::Priority), update).unwrap();
    }
    engine.stop().unwrap();
}

#[test]
fn a_stopped_engine_runs_no_replica() {
    let engine = Arc::new(Engine::new(Config::default()));
    engine.stop().unwrap();
    let mut parallel = DataParallel::new(false, &[Device::Cpu(0), Device::Cpu(1)]).with_engine(engine);
    let outcome = parallel.epoch(counting(vec![1; 100]), LoaderOptions::default(), |ran, _, _| {
        *ran = true;
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().to_string(), "replica 1 (cpu:1) failed: the engine is stopped");
    assert_eq!(parallel.models(), [false, false]);
}

#[test]
fn a_member_that_leaves_ends_the_others_calls_while_it_still_runs() {
    let noticed = std::sync::Barrier::new(2);
    let outcome = replicas(2).run(|(), replica| {
        let mut outcome = Ok(Vec::new());
        match replica.group.rank() {
            0 => outcome = replica.group.rendezvous("save", Vec::new()),
            _ => replica.group.leave(),
        }
        noticed.wait();
        Ok(outcome?)
    });
    assert_eq!(outcome.unwrap_err().to_string(), "replica 1 (cpu:1) left before the others were done");
}
