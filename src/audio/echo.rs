//! The agent's channel: whether it holds speech, and its echo taken out of the user's.

use std::collections::VecDeque;

use sonora_aec3::{block::Block, block_processor::BlockProcessor, common::BLOCK_SIZE, config::EchoCanceller3Config};

/// The canceller's samples are on the scale of 16 bits.
const FULL_SCALE: f32 = 32_768.0;
/// 32 ms.
const FRAME_SAMPLES: usize = 512;
/// Speech stands this far above a channel's noise, which is its quietest frame in the last three seconds.
const OVER_NOISE: f32 = 32.0;
const NOISE_FRAMES: usize = 94;
/// The power of a frame at -50 dBFS, below which nothing is the agent's speech.
const AGENT_QUIETEST: f32 = 1e-5;
/// After its last sound, for how many frames the agent is still speaking, and may still echo.
const AGENT_HANGOVER: usize = 13;
const ECHO_FRAMES: usize = 25;
/// A frame is the user's if the suppressor leaves this share of its power, and this share of the loudest
/// that the microphone has been in the last half second. Less than that may be a room's tail.
const USER_SHARE: f32 = 0.15;
const USER_SHARE_OF_PEAK: f32 = 0.03;
const PEAK_FRAMES: usize = 16;
/// Each such frame lets so many through, up to a limit, so that a stray one lets little echo follow it.
const USER_EARNS: usize = 4;
const USER_HANGOVER: usize = 12;
/// The frames of the same chunk that are let through before it.
const USER_LEAD: usize = 2;
/// What is left of a room's echo after each block. AEC3's own figure is for smaller rooms.
const ROOM_DECAY: f32 = 0.95;

fn power(frame: &[f32]) -> f32 {
    frame.iter().map(|x| x * x).sum::<f32>() / frame.len() as f32
}

/// The powers of a channel's latest frames, from the newest.
#[derive(Default)]
struct Powers(VecDeque<f32>);

impl Powers {
    fn add(&mut self, frame: &[f32]) -> f32 {
        self.0.truncate(NOISE_FRAMES);
        self.0.push_front(power(frame));
        self.0[0]
    }

    fn noise(&self) -> f32 {
        self.0.iter().copied().fold(f32::INFINITY, f32::min)
    }

    fn peak(&self) -> f32 {
        self.0.iter().copied().take(PEAK_FRAMES).fold(0.0, f32::max)
    }
}

/// The frames for which something still holds.
#[derive(Default)]
struct Hangover(usize);

impl Hangover {
    fn step(&mut self, found: bool, earned: usize, limit: usize) -> bool {
        self.0 = if found { limit.min(self.0 + earned) } else { self.0.saturating_sub(1) };
        self.0 > 0
    }
}

/// Tells speech by its level, which is enough for a channel that holds nothing else.
#[derive(Default)]
pub struct AgentVoice {
    powers: Powers,
    speaking: Hangover,
}

impl AgentVoice {
    /// Whether the agent is speaking as this audio ends.
    pub fn hear(&mut self, audio: &[f32]) -> bool {
        for frame in audio.chunks(FRAME_SAMPLES) {
            let is_speech = self.powers.add(frame) > AGENT_QUIETEST.max(OVER_NOISE * self.powers.noise());
            self.speaking.step(is_speech, AGENT_HANGOVER, AGENT_HANGOVER);
        }
        self.speaking.0 > 0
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
    microphone: Powers,
    subtracted: Powers,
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
        let (microphone, subtracted, user, echo) = Default::default();
        Self { processor, blocks, microphone, subtracted, user, echo }
    }
}

impl EchoCanceller {
    /// Takes a chunk of each channel.
    pub fn cancel(&mut self, user: &mut [f32], agent: &[f32]) {
        let mut frames = Vec::new();
        for (user, agent) in user.chunks_exact_mut(FRAME_SAMPLES).zip(agent.chunks_exact(FRAME_SAMPLES)) {
            let may_echo = self.echo.step(power(agent) > AGENT_QUIETEST, ECHO_FRAMES, ECHO_FRAMES);
            let heard = self.microphone.add(user);
            // The canceller is the dearest part of a call. It misses nothing by resting while it would only hear silence.
            let left = if may_echo { self.subtract(user, agent) } else { heard };
            let least = USER_SHARE * self.subtracted.add(user);
            let least =
                least.max(OVER_NOISE * self.subtracted.noise()).max(USER_SHARE_OF_PEAK * self.microphone.peak());
            frames.push((self.user.step(left > least, USER_EARNS, USER_HANGOVER), may_echo));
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
