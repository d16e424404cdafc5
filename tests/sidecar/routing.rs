//! Which engine a call gets, how that is changed, and shadows.

use duplexd::proto::{call_request::Input, routing_client::RoutingClient, *};
use tonic::{Code, Request};

use crate::harness::*;

const TWO: [&str; 3] = ["--asr=none", "--admin-token=root", "--split=interleaved=1,projection=1"];

async fn engine_of(server: &Server, config: CallConfig) -> String {
    server.call(config, packets(&[0; CHUNK_BYTES], CHUNK_BYTES)).await.remove(0).engine
}

async fn engines_by_key(server: &Server, id: &str) -> Vec<String> {
    let mut engines = Vec::new();
    for key in 0..40 {
        engines.push(engine_of(server, CallConfig { routing_key: key.to_string(), ..config(id, Asr::None) }).await);
    }
    engines
}

#[tokio::test]
async fn a_split_is_sticky_across_servers_and_changes_with_no_restart() {
    let (server, other) = (Server::start(&TWO).await, Server::start(&TWO).await);
    let engines = engines_by_key(&server, "a").await;
    assert!((10..30).contains(&engines.iter().filter(|engine| *engine == "projection").count()));
    assert_eq!(engines_by_key(&other, "b").await, engines);

    assert_eq!(server.route(&["--split", "projection=1"]), "split   projection=1\nshadow  none\n");
    assert!(engines_by_key(&server, "a").await.iter().all(|engine| engine == "projection"));
    let named = |engine: &str| CallConfig { engine: engine.into(), ..config("a", Asr::None) };
    assert_eq!(engine_of(&server, named("interleaved")).await, "interleaved");
    assert_eq!(run(&["--server", &server.grpc, "--engine=interleaved", SAMPLE])[0]["engine"], "interleaved");
    let unknown = server.dial(Input::Config(named("dual-head"))).await.err().unwrap();
    assert!(unknown.code() == Code::InvalidArgument && unknown.message().contains("only interleaved, projection"));

    for (change, cause) in [
        (["--split=interleaved=1", "--shadow=nobody"], "no engine \"nobody\""),
        (["--split=interleaved=0", "--shadow=projection"], "a weight above 0"),
        (["--switch-to=projection", "--call=gone"], "no live call \"gone\""),
    ] {
        assert!(
            refusal(&[&["route", "--admin-token=root", "--server", &server.grpc], &change[..]].concat())
                .contains(cause)
        );
    }
    assert_eq!(server.route(&[]), "split   projection=1\nshadow  none\n");
}

#[tokio::test]
async fn a_backend_that_relies_on_whisper_gets_its_words_from_every_engine() {
    let server = Server::start(&["--split=interleaved=1,dual-head=1,projection=1"]).await;
    for engine in ["dual-head", "projection"] {
        let config = CallConfig { engine: engine.into(), ..config("a", Asr::Unspecified) };
        let decisions = server.call(config, packets(&pcm(SAMPLE), 640)).await;
        assert!(events(&decisions, EventKind::TurnEnded)[0].transcript().contains("reserve a table"), "{engine}");
    }
}

#[tokio::test]
async fn routing_needs_a_token_of_its_own() {
    let guarded = Server::start(&["--asr=none", "--token=sesame", "--admin-token=root"]).await;
    for (server, token) in [(&guarded, "sesame"), (&guarded, ""), (&Server::without_asr().await, "")] {
        let mut request = Request::new(SetRoutesRequest::default());
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        let refused = RoutingClient::new(server.channel.clone()).set_routes(request).await.unwrap_err();
        assert_eq!(refused.code(), Code::PermissionDenied);
    }
    assert!(guarded.route(&[]).contains("interleaved=1"));
    assert!(refusal(&["run", "--server", &guarded.grpc, "--token=root", SAMPLE]).contains("needs its token"));
    assert!(
        refusal(&["serve", "--grpc=127.0.0.1:0", "--http=127.0.0.1:0", "--token=a", "--admin-token=a"])
            .contains("must differ")
    );
}

