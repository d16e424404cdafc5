//! sherpa-onnx's recognisers. The kind of model is told from the names of its files.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, bail};
use sherpa_onnx::{OfflineRecognizer, OfflineRecognizerConfig, OnlineRecognizer, OnlineRecognizerConfig};

use super::{Request, Segment, SpeechModel};
use crate::{audio::SAMPLE_RATE, hub::ModelFiles};

const RATE: i32 = SAMPLE_RATE as i32;
const TOKENS: &str = "tokens.txt";
/// A streaming model holds back its last words until it has heard this much after them.
const LOOK_AHEAD_SAMPLES: usize = SAMPLE_RATE as usize * 2 / 3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    StreamingZipformer,
    Moonshine,
    FirstMoonshine,
    StreamingParaformer,
    SenseVoiceOrParaformer,
}

/// How the names of each kind's networks begin. The first that fits is taken. The joiner is fetched
/// first, so that half a Zipformer cannot pass for a Paraformer.
const LAYOUTS: [(Kind, &[&str]); 5] = [
    (Kind::StreamingZipformer, &["joiner", "encoder", "decoder"]),
    (Kind::Moonshine, &["encoder_model", "decoder_model_merged"]),
    (Kind::FirstMoonshine, &["preprocess", "encode", "uncached_decode", "cached_decode"]),
    (Kind::StreamingParaformer, &["encoder", "decoder"]),
    (Kind::SenseVoiceOrParaformer, &["model"]),
];

/// Where there is a choice of networks, it takes the int8 ones.
fn layout(names: &[String]) -> Option<(Kind, Vec<&str>)> {
    let networks = || names.iter().map(String::as_str).filter(|name| name.ends_with(".onnx") || name.ends_with(".ort"));
    let find = |start: &&str| {
        networks().filter(|name| name.starts_with(start)).min_by_key(|&name| (!name.contains("int8"), name))
    };
    LAYOUTS.iter().find_map(|&(kind, starts)| Some((kind, starts.iter().map(find).collect::<Option<_>>()?)))
}

/// The paths of the tokens, and then of the networks.
fn fetch(files: &ModelFiles) -> Result<(Kind, Vec<String>)> {
    let names = files.list_beside(TOKENS, |names| layout(names).is_some())?;
    let Some((kind, networks)) = layout(&names) else {
        bail!("it holds no Zipformer, Paraformer, SenseVoice or Moonshine")
    };
    let path = |name| Ok(files.get(name)?.to_str().context("its path is not Unicode")?.into());
    Ok((kind, [TOKENS].into_iter().chain(networks).map(path).collect::<Result<_>>()?))
}

pub fn pull(files: &ModelFiles) -> Result<()> {
    fetch(files).map(drop)
}

pub fn load(files: &ModelFiles) -> Result<Arc<dyn SpeechModel>> {
    let (kind, paths) = fetch(files)?;
    let path = |index: usize| Some(paths[index].clone());
    let (mut online, mut offline) = (OnlineRecognizerConfig::default(), OfflineRecognizerConfig::default());
    let (streaming, whole) = (&mut online.model_config, &mut offline.model_config);
    (streaming.tokens, whole.tokens, whole.num_threads) = (path(0), path(0), 1);
    let (transducer, moonshine) = (&mut streaming.transducer, &mut whole.moonshine);
    match kind {
        Kind::StreamingZipformer => [transducer.joiner, transducer.encoder, transducer.decoder] = [1, 2, 3].map(path),
        Kind::StreamingParaformer => [streaming.paraformer.encoder, streaming.paraformer.decoder] = [1, 2].map(path),
        Kind::Moonshine => [moonshine.encoder, moonshine.merged_decoder] = [1, 2].map(path),
        Kind::FirstMoonshine => {
            [moonshine.preprocessor, moonshine.encoder, moonshine.uncached_decoder, moonshine.cached_decoder] =
                [1, 2, 3, 4].map(path);
        }
        // Only SenseVoice has tokens for languages.
        Kind::SenseVoiceOrParaformer if fs::read_to_string(&paths[0])?.contains("<|zh|>") => {
            (whole.sense_voice.model, whole.sense_voice.use_itn) = (path(1), true);
        }
        Kind::SenseVoiceOrParaformer => whole.paraformer.model = path(1),
    }
    let refused = || format!("sherpa-onnx refuses it as {kind:?}");
    Ok(match kind {
        Kind::StreamingZipformer | Kind::StreamingParaformer => {
            online.decoding_method = Some("greedy_search".into());
            Arc::new(OnlineRecognizer::create(&online).with_context(refused)?)
        }
        _ => Arc::new(OfflineRecognizer::create(&offline).with_context(refused)?),
    })
}

impl SpeechModel for OfflineRecognizer {
    fn segment(self: Arc<Self>, _language: &str) -> Result<Segment> {
        Ok(Box::new(move |request| {
            let stream = self.create_stream();
            stream.accept_waveform(RATE, &request.samples);
            self.decode(&stream);
            stream.get_result().map(|result| result.text).unwrap_or_default()
        }))
    }
}

impl SpeechModel for OnlineRecognizer {
    fn segment(self: Arc<Self>, _language: &str) -> Result<Segment> {
        let (mut stream, mut fed) = (self.create_stream(), 0);
        Ok(Box::new(move |Request { samples, paused, .. }| {
            // A long segment may be closed before the place that the stream has reached.
            if samples.len() < fed {
                (stream, fed) = (self.create_stream(), 0);
            }
            stream.accept_waveform(RATE, &samples[std::mem::replace(&mut fed, samples.len())..]);
            if *paused {
                stream.accept_waveform(RATE, &[0.0; LOOK_AHEAD_SAMPLES]);
            }
            while self.is_ready(&stream) {
                self.decode(&stream);
            }
            self.get_result(&stream).map(|result| result.text).unwrap_or_default()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_told_from_its_files() {
        for (names, kind, taken) in [
            (
                "joiner-99.onnx decoder-99.onnx encoder-99.onnx encoder-99.int8.onnx",
                Kind::StreamingZipformer,
                "joiner-99.onnx encoder-99.int8.onnx decoder-99.onnx",
            ),
            ("decoder.onnx encoder.onnx", Kind::StreamingParaformer, "encoder.onnx decoder.onnx"),
            ("model.onnx model.int8.onnx model.py", Kind::SenseVoiceOrParaformer, "model.int8.onnx"),
            (
                "decoder_model_merged.ort encoder_model.ort",
                Kind::Moonshine,
                "encoder_model.ort decoder_model_merged.ort",
            ),
        ] {
            let names: Vec<String> = names.split(' ').map(String::from).collect();
            assert_eq!(layout(&names), Some((kind, taken.split(' ').collect())));
        }
        assert_eq!(layout(&["model.safetensors".into()]), None);
    }
}
