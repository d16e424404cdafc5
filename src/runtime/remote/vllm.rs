//! X2-Turn on its authors' patched vLLM, at `/v1/realtime`. Its frames are read as our own dual-head
//! engine's are, and our policy decides.

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{ClientRequestBuilder, Message},
};

use crate::{
    audio::encode_pcm16,
    config::Token,
    engine::dual_head::{
        CLASSES, FRAME_MS, LOOK_AHEAD_SAMPLES, RELEASED_DELAY_FRAMES, RELEASED_GAP_FRAMES, Reading, delay_frames,
    },
    runtime::{lane::Observer, pipeline::Pipeline},
};

const RELEASED_ID: &str = "x-square-robot/X2-Turn-4B-0812";
const RELEASED_DELAY_MS: u64 = 480;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Event {
    #[serde(rename = "transcription.delta")]
    Text { delta: String },
    #[serde(rename = "turn.delta")]
    Turn { probs: [f32; CLASSES] },
    #[serde(rename = "error")]
    Error { error: Value },
    #[serde(other)]
    Other,
}

#[derive(Clone)]
pub struct Vllm {
    request: ClientRequestBuilder,
    pub model: String,
    /// The server's, which it does not tell.
    delay_frames: usize,
}

impl Vllm {
    pub fn new(url: &str, token: Option<&Token>, model: Option<String>, delay_ms: Option<u64>) -> Result<Self> {
        let request = ClientRequestBuilder::new(url.parse().with_context(|| format!("{url:?} is no address"))?);
        let with_token = |request: ClientRequestBuilder, token: &Token| {
            request.with_header("authorization", format!("Bearer {}", token.secret()))
        };
        Ok(Self {
            request: token.into_iter().fold(request, with_token),
            model: model.unwrap_or_else(|| RELEASED_ID.into()),
            delay_frames: delay_frames(delay_ms.unwrap_or(RELEASED_DELAY_MS), &RELEASED_DELAY_FRAMES)?,
        })
    }

    pub fn lag_ms(&self) -> u64 {
        self.delay_frames as u64 * FRAME_MS
    }

    pub fn stream(&self) -> VllmStream {
        let reading = Reading::new(RELEASED_GAP_FRAMES, self.lag_ms());
        VllmStream {
            server: self.clone(),
            socket: None,
            reading,
            sent_chunks: 0,
            frames_owed: -(self.delay_frames as isize),
        }
    }

    async fn connect(&self) -> Result<Socket> {
        let connected = connect_async_with_config(self.request.clone(), None, true).await;
        let (mut socket, _) = connected.context("cannot reach the vLLM server")?;
        socket.feed(message(json!({ "type": "session.update", "model": self.model }))).await?;
        socket.feed(message(json!({ "type": "input_audio_buffer.commit" }))).await?;
        socket.feed(audio(&[0.0; LOOK_AHEAD_SAMPLES])).await?;
        Ok(socket)
    }
}

fn message(json: Value) -> Message {
    json.to_string().into()
}

fn audio(samples: &[f32]) -> Message {
    message(json!({ "type": "input_audio_buffer.append", "audio": BASE64_STANDARD.encode(encode_pcm16(samples)) }))
}

pub struct VllmStream {
    server: Vllm,
    socket: Option<Socket>,
    reading: Reading,
    /// Of the pipeline's waiting chunks, those that have gone ahead.
    sent_chunks: usize,
    /// Each chunk completes two frames, once the delay has passed.
    frames_owed: isize,
}

impl Observer for VllmStream {
    async fn advance(&mut self, mut pipeline: Box<Pipeline>) -> Result<Box<Pipeline>> {
        let socket = match &mut self.socket {
            Some(socket) => socket,
            unopened => unopened.insert(self.server.connect().await?),
        };
        let unsent: Vec<_> = pipeline.waiting().skip(self.sent_chunks).map(|chunk| audio(&chunk.audio)).collect();
        (self.sent_chunks, self.frames_owed) = (self.sent_chunks + unsent.len() - 1, self.frames_owed + 2);
        socket.send_all(&mut futures_util::stream::iter(unsent).map(Ok)).await?;
        let mut written = String::new();
        while self.frames_owed > 0 {
            let Message::Text(text) = socket.next().await.context("the vLLM server closed the stream")?? else {
                continue;
            };
            // What it sent may hold words, so it is not repeated.
            match serde_json::from_str(&text).ok().context("the vLLM server sent a malformed event")? {
                Event::Text { delta } => written += &delta,
                Event::Turn { probs } => {
                    self.reading.add(probs, std::mem::take(&mut written).as_bytes());
                    self.frames_owed -= 1;
                }
                Event::Error { error } => bail!("the vLLM server failed: {error}"),
                Event::Other => {}
            }
        }
        let observation = self.reading.observe(pipeline.next_step().audio_ms);
        pipeline.follow(vec![observation]);
        Ok(pipeline)
    }
}
