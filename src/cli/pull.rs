use anyhow::Result;
use clap::Args;

use crate::{config::Settings, runtime::Runtime};

#[derive(Args)]
pub struct Pull {
    #[command(flatten)]
    settings: Settings,
}

impl Pull {
    pub fn execute(self) -> Result<()> {
        Runtime::pull(&self.settings)?;
        eprintln!("Everything that these settings need is on this machine.");
        Ok(())
    }
}
