//! The CPU time that calls take, one at a time, from their packets to their decisions.

use anyhow::Result;

use super::{Figures, Process, Recording, config, figure, stage_times};
use crate::{
    audio::{CHUNK_MS, CHUNK_SAMPLES, encode_pcm16},
    proto::call_request::Input,
    runtime::Runtime,
};

pub async fn measure_cost(runtime: &Runtime, recordings: &[Recording]) -> Result<Figures> {
    let mut process = Process::current()?;
    let (before, stages, mut chunks) = (process.usage(), stage_times(), 0);
    for recording in recordings {
        let packets = recording.chunks(CHUNK_SAMPLES).map(|chunk| Input::Audio(encode_pcm16(chunk)));
        let requests: Vec<_> = [Input::Config(config(true))].into_iter().chain(packets).map(|i| Ok(i.into())).collect();
        let mut decisions = runtime.call(tokio_stream::iter(requests)).await?;
        while decisions.recv().await.transpose()?.is_some() {}
        chunks += recording.len() / CHUNK_SAMPLES;
    }
    let audio_s = (chunks as u64 * CHUNK_MS) as f64 / 1000.0;
    Ok(Figures::from_iter([
        figure("audio_s", audio_s),
        figure("cpu_ms_per_audio_s", (process.usage().cpu_ms - before.cpu_ms) / audio_s),
        ("stage_ms".into(), stages(chunks)),
    ]))
}
