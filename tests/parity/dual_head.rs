//! The dual-head engine, against X2-Turn's own code and against our trainer.

use std::{
    fs,
    path::{Path, PathBuf},
};

use duplexd::{
    audio::CHUNK_SAMPLES,
    engine::dual_head::{DualHead, Frame, LOOK_AHEAD_SAMPLES},
    nn::{Arithmetic, argmax},
};
use serde_json::Value;

use crate::{ROOT, assert_near, fixtures, lines, sample, samples};

const FRAME_SAMPLES: usize = 1280;
const CLASSES: [&str; 6] = ["idle", "noidle", "speaking", "turn_end", "backchannel", "uncertain"];

fn x2_fixtures() -> PathBuf {
    fixtures("x2turn", "expected-480ms.jsonl")
}

fn assert_all_near(found: [f32; 6], expected: &Value, tolerance: f64, what: &str) {
    assert_eq!(expected.as_array().unwrap().len(), found.len());
    (0..6).for_each(|class| assert_near(found[class], &expected[class], tolerance, what));
}

#[test]
fn the_released_layout_matches_the_authors_code_at_both_delays_in_pieces_of_any_size() {
    let folder = x2_fixtures();
    let summary: Value = serde_json::from_slice(&fs::read(folder.join("summary.json")).unwrap()).unwrap();
    for (delay_ms, seed) in [(480, 1), (320, 2)] {
        let model =
            DualHead::load(folder.join("checkpoint").to_str().unwrap(), Some(delay_ms), Arithmetic::F32).unwrap();
        let mut audio = samples(&folder.join("input.wav"));
        // The reference adds these zeros, and gives no frame for the last of them.
        audio.resize((audio.len().div_ceil(FRAME_SAMPLES) + delay_ms as usize / 80 + 11) * FRAME_SAMPLES, 0.0);
        let (mut stream, mut rng, mut frames) = (model.stream(0), fastrand::Rng::with_seed(seed), Vec::new());
        let mut heard = 0;
        while heard < audio.len() {
            let piece = &audio[heard..audio.len().min(heard + rng.usize(..6000))];
            frames.extend(model.hear(vec![(&mut stream, piece)]).concat());
            heard += piece.len();
            let due = (heard.saturating_sub(LOOK_AHEAD_SAMPLES) / FRAME_SAMPLES).saturating_sub(delay_ms as usize / 80);
            assert_eq!(frames.len(), due, "a frame comes as soon as its audio has");
        }
        let expected = lines(&folder.join(format!("expected-{delay_ms}ms.jsonl")));
        assert_eq!(frames.len(), expected.len());
        for (frame, line) in frames.iter().zip(&expected) {
            let what = format!("{delay_ms} ms, frame {}", line["frame"]);
            assert_eq!(frame.token, line["asr_token"], "{what}");
            assert_eq!(CLASSES[argmax(&frame.turn_logits)], line["turn"], "{what}");
            assert_near(frame.token_logit, &line["asr_logit"], 1e-3, &what);
            assert_all_near(frame.turn_logits, &line["turn_logits"], 1e-3, &what);
            assert_all_near(frame.classes(), &line["turn_probs"], 1e-3, &what);
        }
        let text: Vec<u8> = frames.iter().flat_map(|frame| model.piece(frame.token)).copied().collect();
        assert_eq!(String::from_utf8_lossy(&text).trim(), summary[delay_ms.to_string()]["transcript"]);
    }
}

#[test]
fn the_builtin_model_matches_its_trainer() {
    let model = DualHead::load("builtin", None, Arithmetic::F32).unwrap();
    let frames = model.hear(vec![(&mut model.stream(LOOK_AHEAD_SAMPLES), &sample())]).concat();
    let expected = lines(&Path::new(ROOT).join("tests/fixtures/dual-head.jsonl"));
    assert!(expected.len() > 60 && frames.len() >= expected.len());
    for (at, (frame, line)) in frames.iter().zip(expected).enumerate() {
        assert_eq!(frame.token, line["asr_token"], "frame {at}");
        assert_all_near(frame.classes(), &line["turn_probs"], 2e-3, &format!("frame {at}"));
    }
}

#[test]
fn a_call_in_a_batch_equals_the_call_alone() {
    let (model, audio) = (DualHead::load("builtin", None, Arithmetic::INT8).unwrap(), sample());
    let sizes = [CHUNK_SAMPLES, 700, 3001];
    let (mut streams, mut together) = (sizes.map(|_| model.stream(0)), sizes.map(|_| Vec::<Frame>::new()));
    for round in 0..25 {
        let pieces = sizes.map(|size| &audio[round * size..][..size]);
        let frames = model.hear(streams.iter_mut().zip(pieces).collect());
        together.iter_mut().zip(frames).for_each(|(all, new)| all.extend(new));
    }
    for (size, found) in sizes.into_iter().zip(together) {
        assert!(!found.is_empty());
        let mut stream = model.stream(0);
        let alone = audio.chunks(size).take(25).flat_map(|piece| model.hear(vec![(&mut stream, piece)]).concat());
        assert!(alone.eq(found), "in pieces of {size}");
    }
}
