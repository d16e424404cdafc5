//! Remote engines, and what becomes of their calls when they fail.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use duplexd::{
    engine::dual_head::DualHead,
    nn::Arithmetic,
    proto::{call_request::Input, *},
};
use futures_util::{SinkExt, StreamExt, future::join_all};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{interval, sleep},
};
use tonic::Code;

use crate::harness::*;

const X2: &str = "tests/fixtures/x2turn/checkpoint";

/// A server whose calls go to this URL.
async fn before(url: &str, arguments: &[&str]) -> Server {
    let engines = format!("--engines={{pool={{url='{url}'}}}}");
    Server::start(&[&["--engine=pool", "--stall-ms=600000", &engines], arguments].concat()).await
}

#[tokio::test]
async fn another_duplexd_decides_as_it_would_at_home() {
    let pool = Server::without_asr().await;
    let server = before(&pool.grpc, &["--asr=client"]).await;
    let mut inputs = packets(&pcm(SAMPLE), 1000);
    inputs.insert(100, Input::Context(Context { force_end: true, agent_speaking: Some(true), ..Context::default() }));
    inputs.insert(70, text("a table for", true));
    let [at_home, relayed] =
        [&pool, &server].map(async |server| server.call(config("a", Asr::Client), inputs.clone()).await);
    let (at_home, relayed) = (at_home.await, relayed.await);
    assert_eq!(events(&relayed, EventKind::TurnEnded)[0].reason(), EndReason::Forced);
    assert!(relayed.iter().all(|decision| decision.engine == "pool"));
    assert_eq!(without("engine", lines_of(&relayed)), without("engine", lines_of(&at_home)));
}

#[tokio::test]
async fn after_a_switch_to_another_duplexd_the_last_turns_unfinished_words_are_not_repeated() {
    let pool = Server::without_asr().await;
    let server = before(&pool.grpc, &["--asr=client", "--admin-token=root", "--split=pool=1,projection=0"]).await;
    let (audio, end) = (&pcm(SAMPLE)[..12 * CHUNK_BYTES], Context { force_end: true, ..Context::default() });
    let mut call = server.open(CallConfig { engine: "projection".into(), ..config("a", Asr::Client) }).await;
    let mut turns = Vec::new();
    for result in [text("Good morning", false), text("Good morning. A table", true), text("For six.", true)] {
        call.play(audio).await;
        server.route(&["--switch-to=pool", "--call=a"]);
        call.send([result, Input::Context(end)]);
        let ended = call.until(EventKind::TurnEnded).await;
        turns.push(format!("{}: {}", ended.engine, ended.events[0].transcript()));
    }
    assert_eq!(turns, ["projection: Good morning", "pool: A table", "pool: For six."]);
}

