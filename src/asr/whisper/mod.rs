//! The built-in ASR. It runs on its own threads while the call goes on, and text asked for at one
//! chunk enters a fixed number of chunks later, so that a file and a live call agree.

mod model;
mod schedule;

use std::{collections::VecDeque, pin::Pin, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
pub use model::Whisper;
use schedule::{Request, Schedule};
use tokio::{
    sync::oneshot::Receiver,
    time::{Instant, timeout_at},
};

use super::{Cue, Recognized, Recognizer};
use crate::{
    audio::CHUNK_MS,
    proto::Transcript,
    stages::Stage,
    workers::{Crew, Urgency, Workers},
};

const DELAY_CHUNKS: u64 = 1;
/// How long past its time a turn's end waits for late text. A backend cannot answer without it.
const PATIENCE_CHUNKS: u64 = 12;
/// The wall-clock wait for the last words of a live turn that is cut short.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

struct Job {
    samples: Vec<f32>,
    prompt: Vec<u32>,
    /// A draft going in, and the transcript coming out.
    tokens: Vec<u32>,
    text: String,
}

/// The model and its threads, which all calls share.
#[derive(Clone)]
pub struct Transcriber {
    model: Arc<Whisper>,
    workers: Workers<Job>,
}

impl Transcriber {
    pub fn start(model: Whisper, workers: usize, capacity: usize) -> Result<Self> {
        let model = Arc::new(model);
        let whisper = model.clone();
        let transcribe = move |jobs: &mut [Job]| {
            for job in &mut *jobs {
                job.tokens = Stage::Asr.time(|| whisper.transcribe(&job.samples, &job.prompt, &job.tokens));
                job.text = whisper.text(&job.tokens);
            }
            vec![true; jobs.len()]
        };
        let crew = Crew { name: "whisper", workers, width: 1, max_batch: 1, capacity };
        Ok(Self { model, workers: Workers::start(crew, transcribe)? })
    }

    pub fn longest_step(&self) -> Duration {
        self.workers.longest_step()
    }
}

struct Asked {
    is_final: bool,
    due_chunk: u64,
    /// On a live call, when the text counts as overdue, however early its chunk comes.
    deadline: Instant,
    receiver: Receiver<Job>,
    done: Option<Job>,
}

pub struct WhisperRecognizer {
    workers: Workers<Job>,
    prompt: Vec<u32>,
    recorded: bool,
    urgency: Urgency,
    schedule: Schedule,
    /// The index of the next chunk.
    chunk: u64,
    asked: VecDeque<Asked>,
    draft: Vec<u32>,
}

fn failed() -> anyhow::Error {
    anyhow!("Whisper is overloaded or has failed")
}

impl WhisperRecognizer {
    pub fn new(Transcriber { model, workers }: Transcriber, language: &str, recorded: bool) -> Result<Self> {
        let prompt = model.prompt(language)?;
        let (urgency, schedule, asked, draft) = Default::default();
        Ok(Self { workers, prompt, recorded, urgency, schedule, chunk: 0, asked, draft })
    }

    fn ask(&mut self, Request { samples, is_final }: Request) {
        // This request covers the same audio, so an overdue interim one is no longer worth running.
        self.asked.retain(|asked| asked.is_final || asked.due_chunk > self.chunk);
        let job = Job { samples, prompt: self.prompt.clone(), tokens: self.draft.clone(), text: String::new() };
        self.asked.push_back(Asked {
            is_final,
            due_chunk: self.chunk + DELAY_CHUNKS,
            deadline: Instant::now() + Duration::from_millis(DELAY_CHUNKS * CHUNK_MS),
            receiver: self.workers.run(job, self.urgency),
            done: None,
        });
    }
}

impl Recognizer for WhisperRecognizer {
    fn is_awaited(&self) -> bool {
        self.asked.iter().any(|asked| asked.due_chunk <= self.chunk && asked.done.is_none())
    }

    fn ready(&mut self) -> Pin<Box<dyn Future<Output = Result<()>> + Send + '_>> {
        Box::pin(async {
            for asked in self.asked.iter_mut().filter(|asked| asked.due_chunk <= self.chunk && asked.done.is_none()) {
                if self.recorded {
                    asked.done = Some((&mut asked.receiver).await.map_err(|_| failed())?);
                } else if let Ok(job) = timeout_at(asked.deadline, &mut asked.receiver).await {
                    asked.done = Some(job.map_err(|_| failed())?);
                }
            }
            Ok(())
        })
    }

    fn take(&mut self) -> Recognized {
        let mut results = Vec::new();
        while let Some(asked) = self.asked.front_mut().filter(|asked| asked.due_chunk <= self.chunk) {
            let Some(job) = asked.done.take() else { return Recognized { results, late: true } };
            results.push(Transcript { text: job.text, is_final: asked.is_final });
            self.draft = if asked.is_final { Vec::new() } else { job.tokens };
            self.asked.pop_front();
        }
        Recognized { results, late: false }
    }

    fn hear(&mut self, chunk: &[f32], cue: Cue) {
        self.urgency = cue.urgency;
        for request in self.schedule.hear(chunk, cue, !self.asked.is_empty()) {
            self.ask(request);
        }
        self.chunk += 1;
    }

    fn is_pending(&self) -> bool {
        self.asked.back().is_some_and(|asked| self.chunk <= asked.due_chunk + PATIENCE_CHUNKS)
    }

    fn flush(&mut self, last_samples: &[f32]) {
        if let Some(request) = self.schedule.flush(last_samples) {
            self.ask(request);
        }
        for asked in &mut self.asked {
            (asked.due_chunk, asked.deadline) = (self.chunk, Instant::now() + FLUSH_WAIT);
        }
    }

    fn end_turn(&mut self) {
        self.schedule.end_turn();
        self.asked.clear();
        self.draft.clear();
    }
}
