use audio_codec_algorithms::{decode_alaw, decode_ulaw};

use crate::proto::Encoding;

/// Samples may overshoot full scale, but past this they are not float32 audio at all.
const MAX_MAGNITUDE: f32 = 16.0;

#[derive(Debug, thiserror::Error)]
#[error("audio sample {index} is {value}, but float32 samples must be finite with full scale at 1")]
pub struct BadSample {
    index: u64,
    value: f32,
}

pub fn encode_pcm16(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|x| ((x * 32768.0) as i16).to_le_bytes()).collect()
}

/// Turns a stream of bytes into samples, wherever the packets happen to break.
pub struct PacketDecoder {
    sample_bytes: usize,
    channels: usize,
    decode: fn(&[u8]) -> f32,
    unread: Vec<u8>,
    decoded: u64,
}

impl PacketDecoder {
    /// `None` if the encoding is unspecified.
    pub fn new(encoding: Encoding, channels: usize) -> Option<Self> {
        let (sample_bytes, decode): (_, fn(&[u8]) -> f32) = match encoding {
            Encoding::Unspecified => return None,
            Encoding::Pcm16 => (2, |b| f32::from(i16::from_le_bytes([b[0], b[1]])) / 32768.0),
            Encoding::Float32 => (4, |b| f32::from_le_bytes([b[0], b[1], b[2], b[3]])),
            Encoding::Mulaw => (1, |b| f32::from(decode_ulaw(b[0])) / 32768.0),
            Encoding::Alaw => (1, |b| f32::from(decode_alaw(b[0])) / 32768.0),
        };
        Some(Self { sample_bytes, channels, decode, unread: Vec::new(), decoded: 0 })
    }

    /// A sample of each channel for each moment that is complete.
    pub fn decode(&mut self, packet: &[u8]) -> Result<Vec<f32>, BadSample> {
        self.unread.extend_from_slice(packet);
        let whole = self.unread.len() - self.unread.len() % (self.channels * self.sample_bytes);
        let samples: Vec<f32> = self.unread[..whole].chunks_exact(self.sample_bytes).map(self.decode).collect();
        self.unread.drain(..whole);
        if let Some(at) = samples.iter().position(|x| x.is_nan() || x.abs() > MAX_MAGNITUDE) {
            return Err(BadSample { index: self.decoded + at as u64, value: samples[at] });
        }
        self.decoded += samples.len() as u64;
        Ok(samples)
    }
}
