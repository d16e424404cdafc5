//! The time that an engine takes over each chunk of one long turn.

use std::{sync::Arc, time::Instant};

use anyhow::Result;

use super::{Figures, Process, Recording, WORDS, figure, stage_times};
use crate::{
    audio::CHUNK_SAMPLES,
    engine::{
        Step,
        interleaved::{Interleaved, InterleavedSession},
    },
    eval::quantile,
    proto::Asr,
};

const TIMED_CHUNKS: usize = 100;
/// Of each cycle, the first chunks are speech, with a new word in every other one. The rest are silent.
const CYCLE_CHUNKS: usize = 25;
const SPEECH_CHUNKS: usize = 16;

/// Times chunks from the one at which the decoder's context reaches `context` tokens.
pub fn time_chunks(mut model: Interleaved, speech: &Recording, context: usize, threads: usize) -> Result<Figures> {
    model.rules.max_tokens = usize::MAX;
    let model = Arc::new(model);
    let mut session = InterleavedSession::new(model.clone(), Asr::Client, "en");
    let (mut speech, silence) = (speech.chunks(CHUNK_SAMPLES).cycle(), [0.0; CHUNK_SAMPLES]);
    let (mut words, mut said, mut cycle) = (WORDS.iter().cycle(), String::new(), (0..CYCLE_CHUNKS).cycle());
    let mut step = move || -> Result<usize> {
        let at = cycle.next().filter(|&at| at < SPEECH_CHUNKS);
        let word = at.filter(|at| at % 2 == 1).and_then(|_| words.next());
        said.extend(word.map(|word| format!(" {word}")));
        let audio = at.and_then(|_| speech.next()).unwrap_or(&silence);
        let step = Step { audio, hypothesis: word.map(|_| &*said), listening: true, ..Step::default() };
        Ok(model.trace(vec![(&mut session, step)])?[0].context_tokens)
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
