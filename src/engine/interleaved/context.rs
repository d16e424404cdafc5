//! The sequence that the decoder sees. It can be edited, and is read again only from the edit on.

use super::Interleaved;
use crate::nn::{Matrix, Table, TransformerCache};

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

enum Item<'a> {
    Audio(&'a [f32]),
    Token(&'a u32),
}

pub struct Context {
    prompt: [u32; 2],
    chunks: Vec<Chunk>,
    cache: TransformerCache,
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

    pub fn is_read(&self) -> bool {
        self.read() == self.tokens_before(self.chunks.len())
    }

    fn tokens_before(&self, chunk: usize) -> usize {
        self.prompt.len() + self.chunks[..chunk].iter().map(Chunk::tokens).sum::<usize>()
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

    /// Adds text before the newest chunk's closing tokens, and takes those back if they were read.
    pub fn push_text(&mut self, tokens: &[u32]) {
        if !tokens.is_empty() {
            let open = self.tokens_before(self.chunks.len()) - self.newest().closing.len();
            self.cache.truncate(open);
            self.newest().text.extend(tokens);
        }
    }

    pub fn push_closing(&mut self, token: u32) {
        self.newest().closing.push(token);
    }

    /// Replaces the text of the chunk `age` before the newest, and its state too if one is given,
    /// and rolls the decoder back to there.
    pub fn revise(&mut self, age: usize, text: Vec<u32>, state: Option<u32>) {
        let Some(index) = self.chunks.len().checked_sub(age + 1) else { return };
        let before = self.tokens_before(index);
        let chunk = &mut self.chunks[index];
        self.cache.truncate(before + chunk.audio.height());
        chunk.text = text;
        if let Some(state) = state {
            chunk.closing[1] = state;
        }
    }

    /// Adds the unread embeddings to `rows`. Returns the cache that they follow, and how many they are.
    pub fn unread(&mut self, table: &Table, rows: &mut Matrix) -> (&mut TransformerCache, usize) {
        let before = rows.height();
        let chunks = self.chunks.iter().flat_map(|chunk| {
            chunk.audio.rows().map(Item::Audio).chain(chunk.text.iter().chain(&chunk.closing).map(Item::Token))
        });
        for item in self.prompt.iter().map(Item::Token).chain(chunks).skip(self.read()) {
            match item {
                Item::Audio(row) => rows.extend([row]),
                Item::Token(&token) => rows.extend([&table.row(token as usize)[..]]),
            }
        }
        (&mut self.cache, rows.height() - before)
    }
}
