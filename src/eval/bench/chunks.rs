//! The time that an engine takes over each chunk of one long turn.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, bail};

use super::{Figures, Process, Recording, WORDS, figure, stage_times};
use crate::{
    audio::CHUNK_SAMPLES,
    config::Settings,
    engine::{
        Step,
        dual_head::{DualHead, LOOK_AHEAD_SAMPLES},
        interleaved::{Interleaved, InterleavedSession},
    },
    eval::quantile,
    nn::Arithmetic,
    proto::Asr,
};

const TIMED_CHUNKS: usize = 100;
/// Of each cycle, the first chunks are speech, with a new word in every other one. The rest are silent.
const CYCLE_CHUNKS: usize = 25;
const SPEECH_CHUNKS: usize = 16;

/// Times a released model's shape on random weights, from the chunk at which its decoder has read `context` tokens.
pub fn time_released_shape(settings: &Settings, speech: &Recording, context: usize) -> Result<Figures> {
    let (arithmetic, threads) = (Arithmetic::choose(settings)?, settings.threads());
    match settings.engine() {
        "interleaved" => {
            let mut model = Interleaved::released_shape(arithmetic)?;
            model.rules.max_tokens = usize::MAX;
            let model = Arc::new(model);
            let mut session = InterleavedSession::new(model.clone(), Asr::Client, "en");
            time_chunks(|step| Ok(model.trace(vec![(&mut session, step)])?[0].context_tokens), speech, context, threads)
        }
        "dual-head" => {
            let (model, mut tokens) = (DualHead::released_shape(arithmetic)?, 0);
            let mut stream = model.stream(LOOK_AHEAD_SAMPLES);
            let run = |step: Step| {
                tokens += model.hear(vec![(&mut stream, step.audio)]).concat().len();
                Ok(tokens)
            };
            time_chunks(run, speech, context, threads)
        }
        _ => bail!("only `interleaved` and `dual-head` have a released shape"),
    }
}

/// `run` takes a step, and returns the length of the context.
fn time_chunks(
    mut run: impl FnMut(Step) -> Result<usize> + Send,
    speech: &Recording,
    context: usize,
    threads: usize,
) -> Result<Figures> {
    let (mut speech, silence) = (speech.chunks(CHUNK_SAMPLES).cycle(), [0.0; CHUNK_SAMPLES]);
    let (mut words, mut said, mut cycle) = (WORDS.iter().cycle(), String::new(), (0..CYCLE_CHUNKS).cycle());
    let mut step = move || -> Result<usize> {
        let at = cycle.next().filter(|&at| at < SPEECH_CHUNKS);
        let word = at.filter(|at| at % 2 == 1).and_then(|_| words.next());
        said.extend(word.map(|word| format!(" {word}")));
        let audio = at.and_then(|_| speech.next()).unwrap_or(&silence);
        let step = Step { audio, hypothesis: word.map(|_| &*said), listening: true, ..Step::default() };
        run(step)
    };
    rayon::ThreadPoolBuilder::new().num_threads(threads).build()?.install(|| {
        while step()? < context {}
        let resident_mb = Process::current()?.usage().resident_mb;
        let (stages, mut times, mut tokens) = (stage_times(), Vec::new(), 0);
        for _ in 0..TIMED_CHUNKS {
            let start = Instant::now();
            tokens = step()?;
            times.push(1000.0 * start.elapsed().as_secs_f64());
        }
        Ok(Figures::from_iter([
            (
                "mix".into(),
                format!(
                    "{SPEECH_CHUNKS} chunks of speech with a word in every other, then {} of silence",
                    CYCLE_CHUNKS - SPEECH_CHUNKS
                )
                .into(),
            ),
            ("context_tokens".into(), [context, tokens].into()),
            figure("chunk_mean_ms", times.iter().sum::<f64>() / TIMED_CHUNKS as f64),
            figure("chunk_p99_ms", quantile(&mut times, 0.99)),
            ("stage_ms".into(), stages(TIMED_CHUNKS)),
            figure("resident_mb", resident_mb),
        ]))
    })
}
