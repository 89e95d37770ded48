//! Noise that stays the same over several of an agent's decisions.

use lanista_graph::{Distribution, NoiseKey};

use super::Totals;
use crate::env::AgentId;

/// Noise is held for a power of two of decisions, up to two to this power. Each length takes an equal share of the time.
const LONGEST: usize = 4;

/// The number between zero and one that an agent holds at this point of its episode.
pub fn uniform(key: NoiseKey, agent: AgentId, episode: Totals) -> f32 {
    let key = key.with(agent.player.into()).with(agent.id as u64).with(episode.began);
    // Without the offset, all episodes would change their noise at the same steps.
    let step = episode.steps + key.below(1 << LONGEST, 0) as u64;
    let stretch = key.with(1 + (step >> LONGEST));
    let power = stretch.below(LONGEST + 1, 0);
    stretch.sample(Distribution::Uniform, 1 + (step >> power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_uniform_and_held_for_short_and_long_runs() {
        let at = |steps| uniform(NoiseKey::new(1), AgentId::default(), Totals { steps, ..Totals::default() });
        let draws: Vec<f32> = (0..400_000).map(at).collect();
        let share = |count: usize| count as f64 / draws.len() as f64;
        for bound in [0.1, 0.5, 0.9] {
            assert!(
                (share(draws.iter().filter(|&&draw| draw < bound).count()) - f64::from(bound)).abs() < 0.01
            );
        }
        for length in [1, 2, 4, 8, 16] {
            let runs = draws.chunk_by(|a, b| a == b).filter(|run| run.len() == length);
            assert!((share(runs.count() * length) - 0.2).abs() < 0.01, "{length}");
        }
    }
}
