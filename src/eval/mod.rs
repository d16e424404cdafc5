//! Playing recordings as calls, scoring the decisions against labels, and measuring speed.

pub mod bench;
pub mod compare;
mod curve;
mod player;
mod replay;
mod report;
mod score;
mod sets;
pub mod tune;
pub mod turnbench;

use std::{fs, path::Path};

use anyhow::{Context, Result};
pub use curve::draw_curve;
pub use player::{Accompaniment, Track};
pub use replay::{Decisions, Replay};
pub use report::{Figure, Report};
pub use score::{STATES, Unit};
use serde::de::DeserializeOwned;
pub use sets::{Clip, read_set};

/// The values of a JSON or JSON Lines file.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let read = || -> Result<Vec<T>> {
        let text = fs::read_to_string(path)?;
        Ok(serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'))
            .into_iter()
            .collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The value below which this share of `values` lies, between the two nearest. NaN if there are none.
fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let at = share * values.len().saturating_sub(1) as f64;
    let value = |index: f64| values.get(index as usize).copied().unwrap_or(f64::NAN);
    value(at.floor()) + at.fract() * (value(at.ceil()) - value(at.floor()))
}
