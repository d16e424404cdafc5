//! Named tensors from a checkpoint, read one at a time. Each must exist with the shape asked for.

use std::{fmt::Display, path::Path, rc::Rc};

use anyhow::{Context, Result, ensure};
use candle_core::{
    DType, Device, Tensor,
    pickle::PthTensors,
    safetensors::{MmapedSafetensors, SliceSafetensors},
};

use super::Matrix;
use crate::config::{self, Precision, Settings};

/// LoRA's alpha over its rank. Checkpoints do not record it.
const LORA_SCALE: f64 = 2.0;

/// How linear layers multiply.
#[derive(Clone, Debug)]
pub enum Arithmetic {
    F32,
    Int8 {
        /// The bytes that an input takes: one, or two for nearly 16 bits at twice the arithmetic.
        planes: usize,
        /// It keeps to one even where [`Self::fine`] asks for two.
        fast: bool,
    },
    /// In f32, on one of candle's devices.
    Candle(Device),
}

impl Arithmetic {
    pub const INT8: Self = Self::Int8 { planes: 1, fast: false };

    pub fn choose(settings: &Settings) -> Result<Self> {
        match (settings.device, settings.precision) {
            (config::Device::Cpu, Some(Precision::F32)) => Ok(Self::F32),
            (config::Device::Cpu, Some(Precision::Int8Fast)) => Ok(Self::Int8 { planes: 1, fast: true }),
            (config::Device::Cpu, _) => Ok(Self::INT8),
            (config::Device::Cuda, precision) => {
                ensure!(cfg!(feature = "cuda"), "`--device cuda` needs a duplexd built with `--features cuda`");
                ensure!(matches!(precision, None | Some(Precision::F32)), "`--device cuda` has only `--precision f32`");
                Ok(Self::Candle(Device::new_cuda(0).context("cannot open a CUDA device")?))
            }
        }
    }

    /// The same, but with int8 inputs in two planes, which a deep model needs to keep its answers.
    pub fn fine(&self) -> Self {
        if let Self::Int8 { fast: false, .. } = self { Self::Int8 { planes: 2, fast: false } } else { self.clone() }
    }

    pub fn precision(&self) -> &'static str {
        match self {
            Self::Int8 { fast: false, .. } => "int8",
            Self::Int8 { fast: true, .. } => "int8-fast",
            Self::F32 | Self::Candle(_) => "f32",
        }
    }
}

enum Checkpoint {
    /// Whatever is asked for, made up. It is for timing a model's shape.
    Random,
    Embedded(SliceSafetensors<'static>),
    Safetensors(MmapedSafetensors),
    /// candle reads the pickle as data and runs nothing in it.
    Pytorch(PthTensors),
}

/// The tensors under one prefix, and how layers made from them multiply.
#[derive(Clone)]
pub struct Weights {
    checkpoint: Rc<Checkpoint>,
    prefix: String,
    pub arithmetic: Arithmetic,
}

impl Weights {
    pub fn embedded(safetensors: &'static [u8], arithmetic: Arithmetic) -> Result<Self> {
        Ok(Self::new(Checkpoint::Embedded(SliceSafetensors::new(safetensors)?), arithmetic))
    }

    /// Opens a `.safetensors` file, or a `.pth` state dict, bare or under `state_dict`.
    pub fn open(path: &Path, arithmetic: Arithmetic) -> Result<Self> {
        let checkpoint = if path.extension().is_some_and(|extension| extension == "pth") {
            PthTensors::new(path, Some("state_dict")).or_else(|_| PthTensors::new(path, None)).map(Checkpoint::Pytorch)
        } else {
            // SAFETY: the map lives only while the model loads, and nothing here writes to the file.
            unsafe { MmapedSafetensors::new(path) }.map(Checkpoint::Safetensors)
        };
        Ok(Self::new(checkpoint.with_context(|| format!("cannot read {}", path.display()))?, arithmetic))
    }

    pub fn random(arithmetic: Arithmetic) -> Self {
        Self::new(Checkpoint::Random, arithmetic)
    }

    fn new(checkpoint: Checkpoint, arithmetic: Arithmetic) -> Self {
        Self { checkpoint: Rc::new(checkpoint), prefix: String::new(), arithmetic }
    }