#[tokio::test]
async fn the_builtin_engine_takes_over_in_mid_turn_with_all_its_words() {
    for (signal, asr) in [("KILL", Asr::Client), ("STOP", Asr::Client), ("KILL", Asr::Unspecified)] {
        let pool = Server::start(&["--engine=projection"]).await;
        let (server, audio) =
            (before(&pool.grpc, &["--engine-timeout-ms=3000", "--turn-timeout-ms=5000"]).await, pcm(SAMPLE));
        let mut call = server.open(live("a", asr)).await;
        let say = |call: &Call, words| call.send((asr == Asr::Client).then(|| text(words, true)));
        let mut decisions = call.play(&audio[..10 * CHUNK_BYTES]).await;
        say(&call, "I would like to reserve");
        decisions.extend(call.play(&audio[10 * CHUNK_BYTES..12 * CHUNK_BYTES]).await);
        pool.signal(signal);
        say(&call, "a table for");
        for chunk in audio[12 * CHUNK_BYTES..].chunks_exact(CHUNK_BYTES) {
            decisions.extend(call.play(chunk).await);
            // A live call's turn waits for Whisper only so many chunks.
            sleep(Duration::from_millis(if asr == Asr::Client { 0 } else { 160 })).await;
        }
        let (rest, error) = call.finish().await;
        decisions.extend(rest);
        assert!(error.is_none(), "{error:?}");
        assert_whole(&decisions);
        assert!(decisions[..12].iter().all(|decision| decision.engine == "pool" && !decision.fallback));
        assert!(decisions[12..].iter().all(|decision| decision.engine == "builtin" && decision.fallback));
        assert_eq!(decisions[12].state(), State::Nonidle);
        let said = events(&decisions, EventKind::TurnEnded)[0].transcript();
        assert!(said.contains("would like to reserve a table"), "{signal}, {asr:?}: {said}");
        assert_eq!(server.metric(r#"duplexd_engine_fallbacks_total{engine="pool"}"#).await, 1.0);
    }
}

#[tokio::test]
async fn with_the_pool_down_a_live_call_falls_back_and_a_recorded_one_fails() {
    let pool = Server::without_asr().await;
    let server = before(&pool.grpc, &["--asr=none"]).await;
    let expected = pool.call(config("a", Asr::None), packets(&pcm(SAMPLE), 640)).await;
    pool.stop();
    let found = server.call(live("a", Asr::None), packets(&pcm(SAMPLE), 640)).await;
    let as_fallback = |decision| Decision { engine: "builtin".into(), fallback: true, ..decision };
    assert_eq!(found, expected.into_iter().map(as_fallback).collect::<Vec<_>>());
    let recorded = server.open(config("a", Asr::None)).await;
    recorded.send(packets(&pcm(SAMPLE), 640));
    let error = recorded.finish().await.1.unwrap();
    assert!(error.code() == Code::Internal && error.message().contains("cannot reach"), "{error:?}");
}

#[tokio::test]
async fn fifty_live_calls_outlast_a_new_split_a_switch_and_the_death_of_their_pool() {
    let pool = Server::start(&["--asr=none", "--max-calls=50"]).await;
    let split = "--split=pool=2,interleaved=1,dual-head=1,projection=1";
    let server =
        before(&pool.grpc, &["--asr=none", "--admin-token=root", "--max-calls=100", "--shadow=projection", split])
            .await;
    let audio = pcm(SAMPLE).repeat(2);
    let call = async |index: usize| {
        sleep(Duration::from_millis(40 * index as u64)).await;
        let (call, mut ticks) =
            (server.open(live(&index.to_string(), Asr::None)).await, interval(Duration::from_millis(160)));
        for chunk in audio.chunks(CHUNK_BYTES) {
            ticks.tick().await;
            call.send([Input::Audio(chunk.into())]);
        }
        call.finish().await
    };
    let operator = async {
        sleep(Duration::from_millis(1000)).await;
        server.route(&["--split=pool=1,projection=1"]);
        sleep(Duration::from_millis(2000)).await;
        server.route(&["--switch-to=pool", "--all-calls"]);
        sleep(Duration::from_millis(6000)).await;
        pool.signal("KILL");
        sleep(Duration::from_millis(1000)).await;
        server.route(&["--switch-to=projection", "--all-calls"]);
    };
    let (calls, ()) = tokio::join!(join_all((0..50).map(call)), operator);
    for (decisions, error) in &calls {
        assert!(error.is_none(), "{error:?}");
        assert_whole(decisions);
        let chunks = decisions.iter().filter(|decision| decision.scores.is_some()).map(|decision| decision.audio_ms);
        assert!(chunks.eq((160..).step_by(160).take(audio.len() / CHUNK_BYTES)));
        assert!(events(decisions, EventKind::TurnEnded).len() >= 2);
    }
    let changes =
        || calls.iter().flat_map(|(decisions, _)| decisions.windows(2)).filter(|pair| pair[0].engine != pair[1].engine);
    assert!(changes().any(|pair| pair[1].fallback) && changes().any(|pair| !pair[1].fallback));
    assert!(changes().all(|pair| pair[1].fallback || !matches!(pair[0].state(), State::Incomplete)));
}

/// Speaks X2-Turn's vLLM protocol over the tiny checkpoint, and fails once it has given this many frames.
async fn vllm(stream: TcpStream, frames: usize) {
    let model = DualHead::load(X2, None, Arithmetic::F32).unwrap();
    let (mut socket, mut heard) = (tokio_tungstenite::accept_async(stream).await.unwrap(), model.stream(0));
    socket.send(json!({"type": "session.created", "id": "a", "created": 0}).to_string().into()).await.unwrap();
    let (mut opening, mut given, mut bytes) =
        (["session.update", "input_audio_buffer.commit"].into_iter(), 0, Vec::new());
    while let Some(Ok(message)) = socket.next().await {
        let message: Value = serde_json::from_slice(&message.into_data()).unwrap();
        assert_eq!(message["type"], opening.next().unwrap_or("input_audio_buffer.append"));
        let pcm = BASE64_STANDARD.decode(message["audio"].as_str().unwrap_or_default()).unwrap();
        let audio: Vec<f32> = pcm.chunks(2).map(|x| f32::from(i16::from_le_bytes([x[0], x[1]])) / 32768.0).collect();
        for frame in model.hear(vec![(&mut heard, &audio)]).concat() {
            bytes.extend(model.piece(frame.token));
            let delta = String::from_utf8(bytes.clone()).inspect(|_| bytes.clear()).unwrap_or_default();
            let turn = json!({"type": "turn.delta", "probs": frame.classes(), "frame_index": given});
            let turn = if given < frames { turn } else { json!({"type": "error", "error": "out of memory"}) };
            for event in [json!({"type": "transcription.delta", "delta": delta}), turn] {
                let _ = socket.send(event.to_string().into()).await;
            }
            given += 1;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_vllm_stream_is_read_as_the_same_model_is_at_home_and_falls_back_when_it_fails() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("ws://{}/v1/realtime", listener.local_addr().unwrap());
    tokio::spawn(async move {
        for frames in [usize::MAX, 20] {
            tokio::spawn(vllm(listener.accept().await.unwrap().0, frames));
        }
    });
    let (server, file) =
        (before(&url, &["--asr=none", "--engine-timeout-ms=30000"]).await, "tests/fixtures/x2turn/input.wav");
    let found = lines_of(&server.call(config("a", Asr::None), packets(&pcm(file), 999)).await);
    let at_home = run(&["--engine=dual-head", "--model", X2, "--precision=f32", "--states", file]);
    let events = |lines: &[Value]| -> Vec<_> {
        let text = |line: &Value| line["transcript"].as_str().map(|text| text.replace(' ', ""));
        lines
            .iter()
            .map(|line| ([&line["audio_ms"], &line["state"], &line["event"]].map(Value::clone), text(line)))
            .collect()
    };
    assert!(firm_events(&found).contains(&"turn_ended"));
    assert_eq!(events(&found), events(&at_home));

    let decisions = server.call(live("a", Asr::None), packets(&pcm(file), 999)).await;
    assert_whole(&decisions);
    assert!(!decisions[0].fallback && decisions[decisions.len() - 1].fallback);
    assert!(server.stop().contains("out of memory"));
}
