//! Recordings in WAV, FLAC, MP3 or Ogg (Vorbis or Opus), read a packet at a time.

use std::{fs::File, io::ErrorKind, path::Path};

use anyhow::{Context, Result, bail, ensure};
use symphonia::core::{
    codecs::audio::{AudioDecoder, well_known::CODEC_ID_OPUS},
    errors::Error,
    formats::{FormatReader, TrackType, probe::Hint, well_known::FORMAT_ID_OGG},
    io::{MediaSource, MediaSourceStream},
    packet::Packet,
};

use super::{CALL_RATES, Chunker, SAMPLE_RATE};

/// How much shorter than its header says a file may be. Lossy formats count their padding loosely.
const SLACK_S: f64 = 0.1;
/// The longest Opus packet, of 120 ms.
const MAX_OPUS_SAMPLES: usize = 5760;

/// The mean of the user's channels, and then any agent's channel. `count` channels take turns in the samples.
fn mix(samples: &[f32], count: usize, agent: Option<usize>) -> Result<Vec<Vec<f32>>> {
    let frames = samples.chunks_exact(count);
    let Some(agent) = agent else {
        return Ok(vec![frames.map(|frame| frame.iter().sum::<f32>() / count as f32).collect()]);
    };
    ensure!(count > 1, "the file has one channel, so the agent cannot have its own");
    ensure!(agent < count, "the file has no channel {agent}: its {count} are counted from 0");
    let user = |frame: &[f32]| frame[..agent].iter().chain(&frame[agent + 1..]).sum::<f32>() / (count - 1) as f32;
    Ok(vec![frames.clone().map(user).collect(), frames.map(|frame| frame[agent]).collect()])
}

enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    /// Symphonia reads Opus packets but cannot decode them.
    Opus(Box<ropus::Decoder>, usize),
}

impl Decoder {
    /// The packet's samples, and how many channels take turns in them.
    fn decode(&mut self, packet: &Packet) -> Result<(Vec<f32>, usize)> {
        let mut samples = Vec::new();
        match self {
            Self::Symphonia(decoder) => {
                let decoded = decoder.decode(packet)?;
                decoded.copy_to_vec_interleaved(&mut samples);
                Ok((samples, decoded.num_planes()))
            }
            Self::Opus(decoder, channels) => {
                samples.resize(*channels * MAX_OPUS_SAMPLES, 0.0);
                let decoded = decoder.decode_float(&packet.data, &mut samples, ropus::DecodeMode::Normal)?;
                samples.truncate(*channels * decoded.saturating_sub(packet.trim_end.get() as usize));
                Ok((samples.split_off(samples.len().min(*channels * packet.trim_start.get() as usize)), *channels))
            }
        }
    }
}

/// One side of a call or both, at a rate that a call may declare.
pub struct AudioFile {
    format: Box<dyn FormatReader>,
    decoder: Decoder,
    agent_channel: Option<usize>,
    track: u32,
    stored_rate: u32,
    promised_frames: Option<u64>,
    read_frames: u64,
    /// For a rate outside [`CALL_RATES`].
    converters: Option<[Chunker; 2]>,
    finished: bool,
}

impl AudioFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "this is a folder, not a recording");
        ensure!(!metadata.is_file() || metadata.len() > 0, "the file is empty");
        Self::from_source(Box::new(file))
    }

    pub fn from_source(source: Box<dyn MediaSource>) -> Result<Self> {
        let source = MediaSourceStream::new(source, Default::default());
        let format = symphonia::default::get_probe()
            .probe(&Hint::new(), source, Default::default(), Default::default())
            .context("not WAV, FLAC, MP3 or Ogg audio, or truncated in its header")?;
        let track = format.default_track(TrackType::Audio).context("the file has no audio track")?;
        let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).context("the codec is unknown")?;
        let rate = codec.sample_rate.filter(|rate| (1_000..=768_000).contains(rate));
        let rate = rate.context("the sample rate is not between 1 and 768 kHz")?;
        let decoder = if codec.codec == CODEC_ID_OPUS {
            let (channels, count) = match codec.channels.as_ref().map(|all| all.count()) {
                Some(1) => (ropus::Channels::Mono, 1),
                Some(2) => (ropus::Channels::Stereo, 2),
                _ => bail!("Opus must be mono or stereo"),
            };
            Decoder::Opus(ropus::Decoder::new(rate, channels)?.into(), count)
        } else {
            Decoder::Symphonia(symphonia::default::get_codecs().make_audio_decoder(codec, &Default::default())?)
        };
        Ok(Self {
            decoder,
            agent_channel: None,
            track: track.id,
            stored_rate: rate,
            promised_frames: track.num_frames,
            read_frames: 0,
            converters: (!CALL_RATES.contains(&rate)).then(|| [rate; 2].map(Chunker::new)),
            finished: false,
            format,
        })
    }

    /// That channel, counting from 0, becomes a second side.
    pub fn with_agent(self, agent_channel: Option<usize>) -> Self {
        Self { agent_channel, ..self }
    }

    pub fn sides(&self) -> usize {
        1 + usize::from(self.agent_channel.is_some())
    }

    pub fn sample_rate(&self) -> u32 {
        if self.converters.is_some() { SAMPLE_RATE } else { self.stored_rate }
    }

    /// All of the user's side, at 16 kHz.
    pub fn into_samples(mut self) -> Result<Vec<f32>> {
        let (mut chunker, mut samples) = (Chunker::new(self.stored_rate), Vec::new());
        while let Some(sides) = self.read_stored()? {
            samples.extend(chunker.convert(&sides[0]));
        }
        samples.extend(chunker.finish());
        Ok(samples)
    }

    /// The next few samples of each side, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Vec<Vec<f32>>>> {
        let (stored, sides) = (self.read_stored()?, self.sides());
        let Some(converters) = &mut self.converters else { return Ok(stored) };
        Ok(match stored {
            Some(stored) => Some(converters.iter_mut().zip(stored).map(|(one, side)| one.convert(&side)).collect()),
            None => Some(Vec::from_iter(converters[..sides].iter_mut().map(Chunker::finish)))
                .filter(|rest| !rest[0].is_empty()),
        })
    }

    fn read_stored(&mut self) -> Result<Option<Vec<Vec<f32>>>> {
        let seconds = |frames: u64| frames as f64 / f64::from(self.stored_rate);
        let read_s = seconds(self.read_frames);
        let damaged = || format!("the file is damaged after {read_s:.2} s");
        while !self.finished {
            match self.format.next_packet() {
                Ok(Some(packet)) if packet.track_id == self.track => {
                    let (samples, count) = self.decoder.decode(&packet).with_context(damaged)?;
                    let sides = mix(&samples, count, self.agent_channel)?;
                    self.read_frames += sides[0].len() as u64;
                    return Ok(Some(sides));
                }
                Ok(Some(_)) => {}
                Ok(None) => self.finished = true,
                Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                    // Ogg marks its last page. The others may be streams that give no length.
                    let marks_its_end = self.format.format_info().format == FORMAT_ID_OGG;
                    ensure!(!marks_its_end, "the file is truncated: it breaks off after {read_s:.2} s");
                    self.finished = true;
                }
                Err(error) => return Err(error).with_context(damaged),
            }
        }
        if let Some(promised_s) = self.promised_frames.map(seconds).filter(|promised_s| read_s < promised_s - SLACK_S) {
            bail!("the file is truncated: it holds {read_s:.2} s of the {promised_s:.2} s that its header gives");
        }
        ensure!(self.read_frames > 0, "the file holds no audio");
        Ok(None)
    }
}
