//! Named tensors from a checkpoint, read one at a time. Each must exist with the shape asked for.

use std::{fmt::Display, path::Path, rc::Rc};

use anyhow::{Context, Result, ensure};
use candle_core::{
    DType, Device, Tensor,
    pickle::PthTensors,
    safetensors::{MmapedSafetensors, SliceSafetensors},
};

use super::Matrix;
use crate::config::Precision;

/// LoRA's alpha over its rank. Checkpoints do not record it.
const LORA_SCALE: f64 = 2.0;

enum Checkpoint {
    Embedded(SliceSafetensors<'static>),
    Safetensors(MmapedSafetensors),
    /// candle reads the pickle as data and runs nothing in it.
    Pytorch(PthTensors),
}

/// The tensors under one prefix, and the precision that layers made from them run at.
#[derive(Clone)]
pub struct Weights {
    checkpoint: Rc<Checkpoint>,
    prefix: String,
    pub precision: Precision,
}

impl Weights {
    pub fn embedded(safetensors: &'static [u8], precision: Precision) -> Result<Self> {
        Ok(Self::new(Checkpoint::Embedded(SliceSafetensors::new(safetensors)?), precision))
    }

    /// Opens a `.safetensors` file, or a `.pth` state dict, bare or under `state_dict`.
    pub fn open(path: &Path, precision: Precision) -> Result<Self> {
        let checkpoint = if path.extension().is_some_and(|extension| extension == "pth") {
            PthTensors::new(path, Some("state_dict")).or_else(|_| PthTensors::new(path, None)).map(Checkpoint::Pytorch)
        } else {
            // SAFETY: the map lives only while the model loads, and nothing here writes to the file.
            unsafe { MmapedSafetensors::new(path) }.map(Checkpoint::Safetensors)
        };
        Ok(Self::new(checkpoint.with_context(|| format!("cannot read {}", path.display()))?, precision))
    }

    fn new(checkpoint: Checkpoint, precision: Precision) -> Self {
        Self { checkpoint: Rc::new(checkpoint), prefix: String::new(), precision }
    }

    pub fn at(&self, name: impl Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let name = format!("{}{name}", self.prefix);
        match &*self.checkpoint {
            Checkpoint::Embedded(tensors) => tensors.get(&name).ok().map(|view| view.shape().to_vec()),
            Checkpoint::Safetensors(tensors) => tensors.get(&name).ok().map(|view| view.shape().to_vec()),
            Checkpoint::Pytorch(tensors) => tensors.tensor_infos().get(&name).map(|info| info.layout.dims().to_vec()),
        }
        .with_context(|| format!("the checkpoint has no tensor `{name}`"))
    }

    /// The first dimension of a tensor, for sizes that no configuration file gives.
    pub fn height(&self, name: &str) -> Result<usize> {
        Ok(self.shape(name)?.first().copied().unwrap_or(1))
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let found = self.shape(name)?;
        let name = format!("{}{name}", self.prefix);
        ensure!(found == shape && !shape.contains(&0), "tensor `{name}` has shape {found:?}, not {shape:?}");
        let tensor = match &*self.checkpoint {
            Checkpoint::Embedded(tensors) => tensors.load(&name, &Device::Cpu),
            Checkpoint::Safetensors(tensors) => tensors.load(&name, &Device::Cpu),
            Checkpoint::Pytorch(tensors) => tensors.get(&name).map(|tensor| tensor.expect("it has a shape")),
        };
        tensor.and_then(|tensor| tensor.to_dtype(DType::F32)).with_context(|| format!("cannot read tensor `{name}`"))
    }

    /// A tensor of any rank, with its last dimension as the width.
    pub fn matrix(&self, name: &str, shape: &[usize]) -> Result<Matrix> {
        to_matrix(&self.tensor(name, shape)?)
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        Ok(self.tensor(name, &[len])?.to_vec1()?)
    }

    /// A linear layer's `weight`, with its LoRA merged in if it has one.
    pub fn linear(&self, outputs: usize, inputs: usize) -> Result<Matrix> {
        let parts = ["base_layer.weight", "lora_A.default.weight", "lora_B.default.weight"];
        if parts.iter().all(|part| self.shape(part).is_err()) {
            return self.matrix("weight", &[outputs, inputs]);
        }
        let [base, down, up] = parts;
        let rank = self.height(down)?;
        let update = self.tensor(up, &[outputs, rank])?.matmul(&self.tensor(down, &[rank, inputs])?)?;
        to_matrix(&(self.tensor(base, &[outputs, inputs])? + update * LORA_SCALE)?)
    }

    /// A convolution's `weight`, as a linear layer over `taps` frames laid end to end.
    pub fn convolution(&self, outputs: usize, inputs: usize, taps: usize) -> Result<Matrix> {
        to_matrix(&self.tensor("weight", &[outputs, inputs, taps])?.transpose(1, 2)?.flatten_from(1)?)
    }
}

fn to_matrix(tensor: &Tensor) -> Result<Matrix> {
    Ok(Matrix::new(tensor.dim(candle_core::D::Minus1)?, tensor.flatten_all()?.to_vec1()?))
}
