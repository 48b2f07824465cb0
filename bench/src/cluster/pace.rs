//! Decides how many samples a row gets, and spaces them out.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::{
    options::Scale,
    results::{Measure, Recorder},
};

pub(super) struct Pace<'a> {
    scale: &'a Scale,
    begun: Instant,
    rounds: usize,
    phase: f64,
}

impl<'a> Pace<'a> {
    pub(super) fn new(scale: &'a Scale) -> Self {
        Self { scale, begun: Instant::now(), rounds: 0, phase: 0.0 }
    }

    pub(super) fn wants_more(&mut self) -> bool {
        self.rounds += 1;
        self.rounds <= self.scale.least_samples
            || (self.rounds <= self.scale.most_samples
                && self.begun.elapsed() < self.scale.row_time)
    }

    /// From 0 to 1, and evenly spread over the samples.
    pub(super) fn phase(&self) -> f64 {
        self.phase
    }

    /// Then rests, for an uneven time. Without that, samples would lock on to an agent that polls
    /// once a second, and all meet it at the same point of its cycle.
    pub(super) async fn record(&mut self, out: &mut Recorder<'_>, measure: Measure, seconds: f64) {
        out.add(measure, 1, seconds);
        self.phase = (self.phase + std::f64::consts::SQRT_2).fract();
        sleep(Duration::from_secs_f64(0.15 + self.phase * (2.0 * seconds).min(1.0))).await;
    }
}
