//! The `/turn` WebSocket of SoulX-Duplug's and X2-Turn's servers. Each message gets one reply.
//!
//! A session is a call. It belongs to its id and not to a connection, so a client can reconnect.

mod session;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, Result, bail, ensure};
use axum::extract::ws::{Message, WebSocket};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use self::session::Session;
use crate::{
    audio::PacketDecoder,
    config::check_eagerness,
    proto::{Asr, CallConfig, Context, Encoding, Transcript, call_request::Input},
    runtime::Runtime,
};

/// How long a session outlives its last message, and how long a reply may go unread.
const EXPIRY: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Request {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    session_id: Value,
    audio: Option<String>,
    bot_speaking: Option<bool>,
    eagerness: Option<f32>,
    /// A result of the client's own ASR.
    text: Option<String>,
    #[serde(rename = "final", default)]
    is_final: bool,
    /// These two count in a session's first message.
    #[serde(default)]
    engine: String,
    #[serde(default)]
    shadow: String,
}

/// Empty until it is admitted, and after it fails.
type Slot = Arc<tokio::sync::Mutex<Option<Session>>>;

pub struct Sessions {
    runtime: Arc<Runtime>,
    slots: Mutex<HashMap<String, (Slot, Instant)>>,
}

impl Sessions {
    pub fn start(runtime: Arc<Runtime>) -> Arc<Self> {
        let sessions = Arc::new(Self { runtime, slots: Mutex::default() });
        let (swept, mut ticks) = (sessions.clone(), interval(SWEEP));
        tokio::spawn(async move {
            loop {
                ticks.tick().await;
                swept.slots().retain(|_, (_, used)| used.elapsed() < EXPIRY);
            }
        });
        sessions
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<String, (Slot, Instant)>> {
        self.slots.lock().expect("nothing panics while holding the sessions")
    }

    pub fn count(&self) -> usize {
        self.slots().len()
    }

    pub async fn converse(self: Arc<Self>, mut socket: WebSocket) {
        while let Some(Ok(message)) = socket.recv().await {
            if matches!(message, Message::Text(_) | Message::Binary(_)) {
                let reply = self.answer(&message.into_data()).await;
                let reply = reply.unwrap_or_else(|error| json!({ "type": "error", "error": format!("{error:#}") }));
                if !matches!(timeout(EXPIRY, socket.send(reply.to_string().into())).await, Ok(Ok(()))) {
                    return;
                }
            }
        }
    }

    async fn answer(&self, message: &[u8]) -> Result<Value> {
        let request: Request = serde_json::from_slice(message).context("invalid JSON")?;
        let id = match &request.session_id {
            Value::String(id) if !id.is_empty() => id.clone(),
            Value::Number(id) => id.to_string(),
            _ => bail!("session_id is required"),
        };
        let takes_text = self.runtime.describe().default_asr() == Asr::Client;
        ensure!(request.text.is_none() || takes_text, "`text` needs a server started with `--asr client`");
        let eagerness = request.eagerness.map(check_eagerness).transpose().map_err(anyhow::Error::msg)?;
        let context = Context { agent_speaking: request.bot_speaking, eagerness, ..Context::default() };
        let mut inputs = vec![Input::Context(context)];
        inputs.extend(request.text.map(|text| Input::Transcript(Transcript { text, is_final: request.is_final })));
        let audio = match &*request.kind {
            "audio" => Some(decode(request.audio).context("invalid audio")?),
            "control" => None,
            "reset" => {
                let slot = self.slots().remove(&id);
                if let Some((slot, _)) = slot
                    && let Some(session) = slot.lock().await.take()
                {
                    session.close().await;
                }
                return Ok(json!({ "type": "session_reset", "session_id": request.session_id, "ok": true }));
            }
            _ => bail!("unsupported message type"),
        };
        let config =
            CallConfig { call_id: id.clone(), engine: request.engine, shadow: request.shadow, ..CallConfig::default() };
        let state = self.send(config, inputs, audio).await.inspect_err(|_| drop(self.slots().remove(&id)))?;
        let ts = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Ok(match state {
            Some(state) => json!({ "type": "turn_state", "session_id": request.session_id, "state": state, "ts": ts }),
            None => json!({ "type": "control.ack", "session_id": request.session_id }),
        })
    }

    async fn send(&self, config: CallConfig, inputs: Vec<Input>, audio: Option<Vec<u8>>) -> Result<Option<Value>> {
        let slot = {
            let mut slots = self.slots();
            let (slot, used) = slots.entry(config.call_id.clone()).or_insert_with(|| (Slot::default(), Instant::now()));
            *used = Instant::now();
            slot.clone()
        };
        let mut slot = slot.lock().await;
        let mut session = match slot.take() {
            Some(session) => session,
            None => Session::open(&self.runtime, config).await?,
        };
        let state = session.send(inputs, audio).await?;
        *slot = Some(session);
        Ok(state)
    }
}

/// Checked here, so that a bad message costs its session nothing.
fn decode(audio: Option<String>) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(audio.context("there is none")?)?;
    ensure!(bytes.len().is_multiple_of(4), "{} bytes are not whole float32 samples", bytes.len());
    PacketDecoder::new(Encoding::Float32, 1).expect("it is an encoding").decode(&bytes)?;
    Ok(bytes)
}
