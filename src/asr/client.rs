use crate::proto::Transcript;

/// Text from the client's ASR, which enters with the next chunk to be completed.
#[derive(Default)]
pub struct ClientText {
    settled: Option<String>,
    interim: Option<String>,
}

impl ClientText {
    /// The final text that has yet to enter.
    pub fn settled_bytes(&self) -> usize {
        self.settled.as_ref().map_or(0, String::len)
    }

    pub fn receive(&mut self, result: Transcript) {
        self.interim = None;
        if !result.is_final {
            self.interim = Some(result.text);
        } else {
            super::transcript::append(self.settled.get_or_insert_default(), &result.text);
        }
    }

    pub fn take(&mut self) -> Vec<Transcript> {
        let results = [(self.settled.take(), true), (self.interim.take(), false)];
        results.into_iter().filter_map(|(text, is_final)| Some(Transcript { text: text?, is_final })).collect()
    }
}
