//! All that another engine needs to take a call over, kept from what has been published.

use std::{collections::VecDeque, sync::Arc};

use super::{intake::Chunk, lane::Order};
use crate::{asr::TurnText, proto::Decision, turn::Floor};

/// The chunks kept of silence, and of a turn.
const QUIET_CHUNKS: usize = 6;
const TURN_CHUNKS: usize = 64;

#[derive(Default)]
pub struct Standing {
    pub floor: Floor,
    /// Since the last turn ended.
    pub recent: VecDeque<Arc<Chunk>>,
    sent: TurnText,
    /// The words of the decisions, for a turn with none from the client.
    published: TurnText,
}

impl Standing {
    /// Takes in an order that has been answered. Audio is kept only if there is a `successor` to hear it.
    pub fn follow(&mut self, order: &Order, decisions: &[Decision], successor: bool) {
        order.results().iter().for_each(|result| self.sent.apply(result));
        if let (Order::Decide(chunk), true) = (order, successor) {
            self.recent.push_back(chunk.clone());
        }
        for decision in decisions {
            let had_sound = self.floor.onset_ms().is_some();
            self.floor.follow(decision);
            self.published.add(&decision.words);
            if self.floor.onset_ms().is_none() {
                self.sent.next_turn();
                self.published = TurnText::default();
                self.recent.retain(|_| !had_sound);
            }
        }
        let kept = if self.floor.onset_ms().is_some() { TURN_CHUNKS } else { QUIET_CHUNKS };
        self.recent.drain(..self.recent.len().saturating_sub(kept));
    }

    pub fn sent_bytes(&self) -> usize {
        self.sent.settled_bytes()
    }

    /// The open turn's words so far.
    pub fn text(&self) -> TurnText {
        if self.sent.is_empty() && !self.published.is_empty() { &self.published } else { &self.sent }.clone()
    }
}
