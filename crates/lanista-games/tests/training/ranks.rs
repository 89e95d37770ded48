//! Ranks, as threads that have nothing in common but their collective.

use lanista_games::{Line, Playground};
use lanista_parallel::DataParallel;
use lanista_rl::settings::{SelfPlay, TrainerType};
use lanista_rl::*;

use crate::{Harness, NUMBER, Watched, base, on_policy};

#[test]
fn ranks_end_with_the_same_bits_and_learn_a_behaviour_that_only_one_has() {
    for (trainer, is_large) in [
        (TrainerType::Ppo, false),
        (TrainerType::Ppo, true),
        (TrainerType::Sac, false),
        (TrainerType::Poca, false),
    ] {
        let mut settings = base(trainer);
        settings.network_settings.normalize = true;
        settings.self_play =
            (trainer == TrainerType::Poca).then(|| SelfPlay { save_steps: 500, ..SelfPlay::default() });
        if is_large {
            (settings.network_settings.hidden_units, settings.network_settings.num_layers) = (256, 2);
            let own = on_policy(&mut settings);
            (own.batch_size, own.buffer_size, own.num_epoch, own.learning_rate) = (256, 256, 6, 3e-4);
        }
        let ends = DataParallel::new((), &[Device::Cpu(0), Device::Cpu(1)]).run(|(), replica| {
            let ranks = Ranks::new(replica.group.subgroup(&[0, 1]).unwrap());
            let (rank, line) = (ranks.own as u32, Line::new(&[NUMBER], 0, 1));
            let mut game = Playground::new(rank.into()).with(1, line.clone());
            if rank == 1 {
                game = game.with(1, Line { behavior: "Own".into(), ..Line::new(&[NUMBER, NUMBER], 0, 1) });
            }
            let numbered = |step: &mut Step| {
                step.teams
                    .iter_mut()
                    .flat_map(|team| &mut team.records)
                    .for_each(|record| record.agent.player = rank);
            };
            let mut harness = Harness::fresh(&settings, rank.into());
            harness
                .train(Watched(game, numbered), RunOptions { ranks: Some(ranks), ..RunOptions::default() })?;
            let means = ["Line", "Own"].map(|behavior| harness.mean_of_last(behavior, 20));
            assert!(means.iter().all(|&mean| mean > 0.8), "{trainer:?} {is_large}: {means:?}");
            let mut finals = harness.checkpoints.lock().unwrap().clone();
            finals.retain(|checkpoint| checkpoint.occasion == Occasion::Final);
            finals.sort_by_key(|checkpoint| checkpoint.state.model.spec.sensors.len());
            let whole = |Checkpoint { state, .. }| {
                (state.weights, state.snapshots, Progress { inferences: 0, ..state.progress })
            };
            Ok(finals.into_iter().map(whole).collect::<Vec<_>>())
        });
        let ends = ends.unwrap();
        assert!(ends[0].len() == 2 && ends[0] == ends[1], "{trainer:?} {is_large}");
    }
}