    pub fn at(&self, name: impl Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    pub fn fine(self) -> Self {
        Self { arithmetic: self.arithmetic.fine(), ..self }
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_ok()
    }

    fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let name = format!("{}{name}", self.prefix);
        match &*self.checkpoint {
            Checkpoint::Random => None,
            Checkpoint::Embedded(tensors) => tensors.get(&name).ok().map(|view| view.shape().to_vec()),
            Checkpoint::Safetensors(tensors) => tensors.get(&name).ok().map(|view| view.shape().to_vec()),
            Checkpoint::Pytorch(tensors) => tensors.tensor_infos().get(&name).map(|info| info.layout.dims().to_vec()),
        }
        .with_context(|| format!("the checkpoint has no tensor `{name}`"))
    }

    /// The first dimension of a tensor, for sizes that no configuration file gives.
    pub fn height(&self, name: &str) -> Option<usize> {
        self.shape(name).ok()?.first().copied()
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        Ok(self.stored(name, shape)?.to_dtype(DType::F32)?)
    }

    fn stored(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let found = if matches!(*self.checkpoint, Checkpoint::Random) { shape.to_vec() } else { self.shape(name)? };
        let name = format!("{}{name}", self.prefix);
        ensure!(found == shape && !shape.contains(&0), "tensor `{name}` has shape {found:?}, not {shape:?}");
        let tensor = match &*self.checkpoint {
            Checkpoint::Random => {
                let (mut rng, range) = (fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()), 0.1);
                let values = (0..shape.iter().product()).map(|_| (rng.f32() - 0.5) * range);
                Tensor::from_vec(values.collect(), shape, &Device::Cpu)
            }
            Checkpoint::Embedded(tensors) => tensors.load(&name, &Device::Cpu),
            Checkpoint::Safetensors(tensors) => tensors.load(&name, &Device::Cpu),
            Checkpoint::Pytorch(tensors) => tensors.get(&name).map(|tensor| tensor.expect("it has a shape")),
        };
        tensor.with_context(|| format!("cannot read tensor `{name}`"))
    }

    /// A tensor of any rank, with its last dimension as the width.
    pub fn matrix(&self, name: &str, shape: &[usize]) -> Result<Matrix> {
        Matrix::from_tensor(&self.tensor(name, shape)?)
    }

    /// A few rows of a matrix that is too large to convert for their sake.
    pub fn rows(&self, name: &str, shape: [usize; 2], first: usize, count: usize) -> Result<Matrix> {
        Matrix::from_tensor(&self.stored(name, &shape)?.narrow(0, first, count)?.to_dtype(DType::F32)?)
    }

    /// The biases of layers with these names and outputs, end to end. One that is not `needed` may be absent.
    pub fn biases(&self, parts: &[(&str, usize)], needed: &[&str]) -> Result<Vec<f32>> {
        let bias = |&(name, outputs): &(&str, usize)| match self.at(name) {
            layer if needed.contains(&name) || layer.has("bias") => layer.vector("bias", outputs),
            _ => Ok(vec![0.0; outputs]),
        };
        Ok(parts.iter().map(bias).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<Vec<f32>> {
        Ok(self.tensor(name, &[len])?.to_vec1()?)
    }

    /// A linear layer's `weight`, with its LoRA merged in if it has one.
    pub fn linear(&self, outputs: usize, inputs: usize) -> Result<Matrix> {
        let parts = ["base_layer.weight", "lora_A.default.weight", "lora_B.default.weight"];
        if !parts.iter().any(|part| self.has(part)) {
            return self.matrix("weight", &[outputs, inputs]);
        }
        let [base, down, up] = parts;
        let rank = self.height(down).unwrap_or(1);
        let update = self.tensor(up, &[outputs, rank])?.matmul(&self.tensor(down, &[rank, inputs])?)?;
        Matrix::from_tensor(&(self.tensor(base, &[outputs, inputs])? + update * LORA_SCALE)?)
    }

    /// A convolution's `weight`, as a linear layer over `taps` frames laid end to end.
    pub fn convolution(&self, outputs: usize, inputs: usize, taps: usize) -> Result<Matrix> {
        Matrix::from_tensor(&self.tensor("weight", &[outputs, inputs, taps])?.transpose(1, 2)?.flatten_from(1)?)
    }
}
