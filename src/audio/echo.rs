//! The agent's echo, taken out of the user's channel.
//!
//! WebRTC's AEC3 subtracts the echo that it can predict, and then suppresses the rest. Its suppressor is
//! made for ears: it mangles a user who talks over the agent, and leaves traces that an engine takes for
//! speech. So that serves only to tell when the user is talking. Then the audio goes on with the subtraction
//! alone, and otherwise, for as long as there can be echo, it is silence.
//!
//! When an echo sets in or its path changes, AEC3 takes it for the user until it has adapted. So what resembles
//! the agent is never the user.

use sonora_aec3::{block::Block, block_processor::BlockProcessor, common::BLOCK_SIZE, config::EchoCanceller3Config};

use super::{
    SAMPLE_RATE,
    levels::{AGENT_QUIETEST, FRAME_SAMPLES, Recent, power},
    likeness::Likeness,
};

/// The canceller's samples are on the scale of 16 bits.
const FULL_SCALE: f32 = 32_768.0;
/// What is left of a room's echo after each block. AEC3's own figure is for smaller rooms.
const ROOM_DECAY: f32 = 0.95;
/// How many frames late an echo may be, and for how many it may go on.
const DELAY_FRAMES: usize = 16;
const ECHO_FRAMES: usize = 25;
/// A frame is the user's if the suppressor leaves this share of its power, and this share of the loudest
/// that the microphone has lately been. Less than that may be a room's tail.
const USER_SHARE: f32 = 0.15;
const USER_SHARE_OF_PEAK: f32 = 0.03;
/// So is a frame this much louder than any echo could be. Where there is no echo, as with a headset,
/// the suppressor takes seconds to believe it.
const OVER_ECHO: f32 = 32.0;
/// The agent's frames from -40 dBFS up show how loud its echo is.
const TELLING: f32 = 1e-4;
/// The most that the user resembles the agent, in the microphone and after the subtraction.
const USER_LIKENESS: [f32; 2] = [0.3, 0.35];
/// Each of the user's frames lets so many through, up to a limit, so that a stray one lets little echo follow it.
const USER_EARNS: usize = 4;
const USER_HANGOVER: usize = 12;
/// The frames of the same chunk that are let through before it.
const USER_LEAD: usize = 2;

pub struct EchoCanceller {
    processor: BlockProcessor,
    /// Going in and coming out, and after the subtraction.
    blocks: [Block; 2],
    /// The powers of the three signals.
    agent: Recent,
    microphone: Recent,
    subtracted: Recent,
    /// For each of the agent's telling frames, the most of its power that can have come back.
    couplings: Recent,
    /// It starts afresh with each of the agent's turns.
    likeness: Option<Likeness>,
    hangover: usize,
}

impl Default for EchoCanceller {
    fn default() -> Self {
        let mut config = EchoCanceller3Config::default();
        config.filter.export_linear_aec_output = true;
        (config.ep_strength.default_len, config.ep_strength.nearend_len) = (ROOM_DECAY, ROOM_DECAY);
        let processor = BlockProcessor::new(&config, SAMPLE_RATE as usize, 1, 1);
        let (agent, microphone, subtracted, couplings) = Default::default();
        Self {
            processor,
            blocks: [(); 2].map(|()| Block::new(1, 1)),
            agent,
            microphone,
            subtracted,
            couplings,
            likeness: None,
            hangover: 0,
        }
    }
}

impl EchoCanceller {
    /// Takes a chunk of each channel.
    pub fn cancel(&mut self, user: &mut [f32], agent: &[f32]) {
        let frames = user.chunks_exact_mut(FRAME_SAMPLES).zip(agent.chunks_exact(FRAME_SAMPLES));
        let (may_echo, is_user): (Vec<_>, Vec<_>) = frames.map(|(user, agent)| self.hear(user, agent)).unzip();
        for (at, frame) in user.chunks_exact_mut(FRAME_SAMPLES).enumerate() {
            if may_echo[at] && !is_user[at..].iter().take(1 + USER_LEAD).any(|&is_user| is_user) {
                frame.fill(0.0);
            }
        }
    }

    /// Subtracts from one frame. Returns whether it may hold echo, and whether the user is talking.
    fn hear(&mut self, user: &mut [f32], agent: &[f32]) -> (bool, bool) {
        self.agent.add(power(agent));
        let (heard, loudest) = (self.microphone.add(power(user)), self.agent.peak(ECHO_FRAMES));
        let peak = self.microphone.peak(DELAY_FRAMES + 1);
        if self.agent.ago(DELAY_FRAMES) > TELLING {
            self.couplings.add(peak / self.agent.ago(DELAY_FRAMES));
        }
        // The canceller is the dearest part of a call, so it rests while it would hear only silence.
        let may_echo = loudest > AGENT_QUIETEST;
        let (left, likeness) = if may_echo {
            let microphone = user.to_vec();
            (self.subtract(user, agent), self.likeness.get_or_insert_default().hear(agent, [&microphone, user]))
        } else {
            self.likeness = None;
            (heard, [0.0; 2])
        };
        let [heard_is_unlike, subtracted_is_unlike] = [0, 1].map(|at| likeness[at] < USER_LIKENESS[at]);
        let subtracted = self.subtracted.add(power(user));
        let least = self.subtracted.over_noise().max(USER_SHARE_OF_PEAK * peak);
        let over_echo = heard_is_unlike && heard > OVER_ECHO * self.couplings.least() * loudest.max(AGENT_QUIETEST);
        let is_user =
            subtracted_is_unlike && subtracted > least && (over_echo || left > least.max(USER_SHARE * subtracted));
        self.hangover =
            if is_user { USER_HANGOVER.min(self.hangover + USER_EARNS) } else { self.hangover.saturating_sub(1) };
        (may_echo, self.hangover > 0)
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
