//! The agent's channel: whether it holds speech, and its echo taken out of the user's.

use std::collections::VecDeque;

use sonora_aec3::{block::Block, block_processor::BlockProcessor, common::BLOCK_SIZE, config::EchoCanceller3Config};

/// The canceller's samples are on the scale of 16 bits.
const FULL_SCALE: f32 = 32_768.0;
/// 32 ms.
const FRAME_SAMPLES: usize = 512;
/// Speech stands this far above a channel's noise, which is its quietest frame in the last three seconds.
const OVER_NOISE: f32 = 16.0;
const NOISE_FRAMES: usize = 94;
/// The power of a frame at -50 dBFS, below which nothing is the agent's speech.
const AGENT_QUIETEST: f32 = 1e-5;
/// After its last sound, for how many frames the agent is still speaking, and may still echo.
const AGENT_HANGOVER: usize = 13;
const ECHO_FRAMES: usize = 25;
/// A frame is the user's if this share of its power outlasts the suppressor.
const USER_SHARE: f32 = 0.15;
/// How many frames are let through before and after one that is the user's.
const USER_LEAD: usize = 2;
const USER_HANGOVER: usize = 10;
/// What is left of a room's echo after each block. AEC3's own figure is for smaller rooms.
const ROOM_DECAY: f32 = 0.95;

fn power(frame: &[f32]) -> f32 {
    frame.iter().map(|x| x * x).sum::<f32>() / frame.len() as f32
}

/// The latest powers of a channel.
#[derive(Default)]
struct Noise(VecDeque<f32>);

impl Noise {
    fn is_exceeded_by(&mut self, power: f32) -> bool {
        self.0.truncate(NOISE_FRAMES);
        self.0.push_front(power);
        self.0.iter().any(|&quietest| power > OVER_NOISE * quietest)
    }
}

/// Holds for a while after each time that it is set.
#[derive(Default)]
struct Hangover(usize);

impl Hangover {
    fn step(&mut self, set: bool, frames: usize) -> bool {
        self.0 = if set { frames } else { self.0.saturating_sub(1) };
        self.0 > 0
    }
}

/// Tells speech by its level, which is enough for a channel that holds nothing else.
#[derive(Default)]
pub struct AgentVoice {
    noise: Noise,
    speaking: Hangover,
}

impl AgentVoice {
    /// Whether the agent is speaking as this audio ends.
    pub fn hear(&mut self, audio: &[f32]) -> bool {
        audio.chunks(FRAME_SAMPLES).map(power).fold(false, |_, power| {
            self.speaking.step(self.noise.is_exceeded_by(power) && power > AGENT_QUIETEST, AGENT_HANGOVER)
        })
    }
}

/// WebRTC's AEC3, which subtracts the echo that it can predict and then suppresses the rest.
///
/// Its suppressor is made for ears. It mangles a user who talks over the agent, and leaves traces of echo that
/// an engine takes for speech. So it serves only to tell when the user is talking. Then the audio goes on with
/// the subtraction alone, and otherwise, for as long as there can be echo, it is silence.
pub struct EchoCanceller {
    processor: BlockProcessor,
    /// Going in and coming out, and after the subtraction.
    blocks: [Block; 2],
    noise: Noise,
    user: Hangover,
    echo: Hangover,
}

impl Default for EchoCanceller {
    fn default() -> Self {
        let mut config = EchoCanceller3Config::default();
        config.filter.export_linear_aec_output = true;
        (config.ep_strength.default_len, config.ep_strength.nearend_len) = (ROOM_DECAY, ROOM_DECAY);
        let (processor, blocks) =
            (BlockProcessor::new(&config, super::SAMPLE_RATE as usize, 1, 1), [(); 2].map(|()| Block::new(1, 1)));
        Self { processor, blocks, noise: Noise::default(), user: Hangover::default(), echo: Hangover::default() }
    }
}

impl EchoCanceller {
    /// Takes a chunk of each channel.
    pub fn cancel(&mut self, user: &mut [f32], agent: &[f32]) {
        let mut frames = Vec::new();
        for (user, agent) in user.chunks_exact_mut(FRAME_SAMPLES).zip(agent.chunks_exact(FRAME_SAMPLES)) {
            let left = self.subtract(user, agent);
            let is_user = self.noise.is_exceeded_by(left) && left > USER_SHARE * power(user);
            frames.push((
                self.user.step(is_user, USER_HANGOVER),
                self.echo.step(power(agent) > AGENT_QUIETEST, ECHO_FRAMES),
            ));
        }
        for (at, frame) in user.chunks_exact_mut(FRAME_SAMPLES).enumerate() {
            if frames[at].1 && !frames[at..].iter().take(1 + USER_LEAD).any(|&(is_user, _)| is_user) {
                frame.fill(0.0);
            }
        }
    }

    /// Returns the power that the suppressor would leave.
    fn subtract(&mut self, user: &mut [f32], agent: &[f32]) -> f32 {
        let ([block, subtracted], mut left) = (&mut self.blocks, 0.0);
        for (user, agent) in user.chunks_exact_mut(BLOCK_SIZE).zip(agent.chunks_exact(BLOCK_SIZE)) {
            copy(agent, block.view_mut(0, 0), FULL_SCALE);
            self.processor.buffer_render(block);
            copy(user, block.view_mut(0, 0), FULL_SCALE);
            self.processor.process_capture(false, false, Some(subtracted), block);
            copy(subtracted.view(0, 0), user, FULL_SCALE.recip());
            left += power(block.view(0, 0));
        }
        left / (FULL_SCALE * FULL_SCALE * (FRAME_SAMPLES / BLOCK_SIZE) as f32)
    }
}

fn copy(from: &[f32], to: &mut [f32], gain: f32) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = from * gain);
}
