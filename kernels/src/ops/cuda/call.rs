//! From a kernel's C++ type and its fields to a source for NVRTC and a launch.

use std::fmt::Display;

use crate::device::cuda::{Function, Launch, Source};
use crate::ops::Var;
use crate::{Device, Result};

/// A C++ struct with a `run` method, and the values of its fields. Every field takes 64 bits.
#[derive(Clone)]
pub(crate) struct Functor {
    pub name: String,
    /// The files of `kernels/cuda/` that define it.
    pub files: Vec<&'static str>,
    /// Source that follows those files.
    pub text: String,
    pub cuda_type: String,
    pub fields: Vec<u64>,
    /// The large tensors that a stage reads, which its chain may ask for ahead of time.
    pub reads: Vec<Var>,
    pub room: Room,
}

/// The shared memory that a stage needs, if that is more than every chain has.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    /// Of left-hand operands.
    Panels(usize),
    BytesPerWarp(usize),
}

impl Functor {
    pub fn needing(self, room: Room) -> Self {
        Self { room, ..self }
    }

    pub fn reading(self, reads: impl IntoIterator<Item = Option<Var>>) -> Self {
        Self { reads: reads.into_iter().flatten().collect(), ..self }
    }

    /// Puts the fields of its first member before its own.
    pub fn after<const N: usize>(self, first: [u64; N]) -> Self {
        Self { fields: [&first[..], &self.fields].concat(), ..self }
    }

    pub fn new(
        file: &'static str,
        name: &str,
        template: &[&dyn Display],
        fields: impl Into<Vec<u64>>,
    ) -> Self {
        let template: Vec<String> = template.iter().map(ToString::to_string).collect();
        let cuda_type =
            if template.is_empty() { name.into() } else { format!("{name}<{}>", template.join(", ")) };
        let (name, fields) = (name.into(), fields.into());
        Self {
            name,
            files: vec![file],
            text: String::new(),
            cuda_type,
            fields,
            reads: Vec::new(),
            room: Room::Panels(0),
        }
    }

    /// A launch of `blocks` blocks, of which `resident` should fit on one multiprocessor.
    pub fn call(self, blocks: [usize; 2], threads: usize, resident: usize, shared_bytes: usize) -> Call {
        let Self { name, files, text, cuda_type, fields, .. } = self;
        let (name, bytes) = (format!("ppe_{name}"), size_of_val(fields.as_slice()));
        let includes: String = files.iter().map(|file| format!("#include \"{file}\"\n")).collect();
        let text = format!(
            "{includes}{text}using Kernel = {cuda_type};\n\
             static_assert(sizeof(Kernel) == {bytes}, \"the launch passes other fields\");\n\
             static_assert(Kernel::THREADS == {threads}, \"the launch has another block size\");\n\
             static_assert(Kernel::SHARED_BYTES == {shared_bytes}, \"the launch has other shared memory\");\n\
             extern \"C\" __global__ void __launch_bounds__({threads}, RESIDENT({resident}, {shared_bytes})) \
             {name}(const __grid_constant__ Kernel kernel) {{ kernel.run(); }}\n"
        );
        Call { kernel: Kernel { source: Source { name, text }, shared_bytes }, blocks, threads, fields }
    }
}

/// One specialised kernel of a tape.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// What NVRTC compiles.
    pub source: Source,
    /// The dynamic shared memory of one block.
    pub shared_bytes: usize,
}

pub(crate) struct Call {
    pub kernel: Kernel,
    pub blocks: [usize; 2],
    threads: usize,
    fields: Vec<u64>,
}

impl Call {
    /// Compiles a kernel that is no part of a program.
    pub fn load(self, device: &Device) -> Result<Launch> {
        let function = device.load(std::slice::from_ref(&self.kernel.source))?.swap_remove(0);
        Ok(self.into_launch(function))
    }

    /// `function` is the compiled `self.kernel`.
    pub fn into_launch(self, function: Function) -> Launch {
        // A count past 32 bits becomes one that the driver refuses.
        let [x, y] = self.blocks.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        Launch {
            function,
            grid: [x, y, 1],
            threads: self.threads as u32,
            shared_bytes: self.kernel.shared_bytes as u32,
            arguments: self.fields,
        }
    }
}
