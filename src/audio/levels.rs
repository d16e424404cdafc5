//! How loud a channel has been of late, in frames of 32 ms.

use std::collections::VecDeque;

pub const FRAME_SAMPLES: usize = 512;
/// Three seconds.
const KEPT_FRAMES: usize = 94;
/// Speech stands this far above a channel's noise.
const OVER_NOISE: f32 = 32.0;
/// The power of a frame at -50 dBFS, below which nothing is the agent's speech.
pub const AGENT_QUIETEST: f32 = 1e-5;
/// The agent is still speaking for this many frames after its last sound.
const AGENT_HANGOVER: usize = 13;

pub fn power(frame: &[f32]) -> f32 {
    frame.iter().map(|x| x * x).sum::<f32>() / frame.len() as f32
}

/// The latest values, from the newest.
#[derive(Default)]
pub struct Recent(VecDeque<f32>);

impl Recent {
    pub fn add(&mut self, value: f32) -> f32 {
        self.0.truncate(KEPT_FRAMES);
        *self.0.push_front_mut(value)
    }

    pub fn ago(&self, frames: usize) -> f32 {
        self.0.get(frames).copied().unwrap_or(0.0)
    }

    pub fn least(&self) -> f32 {
        self.0.iter().copied().fold(f32::INFINITY, f32::min)
    }

    pub fn peak(&self, frames: usize) -> f32 {
        self.0.iter().copied().take(frames).fold(0.0, f32::max)
    }

    /// For a channel's powers: what speech must exceed.
    pub fn over_noise(&self) -> f32 {
        OVER_NOISE * self.least()
    }
}

/// Tells speech by its level, which is enough for a channel that holds nothing else.
#[derive(Default)]
pub struct AgentVoice {
    powers: Recent,
    hangover: usize,
}

impl AgentVoice {
    /// Whether the agent is speaking as this audio ends.
    pub fn hear(&mut self, audio: &[f32]) -> bool {
        for frame in audio.chunks(FRAME_SAMPLES) {
            let is_speech = self.powers.add(power(frame)) > AGENT_QUIETEST.max(self.powers.over_noise());
            self.hangover = if is_speech { AGENT_HANGOVER } else { self.hangover.saturating_sub(1) };
        }
        self.hangover > 0
    }
}
