//! Who is let in, and what those who are not can learn. TLS is tested with Python's clients.

use duplexd::proto::{call_request::Input, *};
use tonic::{Code, Request};

use crate::harness::*;

#[test]
fn an_address_beyond_loopback_needs_a_token() {
    for (grpc, http, flag) in [("0.0.0.0:0", "127.0.0.1:0", "--grpc"), ("127.0.0.1:0", "0.0.0.0:0", "--http")] {
        let output = duplexd().args(["serve", "--asr", "none", "--grpc", grpc, "--http", http]).output().unwrap();
        assert!(stderr(&output).contains(flag) && stderr(&output).contains("DUPLEXD_TOKEN must be set"), "{output:?}");
    }
    let output = duplexd().args(["serve", "--asr", "none"]).env("DUPLEXD_TOKEN", " \n").output().unwrap();
    assert!(stderr(&output).contains("not empty"), "{output:?}");
}

#[tokio::test]
async fn only_the_right_token_is_served_and_the_probes_tell_nothing_of_calls() {
    let server = Server::start(&["--asr", "none", "--token", "sesame\n", "--probes", "127.0.0.1:0"]).await;
    assert_eq!(server.dial(Input::Config(config("a", Asr::None))).await.err().unwrap().code(), Code::Unauthenticated);
    for wrong in ["Bearer sesam", "Bearer sesame2", "sesame", "Bearer", "Basic  sesame"] {
        let mut request = Request::new(SubscribeRequest::default());
        request.metadata_mut().insert("authorization", wrong.parse().unwrap());
        assert_eq!(server.client().subscribe(request).await.unwrap_err().code(), Code::Unauthenticated, "{wrong}");
    }
    let remote = |token| ["--server", &server.grpc, "--token", token, SAMPLE];
    assert!(stderr(&duplexd().arg("run").args(remote("wrong")).output().unwrap()).contains("needs its token"));
    assert_eq!(run(&remote("sesame")), run(&["--asr", "none", SAMPLE]));

    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/turn", 404), ("/", 404)] {
        assert!(get(&server.probes, path, "").await.contains(&format!(" {status} ")), "{path}");
    }
    let metrics = get(&server.probes, "/metrics", "").await;
    let log: Vec<serde_json::Value> = server.stop().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!metrics.contains(log[0]["call"].as_str().unwrap()) && !format!("{log:?}").contains("sesame"));
}
