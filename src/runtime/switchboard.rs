//! Which calls are live, and where each one's decisions are published.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::{Semaphore, watch};

use super::{
    CallError,
    feed::{Feed, Subscription},
    named::Named,
};
use crate::{
    metrics::METRICS,
    proto::{CallEnded, Decision, EventKind, SubscribeRequest, subscribe_response::Item},
};

const MAX_ID_BYTES: usize = 128;
const KEPT_PER_CALL: usize = 1024;
const KEPT_OF_ALL: usize = 16_384;
const KEPT_ENDED_CALLS: usize = 256;
pub const SUBSCRIBERS_PER_CALL: usize = 4;

/// The engine that a call is to switch to.
type Wanted = watch::Sender<Option<Arc<Named>>>;

#[derive(Default)]
struct Calls {
    /// Subscribed to, but not yet begun.
    awaited: HashMap<String, Feed>,
    live: HashMap<String, (Feed, Wanted)>,
    ended: VecDeque<(String, Feed)>,
}

pub struct Switchboard {
    calls: Mutex<Calls>,
    pub max_calls: usize,
    active: watch::Sender<usize>,
    everything: Feed,
    subscribers: Arc<Semaphore>,
}

impl Switchboard {
    pub fn new(max_calls: usize) -> Self {
        METRICS.calls_limit.set(max_calls as i64);
        let subscribers = Arc::new(Semaphore::new(max_calls * SUBSCRIBERS_PER_CALL));
        let (calls, active) = Default::default();
        Self { calls, max_calls, active, everything: Feed::new(KEPT_OF_ALL), subscribers }
    }

    fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().expect("nothing panics while holding the calls")
    }

    pub fn active_calls(&self) -> usize {
        *self.active.borrow()
    }

    pub async fn emptied(&self) {
        let _ = self.active.subscribe().wait_for(|&active| active == 0).await;
    }

    fn count(&self, calls: &Calls) {
        self.active.send_replace(calls.live.len());
        METRICS.calls_active.set(calls.live.len() as i64);
    }

    /// Holds a place and an id, made up if `id` is empty, for as long as the line lives.
    pub fn connect(self: &Arc<Self>, id: &str) -> Result<Line, CallError> {
        check_id(id)?;
        let id = if id.is_empty() { format!("{:032x}", fastrand::u128(..)) } else { id.into() };
        let mut calls = self.calls();
        if calls.live.contains_key(&id) {
            return Err(CallError::Duplicate(id));
        }
        if calls.live.len() >= self.max_calls {
            return Err(CallError::Full(self.max_calls, "calls"));
        }
        let (feed, wanted) = (calls.awaited.remove(&id).unwrap_or_else(|| Feed::new(KEPT_PER_CALL)), Wanted::default());
        calls.live.insert(id.clone(), (feed.clone(), wanted.clone()));
        self.count(&calls);
        Ok(Line { switchboard: self.clone(), id, feed, wanted })
    }

    /// Tells one live call, or with no id all of them, and returns how many that was.
    pub fn want_engine(&self, id: &str, engine: &Arc<Named>) -> Result<usize, CallError> {
        check_id(id)?;
        let calls = self.calls();
        let chosen = calls.live.iter().filter(|(live, _)| id.is_empty() || *live == id);
        match chosen.inspect(|(_, (_, wanted))| drop(wanted.send_replace(Some(engine.clone())))).count() {
            0 if !id.is_empty() => Err(CallError::NoCall(id.into())),
            told => Ok(told),
        }
    }

    pub fn subscribe(&self, request: SubscribeRequest) -> Result<Subscription, CallError> {
        check_id(&request.call_id)?;
        let full = |_| CallError::Full(self.max_calls * SUBSCRIBERS_PER_CALL, "subscribers");
        let place = self.subscribers.clone().try_acquire_owned().map_err(full)?;
        let Calls { awaited, live, ended, .. } = &mut *self.calls();
        awaited.retain(|_, feed| feed.has_readers());
        let resumed = ended.iter().rev().find(|(id, _)| *id == request.call_id && request.from_sequence.is_some());
        let feed = match live.get(&request.call_id).map(|(feed, _)| feed).or(resumed.map(|(_, feed)| feed)) {
            Some(feed) => feed,
            None if request.call_id.is_empty() => &self.everything,
            None => awaited.entry(request.call_id.clone()).or_insert_with(|| Feed::new(KEPT_PER_CALL)),
        };
        // Waiting for such a number would silently skip everything before it.
        match request.from_sequence {
            Some(from) if from > feed.next_sequence() => Err(CallError::Invalid(format!(
                "cannot resume from {from}: the next sequence number here is {}",
                feed.next_sequence()
            ))),
            _ => Ok(feed.subscribe(&request, place)),
        }
    }
}

fn check_id(id: &str) -> Result<(), CallError> {
    if id.len() > MAX_ID_BYTES {
        return Err(CallError::Invalid(format!("a call id may be at most {MAX_ID_BYTES} bytes")));
    }
    Ok(())
}

/// A live call's place on the switchboard.
pub struct Line {
    switchboard: Arc<Switchboard>,
    id: String,
    feed: Feed,
    wanted: Wanted,
}

impl Line {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn wanted_engine(&self) -> Option<Arc<Named>> {
        self.wanted.borrow().clone()
    }

    pub fn forget_wanted_engine(&self) {
        self.wanted.send_replace(None);
    }

    /// Stamps the decision with the call's id and next sequence number, and publishes it.
    pub fn publish(&self, decision: &mut Decision) {
        (decision.call_id, decision.sequence) = (self.id.clone(), self.feed.next_sequence());
        self.send(Item::Decision(decision.clone()));
        METRICS.text_late.inc_by(decision.text_late.into());
        for event in &decision.events {
            METRICS.events.with_label_values(&[event.kind().name()]).inc();
            if event.kind() == EventKind::TurnEnded {
                METRICS.turns_ended.with_label_values(&[event.reason().name()]).inc();
            }
        }
    }

    fn send(&self, item: Item) {
        let item = Arc::new(item);
        self.feed.publish(item.clone());
        self.switchboard.everything.publish(item);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let mut calls = self.switchboard.calls();
        self.send(Item::CallEnded(CallEnded { call_id: self.id.clone() }));
        calls.live.remove(&self.id);
        self.switchboard.count(&calls);
        if calls.ended.len() == KEPT_ENDED_CALLS {
            calls.ended.pop_front();
        }
        calls.ended.push_back((self.id.clone(), self.feed.clone()));
    }
}
