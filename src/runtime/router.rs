//! Which engine a call gets, and which one shadows it.

use std::{collections::HashMap, sync::Mutex};

use twox_hash::XxHash64;

use super::{CallError, engines::Engines};
use crate::proto::{Routes, SetRoutesRequest};

#[derive(Default)]
pub struct Router(Mutex<Routes>);

impl Router {
    pub fn routes(&self) -> Routes {
        self.0.lock().expect("nothing panics while holding the routes").clone()
    }

    pub fn is_shadow(&self, name: &str) -> bool {
        self.0.lock().expect("nothing panics while holding the routes").shadow == name
    }

    /// Changes nothing unless all of it is sound.
    pub fn set(
        &self,
        SetRoutesRequest { split, shadow }: SetRoutesRequest,
        engines: &Engines,
    ) -> Result<Routes, CallError> {
        for name in split.keys().chain(shadow.iter().filter(|name| !name.is_empty())) {
            engines.find(name)?;
        }
        if !split.is_empty() && split.values().all(|&weight| weight == 0) {
            return Err(CallError::Invalid("a split must give some engine a weight above 0".into()));
        }
        let mut routes = self.0.lock().expect("nothing panics while holding the routes");
        if !split.is_empty() {
            routes.split = split;
        }
        shadow.into_iter().for_each(|shadow| routes.shadow = shadow);
        Ok(routes.clone())
    }
}

/// The engines with a weight, in the order that this key prefers them.
///
/// This is rendezvous hashing: a change of one weight moves keys only to or from that engine.
pub fn ranked<'a>(split: &'a HashMap<String, u32>, key: &str) -> Vec<&'a str> {
    let wait = |name: &str, weight: u32| {
        let hash = XxHash64::oneshot(XxHash64::oneshot(0, name.as_bytes()), key.as_bytes());
        -((hash as f64 + 1.0) / u64::MAX as f64).ln() / f64::from(weight)
    };
    let weighted = split.iter().filter(|(_, weight)| **weight > 0);
    let mut waits: Vec<_> = weighted.map(|(name, &weight)| (wait(name, weight), name.as_str())).collect();
    waits.sort_by(|a, b| a.0.total_cmp(&b.0));
    waits.into_iter().map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_weights_and_move_only_to_an_engine_that_gains() {
        let chosen = |b: u32| {
            let split = HashMap::from([("a".into(), 60), ("b".into(), b), ("c".into(), 30), ("d".into(), 0)]);
            (0..10_000).map(|key| ranked(&split, &key.to_string())[0].to_owned()).collect::<Vec<_>>()
        };
        let (before, after) = (chosen(10), chosen(50));
        for (name, expected) in [("a", 6000), ("b", 1000), ("c", 3000)] {
            assert!(before.iter().filter(|found| *found == name).count().abs_diff(expected) < 150, "{name}");
        }
        assert!(before.iter().zip(&after).all(|(before, after)| after != "d" && (after == before || after == "b")));
    }
}
