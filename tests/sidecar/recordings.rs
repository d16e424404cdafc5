//! Calls that a server records, played again.

use std::{fs, os::unix::fs::PermissionsExt};

use duplexd::proto::{call_request::Input, *};
use tempfile::tempdir;

use crate::harness::*;

#[tokio::test]
async fn a_live_call_replays_exactly_with_its_stall_and_its_servers_eagerness() {
    let folder = tempdir().unwrap();
    let server = Server::start(&["--asr=client", "--eagerness=0.2", "--record", folder.path().to_str().unwrap()]).await;
    let (mut call, audio) = (server.open(live("../a", Asr::Unspecified)).await, pcm(SAMPLE));
    call.send(packets(&audio[..1500 * BYTES_PER_MS], 777).into_iter().chain([text("I would like", false)]));
    let mut decisions = Vec::new();
    while events(&decisions, EventKind::TurnEnded).is_empty() {
        decisions.push(call.next().await);
    }
    assert_eq!(events(&decisions, EventKind::TurnEnded)[0].reason(), EndReason::Stalled);
    let speaking = Input::Context(Context { agent_speaking: Some(true), ..Context::default() });
    call.send([speaking].into_iter().chain(packets(&audio[1500 * BYTES_PER_MS..], 5000)));
    decisions.extend(call.finish().await.0);

    let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let file = path.to_str().unwrap();
    assert_eq!(without("file", run(&["--states", "--asr=client", file])), lines_of(&decisions));
    assert_eq!(events(&decisions, EventKind::TurnEnded)[0].transcript(), "I would like");
    assert_eq!(
        run(&["--engine=dual-head", file]).iter().find(|line| line["reason"] == "stalled").unwrap()["transcript"],
        "I would like"
    );
    assert!(server.stop().contains(file));

    let bytes = fs::read(&path).unwrap();
    for (damaged, cause) in [
        (&bytes[..bytes.len() - 9], "the recording is truncated"),
        (b"duplexd call, format 2\n", "version 2, which needs a newer duplexd"),
        (&bytes[5..], "not the recording of a call"),
    ] {
        fs::write(&path, damaged).unwrap();
        assert!(refusal(&["run", "--asr=client", file]).contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn a_call_that_had_whisper_replays_on_an_engine_that_has_none() {
    let folder = tempdir().unwrap();
    let server = Server::start(&["--asr=whisper", "--record", folder.path().to_str().unwrap()]).await;
    let decisions = server.call(config("a", Asr::Unspecified), packets(&pcm(SAMPLE), 640)).await;
    let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    assert_eq!(without("file", run(&["--states", path.to_str().unwrap()])), lines_of(&decisions));
    let on_projection = |file| without("file", run(&["--engine=projection", file]));
    assert_eq!(on_projection(path.to_str().unwrap()), on_projection(SAMPLE));
}

#[test]
fn a_recording_of_format_1_still_opens() {
    let lines = run(&["--engine=projection", "tests/fixtures/format-1.duplexd"]);
    assert_eq!(firm_events(&lines), ["turn_started", "turn_ended"]);
    assert_eq!([&lines[lines.len() - 1]["reason"], &lines[lines.len() - 1]["transcript"]], ["forced", "I would like"]);
}

#[tokio::test]
async fn a_recording_that_cannot_be_written_costs_its_call_nothing() {
    let folder = tempdir().unwrap();
    let server = Server::start(&["--asr=none", "--record", folder.path().to_str().unwrap()]).await;
    folder.close().unwrap();
    let decisions = server.call(config("a", Asr::None), packets(&pcm(SAMPLE), 640)).await;
    assert_eq!(decisions.len(), pcm(SAMPLE).len() / CHUNK_BYTES);
    assert_eq!(server.metric("duplexd_recordings_failed_total").await, 1.0);
}
