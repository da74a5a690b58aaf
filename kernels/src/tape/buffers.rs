//! A caller's memory, lent to a program for one call.

use cudarc::driver::{CudaSlice, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, SyncOnDrop};

use crate::ops::{Precision, Var};
use crate::{Device, Error, Result};

/// Kernels load and store this many bytes at a time.
const GPU_ALIGNMENT: u64 = 16;

/// Values that a call reads in place.
///
/// For the CPU that is a `Vec`, an array or a slice of f32. For a GPU it is a cudarc `CudaSlice` or a
/// view of one, of f32, of `half::bf16`, or of u16 that hold the bits of bf16.
pub trait Readable: sealed::Lend {}
impl<T: sealed::Lend> Readable for T {}

/// As [`Readable`], for values that a call overwrites.
pub trait Writable: sealed::LendMut {}
impl<T: sealed::LendMut> Writable for T {}

pub(crate) use sealed::Loan;

mod sealed {
    use super::{Device, Precision, RawBuffer, Result, SyncOnDrop};

    pub struct Loan<'a> {
        pub(super) buffer: RawBuffer,
        /// Has made the stream wait for the buffer's last use, and records this one when dropped.
        pub(super) _guard: Option<SyncOnDrop<'a>>,
    }

    pub trait Lend {
        fn lend<'a>(&'a self, device: &'a Device) -> Result<Loan<'a>>;
    }

    pub trait LendMut {
        fn lend_mut<'a>(&'a mut self, device: &'a Device) -> Result<Loan<'a>>;
    }

    pub trait Element {
        const PRECISION: Precision;
    }
}

/// Memory that another library owns, such as a tensor that came through DLPack.
#[derive(Clone, Copy, Debug)]
pub struct RawBuffer {
    address: u64,
    len: usize,
    precision: Precision,
    gpu: Option<usize>,
}

impl RawBuffer {
    /// `len` values at `address`, on the GPU with the index `gpu` or else on the host.
    ///
    /// # Safety
    /// The memory must be valid until the work of every call that is given it has ended. Meanwhile
    /// nothing else may write it, nor read it if a call writes it.
    pub unsafe fn new(address: u64, len: usize, precision: Precision, gpu: Option<usize>) -> Self {
        Self { address, len, precision, gpu }
    }

    fn on_host(values: *const [f32]) -> Self {
        Self {
            address: values.expose_provenance() as u64,
            len: values.len(),
            precision: Precision::Full,
            gpu: None,
        }
    }
}

impl sealed::Lend for RawBuffer {
    fn lend(&self, _: &Device) -> Result<Loan<'_>> {
        Ok(Loan { buffer: *self, _guard: None })
    }
}

impl sealed::LendMut for RawBuffer {
    fn lend_mut(&mut self, _: &Device) -> Result<Loan<'_>> {
        Ok(Loan { buffer: *self, _guard: None })
    }
}

macro_rules! lend_from_host {
    ($trait:ident::$method:ident(&$($mut:ident)?) for [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> sealed::$trait for $type {
            fn $method(&$($mut)? self, _: &Device) -> Result<Loan<'_>> {
                Ok(Loan { buffer: RawBuffer::on_host(&$($mut)? self[..]), _guard: None })
            }
        }
    };
}
lend_from_host!(Lend::lend(&) for [] Vec<f32>);
lend_from_host!(Lend::lend(&) for [const N: usize] [f32; N]);
lend_from_host!(Lend::lend(&) for [] &[f32]);
lend_from_host!(Lend::lend(&) for [] &mut [f32]);
lend_from_host!(LendMut::lend_mut(&mut) for [] Vec<f32>);
lend_from_host!(LendMut::lend_mut(&mut) for [const N: usize] [f32; N]);
lend_from_host!(LendMut::lend_mut(&mut) for [] &mut [f32]);

impl sealed::Element for f32 {
    const PRECISION: Precision = Precision::Full;
}

impl sealed::Element for half::bf16 {
    const PRECISION: Precision = Precision::Half;
}

impl sealed::Element for u16 {
    const PRECISION: Precision = Precision::Half;
}

