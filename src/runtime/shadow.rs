//! A second engine that hears a call and decides nothing.

use std::future::pending;

use super::lane::{Lane, Order};
use crate::{
    metrics::METRICS,
    proto::Decision,
    turn::{Conduct, Disagreements},
};

/// A shadow that falls this far behind is shed.
const MAX_BACKLOG: usize = 24;

pub struct Shadow {
    lane: Lane,
    /// The caller asked for it, and is sent its decisions.
    pub is_callers: bool,
    conduct: Conduct,
    disagreements: Disagreements,
    decider: String,
    sequence: u64,
}

impl Shadow {
    pub fn new(lane: Lane, is_callers: bool) -> Self {
        METRICS.engines.calls.with_label_values(&[&*lane.engine, "shadow"]).inc();
        let (conduct, disagreements, decider) = Default::default();
        Self { lane, is_callers, conduct, disagreements, decider, sequence: 0 }
    }

    pub fn engine(&self) -> &str {
        &self.lane.engine
    }

    /// False if it has fallen behind.
    pub fn send(&mut self, order: Order) -> bool {
        self.lane.send(order);
        self.lane.unanswered.len() < MAX_BACKLOG
    }

    /// Its next decisions, which have been counted. It can be cancelled.
    pub async fn answer(shadow: &mut Option<Self>) -> anyhow::Result<Vec<Decision>> {
        let Some(shadow) = shadow else { return pending().await };
        let (_, mut decisions) = shadow.lane.answer().await?;
        for decision in &mut decisions {
            (decision.shadow, decision.sequence) = (true, shadow.sequence);
            shadow.sequence += 1;
            shadow.conduct.follow(decision).for_each(|note| note.count(&decision.engine, "shadow"));
            shadow.compare(decision);
        }
        Ok(decisions)
    }

    /// Takes a decision of either engine.
    pub fn compare(&mut self, decision: &Decision) {
        if !decision.shadow {
            self.decider.clone_from(&decision.engine);
        }
        for one in self.disagreements.follow(decision.shadow.into(), decision) {
            let labels = [&*self.decider, &*self.lane.engine, &one.kind.name(), ["decider", "shadow"][one.side]];
            METRICS.engines.disagreements.with_label_values(&labels).inc();
        }
    }
}
