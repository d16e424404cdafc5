use super::{Recognized, Recognizer};
use crate::proto::Transcript;

/// Text from the client's ASR, which enters with the next chunk to be completed.
#[derive(Default)]
pub struct ClientText {
    settled: Option<String>,
    interim: Option<String>,
}

impl Recognizer for ClientText {
    fn receive(&mut self, result: Transcript) -> bool {
        self.interim = None;
        if !result.is_final {
            self.interim = Some(result.text);
        } else {
            super::transcript::append(self.settled.get_or_insert_default(), &result.text);
        }
        true
    }

    fn take(&mut self) -> Recognized {
        let results = [(self.settled.take(), true), (self.interim.take(), false)];
        let results = results.into_iter().filter_map(|(text, is_final)| Some(Transcript { text: text?, is_final }));
        Recognized { results: results.collect(), late: false }
    }
}
