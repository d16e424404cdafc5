//! Shows and changes which engines a running sidecar's calls get.

use std::{collections::BTreeMap, io::Write};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

use super::output::stdout;
use crate::{
    config::{Settings, parse_split},
    proto::{SetRoutesRequest, SwitchRequest},
    runtime::{Remote, explain},
};

#[derive(Args)]
#[command(group = ArgGroup::new("calls").requires("switch_to"))]
pub struct Route {
    #[arg(long, value_name = "URL", default_value = "127.0.0.1:50051")]
    server: String,

    /// Share new calls out by these weights, such as interleaved=90,dual-head=10
    #[arg(long, value_parser = parse_split)]
    split: Option<BTreeMap<String, u32>>,

    /// Let this engine, or `none`, hear new calls too
    #[arg(long, value_name = "ENGINE")]
    shadow: Option<String>,

    /// Move live calls to this engine, each at its next turn boundary
    #[arg(long, value_name = "ENGINE", requires = "calls")]
    switch_to: Option<String>,

    /// The call to move
    #[arg(long, value_name = "ID", group = "calls", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    call: Option<String>,

    /// Move every live call
    #[arg(long, group = "calls")]
    all_calls: bool,

    #[command(flatten)]
    settings: Settings,
}

impl Route {
    pub async fn execute(self) -> Result<()> {
        let token = self.settings.admin_token.as_ref().context("routing needs the server's DUPLEXD_ADMIN_TOKEN")?;
        let mut client = Remote::new(&self.server, Some(token), self.settings.tls_ca.as_deref())?.routing().await?;
        let split = self.split.unwrap_or_default().into_iter().collect();
        let shadow = self.shadow.map(|name| if name == "none" { String::new() } else { name });
        let routes = client.set_routes(SetRoutesRequest { split, shadow }).await.map_err(explain)?.into_inner();
        let split: Vec<_> =
            BTreeMap::from_iter(routes.split).iter().map(|(name, weight)| format!("{name}={weight}")).collect();
        let shadow = if routes.shadow.is_empty() { "none" } else { &routes.shadow };
        writeln!(stdout(), "split   {}\nshadow  {shadow}", split.join(","))?;
        if let Some(engine) = self.switch_to {
            let request = SwitchRequest { call_id: self.call.unwrap_or_default(), engine };
            writeln!(stdout(), "moving  {}", client.switch(request).await.map_err(explain)?.into_inner().calls)?;
        }
        Ok(())
    }
}
