use anyhow::{Context, Result, ensure};
use tokenizers::Tokenizer;

use crate::{
    asr::join_words,
    engine::Step,
    proto::{Asr, ExpectedAnswer},
};

/// The tokenizer, and the special tokens, which are found by name.
pub struct Vocabulary {
    tokenizer: Tokenizer,
    /// The rows of the embedding table. The tokenizer may know special tokens beyond them.
    size: usize,
    pub prompt: [u32; 2],
    pub end: u32,
    pub idle: u32,
    pub nonidle: u32,
    pub incomplete: u32,
    pub complete: u32,
    pub backchannel: u32,
}

impl Vocabulary {
    pub(super) fn new(tokenizer: Tokenizer, size: usize) -> Result<Self> {
        ensure!(tokenizer.get_vocab_size(false) <= size, "the tokenizer has more words than the model");
        let token = |name: &str| {
            let id = tokenizer.token_to_id(&format!("<|{name}|>")).filter(|&id| (id as usize) < size);
            id.with_context(|| format!("the model has no token <|{name}|>"))
        };
        Ok(Self {
            prompt: [token("task_duplex_predict")?, token("punctuation_off")?],
            end: token("end_of_sentence")?,
            idle: token("user_idle")?,
            nonidle: token("user_nonidle")?,
            incomplete: token("user_incomplete")?,
            complete: token("user_complete")?,
            backchannel: token("user_backchannel")?,
            tokenizer,
            size,
        })
    }

    pub fn states(&self) -> [u32; 5] {
        [self.idle, self.nonidle, self.incomplete, self.complete, self.backchannel]
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token).filter(|&id| (id as usize) < self.size)
    }

    /// The tokens that describe this step's circumstances, of those that the model has.
    pub(super) fn context(&self, step: &Step, asr: Asr) -> impl Iterator<Item = u32> {
        let text = match asr {
            Asr::Builtin => "<|text_builtin|>",
            Asr::Client => "<|text_client|>",
            Asr::None | Asr::Unspecified => "<|text_none|>",
        };
        let expected = match step.expected_answer {
            ExpectedAnswer::YesNo => Some("<|expect_yes_no|>"),
            ExpectedAnswer::Digits => Some("<|expect_digits|>"),
            ExpectedAnswer::Spelling => Some("<|expect_spelling|>"),
            ExpectedAnswer::Any | ExpectedAnswer::Unspecified => None,
        };
        let names = [Some(text), expected, step.agent_speaking.then_some("<|agent_speaking|>")];
        names.into_iter().flatten().filter_map(|name| self.id(name))
    }

    /// Words hold no punctuation, so they can never spell a special token.
    pub(super) fn encode(&self, words: &[String]) -> Result<Vec<u32>> {
        if words.is_empty() {
            return Ok(Vec::new());
        }
        let encoding = self.tokenizer.encode_fast(join_words(words), false).map_err(anyhow::Error::from_boxed)?;
        Ok(encoding.get_ids().iter().copied().filter(|&id| (id as usize) < self.size).collect())
    }

    pub(super) fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, true).map_err(anyhow::Error::from_boxed)
    }
}
