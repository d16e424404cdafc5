//! The words of the open turn, as the ASR wrote them.

use super::words::is_han;
use crate::proto::Transcript;

#[derive(Clone, Default)]
pub struct TurnText {
    settled: String,
    interim: String,
    /// How many words at the start of the ASR's unfinished result were said before this turn.
    earlier_words: usize,
}

impl TurnText {
    pub fn apply(&mut self, result: &Transcript) {
        self.interim = self.trim(result).into();
        if result.is_final {
            append(&mut self.settled, &std::mem::take(&mut self.interim));
        }
    }

    /// The ASR's next result, without the words that were said before this turn.
    pub fn trim<'a>(&mut self, result: &'a Transcript) -> &'a str {
        let start = word_starts(&result.text).nth(self.earlier_words).unwrap_or(result.text.len());
        if result.is_final {
            self.earlier_words = 0;
        }
        &result.text[start..]
    }

    /// Adds words that an engine wrote, which it will not revise.
    pub fn add(&mut self, words: &str) {
        append(&mut self.settled, words);
    }

    pub fn text(&self) -> String {
        let mut text = self.settled.clone();
        append(&mut text, &self.interim);
        text
    }

    pub fn is_empty(&self) -> bool {
        self.settled.is_empty() && self.interim.is_empty()
    }

    pub fn settled_bytes(&self) -> usize {
        self.settled.len()
    }

    /// Starts the next turn. A client's ASR does not know that, and will repeat its unfinished words.
    pub fn next_turn(&mut self) {
        *self = Self { earlier_words: self.earlier_words + word_starts(&self.interim).count(), ..Self::default() };
    }
}

pub(super) fn append(text: &mut String, more: &str) {
    let more = more.trim();
    if !text.is_empty() && !more.is_empty() && !more.starts_with(is_han) {
        text.push(' ');
    }
    text.push_str(more);
}

/// Where each run of non-spaces begins, counting a Han character as a word.
fn word_starts(text: &str) -> impl Iterator<Item = usize> {
    let previous = std::iter::once(' ').chain(text.chars());
    let starts = |before: char, c: char| is_han(c) || (before.is_whitespace() && !c.is_whitespace());
    let starts = move |before, c: char| starts(before, c) || (is_han(before) && c.is_alphanumeric());
    text.char_indices().zip(previous).filter(move |&((_, c), before)| starts(before, c)).map(|((at, _), _)| at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(turn: &mut TurnText, text: &str, is_final: bool) -> String {
        turn.apply(&Transcript { text: text.into(), is_final });
        turn.text()
    }

    #[test]
    fn interim_results_replace_and_final_ones_add_up() {
        let mut turn = TurnText::default();
        apply(&mut turn, "I scream", false);
        assert_eq!(apply(&mut turn, " Ice cream,", true), "Ice cream,");
        assert_eq!(apply(&mut turn, "please. ", false), "Ice cream, please.");
    }

    #[test]
    fn an_unfinished_result_does_not_carry_old_words_into_the_next_turn() {
        let mut turn = TurnText::default();
        apply(&mut turn, "okay", false);
        turn.next_turn();
        assert_eq!(apply(&mut turn, "Okay. Wait a moment", true), "Wait a moment");
        apply(&mut turn, "好的", false);
        turn.next_turn();
        assert_eq!(apply(&mut turn, "好的，等一下", false), "等一下");
    }
}
