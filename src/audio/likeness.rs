//! How much a signal resembles the agent's, at whichever delay fits best.
//!
//! It compares the fine structure of spectra, which is mostly a voice's harmonics. That survives a room and a
//! loudspeaker, and unlike a canceller's filter, it takes no time to learn.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use realfft::{RealFftPlanner, RealToComplex};

use super::{levels::FRAME_SAMPLES, mel::hann};

const HOP: usize = FRAME_SAMPLES / 2;
/// Half a second of hops.
const DELAYS: usize = 32;
/// From 125 Hz to 4 kHz. Their count is a multiple of 16.
const BINS: Range<usize> = 4..132;
/// A bin stands out from this many on each side.
const NEIGHBOURS: usize = 12;
/// What is left of the past after each hop.
const KEPT: f32 = 0.9;

/// It keeps a sum for each of 16 lanes, so that the compiler can use vectors.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let pairs = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    pairs.fold([0.0; 16], |sums, (a, b)| std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane])).iter().sum()
}

#[derive(Default)]
struct Signal {
    /// The hop before the next.
    earlier: Vec<f32>,
    energy: f32,
}

impl Signal {
    /// How far each bin stands out, in the window that ends with this hop.
    fn detail(&mut self, hop: &[f32], fft: &dyn RealToComplex<f32>, hann: &[f32]) -> Vec<f32> {
        let mut window = std::mem::replace(&mut self.earlier, hop.into());
        window.resize(HOP, 0.0);
        window.extend(hop);
        window.iter_mut().zip(hann).for_each(|(x, hann)| *x *= hann);
        let mut spectrum = fft.make_output_vec();
        fft.process(&mut window, &mut spectrum).expect("the window is a frame long");
        let mut sums = vec![0.0];
        for bin in &spectrum[..BINS.end + NEIGHBOURS] {
            sums.push(sums[sums.len() - 1] + bin.norm_sqr().sqrt());
        }
        let mean = |bins: Range<usize>| (sums[bins.end] - sums[bins.start]) / bins.len() as f32;
        let stands_out = |bin: usize| mean(bin..bin + 1) - mean(bin.saturating_sub(NEIGHBOURS)..bin + NEIGHBOURS + 1);
        let detail: Vec<f32> = BINS.map(stands_out).collect();
        self.energy = KEPT * self.energy + dot(&detail, &detail);
        detail
    }
}

/// Of two signals to the same agent.
pub struct Likeness {
    fft: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    agent: Signal,
    /// The agent's detail and energy at each delay.
    past: VecDeque<(Vec<f32>, f32)>,
    /// Each with its product with the agent at each delay.
    heard: [(Signal, [f32; DELAYS]); 2],
}

impl Default for Likeness {
    fn default() -> Self {
        Self {
            fft: RealFftPlanner::new().plan_fft_forward(FRAME_SAMPLES),
            hann: hann(FRAME_SAMPLES),
            agent: Signal::default(),
            past: VecDeque::new(),
            heard: Default::default(),
        }
    }
}

impl Likeness {
    /// Takes a frame of each. Returns the two correlations, which are near 0 for another voice and 1 for a copy.
    pub fn hear(&mut self, agent: &[f32], heard: [&[f32]; 2]) -> [f32; 2] {
        for hop in [0..HOP, HOP..FRAME_SAMPLES] {
            let detail = self.agent.detail(&agent[hop.clone()], &*self.fft, &self.hann);
            self.past.truncate(DELAYS - 1);
            self.past.push_front((detail, self.agent.energy));
            for ((signal, products), frame) in self.heard.iter_mut().zip(heard) {
                let detail = signal.detail(&frame[hop.clone()], &*self.fft, &self.hann);
                for (product, (agent, _)) in products.iter_mut().zip(&self.past) {
                    *product = KEPT * *product + dot(&detail, agent);
                }
            }
        }
        self.heard.each_ref().map(|(signal, products)| {
            let correlation =
                |(product, (_, energy)): (&f32, &(_, f32))| product / (signal.energy * energy + 1e-12).sqrt();
            products.iter().zip(&self.past).map(correlation).fold(0.0, f32::max)
        })
    }
}
