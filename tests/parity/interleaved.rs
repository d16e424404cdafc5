//! The interleaved engine, against SoulX-Duplug's own code and against our trainer.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use duplexd::{
    asr::{Cleaning, join_words},
    audio::CHUNK_SAMPLES,
    engine::{
        Step,
        interleaved::{Interleaved, InterleavedSession, Profile, Trace, Verdicts},
    },
    nn::{Arithmetic, argmax},
    proto::{Asr, ExpectedAnswer},
};
use serde_json::{Value, json};

use crate::{ROOT, assert_near, fixtures, lines, sample, samples};

fn soulx_fixtures() -> PathBuf {
    fixtures("soulx", "expected-rollback.jsonl")
}

fn trace(model: &Interleaved, session: &mut InterleavedSession, step: Step) -> Trace {
    model.trace(vec![(session, step)]).unwrap().remove(0)
}

/// The released layout, set up as the fixtures were made.
fn reference_model() -> Interleaved {
    let folder = soulx_fixtures().join("checkpoint");
    let mut model = Interleaved::load(folder.to_str().unwrap(), Arithmetic::F32).unwrap();
    model.rules.verdicts = Verdicts::Once(Profile::Service);
    model.rules.cleaning = Cleaning::Authors;
    model.rules.hypothesis_window = Some(20);
    model.rules.lead_in_noise = 0.0;
    model
}

/// Each expected line with what the engine did, given the fixture's hypotheses.
fn replay(model: &Arc<Interleaved>, asr: Asr) -> Vec<(Value, Trace)> {
    let (audio, expected) =
        (samples(&soulx_fixtures().join("input.wav")), lines(&soulx_fixtures().join("expected-rollback.jsonl")));
    assert!(!expected.is_empty() && expected.len() <= audio.len() / CHUNK_SAMPLES);
    let mut session = InterleavedSession::new(model.clone(), asr, "en");
    let step = |(line, audio): (Value, _)| {
        let hypothesis = line["asr"]["hypothesis"].as_str().filter(|_| asr == Asr::Client);
        let trace = trace(model, &mut session, Step { audio, hypothesis, listening: true, ..Step::default() });
        if line["reset"] == true {
            session = InterleavedSession::new(model.clone(), asr, "en");
        }
        (line, trace)
    };
    expected.into_iter().zip(audio.chunks_exact(CHUNK_SAMPLES)).map(step).collect()
}

#[test]
fn the_released_layout_matches_the_authors_code() {
    let model = Arc::new(reference_model());
    let id = |token: &str| model.vocabulary().id(token).unwrap();
    for (line, trace) in replay(&model, Asr::Client) {
        let chunk = format!("chunk {}", line["chunk"]);
        let found = json!({
            "audio_tokens": trace.codes,
            "asr_called": trace.read_text,
            "delta_text": join_words(&trace.delta.words),
            "text_tokens": trace.text_tokens,
            "correction": !trace.delta.revised.is_empty(),
            "corrected_text": trace.delta.revised.first().map(|words| join_words(words)),
            "context_len": trace.context_tokens,
        });
        for (field, value) in found.as_object().unwrap() {
            assert_eq!(value, &line[field], "{chunk}: {field}");
        }
        for (pass, logits) in [("check", &trace.check), ("predict", &trace.logits)] {
            assert_eq!(argmax(logits), line[pass]["argmax"], "{chunk}: {pass}");
            assert_near(logits[argmax(logits)], &line[pass]["argmax_logit"], 1e-3, &format!("{chunk}: {pass}"));
            for (name, expected) in line[pass]["logits"].as_object().unwrap() {
                let token = if name == "end_of_sentence" { format!("<|{name}|>") } else { format!("<|user_{name}|>") };
                assert_near(logits[id(&token) as usize], expected, 1e-3, &format!("{chunk}: {pass} {name}"));
            }
        }
        assert_eq!(trace.state, id(line["state"].as_str().unwrap()), "{chunk}: state");
    }
}

