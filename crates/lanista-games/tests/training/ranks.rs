//! Ranks, as threads that have nothing in common but their collective.

use lanista_games::{Line, Playground};
use lanista_parallel::DataParallel;
use lanista_rl::Device;
use lanista_rl::env::Step;
use lanista_rl::learner::Ranks;
use lanista_rl::run::RunOptions;
use lanista_rl::settings::{SelfPlay, Settings, TrainerType};
use lanista_rl::state::{Checkpoint, CheckpointReason, Progress};

use crate::games::Watched;
use crate::harness::Harness;
use crate::presets::{NUMBER, base, on_policy};

#[test]
fn ranks_end_with_the_same_bits_and_learn_a_behaviour_that_only_one_has() {
    for (trainer, is_large) in [
        (TrainerType::Ppo, false),
        (TrainerType::Ppo, true),
        (TrainerType::Sac, false),
        (TrainerType::Poca, false),
        (TrainerType::Auto, false),
    ] {
        let mut settings = if trainer == TrainerType::Auto {
            Settings { max_steps: 3000, ..Settings::of(trainer) }
        } else {
            base(trainer)
        };
        settings.network_settings.normalize = true;
        settings.self_play =
            (trainer == TrainerType::Poca).then(|| SelfPlay { save_steps: 500, ..SelfPlay::default() });
        if is_large {
            settings.network_settings.hidden_units = 256;
            settings.network_settings.num_layers = 2;
            let own = on_policy(&mut settings);
            own.batch_size = 256;
            own.buffer_size = 256;
            own.num_epoch = 6;
            own.learning_rate = 3e-4;
        }
        let ends = DataParallel::new((), &[Device::Cpu(0), Device::Cpu(1)]).run(|(), replica| {
            let ranks = Ranks::new(replica.group.subgroup(&[0, 1]).unwrap());
            let rank = ranks.own as u32;
            let mut game = Playground::new(rank.into()).with(1, Line::new(&[NUMBER], 0, 1));
            if rank == 1 {
                game = game.with(1, Line { behavior: "Own".into(), ..Line::new(&[NUMBER, NUMBER], 0, 1) });
            }
            let numbered = |step: &mut Step| {
                for record in step.teams.iter_mut().flat_map(|team| &mut team.records) {
                    record.agent.player = rank;
                }
            };
            let mut harness = Harness::fresh(&settings, rank.into());
            harness
                .train(Watched(game, numbered), RunOptions { ranks: Some(ranks), ..RunOptions::default() })?;
            let means = ["Line", "Own"].map(|behavior| harness.mean_of_last(behavior, 20));
            assert!(means.iter().all(|&mean| mean > 0.8), "{trainer:?} {is_large}: {means:?}");
            let mut finals = harness.checkpoints();
            finals.retain(|checkpoint| checkpoint.reason == CheckpointReason::Final);
            finals.sort_by_key(|checkpoint| checkpoint.state.model.policy.spec.sensors.len());
            let whole = |Checkpoint { state, .. }| {
                (state.weights, state.snapshots, Progress { inferences: 0, ..state.progress })
            };
            Ok(finals.into_iter().map(whole).collect::<Vec<_>>())
        });
        let ends = ends.unwrap();
        assert!(ends[0].len() == 2 && ends[0] == ends[1], "{trainer:?} {is_large}");
    }
}
