//! A chunk of several calls through the model together.
//!
//! The authors' engine asks whether text is coming, and then for the state. Here `<end>` follows
//! the audio at once, so one pass answers both. Only a call that does get text needs another.

use anyhow::Result;

use super::{Interleaved, InterleavedSession, Trace};
use crate::{engine::Step, nn::Matrix, stages::Stage};

impl Interleaved {
    pub fn trace(&self, mut calls: Vec<(&mut InterleavedSession, Step)>) -> Result<Vec<Trace>> {
        let hearings = calls.iter_mut().map(|(session, step)| (&mut session.hearing, step.audio));
        let heard = Stage::Encoder.time(|| self.encoder.hear(hearings.collect()));
        let audio = Stage::Projector.time(|| self.projector.forward(&heard.vectors));
        let mut chunks = Vec::new();
        for (index, (session, step)) in calls.into_iter().enumerate() {
            let codes = heard.codes.iter().skip(2 * index).take(2).copied().collect();
            let mut trace = Trace { codes, voice: heard.voice.get(index).copied(), ..Trace::default() };
            session.begin(&step, audio.select(2 * index..2 * index + 2), &mut trace)?;
            chunks.push((session, trace));
        }
        loop {
            let mut unread: Vec<_> = chunks.iter_mut().filter(|(session, _)| !session.context().is_read()).collect();
            if unread.is_empty() {
                return Ok(chunks.into_iter().map(|(session, trace)| session.judge(trace)).collect());
            }
            let logits = self.read(unread.iter_mut().map(|(session, _)| &mut **session));
            for (index, (session, trace)) in unread.into_iter().enumerate() {
                trace.logits = logits.row(2 * index + 1).to_vec();
                session.follow(logits.row(2 * index), trace)?;
            }
        }
    }

    /// Reads what is unread in each context. Each gets two rows of logits: before `<end>`, and after.
    fn read<'a>(&self, sessions: impl Iterator<Item = &'a mut InterleavedSession>) -> Matrix {
        let (mut x, mut caches, mut wanted) = (Matrix::zeros(0, self.decoder.width()), Vec::new(), Vec::new());
        for session in sessions {
            caches.push(session.context_mut().unread(&self.embeddings, &mut x));
            wanted.extend([x.height() - 2, x.height() - 1]);
        }
        let hidden = Stage::Decoder.time(|| self.decoder.forward(x, &mut caches));
        Stage::Head.time(|| self.embeddings.score(&hidden.select(wanted)))
    }
}