macro_rules! lend_from_gpu {
    ($trait:ident::$method:ident(&$($mut:ident)?) by $pointer:ident for $type:ty) => {
        impl<T: sealed::Element> sealed::$trait for $type {
            fn $method<'a>(&'a $($mut)? self, device: &'a Device) -> Result<Loan<'a>> {
                let own = cudarc::driver::DeviceSlice::stream(self).context();
                let stream = device.cudarc_stream().filter(|stream| stream.context().cu_ctx() == own.cu_ctx()).ok_or_else(|| {
                    Error::input("the buffer is on a GPU, and the call is not on a stream of its context")
                        .help("use Device::on_stream")
                })?;
                let (len, gpu) = (self.len(), Some(own.ordinal()));
                let (address, guard) = self.$pointer(stream);
                Ok(Loan { buffer: RawBuffer { address, len, precision: T::PRECISION, gpu }, _guard: Some(guard) })
            }
        }
    };
}
lend_from_gpu!(Lend::lend(&) by device_ptr for CudaSlice<T>);
lend_from_gpu!(Lend::lend(&) by device_ptr for CudaView<'_, T>);
lend_from_gpu!(Lend::lend(&) by device_ptr for CudaViewMut<'_, T>);
lend_from_gpu!(LendMut::lend_mut(&mut) by device_ptr_mut for CudaSlice<T>);
lend_from_gpu!(LendMut::lend_mut(&mut) by device_ptr_mut for CudaViewMut<'_, T>);

/// A buffer that may be written, or only read.
pub(crate) enum Access<'a> {
    Read(&'a dyn Readable),
    Write(&'a mut dyn Writable),
}

impl<'a> Access<'a> {
    /// Refuses all but `len` values on `device`, in the type that `precision` has there.
    pub fn borrow<'b>(
        self,
        name: &str,
        device: &'b Device,
        len: usize,
        precision: Precision,
    ) -> Result<Loan<'b>>
    where
        'a: 'b,
    {
        let loan = match self {
            Self::Read(buffer) => buffer.lend(device),
            Self::Write(buffer) => buffer.lend_mut(device),
        };
        let loan = loan.map_err(|error| error.at(format!("`{name}`")))?;
        let (found, gpu) = (loan.buffer, device.gpu().map(|gpu| gpu.card().index));
        let (precision, alignment) =
            if gpu.is_some() { (precision, GPU_ALIGNMENT) } else { (Precision::Full, 4) };
        let describe = |len: usize, precision: Precision, gpu: Option<usize>| {
            let kind = if precision == Precision::Full { "f32" } else { "bf16" };
            format!(
                "{len} {kind} values on {}",
                gpu.map_or("the host".into(), |index| format!("cuda:{index}"))
            )
        };
        if (found.len, found.precision, found.gpu) != (len, precision, gpu) {
            let [found, wanted] =
                [describe(found.len, found.precision, found.gpu), describe(len, precision, gpu)];
            return Err(Error::input(format!("`{name}` has {found}, and must have {wanted}")));
        }
        if len > 0 && !found.address.is_multiple_of(alignment) {
            return Err(Error::input(format!("`{name}` does not start at a multiple of {alignment} bytes"))
                .help("copy it to a buffer of its own"));
        }
        Ok(loan)
    }
}

impl Loan<'_> {
    /// Never null, as an empty tensor's may be.
    pub(crate) fn address(&self) -> u64 {
        if self.buffer.len == 0 { GPU_ALIGNMENT } else { self.buffer.address }
    }
}

/// The buffers of one [`Program::run_on`](super::Program::run_on), each with a name for messages.
#[derive(Default)]
pub struct Buffers<'a>(pub(super) Vec<(&'a str, Var, Access<'a>)>);

impl<'a> Buffers<'a> {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the buffer of a tensor that the call only reads.
    #[must_use]
    pub fn read(mut self, name: &'a str, var: Var, buffer: &'a dyn Readable) -> Self {
        self.0.push((name, var, Access::Read(buffer)));
        self
    }

    /// Adds the buffer of a tensor that the call overwrites.
    #[must_use]
    pub fn write(mut self, name: &'a str, var: Var, buffer: &'a mut dyn Writable) -> Self {
        self.0.push((name, var, Access::Write(buffer)));
        self
    }
}
