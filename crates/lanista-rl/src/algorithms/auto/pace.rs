//! Fits the number and size of minibatches to the pace of the game and the speed of the machine.

use super::BATCH;

/// The gradient steps that are wanted: so many for each step played, and so many more each second.
const PER_STEP: f64 = 0.5;
const PER_SECOND: f64 = 200.0;
/// More for each step played would only learn the buffer by heart.
const MOST_PER_STEP: f64 = 4.0;
/// The most gradient steps that are made up for later.
const BACKLOG: f64 = 2000.0;
/// Time that the wanted steps leave over goes into larger minibatches, up to this.
const LARGEST_BATCH: usize = 512;
/// Sizes are multiples of this.
const BATCH_UNIT: usize = 32;
/// The seconds of a round. Its cores wait for each other, and the game gets a new policy, only at its end. Behaviours
/// that share cores take turns by rounds, so each gets the same time.
const ROUND: f64 = 0.04;
/// The gradient steps of a round before their speed is known.
const FIRST_ROUND: usize = 4;
/// The size is chosen anew after this many seconds, which span several trajectories even in a slow game.
const WINDOW: f64 = 3.0;

/// The minibatches of one update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub count: usize,
    pub size: usize,
}

pub struct Pace {
    /// The gradient steps that are wanted and not yet taken, and the most that there may be.
    wanted: f64,
    allowed: f64,
    /// The steps played that no round has yet drawn as many samples for.
    unseen: usize,
    size: usize,
    seconds_per_row: Option<f64>,
    last_round_seconds: f64,
    /// Whether that round left wanted steps over.
    was_behind: bool,
    window: Window,
}

/// What has happened since the size was chosen.
#[derive(Default)]
struct Window {
    seconds: f64,
    /// Those in which gradient steps were wanted, but the cores were another behaviour's.
    seconds_queued: f64,
    steps: usize,
}

impl Pace {
    pub fn new() -> Pace {
        Pace {
            wanted: 0.0,
            allowed: 0.0,
            unseen: 0,
            size: BATCH,
            seconds_per_row: None,
            last_round_seconds: 0.0,
            was_behind: false,
            window: Window::default(),
        }
    }

    pub fn played(&mut self, steps: usize) {
        self.wanted += PER_STEP * steps as f64;
        self.allowed += MOST_PER_STEP * steps as f64;
        self.unseen += steps;
        self.window.steps += steps;
    }

    /// The round to take now, so many seconds after the last was planned. It may be empty.
    pub fn next_round(&mut self, seconds: f64) -> Round {
        let between_rounds = seconds - std::mem::take(&mut self.last_round_seconds);
        if self.was_behind {
            self.window.seconds_queued += between_rounds;
        }
        self.allowed = self.allowed.min(BACKLOG);
        self.wanted = (self.wanted + PER_SECOND * seconds).min(self.allowed);
        self.window.seconds += seconds;
        if self.window.seconds >= WINDOW {
            self.fit_size();
        }
        let in_time = self
            .seconds_per_row
            .map_or(FIRST_ROUND, |each| (ROUND / (each * self.size as f64)).ceil() as usize);
        // However little time there is, steps are drawn as fast as they are played.
        let count = in_time.min(self.wanted as usize).max(self.unseen / self.size);
        self.unseen = self.unseen.saturating_sub(count * self.size);
        self.wanted = (self.wanted - count as f64).max(0.0);
        self.allowed = (self.allowed - count as f64).max(0.0);
        self.was_behind = self.wanted >= 1.0;
        Round { count, size: self.size }
    }

    /// Notes how long a round took that was not empty.
    pub fn took(&mut self, round: Round, seconds: f64) {
        self.last_round_seconds = seconds;
        let each = seconds / (round.count * round.size) as f64;
        self.seconds_per_row =
            Some(self.seconds_per_row.map_or(each, |before| before + 0.1 * (each - before)));
    }

    fn fit_size(&mut self) {
        let Window { seconds, seconds_queued, steps } = std::mem::take(&mut self.window);
        let steps = steps as f64;
        let wanted = (PER_STEP * steps + PER_SECOND * seconds).min(MOST_PER_STEP * steps);
        if let Some(each) = self.seconds_per_row {
            let affordable = ((seconds - seconds_queued) / (wanted * each)) as usize;
            self.size = (affordable / BATCH_UNIT * BATCH_UNIT).clamp(BATCH, LARGEST_BATCH);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays for a minute in trajectories of 64 steps. Returns the gradient steps for each step, and the last size.
    fn simulate(agents: usize, exchanges_per_second: f64, rows_per_second: f64) -> (f64, usize) {
        let mut pace = Pace::new();
        let (mut now, mut waited, mut played, mut updates) = (0.0, 0.0, 0, 0);
        while now < 60.0 {
            let closed = (now * exchanges_per_second) as usize / 64 * 64 * agents;
            pace.played(closed - played);
            played = closed;
            let round = pace.next_round(waited);
            waited = exchanges_per_second.recip();
            if round.count > 0 {
                waited = (round.count * round.size) as f64 / rows_per_second;
                pace.took(round, waited);
            }
            updates += round.count;
            now += waited;
        }
        (updates as f64 / played as f64, pace.size)
    }

    #[test]
    fn spare_time_goes_into_gradient_steps_and_then_into_their_size() {
        let near = |(ratio, size): (f64, usize), wanted: f64, sizes: std::ops::RangeInclusive<usize>| {
            assert!((ratio / wanted - 1.0).abs() < 0.1 && sizes.contains(&size), "{ratio} of {size}");
        };
        near(simulate(1, 50.0, 2e5), MOST_PER_STEP, LARGEST_BATCH..=LARGEST_BATCH);
        near(simulate(8, 160.0, 2e5), PER_STEP + PER_SECOND / 1280.0, 192..=256);
        near(simulate(8, 160.0, 5e4), 5e4 / BATCH as f64 / 1280.0, BATCH..=BATCH);
        near(simulate(1000, 100.0, 2e5), 2e5 / BATCH as f64 / 1e5, BATCH..=BATCH);
    }

    #[test]
    fn behaviours_that_take_turns_get_the_same_time_and_fit_their_size_to_it() {
        // Alone, the first could afford 384 rows.
        let seconds_per_row = [3e-6, 4e-5];
        let mut paces = [Pace::new(), Pace::new()];
        let mut latest = [0.04; 2];
        let mut totals = [0.0; 2];
        for turn in (0..2).cycle().take(4000) {
            let since_its_last: f64 = latest.iter().sum();
            paces[turn].played((1280.0 * since_its_last) as usize);
            let round = paces[turn].next_round(since_its_last);
            latest[turn] = (round.count * round.size) as f64 * seconds_per_row[turn];
            paces[turn].took(round, latest[turn]);
            totals[turn] += latest[turn];
        }
        assert!((totals[0] / totals[1] - 1.0).abs() < 0.15, "{totals:?}");
        assert!(paces[0].wanted < BACKLOG / 2.0 && paces[1].size == BATCH, "{}", paces[0].wanted);
    }

    #[test]
    fn a_paused_game_is_not_learnt_by_heart_and_a_flood_is_still_drawn_from() {
        let mut pace = Pace::new();
        pace.played(100);
        let while_paused: usize = (0..10_000).map(|_| pace.next_round(0.1).count).sum();
        assert_eq!(while_paused, 400);

        let mut pace = Pace::new();
        pace.took(Round { count: 1, size: BATCH }, 10.0);
        pace.played(1000 * BATCH);
        assert_eq!(pace.next_round(0.0), Round { count: 1000, size: BATCH });
    }
}
