//! An ASR's hypothesis as the units that engines were trained on: words and Han characters, with
//! no punctuation and no digits.

use num2words::Num2Words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cleaning {
    /// Keeps apostrophes and every script, and spells digits in the hypothesis's language.
    Standard,
    /// As SoulX-Duplug's authors do: drops leading Mandarin fillers, joins words across any
    /// punctuation, keeps only ASCII and Han, and spells digits in Mandarin.
    Authors,
}

pub(super) fn is_han(c: char) -> bool {
    ('\u{4e00}'..='\u{9fff}').contains(&c)
}

impl Cleaning {
    pub fn words(self, hypothesis: &str, language: &str) -> Vec<String> {
        let text = match self {
            Self::Standard => hypothesis.replace('’', "'"),
            Self::Authors => {
                let text = hypothesis.trim_start_matches(|c| "嗯啊哦噢呃哎哼嘿 ,.?!;:，。？！、；：…".contains(c));
                text.chars().filter(|&c| c.is_alphanumeric() || c.is_whitespace()).collect()
            }
        };
        let in_word = |c: char| match self {
            Self::Standard => (c.is_alphabetic() || c == '\'') && !is_han(c),
            Self::Authors => c.is_ascii_alphabetic(),
        };
        let chars: Vec<char> = text.chars().collect();
        let together = |&a: &char, &b: &char| (in_word(a) && in_word(b)) || (a.is_ascii_digit() && b.is_ascii_digit());
        let mut words = Vec::new();
        for run in chars.chunk_by(together) {
            let text = String::from_iter(run);
            if run[0].is_ascii_digit() && (self == Self::Authors || language == "zh") {
                words.extend(mandarin_number(&text).chars().map(String::from));
            } else if run[0].is_ascii_digit() {
                words.extend(english_number(&text).split([' ', '-']).map(String::from));
            } else if in_word(run[0]) || is_han(run[0]) {
                words.extend(Some(text.trim_matches('\'').to_owned()).filter(|word| !word.is_empty()));
            }
        }
        words
    }

    /// Whether replacing one word with the other changes nothing that matters.
    pub(super) fn same(self, a: &str, b: &str) -> bool {
        a == b || (self == Self::Standard && a.eq_ignore_ascii_case(b))
    }
}

/// Long runs, and those with a leading zero, are codes and are read digit by digit.
fn quantity(digits: &str, longest: usize) -> Option<usize> {
    digits.parse().ok().filter(|_| digits.len() <= longest && !digits.starts_with('0'))
}

fn english_number(digits: &str) -> String {
    let spell = |number: usize| Num2Words::new(number as i64).to_words().expect("a small whole number");
    let one_by_one = || digits.bytes().map(|digit| spell((digit - b'0').into())).collect::<Vec<_>>().join(" ");
    quantity(digits, 2).map_or_else(one_by_one, spell)
}

fn mandarin_number(digits: &str) -> String {
    const DIGITS: [&str; 10] = ["零", "一", "二", "三", "四", "五", "六", "七", "八", "九"];
    let Some(number) = quantity(digits, 3) else {
        return digits.bytes().map(|digit| DIGITS[usize::from(digit - b'0')]).collect();
    };
    let (hundreds, tens, ones) = (number / 100, number / 10 % 10, number % 10);
    let head = match hundreds {
        0 => ["", ""],
        2 => ["两", "百"],
        _ => [DIGITS[hundreds], "百"],
    };
    let middle = match (hundreds, tens, ones) {
        (0, 0, _) | (_, 0, 0) => ["", ""],
        (_, 0, _) => ["零", ""],
        (0, 1, _) => ["十", ""],
        _ => [DIGITS[tens], "十"],
    };
    [head, middle, [if ones == 0 { "" } else { DIGITS[ones] }, ""]].concat().concat()
}

/// Words back to text, with a space after each that is not Han.
pub fn join_words(words: &[String]) -> String {
    let text: String =
        words.iter().flat_map(|word| [word.as_str(), if word.starts_with(is_han) { "" } else { " " }]).collect();
    text.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hypotheses_become_plain_words() {
        for (cleaning, language, hypothesis, expected) in [
            (Cleaning::Standard, "en", "I’m 25, 'twenty-ish'.", "I'm twenty five twenty ish"),
            (Cleaning::Standard, "en", "Call 555-01!", "Call five five five zero one"),
            (Cleaning::Standard, "en", "a café… <|user_idle|>", "a café user idle"),
            (Cleaning::Standard, "zh", "订2024年的305号，OK", "订二零二四年的三百零五号OK"),
            (Cleaning::Authors, "en", "I'm 25.", "Im 二十五"),
            (Cleaning::Authors, "zh", "嗯，uh-huh 200 10 110", "uhhuh 两百十一百一十"),
        ] {
            assert_eq!(join_words(&cleaning.words(hypothesis, language)), expected);
        }
    }
}