#[test]
fn a_call_in_a_batch_equals_the_call_alone() {
    let audio = samples(&soulx_fixtures().join("input.wav"));
    let released = soulx_fixtures().join("checkpoint");
    for name in [released.to_str().unwrap(), "builtin"] {
        let model = Arc::new(Interleaved::load(name, Arithmetic::INT8).unwrap());
        let open =
            || [Asr::Client, Asr::None, Asr::Client].map(|asr| InterleavedSession::new(model.clone(), asr, "en"));
        let (mut together, mut alone) = (open(), open());
        for (at, window) in audio.windows(3 * CHUNK_SAMPLES).step_by(CHUNK_SAMPLES).enumerate() {
            let said = ["to be or not ".repeat(at / 3), String::new(), ["one two", "one too", "won"][at % 3].into()];
            let steps = || {
                window.chunks(CHUNK_SAMPLES).zip(&said).map(|(audio, said)| Step {
                    audio,
                    hypothesis: Some(said.as_str()).filter(|said| !said.is_empty()),
                    listening: true,
                    ..Step::default()
                })
            };
            let batch = model.trace(together.iter_mut().zip(steps()).collect()).unwrap();
            for (found, (session, step)) in batch.into_iter().zip(alone.iter_mut().zip(steps())) {
                assert_eq!(found.logits, trace(&model, session, step).logits, "{name}, chunk {at}");
            }
        }
    }
}

#[test]
fn the_offline_profile_also_reads_text_after_speech() {
    let mut model = reference_model();
    model.rules.verdicts = Verdicts::Once(Profile::Offline);
    let (nonidle, traces) = (model.vocabulary().nonidle, replay(&Arc::new(model), Asr::Client));
    let mut extra_reads = 0;
    for pair in traces.windows(2) {
        let [(line, before), (_, trace)] = pair else { unreachable!() };
        let after_speech = before.state == nonidle && line["reset"] == false;
        assert_eq!(trace.read_text, trace.observation.wants_text || after_speech);
        extra_reads += usize::from(after_speech && !trace.observation.wants_text);
    }
    assert!(extra_reads > 0);
}

#[test]
fn with_no_asr_the_released_model_writes_its_own_text() {
    let traces = replay(&Arc::new(reference_model()), Asr::None);
    let (line, first) = traces.iter().find(|(_, trace)| !trace.text_tokens.is_empty()).unwrap();
    assert_eq!(first.text_tokens[0], line["check"]["argmax"]);
    assert!(traces.iter().all(|(_, trace)| trace.text_tokens.is_empty() != trace.observation.wants_text));
}

/// The built-in model's scores for the trainer's script, with hypotheses passed through `garble`.
fn builtin_scores(arithmetic: Arithmetic, garble: impl Fn(&str) -> String) -> Vec<(Value, [f32; 6])> {
    let model = Arc::new(Interleaved::load("builtin", arithmetic).unwrap());
    let mut session = InterleavedSession::new(model.clone(), Asr::Client, "en");
    let (audio, mut said) = (sample().repeat(2), String::new());
    let step = |(line, audio): (Value, _)| {
        said = format!("{said} {}", line["words"].as_str().unwrap());
        let step = Step {
            audio,
            hypothesis: Some(&garble(&said)),
            agent_speaking: line["agent_speaking"] == true,
            expected_answer: if line["expect_digits"] == true { ExpectedAnswer::Digits } else { ExpectedAnswer::Any },
            listening: true,
            ..Step::default()
        };
        let s = trace(&model, &mut session, step).observation.scores;
        (line, [s.idle, s.nonidle, s.incomplete, s.complete, s.backchannel, s.voice])
    };
    let expected = lines(&Path::new(ROOT).join("tests/fixtures/builtin.jsonl"));
    expected.into_iter().zip(audio.chunks_exact(CHUNK_SAMPLES)).map(step).collect()
}

fn assert_scores(chunk: usize, (line, found): &(Value, [f32; 6]), tolerance: f64) {
    for (found, expected) in found.iter().zip(line["states"].as_array().unwrap().iter().chain([&line["voice"]])) {
        assert_near(*found, expected, tolerance, &format!("chunk {chunk}"));
    }
}

#[test]
fn the_builtin_model_matches_its_trainer() {
    for (arithmetic, tolerance) in [(Arithmetic::F32, 1e-3), (Arithmetic::INT8, 0.15)] {
        let scores = builtin_scores(arithmetic, str::to_owned);
        assert!(scores.len() > 80, "the context is rebuilt at least once");
        scores.iter().enumerate().for_each(|(chunk, scores)| assert_scores(chunk, scores, tolerance));
    }
}

#[test]
fn a_revised_word_leaves_no_trace() {
    let misheard = |said: &str| if said.contains("people") { said.into() } else { said.replace("book", "unbuckle") };
    let (right, revised) = (builtin_scores(Arithmetic::F32, str::to_owned), builtin_scores(Arithmetic::F32, misheard));
    let corrected = right.iter().position(|(line, _)| line["words"].as_str().unwrap().contains("people")).unwrap();
    assert_ne!(right[corrected - 1].1, revised[corrected - 1].1);
    revised.iter().enumerate().skip(corrected).for_each(|(chunk, scores)| assert_scores(chunk, scores, 1e-3));
}
