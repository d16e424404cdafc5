//! Audio in pieces of any size through the network, for several calls at once.

use super::{CLASSES, DualHead, LOOK_AHEAD_SAMPLES};
use crate::{
    audio::{Mel, scale_log_mel},
    nn::{Matrix, Transformer, TransformerCache, argmax, softmax},
    stages::Stage,
};

const PAD: usize = 32;
const FRAME_SAMPLES: usize = 1280;
/// The encoder's 20 ms frames that the adapter joins.
pub(super) const JOINED: usize = 4;
/// A frame's own, the mel window's overhang, and the three earlier mel frames that the convolutions read.
const WINDOW_SAMPLES: usize = FRAME_SAMPLES + Mel::WINDOW - Mel::HOP + 3 * Mel::HOP;

/// What both heads gave at one position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub token: usize,
    /// In int8 it is off by a constant.
    pub token_logit: f32,
    pub turn_logits: [f32; CLASSES],
}

impl Frame {
    pub fn classes(&self) -> [f32; CLASSES] {
        let mut classes = self.turn_logits;
        softmax(&mut classes);
        classes
    }
}

#[derive(Clone)]
pub struct Stream {
    /// From the start of the next frame's window.
    samples: Vec<f32>,
    encoder: TransformerCache,
    decoder: TransformerCache,
    token: usize,
    /// The positions still to be read before the heads count.
    prompt_left: usize,
}

impl Stream {
    pub(super) fn new(encoder: &Transformer, decoder: &Transformer, prompt_left: usize) -> Self {
        let samples = vec![0.0; WINDOW_SAMPLES - LOOK_AHEAD_SAMPLES];
        Self { samples, encoder: encoder.cache(), decoder: decoder.cache(), token: PAD, prompt_left }
    }
}

impl DualHead {
    /// Reads `first_token` and padding over this many frames of zeros, which are the same for every call.
    pub(super) fn prime(&mut self, first_token: usize, frames: usize) {
        let mut stream = self.primed.clone();
        let mel = self.spectrogram(&[&vec![0.0; frames * FRAME_SAMPLES + Mel::WINDOW - Mel::HOP]]);
        let stem = self.stem.forward(&mel, 1, [(2, 0), (1, 0)]);
        let mut x = self.adapt(self.encoder.forward(stem, &mut [(&mut stream.encoder, JOINED * frames)]));
        x += &self.embed((0..frames).map(|at| if at == 0 { first_token } else { PAD }));
        self.decoder.forward(x, &mut [(&mut stream.decoder, frames)]);
        self.primed = stream;
    }

    /// A stream whose audio comes after `lead` more zeros than the reference gives it.
    pub fn stream(&self, lead: usize) -> Stream {
        let mut stream = self.primed.clone();
        stream.samples.extend(vec![0.0; lead]);
        stream
    }

    /// The frames that these samples complete, for each stream.
    pub fn hear(&self, mut calls: Vec<(&mut Stream, &[f32])>) -> Vec<Vec<Frame>> {
        let audio = self.encode(&mut calls);
        let mut frames = vec![Vec::new(); calls.len()];
        for round in 0..audio.iter().map(Matrix::height).max().unwrap_or(0) {
            let all = calls.iter_mut().zip(&audio).zip(&mut frames);
            let mut due: Vec<_> = all.filter(|((_, audio), _)| round < audio.height()).collect();
            let mut x = self.embed(due.iter().map(|(((stream, _), _), _)| stream.token));
            x += &Matrix::from_rows(x.width(), due.iter().map(|((_, audio), _)| audio.row(round)));
            let mut caches: Vec<_> = due.iter_mut().map(|(((stream, _), _), _)| (&mut stream.decoder, 1)).collect();
            let hidden = Stage::Decoder.time(|| self.decoder.forward(x, &mut caches));
            let (tokens, turns) =
                Stage::Head.time(|| (self.embeddings.score(&hidden), self.turn_head.forward(&hidden)));
            for ((((stream, _), _), frames), (logits, turn)) in due.into_iter().zip(tokens.rows().zip(turns.rows())) {
                if stream.prompt_left > 0 {
                    stream.prompt_left -= 1;
                    continue;
                }
                stream.token = argmax(logits);
                let turn_logits = turn.try_into().expect("the head has a row for each class");
                frames.push(Frame { token: stream.token, token_logit: logits[stream.token], turn_logits });
            }
        }
        frames
    }

    /// Each call's new audio embeddings.
    fn encode(&self, calls: &mut [(&mut Stream, &[f32])]) -> Vec<Matrix> {
        let (mut windows, mut caches, mut counts) = (Vec::new(), Vec::new(), Vec::new());
        for (Stream { samples, encoder, .. }, audio) in calls.iter_mut() {
            samples.extend_from_slice(audio);
            let before = windows.len();
            windows.extend(samples.windows(WINDOW_SAMPLES).step_by(FRAME_SAMPLES).map(<[f32]>::to_vec));
            let count = *counts.push_mut(windows.len() - before);
            samples.drain(..count * FRAME_SAMPLES);
            caches.push((encoder, JOINED * count));
        }
        if windows.is_empty() {
            return Vec::new();
        }
        let encoded = Stage::Encoder.time(|| {
            let mel = self.spectrogram(&windows.iter().map(Vec::as_slice).collect::<Vec<_>>());
            self.encoder.forward(self.stem.forward(&mel, windows.len(), [(0, 0); 2]), &mut caches)
        });
        let embeddings = Stage::Projector.time(|| self.adapt(encoded));
        let mut rows = embeddings.rows();
        counts.into_iter().map(|count| Matrix::from_rows(embeddings.width(), rows.by_ref().take(count))).collect()
    }

    fn spectrogram(&self, windows: &[&[f32]]) -> Matrix {
        let frames = windows.iter().flat_map(|samples| self.mel.frames(samples)).collect();
        Matrix::new(self.mel.bands(), scale_log_mel(frames, self.mel_floor))
    }

    fn adapt(&self, encoded: Matrix) -> Matrix {
        let [first, second] = &self.adapter;
        second.forward(&first.forward_gelu(&Matrix::new(JOINED * encoded.width(), encoded.values().to_vec())))
    }

    fn embed(&self, tokens: impl Iterator<Item = usize>) -> Matrix {
        Matrix::new(self.decoder.width(), tokens.flat_map(|token| self.embeddings.row(token)).collect())
    }
}
