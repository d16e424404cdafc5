//! From successive hypotheses to the words that are new in each chunk, and the ones to take back.

use std::collections::VecDeque;

use super::Cleaning;

/// Shorter hypotheses are compared from their first words, without being aligned.
const ALIGN_FROM: usize = 5;

#[derive(Debug, Default, PartialEq)]
pub struct Delta {
    pub words: Vec<String>,
    /// New words for each of the last few chunks, oldest first.
    pub revised: Vec<Vec<String>>,
}

/// With a reach of 1 and a window of 20, this is SoulX-Duplug's rule.
pub struct DeltaTracker {
    cleaning: Cleaning,
    /// How many chunks back a revision is repaired.
    reach: usize,
    /// How many chunks a hypothesis covers, if it does not start where the turn does.
    window: Option<usize>,
    known: Vec<String>,
    chunks: VecDeque<Vec<String>>,
}

impl DeltaTracker {
    pub fn new(cleaning: Cleaning, reach: usize, window: Option<usize>) -> Self {
        Self { cleaning, reach, window, known: Vec::new(), chunks: VecDeque::new() }
    }

    /// Call once a chunk, with the words of the new hypothesis if there is one.
    pub fn step(&mut self, hypothesis: Option<Vec<String>>) -> Delta {
        let delta = hypothesis.map(|words| self.compare(words)).unwrap_or_default();
        self.chunks.truncate(self.chunks.len() - delta.revised.len());
        self.chunks.extend(delta.revised.iter().chain([&delta.words]).cloned());
        self.chunks.drain(..self.chunks.len().saturating_sub(self.window.unwrap_or(0).max(self.reach)));
        if let Some(window) = self.window {
            self.known.drain(..self.known.len().saturating_sub(self.words_in_last(window)));
        }
        delta
    }

    fn words_in_last(&self, chunks: usize) -> usize {
        self.chunks.iter().rev().take(chunks).map(Vec::len).sum()
    }

    fn compare(&mut self, mut new: Vec<String>) -> Delta {
        let revisable = self.words_in_last(self.reach);
        if self.window.is_some()
            && new.len().min(self.known.len()) >= ALIGN_FROM
            && let Some((in_new, in_known)) = self.align(&new)
            && self.known.len() - in_known >= revisable
        {
            new.drain(..in_new);
            self.known.drain(..in_known);
        }
        let shrank = new.len() < self.known.len();
        let mut rest = new.get(self.known.len().saturating_sub(revisable)..).unwrap_or_default();
        let mut revised = Vec::new();
        for (at, old) in self.chunks.iter().enumerate().skip(self.chunks.len().saturating_sub(self.reach)) {
            let (words, after) = rest.split_at(old.len().min(rest.len()));
            let same = words.len() == old.len() && words.iter().zip(old).all(|(a, b)| self.cleaning.same(a, b));
            let stands = same && revised.is_empty() && !(shrank && at + 1 == self.chunks.len());
            if shrank && !stands {
                // Which words belong to which chunk is no longer known, so they all enter now.
                revised.push(Vec::new());
                continue;
            }
            if !stands {
                revised.push(words.to_vec());
            }
            rest = after;
        }
        let words = rest.to_vec();
        self.known = new;
        Delta { words, revised }
    }

    /// Where the longest common subsequence of `new` and the known words can first begin in each.
    fn align(&self, new: &[String]) -> Option<(usize, usize)> {
        let same = |i: usize, j: usize| self.cleaning.same(&new[i], &self.known[j]);
        let pairs = (0..new.len()).flat_map(|i| (0..self.known.len()).map(move |j| (i, j)));
        let mut common = vec![vec![0; self.known.len() + 1]; new.len() + 1];
        for (i, j) in pairs.clone().rev() {
            common[i][j] = if same(i, j) { common[i + 1][j + 1] + 1 } else { common[i + 1][j].max(common[i][j + 1]) };
        }
        pairs.into_iter().find(|&(i, j)| same(i, j) && common[i][j] == common[0][0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    /// Each delta as `revised|revised|new`.
    fn deltas(mut tracker: DeltaTracker, hypotheses: &[&str]) -> Vec<String> {
        let show = |delta: Delta| {
            let revised: Vec<_> = delta.revised.iter().map(|words| format!("{}|", words.join(" "))).collect();
            format!("{}{}", revised.concat(), delta.words.join(" "))
        };
        hypotheses.iter().map(|text| show(tracker.step(Some(words(text))))).collect()
    }

    #[test]
    fn the_authors_rule_repairs_one_chunk() {
        let tracker = || DeltaTracker::new(Cleaning::Authors, 1, Some(20));
        let said = ["What", "What is", "What is the weather", "What is the whether", "What is the weather like"];
        assert_eq!(deltas(tracker(), &said), ["What", "is", "the weather", "the whether|", "like"]);
        assert_eq!(deltas(tracker(), &["I scream", "Ice"]), ["I scream", "|Ice"]);
        assert_eq!(deltas(tracker(), &["a b c d e", "a b c d e", "c d e f g"]), ["a b c d e", "", "f g"]);
    }

    #[test]
    fn a_longer_reach_repairs_older_words_and_ignores_case() {
        let tracker = DeltaTracker::new(Cleaning::Standard, 8, None);
        let said = ["to", "to for", "To for", "two for tea", "two forty"];
        assert_eq!(deltas(tracker, &said), ["to", "for", "", "two|for||tea", "|||forty"]);
    }

    #[test]
    fn within_reach_the_chunks_always_spell_the_latest_hypothesis() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..300 {
            let (mut tracker, mut chunks) = (DeltaTracker::new(Cleaning::Standard, 12, None), Vec::new());
            let mut said: Vec<String> = Vec::new();
            for _ in 0..12 {
                said.truncate(said.len().saturating_sub(rng.usize(..3)));
                (0..rng.usize(..4)).for_each(|_| said.insert(rng.usize(..=said.len()), rng.u8(..5).to_string()));
                let delta = tracker.step(Some(said.clone()));
                chunks.truncate(chunks.len() - delta.revised.len());
                chunks.extend(delta.revised.into_iter().chain([delta.words]));
                assert_eq!(chunks.concat(), said);
            }
        }
    }
}
