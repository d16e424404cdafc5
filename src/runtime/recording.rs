//! A call's messages in a file, from which it replays exactly: a line that names the format, and
//! then each `CallRequest` in Protocol Buffers, after its length as four little-endian bytes.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;
use tokio::task::{JoinHandle, spawn_blocking};

use super::MAX_MESSAGE_BYTES;
use crate::{metrics::METRICS, proto::CallRequest};

pub const EXTENSION: &str = "duplexd";
const HEADER: &str = "duplexd call, format ";
const FORMAT_VERSION: u32 = 1;
/// About a second of audio is written at a time.
const WRITE_BYTES: usize = 32 << 10;
/// A recording is given up when its disk falls this far behind. The call goes on.
const MAX_UNWRITTEN_BYTES: usize = 16 << 20;

pub struct Recorder {
    pub path: PathBuf,
    unwritten: Vec<u8>,
    /// The last write, which hands the file on to the next.
    writing: JoinHandle<io::Result<File>>,
}

impl Recorder {
    /// The file is named by the time and a random number, since a call's id is the caller's text.
    pub fn start(folder: &Path) -> Self {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let path = folder.join(format!("{seconds}-{:016x}.{EXTENSION}", fastrand::u64(..)));
        let created = path.clone();
        let writing = spawn_blocking(move || OpenOptions::new().write(true).create_new(true).mode(0o600).open(created));
        Self { path, unwritten: format!("{HEADER}{FORMAT_VERSION}\n").into(), writing }
    }

    /// It never waits for the disk. `None` if the recording has failed, which is logged and counted.
    pub async fn add(mut self, request: &CallRequest) -> Option<Self> {
        self.unwritten.extend((request.encoded_len() as u32).to_le_bytes());
        request.encode(&mut self.unwritten).expect("a vector has room");
        let written = match self.unwritten.len() {
            MAX_UNWRITTEN_BYTES.. => Err(anyhow!("the disk is too slow")),
            WRITE_BYTES.. if self.writing.is_finished() => self.write().await,
            _ => Ok(()),
        };
        written.map_err(|error| self.fail(error)).ok().map(|()| self)
    }

    async fn write(&mut self) -> Result<()> {
        let (mut file, bytes) = ((&mut self.writing).await??, std::mem::take(&mut self.unwritten));
        self.writing = spawn_blocking(move || file.write_all(&bytes).map(|()| file));
        Ok(())
    }

    pub async fn finish(mut self) {
        let written = async {
            self.write().await?;
            Ok((&mut self.writing).await?.map(drop)?)
        };
        written.await.unwrap_or_else(|error| self.fail(error));
    }

    fn fail(&self, error: anyhow::Error) {
        METRICS.recordings_failed.inc();
        tracing::warn!(file = %self.path.display(), error = format!("{error:#}"), "a recording is incomplete");
    }
}

pub struct Recording(BufReader<File>);

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut file, mut line) = (BufReader::new(File::open(path)?), Vec::new());
        file.by_ref().take(64).read_until(b'\n', &mut line)?;
        let line = String::from_utf8_lossy(&line);
        let version = line.strip_prefix(HEADER).and_then(|version| version.trim_end().parse::<u32>().ok());
        let version = version.context("it is not the recording of a call")?;
        ensure!(version == FORMAT_VERSION, "its format is version {version}, which needs a newer duplexd");
        Ok(Self(file))
    }

    /// The next message, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<CallRequest>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut length, truncated) = ([0; 4], "the recording is truncated");
        self.0.read_exact(&mut length).context(truncated)?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(length <= MAX_MESSAGE_BYTES, "the recording is damaged: it has a message of {length} bytes");
        let mut message = vec![0; length];
        self.0.read_exact(&mut message).context(truncated)?;
        CallRequest::decode(&*message).map(Some).context("the recording is damaged")
    }
}
