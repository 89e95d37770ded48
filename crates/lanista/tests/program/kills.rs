//! Hard kills after random counts of printed lines. `LANISTA_KILLS` sets how many each trainer gets.

use std::io::{BufRead, BufReader};

use lanista_experiment::results::{checkpoint, store};
use rand::{RngExt, SeedableRng};

use crate::{Project, assert_reads, effort};

const ENDLESS: &str = "
environment_parameters:
  wall:
    curriculum:
      - {name: Low, value: 1, completion_criteria: {behavior: Line, measure: progress, threshold: 1e-9}}
      - {name: High, value: 2}
default_settings:
  max_steps: 1e12
  checkpoint_interval: 300
  summary_freq: 500
  keep_checkpoints: 2
  network_settings: {hidden_units: 16, normalize: true}
";

/// What never goes down from one checkpoint to the next.
fn counts(header: &checkpoint::Header) -> [u64; 5] {
    let progress = &header.progress;
    let lesson = header.run.lessons["wall"].number as u64;
    [progress.step, progress.optimizer_steps, progress.inferences, lesson, header.snapshots as u64]
}

/// Returns the headers of the checkpoints that are left, oldest first.
fn survive_kills(settings: &str) -> Vec<checkpoint::Header> {
    let project = Project::new(&format!("{ENDLESS}{settings}"));
    let mut random = lanista_games::Random::seed_from_u64(1);
    let folder = project.path("results/ppo/Line");
    let mut last: Option<checkpoint::Header> = None;
    for kill in 0..effort("LANISTA_KILLS", 8) {
        let arguments = format!("learn config.yaml {}", if kill > 0 { "--resume" } else { "" });
        let mut trainer = project.playing(&arguments, "teams").spawn().unwrap();
        let mut lines = BufReader::new(trainer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut text = String::new();
        // Every third kill falls in the start-up. The others follow some checkpoints, and then some summaries.
        if kill % 3 != 2 {
            let checkpoints = random.random_range(2..5);
            while text.matches("Exported").count() < checkpoints {
                text += &(lines.next().expect(&text) + "\n");
            }
            if let Some(last) = &last {
                assert!(text.contains(&format!("from step {}.", last.progress.step)), "{text}");
            }
            // The game has teams and groups, which not every trainer here is set up for.
            let is_about_the_game =
                |line: &str| line.contains("add self_play") || line.contains("trainer_type: poca");
            assert!(text.lines().filter(|line| line.contains("WARNING")).all(is_about_the_game), "{text}");
            assert!(!text.contains("branches"), "{text}");
        }
        for line in lines.by_ref().take(random.random_range(0..4)) {
            text += &(line + "\n");
        }
        trainer.kill().and(trainer.wait()).unwrap();
        text.extend(lines.map(|line| line + "\n"));

        for (path, bytes) in project.files("results") {
            assert_reads(&path, &bytes);
        }
        let store::Stored { path, header } = store::newest(&folder).unwrap().unwrap();
        let announced =
            text.lines().filter_map(|line| line.strip_suffix(".onnx")?.rsplit_once('-')?.1.parse().ok());
        assert!(announced.max() <= Some(header.progress.step), "{text}");
        assert_eq!(checkpoint::read_buffer(&path, &header).unwrap().is_empty(), header.buffer.is_empty());
        if let Some(last) = &last {
            assert!(counts(last).into_iter().zip(counts(&header)).all(|(before, after)| before <= after));
        }
        last = Some(header);
    }
    let last = last.unwrap();
    assert!(last.run.lessons["wall"].number == 1 && last.progress.optimizer_steps > 0, "{last:?}");
    store::survey(&folder).unwrap().stored.into_iter().map(|stored| stored.header).collect()
}

#[test]
fn ppo() {
    survive_kills("  hyperparameters: {batch_size: 32, buffer_size: 256}");
}

#[test]
fn sac_with_its_replay_buffer() {
    let left = survive_kills(
        "  trainer_type: sac\n  hyperparameters: {buffer_size: 2000, save_replay_buffer: true}",
    );
    // A kill between the weights and their buffer leaves the buffer before it.
    assert!(left.iter().rev().take(2).any(|header| !header.buffer.is_empty()));
}

#[test]
fn self_play() {
    let last = survive_kills(
        "  trainer_type: poca\n  hyperparameters: {batch_size: 32, buffer_size: 256}\n  self_play: {save_steps: 200, swap_steps: 100}",
    ).pop().unwrap();
    assert!(last.snapshots > 1 && last.progress.league.unwrap().elo != 1200.0);
}
