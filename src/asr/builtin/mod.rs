//! The built-in ASR. It runs on its own threads while the call goes on, and text asked for at one
//! chunk enters a fixed number of chunks later, so that a file and a live call agree.

mod schedule;
#[cfg(feature = "sherpa")]
mod sherpa;
mod whisper;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use schedule::{Request, Schedule};
use tokio::{
    sync::oneshot::Receiver,
    time::{Instant, timeout_at},
};

use self::whisper::Whisper;
use super::{Cue, Recognized, Recognizer};
use crate::{
    audio::CHUNK_MS,
    config::{AsrKind, Settings},
    hub::ModelFiles,
    nn::Arithmetic,
    proto::Transcript,
    stages::Stage,
    workers::{Crew, Urgency, Workers},
};

const DELAY_CHUNKS: u64 = 1;
/// How long past its time a turn's end waits for late text. A backend cannot answer without it.
const PATIENCE_CHUNKS: u64 = 12;
/// The wall-clock wait for the last words of a live turn that is cut short.
const FLUSH_WAIT: Duration = Duration::from_secs(1);

/// Transcribes one stretch of speech, again and again as it grows.
type Segment = Box<dyn FnMut(&Request) -> String + Send>;

trait SpeechModel: Send + Sync {
    /// Fails only for a language that the model lacks.
    fn segment(self: Arc<Self>, language: &str) -> Result<Segment>;
}

struct Job {
    segment: Arc<Mutex<Segment>>,
    request: Request,
    text: String,
}

/// The model and its threads, which all calls share.
#[derive(Clone)]
pub struct Transcriber {
    model: Arc<dyn SpeechModel>,
    workers: Workers<Job>,
}

/// How to load a kind of model, and how to download it.
type Maker = (fn(&ModelFiles, Arithmetic) -> Result<Arc<dyn SpeechModel>>, fn(&ModelFiles) -> Result<()>);

/// With no `--asr`, it is Whisper.
fn maker(settings: &Settings) -> Result<Maker> {
    match settings.asr {
        #[cfg(feature = "sherpa")]
        Some(AsrKind::Sherpa) => Ok((|files, _| sherpa::load(files), sherpa::pull)),
        #[cfg(not(feature = "sherpa"))]
        Some(AsrKind::Sherpa) => anyhow::bail!("`--asr sherpa` needs a duplexd built with `--features sherpa`"),
        _ => Ok((|files, how| Ok(Arc::new(Whisper::load(files, how)?)), |files| files.fetch(&Whisper::FILES))),
    }
}

/// Downloads what [`Transcriber::start`] would.
pub fn pull(settings: &Settings) -> Result<()> {
    maker(settings)?.1(&ModelFiles::new(&settings.asr_model)?)
}

fn transcribe(jobs: &mut [Job]) -> Vec<bool> {
    for Job { segment, request, text } in &mut *jobs {
        *text = Stage::Asr.time(|| segment.lock().expect("a call ends when its ASR panics")(request));
    }
    vec![true; jobs.len()]
}

impl Transcriber {
    /// One for each crew, all with the same model.
    pub fn start(settings: &Settings, crews: &[Crew]) -> Result<Vec<Self>> {
        let load = || maker(settings)?.0(&ModelFiles::new(&settings.asr_model)?, Arithmetic::choose(settings)?);
        let explain = || format!("cannot load the ASR `{}` (`--asr none` needs no download)", settings.asr_model);
        let model = load().with_context(explain)?;
        crews
            .iter()
            .map(|&crew| Ok(Self { model: model.clone(), workers: Workers::start(crew, transcribe)? }))
            .collect()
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

pub struct BuiltinRecognizer {
    transcriber: Transcriber,
    language: String,
    segment: Option<Arc<Mutex<Segment>>>,
    recorded: bool,
    urgency: Urgency,
    schedule: Schedule,
    /// The index of the next chunk.
    chunk: u64,
    asked: VecDeque<Asked>,
}

fn failed() -> anyhow::Error {
    anyhow!("the built-in ASR is overloaded or has failed")
}

impl BuiltinRecognizer {
    pub fn new(transcriber: Transcriber, language: &str, recorded: bool) -> Result<Self> {
        let segment = Some(Arc::new(transcriber.model.clone().segment(language)?.into()));
        let (urgency, schedule, asked) = Default::default();
        Ok(Self { transcriber, language: language.into(), segment, recorded, urgency, schedule, chunk: 0, asked })
    }

    fn ask(&mut self, request: Request) {
        let open = || self.transcriber.model.clone().segment(&self.language).expect("it had this language before");
        let (segment, is_final) = (self.segment.take().unwrap_or_else(|| Arc::new(open().into())), request.is_final);
        self.segment = (!is_final).then(|| segment.clone());
        // This request covers the same audio, so an overdue interim one is no longer worth running.
        self.asked.retain(|asked| asked.is_final || asked.due_chunk > self.chunk);
        self.asked.push_back(Asked {
            is_final,
            due_chunk: self.chunk + DELAY_CHUNKS,
            deadline: Instant::now() + Duration::from_millis(DELAY_CHUNKS * CHUNK_MS),
            receiver: self.transcriber.workers.run(Job { segment, request, text: String::new() }, self.urgency),
            done: None,
        });
    }
}

impl Recognizer for BuiltinRecognizer {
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
        self.segment = None;
    }
}
