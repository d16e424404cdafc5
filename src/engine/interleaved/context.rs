//! The sequence that the decoder sees. It can be edited, and is read again only from the edit on.

use super::Interleaved;
use crate::nn::{Matrix, Qwen3Cache};

struct Chunk {
    audio: Matrix,
    text: Vec<u32>,
    /// `<end>` once the text is whole, and then the state.
    closing: Vec<u32>,
}

impl Chunk {
    fn tokens(&self) -> usize {
        self.audio.height() + self.text.len() + self.closing.len()
    }
}

pub struct Context {
    prompt: [u32; 2],
    chunks: Vec<Chunk>,
    cache: Qwen3Cache,
}

impl Context {
    pub fn new(model: &Interleaved) -> Self {
        Self { prompt: model.vocabulary.prompt, chunks: Vec::new(), cache: model.decoder.cache() }
    }

    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    /// How many positions the decoder has read.
    pub fn read(&self) -> usize {
        self.cache.positions()
    }

    /// Drops all but the last few chunks, which are then read again from the first position.
    pub fn keep_last(&mut self, chunks: usize) {
        self.chunks.drain(..self.chunks.len().saturating_sub(chunks));
        self.cache.truncate(0);
    }

    pub fn push_audio(&mut self, audio: Matrix) {
        self.chunks.push(Chunk { audio, text: Vec::new(), closing: Vec::new() });
    }

    fn newest(&mut self) -> &mut Chunk {
        self.chunks.last_mut().expect("a chunk starts with its audio")
    }

    pub fn push_text(&mut self, tokens: &[u32]) {
        self.newest().text.extend(tokens);
    }

    pub fn push_closing(&mut self, token: u32) {
        self.newest().closing.push(token);
    }

    /// Replaces the text of the chunk `age` before the newest, and its state too if one is given,
    /// and rolls the decoder back to there.
    pub fn revise(&mut self, age: usize, text: Vec<u32>, state: Option<u32>) {
        let Some(index) = self.chunks.len().checked_sub(age + 1) else { return };
        let before: usize = self.chunks[..index].iter().map(Chunk::tokens).sum();
        let chunk = &mut self.chunks[index];
        self.cache.truncate(self.prompt.len() + before + chunk.audio.height());
        chunk.text = text;
        if let Some(state) = state {
            chunk.closing[1] = state;
        }
    }

    /// Reads whatever is unread, and returns the logits of the next token.
    pub fn predict(&mut self, model: &Interleaved) -> Vec<f32> {
        let table = model.decoder.embeddings();
        let embed = |&token: &u32| table.row(token as usize);
        let chunks = self.chunks.iter().flat_map(|c| c.audio.rows().chain(c.text.iter().chain(&c.closing).map(embed)));
        let unread = Matrix::from_rows(table.width(), self.prompt.iter().map(embed).chain(chunks).skip(self.read()));
        model.head.forward(&model.decoder.forward(unread, &mut self.cache)).values().to_vec()
    }
}
