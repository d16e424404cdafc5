//! Tells a live call from one that floods.

use std::time::{Duration, Instant};

/// How far a live call may get ahead, as it does when a network lets go of what it has held up.
const BURST: Duration = Duration::from_secs(2);
/// Clocks differ a little.
const SPEED_LIMIT: f64 = 1.1;

pub struct Pace {
    /// The audio that may come at once.
    credit: Duration,
    at: Instant,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { credit: BURST, at: now }
    }

    /// Counts this much audio, and says whether it came no faster than speech does.
    pub fn keeps(&mut self, audio: Duration, now: Instant) -> bool {
        let earned = (now - std::mem::replace(&mut self.at, now)).mul_f64(SPEED_LIMIT);
        let left = BURST.min(self.credit + earned).checked_sub(audio);
        self.credit = left.unwrap_or_default();
        left.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_out_of_pace_only_while_it_lasts() {
        let (mut now, chunk) = (Instant::now(), Duration::from_millis(160));
        let mut pace = Pace::new(now);
        let mut kept = |chunks: usize, gap_ms: u64| {
            let next = |_: &usize| {
                now += Duration::from_millis(gap_ms);
                pace.keeps(chunk, now)
            };
            (0..chunks).filter(next).count()
        };
        assert_eq!([kept(10_000, 155), kept(100, 0), kept(100, 40), kept(100, 160)], [10_000, 11, 0, 100]);
    }
}
