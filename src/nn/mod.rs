//! Layers for inference, on row-major matrices with a row for each frame or token.
//!
//! Kernels are chosen at run time. candle reads the weights and drives a GPU, but its own CPU
//! operations are not used: they pick their vector width at compile time and size their thread
//! pools from the host. On a CPU, a row's result never depends on the other rows of a batch.

pub mod attention;
mod int8;
mod linear;
mod matrix;
mod norm;
mod table;
mod transformer;
mod weights;
pub mod whisper;

pub use linear::Linear;
pub use matrix::{Matrix, argmax, softmax};
pub use norm::Norm;
use rayon::prelude::*;
pub use table::{Codebook, Table};
pub use transformer::{Family, Transformer, TransformerCache, TransformerConfig};
pub use weights::{Arithmetic, Weights};

/// Maps the items on the threads of the worker that calls it.
fn spread<T: Send, U: Send>(items: impl Iterator<Item = T>, work: impl Fn(T) -> U + Send + Sync) -> Vec<U> {
    if rayon::current_num_threads() == 1 {
        return items.map(work).collect();
    }
    items.collect::<Vec<_>>().into_par_iter().map(work).collect()
}

/// Calls a function whose const parameter is `$count`, so that its loops over rows are unrolled.
macro_rules! for_count {
    ($count:expr, $function:ident $arguments:tt, $($known:literal)*) => {
        match $count {
            $($known => $function::<$known> $arguments,)*
            count => unreachable!("a tile of {count} rows"),
        }
    };
}
use for_count;
