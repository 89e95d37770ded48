//! Alone in its process, since it counts every allocation.

use lanista_games::{Line, Playground};
use lanista_rl::settings::{Settings, TrainerType};
use lanista_rl::*;

#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

struct Episodes(Settings, u64);

impl Hooks for Episodes {
    fn begin(&mut self, _: &str, spec: &BehaviorSpec) -> Result<Recruit, Cause> {
        Ok(State::new(spec.clone(), self.0.clone(), 1)?.into())
    }

    fn episode(&mut self, _: &str, _: Totals) {
        self.1 += 1;
    }
}

/// Gives agents and groups a new id after every episode.
struct Renaming(Playground, std::collections::HashMap<i32, i32>);

impl Environment for Renaming {
    fn observe(&mut self, step: &mut Step) -> Result<(), Cause> {
        self.0.observe(step)?;
        for record in &mut step.teams[0].records {
            let offset = self.1.entry(record.agent.id).or_default();
            (record.agent.id, record.group) = (record.agent.id + *offset, record.group + *offset);
            *offset += 1000 * i32::from(record.status != Status::Deciding);
        }
        Ok(())
    }

    fn act(&mut self, step: &Step) -> Result<(), Cause> {
        self.0.act(step)
    }

    fn configure(&mut self, parameters: &[(String, Sampler)], reset: bool) -> Result<(), Cause> {
        self.0.configure(parameters, reset)
    }
}

#[test]
fn memory_is_flat_over_a_million_episodes_with_fresh_ids() {
    let mut settings = Settings { max_steps: u64::MAX, ..Settings::of(TrainerType::Poca) };
    (settings.network_settings.hidden_units, settings.network_settings.num_layers) = (4, 1);
    let line = Line { agents: 2, step_size: 1.0, ..Line::new(&[SensorKind::Vector { len: 1 }], 0, 1) };
    let (mut game, mut episodes) =
        (Renaming(Playground::new(1).with(50, line), Default::default()), Episodes(settings, 0));
    let mut run = Run::new(RunOptions::default());
    let [early, late] = [200_000, 1_000_000].map(|until| {
        let mut peak = 0;
        while episodes.1 < until {
            run.advance(&mut game, &mut episodes).unwrap();
            peak = HEAP.allocated().max(peak);
        }
        peak
    });
    // Two bytes for each episode would be more than this.
    assert!(late < early + 1_500_000, "{early} bytes, then {late}");
}
