//! Runs a few lines of CUDA through the device layer.

use ppe::device::cuda::{Launch, Memory, Source, Stream};
use ppe::{Device, Result};

/// A kernel whose body sees `in` and `out`, its thread index `i`, and shared memory as `shared`.
pub struct Probe {
    pub stream: Stream,
    pub launch: Launch,
    pub input: Memory,
    pub output: Memory,
}

impl Probe {
    /// One warp with 1 KB of shared memory. `out` has `outputs` words, not yet written.
    pub fn new(body: &str, input: &[u32], outputs: usize) -> Self {
        Self::try_new(body, input, outputs).unwrap()
    }

    /// Fails if the kernel does not compile or load.
    pub fn try_new(body: &str, input: &[u32], outputs: usize) -> Result<Self> {
        let text = format!(
            r#"#include "ptx.cuh"
            struct Buffers {{ const unsigned* in; unsigned* out; }};
            extern "C" __global__ void __launch_bounds__(128, 1) probe(const __grid_constant__ Buffers p) {{
                const unsigned* in = p.in; unsigned* out = p.out;
                const int i = threadIdx.x; unsigned* shared = (unsigned*)shared_memory();
                {body}
            }}"#
        );
        let device = Device::cuda(0).unwrap();
        let gpu = device.gpu().unwrap();
        let function = gpu.load(&[Source { name: "probe".into(), text }])?.remove(0);
        let stream = gpu.stream().unwrap();
        let (bytes, output) = (bytemuck::cast_slice(input), Memory::new(&device, 4 * outputs).unwrap());
        let input = Memory::new(&device, bytes.len()).unwrap();
        stream.upload(&input, 0, bytes).unwrap();
        let arguments = vec![input.address(), output.address()];
        let launch = Launch { function, grid: [1; 3], threads: 32, shared_bytes: 1024, arguments };
        Ok(Self { stream, launch, input, output })
    }

    pub fn threads(mut self, threads: u32) -> Self {
        self.launch.threads = threads;
        self
    }

    pub fn start(&self) -> Result<()> {
        // SAFETY: the arguments are the kernel's struct. Bodies that stray run only on the emulator, which
        // stops them.
        unsafe { self.stream.launch(&self.launch) }
    }

    pub fn read(&self) -> Result<Vec<u32>> {
        let mut words = vec![0; self.output.len() / 4];
        self.stream.download(&self.output, 0, bytemuck::cast_slice_mut(&mut words))?;
        Ok(words)
    }

    pub fn run(&self) -> Result<Vec<u32>> {
        self.start()?;
        self.read()
    }
}
