//! Calls with the agent's channel.

use duplexd::proto::{call_request::Input, *};
use tempfile::tempdir;

use crate::harness::*;

const ENGINES: [&str; 3] = ["--engine=interleaved", "--engine=dual-head", "--engine=projection"];
const USER_FROM_MS: usize = 8000;

/// The agent says the sample twice, and is heard 14 dB down and 120 ms late, in a room.
fn agent_and_echo() -> (Vec<i16>, Vec<i16>) {
    let agent = samples(SAMPLE).repeat(2);
    let mut rng = fastrand::Rng::with_seed(1);
    let room = (1..60).map(|n| (1920 + 47 * n + rng.usize(..40), 0.06 * (rng.f32() - 0.5) * 0.93_f32.powi(n as i32)));
    let taps: Vec<_> = room.chain([(1920, 0.2)]).collect();
    let heard = |at: usize| {
        taps.iter().filter_map(|(late, gain)| Some(f32::from(agent[at.checked_sub(*late)?]) * gain)).sum::<f32>()
    };
    let echo = (0..agent.len()).map(|at| heard(at) as i16 + rng.i16(-8..=8)).collect();
    (agent, echo)
}

fn stereo(left: &[i16], right: &[i16]) -> Vec<i16> {
    left.iter().zip(right).flat_map(|(left, right)| [*left, *right]).collect()
}

/// The echo, with the user saying the sample's second half over the agent's second turn.
fn talked_over(echo: &[i16]) -> Vec<i16> {
    let (mut user, words) = (echo.to_vec(), &samples(SAMPLE)[16 * SAMPLE_MS[2] as usize..]);
    user[16 * USER_FROM_MS..].iter_mut().zip(words).for_each(|(heard, said)| *heard = heard.saturating_add(*said));
    user
}

#[test]
fn echo_stops_no_engine_and_a_user_over_it_stops_each() {
    let ((agent, echo), folder) = (agent_and_echo(), tempdir().unwrap());
    let alone = write_wav(&folder.path().join("alone.wav"), 16_000, 2, stereo(&agent, &echo));
    let over = write_wav(&folder.path().join("over.wav"), 16_000, 2, stereo(&agent, &talked_over(&echo)));
    for engine in ENGINES {
        let run = |arguments: &[&str]| run(&[&[engine, "--asr=none", "--agent-channel=0"], arguments].concat());
        assert_eq!(run(&[&alone]), [] as [serde_json::Value; 0], "{engine}");
        assert!(!run(&[&alone, "--no-echo"]).is_empty(), "{engine}: uncancelled, it is heard");
        let lines = run(&[&over]);
        assert_eq!(firm_events(&lines)[..2], ["turn_started", "barge_in"], "{engine}");
        assert!((8000..9500).contains(&lines[0]["audio_ms"].as_u64().unwrap()), "{engine}: {}", lines[0]);
    }
}

#[test]
fn echo_that_sets_in_or_moves_in_mid_call_stops_no_engine() {
    let ((agent, echo), folder) = (agent_and_echo(), tempdir().unwrap());
    let (change, mut rng) = (agent.len() / 2, fastrand::Rng::with_seed(3));
    let headset: Vec<i16> = (0..change).map(|_| rng.i16(-8..=8)).collect();
    let later = &echo[change - 2000..];
    for (name, before) in [("sets-in.wav", &headset[..]), ("moves.wav", &echo[..change])] {
        let file = write_wav(&folder.path().join(name), 16_000, 2, stereo(&[before, later].concat(), &agent));
        for engine in ENGINES {
            assert_eq!(
                firm_events(&run(&[engine, "--asr=none", "--agent-channel=1", &file])),
                [""; 0],
                "{name}, {engine}"
            );
        }
    }
}

#[test]
fn a_quiet_user_with_a_headset_is_heard_from_the_agents_first_turn() {
    let (agent, folder, mut rng) = (samples(SAMPLE), tempdir().unwrap(), fastrand::Rng::with_seed(2));
    let mut user: Vec<i16> = agent.iter().map(|_| rng.i16(-4..=4)).collect();
    user[16 * 1200..]
        .iter_mut()
        .zip(samples("tests/fixtures/speech/stop.wav"))
        .for_each(|(heard, said)| *heard += said / 4);
    let file = write_wav(&folder.path().join("headset.wav"), 16_000, 2, stereo(&user, &agent));
    let barge_in_ms = |options: &[&str]| {
        let lines = run(&[&["--agent-channel=1", &file], options].concat());
        lines.iter().find(|line| line["event"] == "barge_in").expect("the agent is stopped")["audio_ms"]
            .as_u64()
            .unwrap()
    };
    assert!(barge_in_ms(&[]).abs_diff(barge_in_ms(&["--no-echo"])) <= 160);
}

#[tokio::test]
async fn the_agent_is_heard_and_not_declared_however_the_packets_break() {
    let ((agent, echo), folder, server) = (agent_and_echo(), tempdir().unwrap(), Server::without_asr().await);
    let both = stereo(&talked_over(&echo), &agent);
    let mut config = config("a", Asr::None);
    config.audio.as_mut().unwrap().set_agent_channel(AgentChannel::CancelEcho);
    let declared = Input::Context(Context { agent_speaking: Some(true), ..Context::default() });
    let inputs =
        [vec![declared], packets(&both.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>(), 1001)].concat();
    let decisions = server.call(config, inputs).await;
    let speaking = |ms: u64| decisions[ms as usize / 160].agent_speaking;
    assert_eq!([100, SAMPLE_MS[0] + 200, SAMPLE_MS[3], SAMPLE_MS[3] + 700].map(speaking), [false, true, true, false]);
    let file = write_wav(&folder.path().join("both.wav"), 16_000, 2, both);
    assert_eq!(without("file", run(&["--asr=none", "--states", "--agent-channel=1", &file])), lines_of(&decisions));
    assert!(
        refusal(&["run", "--asr=none", "--agent-channel=2", &file]).contains("no channel 2: its 2 are counted from 0")
    );
    assert!(refusal(&["run", "--asr=none", "--agent-channel=0", SAMPLE]).contains("has one channel"));
}
