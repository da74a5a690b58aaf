//! Reads a tensor from its DLPack capsule. The capsule keeps it alive, and frees it afterwards.

use std::ffi::c_void;
use std::slice;

use ppe::direct::RawBuffer;
use ppe::ops::Precision;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const PINNED: i32 = 3;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;

/// `DLTensor` of dlpack.h, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Header {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// Null if it is dense and row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// A dense, row-major tensor of f32 or bf16.
pub struct Tensor<'py> {
    pub buffer: RawBuffer,
    _capsule: Bound<'py, PyCapsule>,
}

impl<'py> FromPyObject<'_, 'py> for Tensor<'py> {
    type Error = PyErr;

    fn extract(item: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let capsule = item.cast::<PyCapsule>()?.to_owned();
        // SAFETY: a capsule of this name holds a `DLManagedTensor` that no one has taken over.
        let header = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Header>().as_ref() };
        let list = |first: *const i64| match usize::try_from(header.dimensions) {
            // SAFETY: both lists have an entry for each dimension.
            Ok(len) if !first.is_null() => unsafe { slice::from_raw_parts(first, len) },
            _ => &[],
        };
        let refuse = |what: String| Err(PyValueError::new_err(format!("a DLPack tensor {what}")));
        let (shape, strides) = (list(header.shape), list(header.strides));
        let (len, mut dense) = (shape.iter().product::<i64>(), 1);
        for (&size, &stride) in shape.iter().zip(strides).rev() {
            if len > 0 && size > 1 && stride != dense {
                return refuse(format!(
                    "of shape {shape:?} has the strides {strides:?}, and must be contiguous"
                ));
            }
            dense *= size;
        }
        let precision = match (header.code, header.bits, header.lanes) {
            (FLOAT, 32, 1) => Precision::Full,
            (BFLOAT, 16, 1) => Precision::Half,
            other => return refuse(format!("has the type {other:?}, and must be f32 or bf16")),
        };
        let gpu = match header.device {
            [CPU | PINNED, _] => None,
            [CUDA, index] => Some(index as usize),
            [other, _] => {
                return refuse(format!("is on a device of type {other}, and must be on the CPU or CUDA"));
            }
        };
        if len > 0 && header.data.is_null() {
            return refuse(format!("of shape {shape:?} has no memory"));
        }
        let address = header.data.expose_provenance() as u64 + header.byte_offset;
        // SAFETY: the capsule outlives the call. On a GPU the call is on the producer's current stream,
        // in whose order the producer frees memory. `ppe.torch` gives new tensors for all that is written.
        let buffer = unsafe { RawBuffer::new(address, len as usize, precision, gpu) };
        Ok(Self { buffer, _capsule: capsule })
    }
}
