//! What a process uses, and a sidecar started for the purpose of being measured.

use std::{
    env,
    io::{self, BufRead, BufReader},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

pub struct Usage {
    pub cpu_ms: f64,
    pub resident_mb: f64,
}

pub struct Process {
    pid: Pid,
    system: System,
}

impl Process {
    pub fn current() -> Result<Self> {
        Ok(Self { pid: sysinfo::get_current_pid().map_err(anyhow::Error::msg)?, system: System::new() })
    }

    /// NaN if the process has gone.
    pub fn usage(&mut self) -> Usage {
        let wanted = ProcessRefreshKind::nothing().with_cpu().with_memory().without_tasks();
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[self.pid]), true, wanted);
        let process = self.system.process(self.pid);
        Usage {
            cpu_ms: process.map_or(f64::NAN, |process| process.accumulated_cpu_time() as f64),
            resident_mb: process.map_or(f64::NAN, |process| process.memory() as f64 / 1e6),
        }
    }
}

/// `duplexd serve` on a free port of loopback, until this is dropped.
pub struct Sidecar {
    child: Child,
    pub process: Process,
    pub address: String,
    pub start_to_ready: Duration,
}

impl Sidecar {
    pub fn start(flags: &[String]) -> Result<Self> {
        let (start, mut command) = (Instant::now(), Command::new(env::current_exe()?));
        command.args(["serve", "--grpc=127.0.0.1:0", "--http=127.0.0.1:0"]).args(flags);
        let mut child = command.stderr(Stdio::piped()).spawn().context("cannot start a sidecar")?;
        let (mut log, mut said) = (BufReader::new(child.stderr.take().expect("it is piped")), String::new());
        let address = loop {
            let before = said.len();
            if log.read_line(&mut said)? == 0 {
                child.wait()?;
                bail!("the sidecar did not start: {said}");
            }
            if let Some(address) = serde_json::from_str::<Value>(&said[before..]).unwrap_or_default()["grpc"].as_str() {
                break address.into();
            }
        };
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        let process = Process { pid: Pid::from_u32(child.id()), system: System::new() };
        Ok(Self { child, process, address, start_to_ready: start.elapsed() })
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
