//! `/turn`, as the clients of SoulX-Duplug and X2-Turn use it.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

use crate::harness::*;

pub struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Socket {
    /// Fails with the HTTP status of a refusal.
    async fn connect(server: &Server, query: &str, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let mut request = format!("ws://{}/turn{query}", server.http).into_client_request().unwrap();
        headers.iter().for_each(|&(name, value)| drop(request.headers_mut().insert(name, value.parse().unwrap())));
        match connect_async(request).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    pub async fn open(server: &Server) -> Self {
        Self::connect(server, "", &[]).await.unwrap()
    }

    pub async fn ask(&mut self, message: impl Into<Message>) -> Value {
        self.0.send(message.into()).await.unwrap();
        serde_json::from_slice(&self.0.next().await.unwrap().unwrap().into_data()).unwrap()
    }

    /// The `state` of the reply to each packet.
    async fn play(&mut self, id: &str, samples: &[i16], packet: usize) -> Vec<Value> {
        let mut states = Vec::new();
        for samples in samples.chunks(packet) {
            let reply = self.ask(audio(id, samples).to_string()).await;
            assert!(reply["type"] == "turn_state" && reply["session_id"] == id && reply["ts"].is_f64(), "{reply}");
            states.push(reply["state"].clone());
        }
        states
    }
}

pub fn audio(id: &str, samples: &[i16]) -> Value {
    let bytes: Vec<u8> = samples.iter().flat_map(|&x| (f32::from(x) / 32768.0).to_le_bytes()).collect();
    json!({"type": "audio", "session_id": id, "audio": BASE64_STANDARD.encode(bytes)})
}

fn changes<'a>(states: &'a [Value], field: &str) -> Vec<&'a str> {
    let mut names: Vec<_> =
        states.iter().map(|state| state[field].as_str().unwrap()).filter(|&name| name != "blank").collect();
    names.dedup();
    names
}

#[tokio::test]
async fn a_soulx_client_hears_one_turn_with_its_text_across_a_reconnection() {
    let (server, sample) = (Server::start(&["--stall-ms", "600000"]).await, samples(SAMPLE));
    let mut states = Socket::open(&server).await.play("a", &sample[..32_000], 1280).await;
    assert_eq!((&states[0]["state"], &states[0]["asr_buffer"]), (&json!("blank"), &json!("")));
    states.extend(Socket::open(&server).await.play("a", &sample[32_000..], 1280).await);
    assert_eq!(changes(&states, "state"), ["idle", "nonidle", "idle", "nonidle", "idle", "speak", "idle"]);
    let speak = states.iter().find(|state| state["state"] == "speak").unwrap();
    assert!(speak["text"].as_str().unwrap().starts_with("I would like to reserve a table"), "{speak}");
    assert!(speak["event"] == "accept" && speak["asr_buffer"] == speak["text"] && speak["turn_class"] == "turn_end");
    assert!(get(&server.http, "/health", "").await.contains(r#""ok":true,"backend":"interleaved","sessions":1"#));
}

#[tokio::test]
async fn any_size_of_message_gives_the_decisions_of_run() {
    let server = Server::start(&["--asr", "none", "--stall-ms", "600000"]).await;
    let mut expected = run(&["--asr", "none", "--states", SAMPLE]);
    expected.iter_mut().for_each(|line| drop(line.as_object_mut().unwrap().shift_remove("file")));
    let mut socket = Socket::open(&server).await;
    for packet in [333, 2560, 200_000] {
        let states = socket.play("a", &samples(SAMPLE), packet).await;
        assert_eq!(
            states.iter().flat_map(|state| state["decisions"].as_array().unwrap().clone()).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(states.iter().filter(|state| state["state"] == "speak").count(), 1);
        assert_eq!(socket.ask(json!({"type": "reset", "session_id": "a"}).to_string()).await["ok"], true);
    }
}

#[tokio::test]
async fn an_x2_client_is_stopped_by_an_interruption_and_not_by_feedback() {
    let server = Server::start(&["--asr", "client", "--stall-ms", "600000"]).await;
    let mut socket = Socket::open(&server).await;
    for (word, class) in [("okay", "backchannel"), ("stop", "speaking")] {
        let control = json!({"type": "control", "session_id": word, "bot_speaking": true});
        assert_eq!(socket.ask(control.to_string()).await, json!({"type": "control.ack", "session_id": word}));
        let sound = samples(&format!("tests/fixtures/speech/{word}.wav"));
        let mut states = socket.play(word, &sound[..12_800], 1280).await;
        socket.ask(json!({"type": "control", "session_id": word, "text": word}).to_string()).await;
        states.extend(socket.play(word, &sound[12_800..], 1280).await);
        let classes = changes(&states[10..], "turn_class");
        assert!(classes.contains(&class) && classes.contains(&"speaking") == (word == "stop"), "{word}: {classes:?}");
        assert!(states.iter().all(|state| state["state"] != "blank"));
    }
}

#[tokio::test]
async fn a_bad_message_gets_an_error_and_the_session_goes_on() {
    let server = Server::start(&["--asr", "none", "--max-calls", "1"]).await;
    let mut socket = Socket::open(&server).await;
    let with_audio = |audio: &str| json!({"type": "audio", "session_id": "a", "audio": audio}).to_string();
    for (chunks, (message, cause)) in (1..).zip([
        ("{".into(), "invalid JSON"),
        (json!({"type": "audio"}).to_string(), "session_id is required"),
        (json!({"type": "video", "session_id": "a"}).to_string(), "unsupported message type"),
        (with_audio("not base64!"), "invalid audio"),
        (with_audio("AAA="), "not whole float32 samples"),
        (with_audio(&BASE64_STANDARD.encode(f32::NAN.to_le_bytes())), "is NaN"),
        (json!({"type": "control", "session_id": "a", "eagerness": 7}).to_string(), "eagerness must be"),
        (json!({"type": "control", "session_id": "a", "text": "hi"}).to_string(), "--asr client"),
        (audio("b", &[0]).to_string(), "its limit of 1 calls"),
    ]) {
        let reply = socket.ask(message).await;
        assert!(reply["type"] == "error" && reply["error"].as_str().unwrap().contains(cause), "{reply}");
        assert_eq!(socket.play("a", &[0; 2560], 2560).await[0]["decisions"][0]["audio_ms"], 160 * chunks);
    }
}

#[tokio::test]
async fn a_page_from_elsewhere_and_a_client_without_the_token_are_refused() {
    let open = Server::without_asr().await;
    let status = async |server: &Server, query: &str, headers: &[(&'static str, &str)]| {
        Socket::connect(server, query, headers).await.err()
    };
    assert_eq!(status(&open, "", &[("origin", &*format!("http://{}", open.http))]).await, None);
    for origin in ["http://example.com", "http://127.0.0.1:1", "null"] {
        assert_eq!(status(&open, "", &[("origin", origin)]).await, Some(403), "{origin}");
    }
    assert_eq!(status(&open, "", &[("origin", "http://example.com"), ("host", "example.com")]).await, Some(403));

    let locked = Server::start(&["--asr", "none", "--token", "sesame"]).await;
    for (query, refusal) in [("", Some(401)), ("?token=wrong", Some(401)), ("?token=sesame", None)] {
        assert_eq!(status(&locked, query, &[]).await, refusal, "{query}");
    }
    assert_eq!(status(&locked, "", &[("authorization", "Bearer sesame")]).await, None);
}
