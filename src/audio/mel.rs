//! Whisper's log-mel spectrogram: 25 ms Hann windows every 10 ms, and Slaney's filters.

use std::{f32::consts::TAU, sync::Arc};

use realfft::{RealFftPlanner, RealToComplex};
use rten_simd::SimdUnaryOp;
use rten_vecmath::Ln;

const BIN_HZ: f64 = 40.0;
/// How far below a window's loudest value Whisper still tells levels apart, in powers of ten.
const DYNAMIC_RANGE: f32 = 8.0;

/// A triangle's first FFT bin, and its weights from there.
type Filter = (usize, Vec<f32>);

pub(super) fn hann(length: usize) -> Vec<f32> {
    (0..length).map(|n| 0.5 - 0.5 * (TAU * n as f32 / length as f32).cos()).collect()
}

pub struct Mel {
    fft: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    filters: Vec<Filter>,
}

impl Mel {
    pub const WINDOW: usize = 400;
    pub const HOP: usize = 160;

    pub fn new(bands: usize) -> Self {
        let step = 6.4_f64.ln() / 27.0;
        let edge_hz = |n: usize| {
            let mel = (15.0 + 8_f64.ln() / step) * n as f64 / (bands + 1) as f64;
            if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * ((mel - 15.0) * step).exp() }
        };
        let filter = |band: usize| {
            let [low, peak, high] = [band, band + 1, band + 2].map(edge_hz);
            let bins = (low / BIN_HZ).ceil() as usize..=(high / BIN_HZ) as usize;
            let weight = |hz: f64| ((hz - low) / (peak - low)).min((high - hz) / (high - peak)) * 2.0 / (high - low);
            (*bins.start(), bins.map(|bin| weight(bin as f64 * BIN_HZ) as f32).collect())
        };
        Self {
            fft: RealFftPlanner::new().plan_fft_forward(Self::WINDOW),
            hann: hann(Self::WINDOW),
            filters: (0..bands).map(filter).collect(),
        }
    }

    pub fn bands(&self) -> usize {
        self.filters.len()
    }

    /// The log10 power in each band, for each whole window in `samples`.
    pub fn frames(&self, samples: &[f32]) -> Vec<f32> {
        let (mut input, mut spectrum) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let mut scratch = self.fft.make_scratch_vec();
        let mut frames = Vec::with_capacity(samples.len() / Self::HOP * self.bands());
        for window in samples.windows(Self::WINDOW).step_by(Self::HOP) {
            input.iter_mut().zip(window).zip(&self.hann).for_each(|((input, x), hann)| *input = x * hann);
            self.fft.process_with_scratch(&mut input, &mut spectrum, &mut scratch).expect("the FFT made the buffers");
            frames.extend(self.filters.iter().map(|(first, weights)| {
                weights
                    .iter()
                    .zip(&spectrum[*first..])
                    .map(|(weight, bin)| weight * bin.norm_sqr())
                    .sum::<f32>()
                    .max(1e-10)
            }));
        }
        Ln::default().map_mut(&mut frames);
        frames.iter_mut().for_each(|x| *x *= std::f32::consts::LOG10_E);
        frames
    }

    /// Model input for a recording filled with zeros to `len` samples: centred frames, with a
    /// floor set by the loudest.
    pub fn of_recording(&self, samples: &[f32], len: usize) -> Vec<f32> {
        let half = Self::WINDOW / 2;
        let at = |n: usize| samples.get(n).copied().unwrap_or(0.0);
        let reflected = (1..=half).rev().chain(0..len).chain((len - 1 - half..len - 1).rev());
        let mut frames = self.frames(&reflected.map(at).collect::<Vec<_>>());
        frames.truncate(len / Self::HOP * self.bands());
        let floor = frames.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
        scale_log_mel(frames, floor)
    }
}

/// Raises log10 powers to `floor`, and brings them to about the range of ±1.
pub fn scale_log_mel(mut frames: Vec<f32>, floor: f32) -> Vec<f32> {
    frames.iter_mut().for_each(|x| *x = (x.max(floor) + 4.0) / 4.0);
    frames
}
