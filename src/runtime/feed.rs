//! Recent decisions, which subscribers read at their own pace. A publisher never waits: it
//! overwrites the oldest item, and a reader that needed it is told of the gap.

use std::{collections::VecDeque, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, watch};

use crate::{
    metrics::METRICS,
    proto::{Gap, SubscribeRequest, SubscribeResponse, subscribe_response::Item},
};

#[derive(Default)]
struct Ring {
    items: VecDeque<Arc<Item>>,
    /// The sequence number of the next item.
    next: u64,
}

#[derive(Clone)]
pub struct Feed {
    ring: watch::Sender<Ring>,
    capacity: usize,
}

impl Feed {
    pub fn new(capacity: usize) -> Self {
        Self { ring: watch::Sender::default(), capacity }
    }

    pub fn next_sequence(&self) -> u64 {
        self.ring.borrow().next
    }

    pub fn has_readers(&self) -> bool {
        self.ring.receiver_count() > 0
    }

    pub fn publish(&self, item: Arc<Item>) {
        self.ring.send_modify(|ring| {
            if ring.items.len() == self.capacity {
                ring.items.pop_front();
            }
            ring.items.push_back(item);
            ring.next += 1;
        });
    }

    pub fn subscribe(&self, request: &SubscribeRequest, place: OwnedSemaphorePermit) -> Subscription {
        Subscription {
            ring: self.ring.subscribe(),
            sequence: request.from_sequence.unwrap_or_else(|| self.next_sequence()),
            events_only: request.events_only,
            one_call: !request.call_id.is_empty(),
            _place: place,
        }
    }
}

pub struct Subscription {
    ring: watch::Receiver<Ring>,
    sequence: u64,
    events_only: bool,
    one_call: bool,
    _place: OwnedSemaphorePermit,
}

impl Subscription {
    /// `None` once the call that is followed has ended.
    pub async fn next(&mut self) -> Option<SubscribeResponse> {
        loop {
            let ended = |ring: &Ring| {
                self.one_call && ring.items.back().is_some_and(|item| matches!(**item, Item::CallEnded(_)))
            };
            let ring = self.ring.wait_for(|ring| ring.next > self.sequence || ended(ring)).await.ok()?;
            let oldest = ring.next - ring.items.len() as u64;
            let (sequence, item) = match self.sequence.checked_sub(oldest) {
                Some(index) => (self.sequence, &**ring.items.get(index as usize)?),
                None => (oldest - 1, &Item::Gap(Gap { lost: oldest - self.sequence })),
            };
            METRICS.subscriber_losses.inc_by(oldest.saturating_sub(self.sequence));
            self.sequence = sequence + 1;
            if !(self.events_only && matches!(item, Item::Decision(decision) if decision.events.is_empty())) {
                return Some(SubscribeResponse { sequence, item: Some(item.clone()) });
            }
        }
    }
}
