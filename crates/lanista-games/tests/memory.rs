//! Alone in its process, since it counts every allocation.

use std::collections::HashMap;

use lanista_games::{Line, Playground};
use lanista_rl::env::{Sampler, SensorKind, Status, Step};
use lanista_rl::rollout::Totals;
use lanista_rl::run::{Fresh, Observer, RunOptions};
use lanista_rl::settings::{Settings, TrainerType};
use lanista_rl::{Cause, Environment, Run};

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

struct EpisodeCount(u64);

impl Observer for EpisodeCount {
    fn episode(&mut self, _: &str, _: Totals) {
        self.0 += 1;
    }
}

/// Gives agents and groups a new id after every episode.
struct Renaming {
    game: Playground,
    /// By each agent's first id.
    offsets: HashMap<i32, i32>,
}

impl Environment for Renaming {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.game.observe(step)?;
        for record in &mut step.teams[0].records {
            let offset = self.offsets.entry(record.agent.id).or_default();
            record.agent.id += *offset;
            record.group += *offset;
            if record.status != Status::Deciding {
                *offset += 1000;
            }
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.game.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.game.configure(parameters, reset)
    }
}

#[test]
fn memory_is_flat_over_a_million_episodes_with_fresh_ids() {
    let mut settings = Settings { max_steps: u64::MAX, ..Settings::of(TrainerType::Poca) };
    settings.network_settings.hidden_units = 4;
    settings.network_settings.num_layers = 1;
    let line = Line { agents: 2, step_size: 1.0, ..Line::new(&[SensorKind::Vector { len: 1 }], 0, 1) };
    let mut game = Renaming { game: Playground::new(1).with(50, line), offsets: HashMap::new() };
    let mut builder = Fresh { settings, seed: 1 };
    let mut episodes = EpisodeCount(0);
    let mut run = Run::new(RunOptions::default()).unwrap();
    let [early, late] = [200_000, 1_000_000].map(|until| {
        let mut peak = 0;
        while episodes.0 < until {
            run.advance(&mut game, &mut builder, &mut episodes).unwrap();
            peak = HEAP.allocated().max(peak);
        }
        peak
    });
    // Two bytes for each episode would be more than this.
    assert!(late < early + 1_500_000, "{early} bytes, then {late}");
}
