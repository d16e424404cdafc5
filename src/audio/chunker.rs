use std::collections::VecDeque;

use rubato::{
    Async, Fft, FixedAsync, FixedSync, Resampler, SincInterpolationParameters, WindowFunction,
    audioadapter_buffers::direct::InterleavedSlice,
};

use super::{CHUNK_SAMPLES, SAMPLE_RATE};

/// Cuts audio at any rate into chunks at 16 kHz, and keeps the audio clock.
///
/// Resampling delays the sound by a few milliseconds and never waits for later input, so at the
/// usual rates a chunk is ready exactly when its 160 ms have arrived.
pub struct Chunker {
    rate: u32,
    resampler: Option<Box<dyn Resampler<f32>>>,
    waiting: VecDeque<f32>,
    consumed: u64,
}

impl Chunker {
    /// `rate` must not be zero.
    pub fn new(rate: u32) -> Self {
        let resampler = (rate != SAMPLE_RATE).then(|| -> Box<dyn Resampler<f32>> {
            let (from, to) = (rate as usize, SAMPLE_RATE as usize);
            // The FFT is much the cheaper, but needs a whole number of samples in a chunk.
            if (from * CHUNK_SAMPLES).is_multiple_of(to) {
                let fft = Fft::new_custom(from, to, CHUNK_SAMPLES, 16, 1, WindowFunction::Blackman2, FixedSync::Output);
                Box::new(fft.expect("the rate is positive"))
            } else {
                let filter = SincInterpolationParameters::new(256, WindowFunction::Blackman2);
                let sinc = Async::new_sinc(to as f64 / from as f64, 1.0, &filter, CHUNK_SAMPLES, 1, FixedAsync::Output);
                Box::new(sinc.expect("the rate is positive"))
            }
        });
        Self { rate, resampler, waiting: VecDeque::new(), consumed: 0 }
    }

    pub fn push(&mut self, samples: &[f32]) {
        self.waiting.extend(samples);
    }

    fn needed(&self) -> usize {
        self.resampler.as_ref().map_or(CHUNK_SAMPLES, |resampler| resampler.input_frames_next())
    }

    pub fn has_chunk(&self) -> bool {
        self.waiting.len() >= self.needed()
    }

    pub fn next_chunk(&mut self) -> Option<Vec<f32>> {
        let needed = self.needed();
        let input: Vec<f32> = self.has_chunk().then(|| self.waiting.drain(..needed).collect())?;
        self.consumed += needed as u64;
        let Some(resampler) = &mut self.resampler else { return Some(input) };
        let input = InterleavedSlice::new(&input, 1, needed).expect("the input is mono");
        Some(resampler.process(&input, None).expect("the input is as long as was asked").take_data())
    }

    /// Takes these samples, and returns all the chunks that are then complete.
    pub fn convert(&mut self, samples: &[f32]) -> Vec<f32> {
        self.push(samples);
        std::iter::from_fn(|| self.next_chunk()).flatten().collect()
    }

    /// Ends the input, and returns what is left of it after the last whole chunk.
    pub fn finish(&mut self) -> Vec<f32> {
        let (left, consumed) = (self.waiting.len(), self.consumed);
        self.waiting.resize(self.needed(), 0.0);
        let mut chunk = self.next_chunk().expect("it was just filled");
        chunk.truncate(left * SAMPLE_RATE as usize / self.rate as usize);
        self.consumed = consumed + left as u64;
        chunk
    }

    /// How much input the chunks so far have used.
    pub fn consumed_ms(&self) -> u64 {
        (self.consumed * 1000).div_ceil(self.rate.into())
    }

    pub fn received_ms(&self) -> u64 {
        ((self.consumed + self.waiting.len() as u64) * 1000).div_ceil(self.rate.into())
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use super::*;

    fn third_chunk(rate: u32, hertz: f32) -> (f32, u64) {
        let mut chunker = Chunker::new(rate);
        chunker.push(&(0..rate).map(|n| (TAU * hertz * n as f32 / rate as f32).sin()).collect::<Vec<_>>());
        let chunk = std::iter::from_fn(|| chunker.next_chunk()).nth(2).unwrap();
        ((chunk.iter().map(|x| x * x).sum::<f32>() * 2.0 / CHUNK_SAMPLES as f32).sqrt(), chunker.consumed_ms())
    }

    #[test]
    fn keeps_the_speech_band_and_the_clock_at_any_rate() {
        for rate in [8_000, 11_025, 16_000, 22_050, 44_100, 48_000, 96_000] {
            let (gain, consumed_ms) = third_chunk(rate, 3_200.0);
            assert!((gain - 1.0).abs() < 0.05, "gain {gain} at {rate} Hz");
            assert_eq!(consumed_ms, 480, "at {rate} Hz");
        }
        let (gain, consumed_ms) = third_chunk(12_347, 3_200.0);
        assert!((gain - 1.0).abs() < 0.05 && consumed_ms.abs_diff(480) < 20, "{gain}, {consumed_ms}");
    }

    #[test]
    fn what_is_too_high_to_keep_does_not_fold_back() {
        assert!(third_chunk(48_000, 10_000.0).0 < 1e-3);
    }
}
