//! The TOML file. Its keys become flags, so that each setting is defined and checked once.

use std::{env, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Command, FromArgMatches, Parser, parser::ValueSource};
use toml::{Table, Value};

use crate::config::{AsrKind, EngineTable, Settings, name_of};

const FORMAT_VERSION: i64 = 1;

/// Parses the arguments, taking from `--config` whatever neither a flag nor a variable sets.
pub fn parse<T: Parser + FromArgMatches>() -> Result<T> {
    let matches = T::command().get_matches();
    let (name, given) = matches.subcommand().expect("a subcommand is required");
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(T::from_arg_matches(&matches)?) };
    let reparse = || {
        let mut arguments: Vec<OsString> = env::args_os().collect();
        arguments.splice(2..2, flags(&fs::read_to_string(path)?, &T::command(), name, given)?);
        T::try_parse_from(arguments).map_err(|error| {
            let message = error.to_string();
            anyhow::anyhow!("{}", message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default())
        })
    };
    reparse().with_context(|| format!("cannot use {}", path.display()))
}

/// A file for the engine of these settings, with those of them that change its decisions.
pub fn of_engine(settings: &Settings, asr: Option<AsrKind>, table: &EngineTable) -> Result<String> {
    let mut file = Table::from_iter([
        ("version".into(), FORMAT_VERSION.into()),
        ("engine".into(), settings.engine().into()),
        ("turn_timeout_ms".into(), (settings.turn_timeout_ms as i64).into()),
        ("engines".into(), Table::from_iter([(settings.engine().into(), Value::try_from(table)?)]).into()),
    ]);
    file.extend(asr.map(|asr| ("asr".into(), name_of(asr).into())));
    file.extend(settings.eagerness.map(|eagerness| ("eagerness".into(), f64::from(eagerness).into())));
    Ok(file.to_string())
}

fn flags(text: &str, cli: &Command, command: &str, given: &ArgMatches) -> Result<Vec<OsString>> {
    let mut table: Table = text.parse()?;
    let version = table.remove("version").unwrap_or(FORMAT_VERSION.into());
    ensure!(version == FORMAT_VERSION.into(), "this duplexd reads version {FORMAT_VERSION} of the file, not {version}");
    let mut flags = Vec::new();
    for (key, value) in table {
        let id = key.replace('-', "_");
        let takes =
            |command: &Command| command.get_arguments().any(|arg| arg.get_id() == &id && arg.get_env().is_some());
        ensure!(cli.get_subcommands().any(takes) && id != "config", "`{key}` is not a setting");
        let value = match value {
            Value::String(text) => text,
            Value::Integer(_) | Value::Float(_) => value.to_string(),
            Value::Table(_) if id == "engines" => value.to_string(),
            _ => bail!("`{key}` must be a string or a number"),
        };
        // One file serves every command, so another command's key is passed over.
        if cli.find_subcommand(command).is_some_and(takes) && given.value_source(&id) <= Some(ValueSource::DefaultValue)
        {
            flags.push(format!("--{}={value}", id.replace('_', "-")).into());
        }
    }
    Ok(flags)
}
