//! Engines in other processes. Each call has its own connection, so a pool's balancer spreads them.

mod client;
mod relay;
mod vllm;

pub use client::{Client, Remote, explain};
pub use relay::Relay;
pub use vllm::Vllm;
