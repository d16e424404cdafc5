//! Layers for inference, on row-major matrices with a row for each frame or token.
//!
//! candle reads the weights and rten multiplies them, with kernels chosen at run time. candle's
//! own CPU operations are not used: they pick their vector width at compile time and size their
//! thread pools from the host. A row's result never depends on the other rows of a product.

mod attention;
mod linear;
mod matrix;
mod norm;
mod quantise;
mod qwen3;
mod weights;
pub mod whisper;

pub use attention::KeyValues;
pub use linear::Linear;
pub use matrix::{Matrix, argmax, softmax};
pub use norm::Norm;
pub use qwen3::{Qwen3, Qwen3Cache, Qwen3Config};
pub use weights::Weights;
