//! Shutdown, overload, and clients that misbehave.

use duplexd::proto::{call_request::Input, *};
use futures_util::future::join_all;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::harness::*;

/// A call that is in the middle of its turn.
async fn mid_turn(server: &Server, id: &str) -> Call {
    let mut call = server.open(config(id, Asr::None)).await;
    call.send([Input::Audio(pcm(SAMPLE)[..1600 * BYTES_PER_MS].into())]);
    call.until(EventKind::TurnStarted).await;
    call
}

async fn refusal(server: &Server, config: CallConfig) -> Code {
    server.dial(Input::Config(config)).await.err().expect("it is refused").code()
}

#[tokio::test]
async fn sigterm_refuses_new_calls_and_lets_open_ones_finish() {
    let mut server = Server::start(&["--asr", "none", "--drain-ms", "600000"]).await;
    let call = mid_turn(&server, "open").await;
    let health = HealthClient::new(server.channel.clone()).watch(HealthCheckRequest::default()).await;
    let mut health = health.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);

    server.terminate();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert!(get(&server.http, "/readyz", "").await.contains(" 503 "));
    assert!(get(&server.http, "/healthz", "").await.contains(" 200 "));
    assert_eq!(refusal(&server, config("new", Asr::None)).await, Code::Unavailable);
    assert_eq!(server.metric(r#"duplexd_calls_refused_total{reason="draining"}"#).await, 1.0);

    call.send([Input::Audio(pcm(SAMPLE)[1600 * BYTES_PER_MS..].into())]);
    let (decisions, error) = call.finish().await;
    assert_eq!((events(&decisions, EventKind::TurnEnded)[0].reason(), error.is_none()), (EndReason::Model, true));
    assert!(server.exits().await, "the health watch is still open, and must not hold it up");
}

#[tokio::test]
async fn at_the_drain_deadline_turns_are_ended_and_everyone_is_told_why() {
    let mut server = Server::start(&["--asr", "none", "--drain-ms", "100"]).await;
    let everything = SubscribeRequest { events_only: true, ..SubscribeRequest::default() };
    let mut subscriber = server.client().subscribe(everything).await.unwrap().into_inner();
    let mut call = mid_turn(&server, "open").await;
    server.terminate();
    assert_eq!(call.until(EventKind::TurnEnded).await.events[0].reason(), EndReason::StreamEnd);
    assert_eq!(call.finish().await.1.unwrap().code(), Code::Unavailable);
    // The turn's start and end, and the call's end.
    for _ in 0..3 {
        assert!(subscriber.message().await.unwrap().is_some());
    }
    assert_eq!(subscriber.message().await.unwrap_err().code(), Code::Unavailable);
    assert!(server.exits().await);
}

#[tokio::test]
async fn a_full_server_refuses_at_once_stays_ready_and_frees_each_place() {
    let server = Server::start(&["--max-calls", "2", "--max-asr-calls", "1"]).await;
    let whisper = server.open(config("a", Asr::Builtin)).await;
    assert_eq!(refusal(&server, config("b", Asr::Builtin)).await, Code::ResourceExhausted);
    let plain = server.open(config("b", Asr::None)).await;
    assert_eq!(refusal(&server, config("c", Asr::None)).await, Code::ResourceExhausted);
    assert!(get(&server.http, "/readyz", "").await.contains(" 200 "));
    assert_eq!(server.metric("duplexd_calls_active").await, 2.0);
    assert_eq!(server.metric(r#"duplexd_calls_refused_total{reason="full"}"#).await, 2.0);

    whisper.finish().await;
    drop(plain);
    until(async || server.metric("duplexd_calls_active").await == 0.0).await;
    assert_eq!(server.call(config("c", Asr::Builtin), packets(&[0; 5120], 640)).await.len(), 1);
}

#[tokio::test]
async fn a_caller_that_stops_reading_is_cut_off_and_holds_up_no_call_on_its_connection() {
    let mut server = Server::without_asr().await;
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", server.grpc)).unwrap();
    server.channel = endpoint.initial_stream_window_size(1024).connect_lazy();
    let alone = server.call(config("good", Asr::None), packets(&pcm(SAMPLE), 640)).await;

    let deaf = server.open(CallConfig { recorded: false, ..config("deaf", Asr::None) }).await;
    deaf.send(packets(&vec![0; 1_200_000 * BYTES_PER_MS], 32_000));
    while server.metric("duplexd_calls_failed_total").await == 0.0 {
        assert_eq!(server.call(config("good", Asr::None), packets(&pcm(SAMPLE), 640)).await, alone);
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
    assert_eq!(deaf.finish().await.1.unwrap().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_dropped_connection_ends_its_turns_and_frees_their_ids() {
    let mut server = Server::without_asr().await;
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let through = tonic::transport::Endpoint::from_shared(format!("http://{}", proxy.local_addr().unwrap())).unwrap();
    let mut far = tokio::net::TcpStream::connect(&server.grpc).await.unwrap();
    let wire = tokio::spawn(async move { tokio::io::copy_bidirectional(&mut proxy.accept().await?.0, &mut far).await });
    let direct = std::mem::replace(&mut server.channel, through.connect_lazy());
    let _calls = [mid_turn(&server, "a").await, mid_turn(&server, "b").await];

    wire.abort();
    server.channel = direct;
    until(async || server.metric("duplexd_calls_active").await == 0.0).await;
    assert_eq!(server.metric(r#"duplexd_turns_ended_total{reason="stream_end"}"#).await, 2.0);
    mid_turn(&server, "a").await;
}

#[tokio::test]
async fn a_burst_of_tiny_packets_from_many_calls_on_one_connection_loses_nothing() {
    let server = Server::start(&["--asr", "none", "--max-calls", "200"]).await;
    let audio = Some(AudioFormat { encoding: Encoding::Mulaw.into(), sample_rate_hz: 8000, ..AudioFormat::default() });
    let call =
        |_| server.call(CallConfig { audio, recorded: false, ..config("", Asr::None) }, packets(&[0xff; 12_800], 160));
    assert!(join_all((0..200).map(call)).await.iter().all(|decisions| decisions.len() == 10));
    for histogram in ["queue_wait", "step_duration"] {
        assert!(server.metric(&format!(r#"duplexd_{histogram}_seconds_sum{{pool="engine"}}"#)).await > 0.0);
    }
    assert_eq!(server.metric("duplexd_decision_latency_seconds_count").await, 2000.0);
}
