//! A run that is cancelled saves at once, whatever its learner is doing.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};

use lanista_rl::env::BehaviorSpec;
use lanista_rl::run::{BehaviorSetup, CheckpointSink, RunOptions};
use lanista_rl::settings::Settings;
use lanista_rl::settings::TrainerType::{Ppo, Sac};
use lanista_rl::state::{Checkpoint, CheckpointReason, State};
use lanista_rl::{Cancel, Cause, Run};

use crate::games::{Scene, pay_action};
use crate::harness::{Harness, is_finite, on_threads};
use crate::presets::{base, on_policy, sac};
use crate::spy::Spy;

/// A run that has been cancelled from inside its first update.
fn cancelled_after_reads(settings: &Settings, limit: u64, threads: usize) -> Harness<'static> {
    let cancel = Cancel::default();
    let reads = Arc::new(AtomicU64::new(0));
    let on_read = Arc::new({
        let cancel = cancel.clone();
        let reads = reads.clone();
        move |_| {
            if reads.fetch_add(1, SeqCst) == limit {
                cancel.cancel();
            }
        }
    });
    let mut harness = Harness::fresh(&Spy { on_read, ..Spy::default() }.on(settings), 1);
    harness.train(Scene::of(1, pay_action), RunOptions { cancel, ..on_threads(threads) }).unwrap();

    // Only the minibatches that were being loaded are finished.
    let reads = reads.load(SeqCst);
    assert!(limit < reads && reads < limit + 1000, "{reads}");
    let last = harness.last_checkpoint();
    assert!(last.reason == CheckpointReason::Final && is_finite(&last));
    assert_eq!(last.state.progress.updates, 1);
    harness
}

fn buffered_steps(state: &State) -> usize {
    state.buffer.iter().map(|experience| experience.trajectory.steps()).sum()
}

#[test]
fn ppo_drops_a_huge_update_and_keeps_its_buffer_for_the_resume() {
    let mut settings = base(Ppo);
    on_policy(&mut settings).num_epoch = 10_000;
    for threads in [1, 2] {
        let cancelled = cancelled_after_reads(&settings, 20_000, threads);
        let state = cancelled.last_checkpoint().state;
        let untrained = State::new(state.model.spec().clone(), settings.clone(), 1).unwrap();
        assert!(state.weights == untrained.weights);
        assert_eq!(state.progress.optimizer_steps, 0);
        assert_eq!(buffered_steps(&state) as u64, state.progress.step);

        let mut resumed = cancelled.resumed(&Settings { max_steps: 70, ..base(Ppo) });
        resumed.train(Scene::of(1, pay_action), on_threads(threads)).unwrap();
        assert_eq!(resumed.last_checkpoint().state.progress.optimizer_steps, 12);
    }
}

#[test]
fn sac_keeps_what_a_huge_update_has_committed_and_skips_the_rest() {
    let mut settings = base(Sac);
    // The first update owes eight thousand steps.
    sac(&mut settings).steps_per_update = 1e-3;
    sac(&mut settings).buffer_init_steps = 0;
    sac(&mut settings).save_replay_buffer = true;
    let state = cancelled_after_reads(&settings, 50_000, 1).last_checkpoint().state;
    let steps = state.progress.optimizer_steps;
    assert!((1..4000).contains(&steps) && steps.is_multiple_of(256), "{steps}");
    assert_eq!(buffered_steps(&state) as u64, state.progress.step);
}

/// The learner goes on only once the last checkpoint has been stored, so a save that waited for it would never end.
#[test]
fn the_last_commit_is_saved_while_the_learner_is_stuck_inside_an_operation() {
    for (trainer, threads) in [(Ppo, 1), (Ppo, 2), (Sac, 1)] {
        let cancel = Cancel::default();
        let (release, released) = channel::<()>();
        let released = Mutex::new(released);
        let on_read = Arc::new({
            let cancel = cancel.clone();
            move |step| {
                if step > 200 {
                    cancel.cancel();
                    // Nothing is ever sent: this ends when the sender is dropped.
                    released.lock().unwrap().recv().unwrap_err();
                }
            }
        });
        let settings = Spy { on_read, ..Spy::default() }.on(&base(trainer));

        let (store, stored) = channel();
        let release = Mutex::new(Some(release));
        let sink: CheckpointSink = Arc::new(move |checkpoint: Checkpoint| {
            if checkpoint.reason == CheckpointReason::Final {
                store.send(checkpoint)?;
                release.lock().unwrap().take();
            }
            Ok(())
        });
        let mut builder = |_: &str, spec: &BehaviorSpec| -> Result<BehaviorSetup, Cause> {
            let state = State::new(spec.clone(), settings.clone(), 1)?;
            Ok(BehaviorSetup { sink: Some(sink.clone()), ..state.into() })
        };
        let mut run = Run::new(RunOptions { cancel, ..on_threads(threads) }).unwrap();
        run.complete(&mut Scene::of(1, pay_action), &mut builder, &mut ()).unwrap();

        let mut stopped_before = Harness::fresh(&base(trainer), 1);
        let mut reference = stopped_before.new_run(on_threads(threads));
        stopped_before.play(&mut reference, &mut Scene::of(1, pay_action), 201);
        reference.finish().unwrap();
        let expected = stopped_before.last_checkpoint().state;

        let [while_stuck, afterwards] = &stored.try_iter().collect::<Vec<_>>()[..] else {
            panic!("two saves")
        };
        for checkpoint in [while_stuck, afterwards] {
            assert!(checkpoint.state.weights == expected.weights, "{trainer:?}");
            assert_eq!(checkpoint.state.progress.optimizer_steps, expected.progress.optimizer_steps);
        }
        assert!(expected.progress.optimizer_steps > 0);
        assert_eq!(buffered_steps(&afterwards.state), if trainer == Ppo { 65 } else { 0 });
    }
}
