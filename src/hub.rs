//! A model's files: in a folder, or on the Hugging Face hub, from which each is fetched once.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use hf_hub::{
    HFClientSync, HFError, HFRepositorySync, RepoTypeModel,
    progress::{DownloadEvent, ProgressEvent, ProgressHandler},
};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;

pub enum ModelFiles {
    Folder(PathBuf),
    Hub(String, HFRepositorySync<RepoTypeModel>),
}

impl ModelFiles {
    /// `name` is a folder if there is one, and otherwise a hub id.
    pub fn new(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Self::Folder(name.into()));
        }
        let is_part = |part: &str| part.starts_with(char::is_alphanumeric) && !part.contains(['/', '\\', ' ']);
        let id = name.split_once('/').filter(|(owner, model)| is_part(owner) && is_part(model));
        let (owner, model) = id.with_context(|| format!("`{name}` is neither a folder nor a Hugging Face id"))?;
        Ok(Self::Hub(name.into(), HFClientSync::new()?.model(owner, model)))
    }

    /// The file, if it is to be had without the network.
    pub fn local(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub(_, repository) => repository.download_file().filename(file).local_files_only(true).send().ok(),
        }
    }

    /// `None` if the model has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let local = self.local(file);
        let (None, Self::Hub(id, repository)) = (&local, self) else { return Ok(local) };
        match repository.download_file().filename(file).progress(Download::new(format!("{id}/{file}"))).send() {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(error) => bail!("there is no folder `{id}`, and {file} cannot be downloaded from that id: {error}"),
        }
    }

    pub fn get(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{file} is missing"))
    }

    /// The names of the files at the top, of which `known` must be one. The hub is asked only if those
    /// that have been fetched are not `enough`.
    pub fn list_beside(&self, known: &str, enough: impl Fn(&[String]) -> bool) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.get(known)?.with_file_name(""))?;
        let local = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect::<Result<Vec<_>>>()?;
        let (false, Self::Hub(_, repository)) = (enough(&local), self) else { return Ok(local) };
        Ok(repository.info().send()?.siblings.into_iter().flatten().map(|file| file.rfilename).collect())
    }

    pub fn fetch(&self, files: &[&str]) -> Result<()> {
        files.iter().try_for_each(|file| self.get(file).map(drop))
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        serde_json::from_slice(&fs::read(self.get(file)?)?).with_context(|| format!("cannot read {file}"))
    }

    pub fn tokenizer(&self, file: &str) -> Result<tokenizers::Tokenizer> {
        let tokenizer = tokenizers::Tokenizer::from_file(self.get(file)?).map_err(anyhow::Error::from_boxed);
        tokenizer.with_context(|| format!("cannot read {file}"))
    }
}

/// A line on standard error for each download, and on a terminal, a progress bar.
struct Download {
    name: String,
    bar: ProgressBar,
}

impl Download {
    fn new(name: String) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
        Self { name, bar: ProgressBar::no_length().with_style(style.expect("the template is valid")) }
    }
}

impl ProgressHandler for Download {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                eprintln!("Downloading {}", self.name);
                self.bar.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.bar.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.bar.set_position(*bytes_completed),
            DownloadEvent::Complete => self.bar.finish_and_clear(),
        }
    }
}
