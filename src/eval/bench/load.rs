//! Live calls over gRPC at real-time pace, each on a connection of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::{Code, Status};

use super::{Figures, Process, Recording, WORDS, config, figure};
use crate::{
    audio::{SAMPLE_RATE, encode_pcm16},
    eval::quantile,
    proto::{Asr, CallRequest, DescribeRequest, State, Transcript, call_request::Input},
    runtime::Remote,
};

const PACKET: Duration = Duration::from_millis(20);
const PACKET_SAMPLES: usize = SAMPLE_RATE as usize / 50;
/// A made-up ASR sends a word this often while the caller speaks.
const PACKETS_PER_WORD: usize = 16;
/// Calls start evenly over this time. Only what comes after it is counted.
const RAMP: Duration = Duration::from_secs(2);
/// How long past its end a trial waits for decisions.
const GRACE: Duration = Duration::from_secs(1);
/// The search stops when the most calls that hold and the fewest that do not are this close.
const PRECISION: f64 = 1.08;

pub struct Load {
    pub recordings: Vec<Recording>,
    pub length: Duration,
    /// For the 99th percentile, from when a chunk's last packet was due to be sent to its decision.
    pub deadline_ms: f64,
}

#[derive(Default)]
struct Outcome {
    delays_ms: Vec<f64>,
    text_late: usize,
}

impl Load {
    /// The trial with the most calls that held the deadline, or failing that, with one.
    pub async fn search(mut trial: impl AsyncFnMut(usize) -> Result<Figures>) -> Result<Figures> {
        let (mut held, mut failed, mut best) = (0_usize, None::<usize>, None);
        loop {
            let calls = failed.map_or((2 * held).max(32), |failed| held.midpoint(failed));
            let figures = trial(calls).await?;
            if figures["held"] == true {
                (held, best) = (calls, Some(figures.clone()))
            } else {
                failed = Some(calls)
            }
            if failed.is_some_and(|failed| failed <= (held + 1).max((held as f64 * PRECISION) as usize)) {
                return Ok(best.unwrap_or(figures));
            }
        }
    }

    /// Runs this many calls. With the server's `process`, its CPU and memory are measured too.
    pub async fn trial(&self, server: &Remote, calls: usize, mut process: Option<&mut Process>) -> Result<Figures> {
        let asr = server.connect().await?.describe(DescribeRequest {}).await?.into_inner().default_asr();
        let mut usage = || process.as_mut().map(|process| process.usage());
        let (idle, counted) = (usage(), Instant::now() + RAMP);
        let mut running = Vec::new();
        for index in 0..calls {
            let start = counted - RAMP.mul_f64(1.0 - index as f64 / calls as f64);
            let recordings = self.recordings.iter().cycle().skip(index).take(self.recordings.len()).cloned().collect();
            let caller =
                Caller { start, counted, end: counted + self.length, recordings, transcribes: asr == Asr::Client };
            running.push(timeout_at(caller.end + GRACE, caller.call(server.clone())));
        }
        let watch = async {
            sleep_until(counted).await;
            let before = usage();
            sleep_until(counted + self.length - PACKET).await;
            (before, usage())
        };
        let (outcomes, (before, after)) = tokio::join!(join_all(running), watch);
        let (finished, failed): (Vec<_>, Vec<_>) = outcomes.into_iter().flatten().partition(Result::is_ok);
        let finished: Vec<Outcome> = finished.into_iter().flatten().collect();
        let is_refusal =
            |error: &anyhow::Error| error.downcast_ref().is_some_and(|s: &Status| s.code() == Code::ResourceExhausted);
        let refused = failed.into_iter().filter_map(Result::err).filter(is_refusal).count();

        let mut delays: Vec<f64> = finished.iter().flat_map(|call| call.delays_ms.iter().copied()).collect();
        let text_late = finished.iter().map(|call| call.text_late).sum::<usize>() as f64 / delays.len().max(1) as f64;
        let p99 = quantile(&mut delays, 0.99);
        let mut figures = Figures::from_iter([
            ("calls".into(), calls.into()),
            ("held".into(), (finished.len() == calls && p99 < self.deadline_ms && text_late < 0.01).into()),
            ("refused_calls".into(), refused.into()),
            ("failed_calls".into(), (calls - finished.len() - refused).into()),
            figure("delay_median_ms", quantile(&mut delays, 0.5)),
            figure("delay_p99_ms", p99),
            figure("text_late_share", text_late),
        ]);
        if let (Some(idle), Some(before), Some(after)) = (idle, before, after) {
            figures.extend([
                figure("cores_used", (after.cpu_ms - before.cpu_ms) / self.length.as_millis() as f64),
                figure("idle_mb", idle.resident_mb),
                figure("mb_per_call", (after.resident_mb - idle.resident_mb) / finished.len() as f64),
            ]);
        }
        Ok(figures)
    }
}

struct Caller {
    start: Instant,
    counted: Instant,
    end: Instant,
    recordings: Vec<Recording>,
    transcribes: bool,
}

impl Caller {
    async fn call(self, server: Remote) -> Result<Outcome> {
        let Self { start, counted, end, recordings, transcribes } = self;
        sleep_until(start).await;
        let speaking = Arc::new(AtomicBool::new(false));
        let (heard, mut said) = (speaking.clone(), Vec::new());
        let audio = recordings.into_iter().cycle().flat_map(|recording| {
            (0..recording.len()).step_by(PACKET_SAMPLES).map(move |at| encode_pcm16(&recording[at..][..PACKET_SAMPLES]))
        });
        let count = (end - start).div_duration_f64(PACKET) as usize;
        let paced = stream::iter(audio.take(count).zip(1..)).then(move |(packet, sent): (_, usize)| async move {
            sleep_until(start + PACKET * sent as u32).await;
            (packet, sent)
        });
        let inputs = paced.flat_map(move |(packet, sent)| {
            let mut result = None;
            if transcribes && sent % PACKETS_PER_WORD == 0 {
                let is_final = !heard.load(Relaxed);
                said.extend((!is_final).then(|| WORDS[said.len() % WORDS.len()]));
                result = (!said.is_empty()).then(|| Input::Transcript(Transcript { text: said.join(" "), is_final }));
                said.retain(|_| !is_final);
            }
            stream::iter(result.into_iter().chain([Input::Audio(packet)]))
        });
        let requests = stream::iter([Input::Config(config(false))]).chain(inputs).map(CallRequest::from);
        let mut decisions = server.connect().await?.call(requests.boxed()).await?.into_inner();
        let mut outcome = Outcome::default();
        while let Some(decision) = decisions.message().await? {
            speaking.store(decision.state() == State::Nonidle, Relaxed);
            let sent = start + Duration::from_millis(decision.audio_ms);
            if sent >= counted && decision.scores.is_some() {
                outcome.delays_ms.push(1000.0 * sent.elapsed().as_secs_f64());
                outcome.text_late += usize::from(decision.text_late);
            }
        }
        Ok(outcome)
    }
}