#[tokio::test]
async fn a_call_is_switched_only_once_its_turn_has_ended() {
    let (server, audio) = (Server::start(&TWO).await, pcm(SAMPLE).repeat(2));
    let mut call = server.open(CallConfig { engine: "interleaved".into(), ..config("a", Asr::None) }).await;
    let mut decisions = call.play(&audio[..10 * CHUNK_BYTES]).await;
    assert!(server.route(&["--switch-to=projection", "--call=a"]).ends_with("moving  1\n"));
    decisions.extend(call.play(&audio[10 * CHUNK_BYTES..]).await);
    decisions.extend(call.finish().await.0);
    assert_whole(&decisions);
    let (before, after) = decisions.split_at(1 + decisions.iter().position(|d| d.state() == State::Complete).unwrap());
    assert!(
        before.iter().all(|d| d.engine == "interleaved")
            && after.iter().all(|d| d.engine == "projection" && !d.fallback)
    );
    assert!(!events(after, EventKind::TurnEnded).is_empty());
}

#[tokio::test]
async fn a_shadow_changes_nothing_and_is_counted() {
    let never = "--engines={never={engine='projection',policy={eot_p_off=0}}}";
    let server = Server::start(&[
        "--asr=none",
        "--shadow=never",
        "--turn-timeout-ms=9000",
        "--stall-ms=600000",
        "--engine-timeout-ms=30000",
        never,
    ])
    .await;
    let audio = [pcm(SAMPLE), vec![0; 2000 * BYTES_PER_MS]].concat();
    let alone = server.call(config("a", Asr::None), packets(&audio, CHUNK_BYTES)).await;
    let mut call = server.open(CallConfig { shadow: "never".into(), ..live("a", Asr::None) }).await;
    let (mut decided, mut shadowed) = (Vec::new(), Vec::new());
    for chunk in audio.chunks_exact(CHUNK_BYTES) {
        call.send([Input::Audio(chunk.into())]);
        for _ in 0..2 {
            let decision = call.next().await;
            if decision.shadow { &mut shadowed } else { &mut decided }.push(decision);
        }
    }
    assert_eq!(decided, alone);
    assert!(
        shadowed
            .iter()
            .zip(0..)
            .all(|(decision, sequence)| decision.engine == "never" && decision.sequence == sequence)
    );
    assert_eq!(
        (events(&shadowed, EventKind::TurnStarted).len(), events(&shadowed, EventKind::TurnEnded).len()),
        (1, 0)
    );
    let disagreed =
        r#"duplexd_engine_disagreements_total{by="decider",engine="interleaved",kind="turn_ended",shadow="never"}"#;
    let turns = events(&decided, EventKind::TurnEnded).len() as f64;
    assert_eq!(server.metric(disagreed).await, turns);
    assert_eq!(
        server.metric(r#"duplexd_engine_dead_air_seconds_count{engine="interleaved",role="decider"}"#).await,
        2.0 * turns
    );

    // The server's own shadow sends the caller nothing.
    assert_eq!(server.open(live("b", Asr::None)).await.play(&audio).await.len(), alone.len());
    assert_eq!(server.metric(r#"duplexd_engine_calls_total{engine="never",role="shadow"}"#).await, 2.0);
}

#[tokio::test]
async fn a_shadow_is_shed_when_it_hangs_or_the_server_fills() {
    let frozen = Server::without_asr().await;
    frozen.signal("STOP");
    let engines = format!("--engines={{far={{url='http://{}'}}}}", frozen.grpc);
    let server = Server::start(&[
        "--asr=none",
        "--shadow=far",
        "--engine-timeout-ms=30000",
        "--stall-ms=600000",
        "--max-calls=5",
        &engines,
    ])
    .await;
    let shed = async || server.metric(r#"duplexd_engine_shadows_shed_total{engine="far"}"#).await;
    let mut first = server.open(live("first", Asr::None)).await;
    assert_eq!(first.play(&pcm(SAMPLE)).await.len(), pcm(SAMPLE).len() / CHUNK_BYTES);
    assert_eq!(shed().await, 1.0);

    let mut others = Vec::new();
    for (id, expected) in [("b", 1.0), ("c", 1.0), ("d", 1.0), ("e", 2.0)] {
        others.push(server.open(live(id, Asr::None)).await);
        assert_eq!(shed().await, expected, "{id}");
    }
    others[0].play(&[0; CHUNK_BYTES]).await;
    assert_eq!(shed().await, 3.0);
}
