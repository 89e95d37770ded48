//! The clock that timeouts run on.

use std::time::{Duration, Instant};

/// A listening trainer looks at its sockets several times within this long.
const LONGEST_GAP: Duration = Duration::from_millis(250);

/// Counts the time for which the trainer has been listening to its players.
///
/// A long gap between two looks at the sockets means that the trainer was suspended or busy, or that the
/// machine slept. No player could have been heard then, so the gap is not held against any.
pub struct ListeningClock {
    last_look: Instant,
    total: Duration,
}

impl ListeningClock {
    pub fn starting_at(now: Instant) -> ListeningClock {
        ListeningClock { last_look: now, total: Duration::ZERO }
    }

    /// Notes that the sockets have just been read.
    pub fn tick(&mut self, now: Instant) {
        self.total += now.duration_since(self.last_look).min(LONGEST_GAP);
        self.last_look = now;
    }

    pub fn total(&self) -> Duration {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listening_counts_in_full_and_a_suspension_hardly_at_all() {
        let mut now = Instant::now();
        let mut clock = ListeningClock::starting_at(now);
        for _ in 0..100 {
            now += Duration::from_millis(50);
            clock.tick(now);
        }
        assert_eq!(clock.total(), Duration::from_secs(5));

        clock.tick(now + Duration::from_secs(8 * 3600));
        assert_eq!(clock.total(), Duration::from_millis(5250));
    }
}
