//! Turn-taking for half-duplex voice agents: audio and ASR text in, decisions out.
//!
//! Modules are listed from the top down, and import only from those below them.

pub mod cli;

pub mod eval;
pub mod server;

pub mod runtime;

pub mod engine;

pub mod asr;

pub mod audio;
pub mod nn;
pub mod turn;

pub mod config;
pub mod hub;
pub mod metrics;
pub mod proto;
pub mod stages;
pub mod workers;
