//! Hard kills at random moments. `LANISTA_KILLS` sets how many each trainer gets.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use lanista_experiment::results::{checkpoint, shelf};
use rand::{RngExt, SeedableRng};

use crate::{Project, effort};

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

fn survive_kills(settings: &str) -> checkpoint::Header {
    let (project, mut random) =
        (Project::new(&format!("{ENDLESS}{settings}")), lanista_games::Random::seed_from_u64(1));
    let (folder, mut last) = (project.path("results/ppo/Line"), None::<checkpoint::Header>);
    for kill in 0..effort("LANISTA_KILLS", 8) {
        let arguments = format!("learn config.yaml {}", if kill > 0 { "--resume" } else { "" });
        let mut trainer = project.playing(&arguments, "teams").spawn().unwrap();
        let (mut lines, mut text) =
            (BufReader::new(trainer.stdout.take().unwrap()).lines().map(Result::unwrap), String::new());
        // Every third kill falls anywhere in the start-up; the others follow a first checkpoint.
        if kill % 3 != 2 {
            assert!(
                lines
                    .by_ref()
                    .inspect(|line| text += &format!("{line}\n"))
                    .any(|line| line.contains("Exported")),
                "{text}"
            );
            let resumed =
                |last: &checkpoint::Header| text.contains(&format!("from step {}.", last.progress.step));
            assert!(last.as_ref().is_none_or(resumed) && !text.contains("WARNING"), "{text}");
        }
        std::thread::sleep(Duration::from_micros(
            random.random_range(0..if kill % 3 == 2 { 30_000 } else { 150_000 }),
        ));
        trainer.kill().and(trainer.wait()).unwrap();
        text.extend(lines.map(|line| line + "\n"));

        for (path, bytes) in project.files("results") {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("safetensors") => drop(checkpoint::decode(&bytes).unwrap()),
                Some("onnx") => {
                    assert!(!lanista_onnx::Model::from_bytes(bytes).unwrap().graph.outputs.is_empty())
                }
                Some("json") => drop(serde_json::from_slice::<serde_json::Value>(&bytes).unwrap()),
                Some("yaml") => drop(lanista_experiment::config::Config::parse(&bytes, false).0.unwrap()),
                _ => {}
            }
        }
        let shelf::Kept { path, header } = shelf::newest(&folder).unwrap().unwrap();
        let announced =
            text.lines().filter_map(|line| line.strip_suffix(".onnx")?.rsplit_once('-')?.1.parse().ok());
        assert!(announced.max() <= Some(header.progress.step), "{text}");
        assert_eq!(checkpoint::read_buffer(&path, &header).unwrap().is_empty(), header.buffer.is_none());
        let counts = |header: &checkpoint::Header| {
            let (progress, lesson) = (&header.progress, header.course.lessons["wall"].0 as u64);
            [
                progress.step,
                progress.cadence.optimizer_steps,
                progress.inferences,
                lesson,
                header.snapshots as u64,
            ]
        };
        assert!(last.is_none_or(|last| {
            counts(&last).into_iter().zip(counts(&header)).all(|(then, now)| then <= now)
        }));
        last = Some(header);
    }
    last.filter(|last| last.course.lessons["wall"].0 == 1 && last.progress.cadence.optimizer_steps > 0)
        .unwrap()
}

#[test]
fn ppo() {
    survive_kills("  hyperparameters: {batch_size: 32, buffer_size: 256}");
}

#[test]
fn sac_with_its_replay_buffer() {
    let last = survive_kills(
        "  trainer_type: sac\n  hyperparameters: {buffer_size: 2000, save_replay_buffer: true}",
    );
    assert!(last.buffer.is_some());
}

#[test]
fn self_play() {
    let last = survive_kills(
        "  trainer_type: poca\n  hyperparameters: {batch_size: 32, buffer_size: 256}\n  self_play: {save_steps: 200, swap_steps: 100}",
    );
    assert!(last.snapshots > 1 && last.progress.league.unwrap().elo != 1200.0);
}
