//! A model's calls on a caller's own stream and buffers.

mod check;
mod input;
pub(crate) mod moments;

use std::fmt;
use std::sync::Arc;

use crate::device::cuda::cudarc::driver::{CudaStream, CudaView, DevicePtr, DevicePtrMut, DeviceSlice};
use bytemuck::cast_slice;
use input::Input;

use super::Model;
use super::inference::Output;
use super::workspace::go_on;
use crate::device::cuda::{Gpu, Launch, Memory, Source, Stream};
use crate::diagram::Variables;
use crate::model::rivals::Method;
use crate::ops::{Batch, Precision, TILE_ROWS, Var};
use crate::tape::Program;
use crate::task::{MAX_VALUE, Task};
use crate::{Device, Diagrams, Error, Result};

const COLLECT_SOURCE: &str = include_str!("collect.cu");
/// As in `collect.cu`.
const COLLECT_THREADS: u32 = 64;

/// Diagrams in a GPU's memory, packed as [`Diagrams`](crate::Diagrams) packs them. See
/// [`GpuWorkspace`] for an example.
///
/// ```
/// use ppe::model::GpuDiagrams;
/// use ppe::Diagrams;
///
/// # if ppe::Device::cuda(0).is_err() { return Ok(()); }
/// let stream = ppe::device::cuda::cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let host = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
/// let (points, channels) = (stream.clone_htod(host.points())?, stream.clone_htod(host.channels())?);
/// let offsets = stream.clone_htod(host.offsets())?;
/// let diagrams = GpuDiagrams {
///     points: points.as_view(),
///     channels: channels.as_view(),
///     offsets: offsets.as_view(),
///     covariates: None,
/// };
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct GpuDiagrams<'a> {
    /// Each point's birth and death, in the training data's units.
    pub points: CudaView<'a, [f64; 2]>,
    /// Each point's channel, numbered as in the training data.
    pub channels: CudaView<'a, u16>,
    /// Where each diagram starts among the points, and where the last one ends.
    pub offsets: CudaView<'a, usize>,
    /// On the host, if the model reads any.
    pub covariates: Option<&'a Variables>,
}

/// Calls a model on a cudarc stream, from device buffers to a device buffer.
///
/// The coordinate map runs on the GPU too, so no point and no result passes through the host. The
/// host waits once in each call, for the number of points that each diagram keeps, and returns with
/// the rest of the work queued. cudarc's event tracking is honoured, and never switched.
///
/// A call downloads the points instead, and waits for its results, if the host has to see them: for
/// the ridge head's part of a prediction, for a diagram that a cap cuts, and for xPerT's patches.
///
/// ```
/// use ppe::device::cuda::cudarc::driver::CudaContext;
/// use ppe::model::GpuDiagrams;
/// use ppe::{Device, Model};
///
/// # if Device::cuda(0).is_err() { return Ok(()); }
/// let context = CudaContext::new(0)?;
/// let stream = context.new_stream()?;
/// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::in_context(&context)?)?;
/// let mut workspace = model.gpu_workspace(&stream)?;
///
/// let points = stream.clone_htod(&[[0.0, 0.3], [0.4, 0.9]])?;
/// let (channels, offsets) = (stream.clone_htod(&[0, 1])?, stream.clone_htod(&[0, 2])?);
/// let diagrams = GpuDiagrams {
///     points: points.as_view(),
///     channels: channels.as_view(),
///     offsets: offsets.as_view(),
///     covariates: None,
/// };
/// let mut vectors = stream.alloc_zeros(model.encoding_width())?;
/// workspace.encode(&diagrams, &mut vectors)?;
/// let mut probabilities = stream.alloc_zeros(model.classes().len())?;
/// workspace.predict(&diagrams, &mut probabilities)?;
/// assert!((stream.clone_dtoh(&probabilities)?.iter().sum::<f32>() - 1.0).abs() < 1e-5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GpuWorkspace<'model> {
    model: &'model Model,
    callers: Arc<CudaStream>,
    stream: Arc<Stream>,
    input: Input,
    /// By [`Output`]. Absent if the host has to see the points.
    ends: [Option<End>; 2],
    batch: Batch,
    covariates: Vec<usize>,
    _tables: [Memory; 2],
}

/// The network up to one output, and the kernel that hands that over.
struct End {
    program: Program,
    result: Var,
    /// Each chunk sets its first three fields.
    collect: Launch,
}

/// A launch of one of this folder's kernels. Each call sets its number of blocks.
fn load(gpu: &Gpu, name: &str, text: &str, threads: u32, arguments: Vec<u64>) -> Result<Launch> {
    let function = gpu.load(&[Source { name: name.into(), text: text.into() }])?.remove(0);
    Ok(Launch { function, grid: [0, 1, 1], threads, shared_bytes: 0, arguments })
}

impl Model {
    /// A [`GpuWorkspace`] that queues its work on `stream`, which must belong to the context of the
    /// model's device: see [`Device::in_context`](crate::Device::in_context).
    ///
    /// ```
    /// use ppe::{Device, Model};
    ///
    /// # if ppe::Device::cuda(0).is_err() { return Ok(()); }
    /// let context = ppe::device::cuda::cudarc::driver::CudaContext::new(0)?;
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::in_context(&context)?)?;
    /// let workspace = model.gpu_workspace(&context.new_stream()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn gpu_workspace(&self, stream: &Arc<CudaStream>) -> Result<GpuWorkspace<'_>> {
        let gpu = gpu_of(self.device())?;
        let own = Arc::new(Stream::borrowed(gpu, stream)?);
        check::map_points(self.device())?;
        let targets = self.description.members.iter().flat_map(|member| &member.scaling.targets);
        let scales: Vec<_> = targets.map(|scale| [scale.origin, scale.unit]).collect();
        let scales = Memory::holding(self.device(), &own, cast_slice(&scales))?;
        let terms = self.description.blend.iter().flat_map(|blend| &blend.terms);
        let terms: Vec<_> = terms
            .flat_map(|own| [own.base, own.blind, own.weights[0]].into_iter().chain(own.limits()))
            .collect();
        let terms = Memory::holding(self.device(), &own, cast_slice(&terms))?;
        let end = |output| {
            let has_head = output == Output::Logits && self.description.ridge.is_some();
            if has_head || self.members() == 0 || self.network().architecture().method() == Method::Xpert {
                return Ok(None);
            }
            let (mut program, result, columns) = self.program(output)?;
            if result.precision() != Precision::Full {
                return Err(Error::input("this network's results cannot be left on the GPU"));
            }
            program.move_to(&own)?;
            let sizes = [self.members(), result.cols(), columns, usize::from(output == Output::Logits)];
            let fields = [
                &[0; 3][..],
                &sizes.map(|size| size as u64),
                &[
                    scales.address(),
                    MAX_VALUE.to_bits(),
                    terms.address(),
                    (self.task() == Task::Multilabel).into(),
                ],
            ];
            let collect = load(gpu, "ppe_Collect", COLLECT_SOURCE, COLLECT_THREADS, fields.concat())?;
            check::collect(self, output, &collect, result.cols())?;
            Ok(Some(End { program, result, collect }))
        };
        Ok(GpuWorkspace {
            model: self,
            callers: Arc::clone(stream),
            input: Input::new(self, &own)?,
            ends: [end(Output::Encoding)?, end(Output::Logits)?],
            stream: own,
            batch: Batch::new(),
            covariates: Vec::new(),
            _tables: [scales, terms],
        })
    }
}

impl GpuWorkspace<'_> {
    /// As [`Model::encode`], into `vectors`, which has [`Model::encoding_width`] values for each diagram.
    ///
    /// Results that stay on the GPU are not checked to be finite.
    pub fn encode(&mut self, diagrams: &GpuDiagrams, vectors: &mut impl DevicePtrMut<f32>) -> Result<()> {
        self.infer(Output::Encoding, diagrams, vectors)
    }

    /// As [`Self::encode`], but gives the values of [`Model::predict`]: one for each class or target.
    pub fn predict(&mut self, diagrams: &GpuDiagrams, values: &mut impl DevicePtrMut<f32>) -> Result<()> {
        self.infer(Output::Logits, diagrams, values)
    }

    fn infer(
        &mut self,
        output: Output,
        diagrams: &GpuDiagrams,
        values: &mut impl DevicePtrMut<f32>,
    ) -> Result<()> {
        let GpuDiagrams { points, channels, offsets, covariates } = diagrams;
        let (count, columns) = (offsets.len().saturating_sub(1), self.model.columns(output));
        let lengths = [
            ("`offsets`", offsets.len(), count + 1),
            ("`channels`", channels.len(), points.len()),
            ("`covariates`", covariates.map_or(count, Variables::rows), count),
            ("the output", values.len(), count * columns),
        ];
        if let Some((name, found, wanted)) = lengths.into_iter().find(|(_, found, wanted)| found != wanted) {
            return Err(Error::input(format!("{name} has {found} entries, and must have {wanted}")));
        }
        let streams = [points.stream(), channels.stream(), offsets.stream(), values.stream()];
        if streams.iter().any(|stream| stream.context().cu_ctx() != self.callers.context().cu_ctx()) {
            return Err(Error::input("a buffer belongs to another CUDA context than the workspace's stream"));
        }
        if count == 0 {
            return Ok(());
        }
        covariates.map_or(Ok(()), Variables::check_complete)?;
        self.model.find_covariates(*covariates, &mut self.covariates)?;

        // cudarc's calls would leave its context current.
        let _bound = gpu_of(self.model.device())?.bind()?;
        // Each guard makes the stream wait for the buffer's last use, and records this one when dropped.
        let stream = Arc::clone(&self.callers);
        let inputs = [points.device_ptr(&stream), channels.device_ptr(&stream), offsets.device_ptr(&stream)];
        let addresses = inputs.each_ref().map(|&(address, _)| address);
        // SAFETY: the buffers have these lengths and this context, and their guards are held.
        unsafe { self.input.map(self.model, &self.stream, addresses, (points.len(), count)) }?;
        drop(inputs);
        let Some(End { program, result, collect }) =
            self.ends[output as usize].as_mut().filter(|_| !self.input.is_over_cap())
        else {
            return self.infer_through_host(output, diagrams, values);
        };
        let (values, _guard) = values.device_ptr_mut(&stream);
        let mut first = 0;
        while first < count {
            let rows =
                self.input.fill(self.model, &mut self.batch, first..count, (*covariates, &self.covariates));
            program.load(&self.batch)?;
            program.run()?;
            let destination = values + (first * columns * size_of::<f32>()) as u64;
            let fields = [program.address(*result)?, rows.next_multiple_of(TILE_ROWS) as u64, destination];
            collect.arguments[..3].copy_from_slice(&fields);
            collect.grid[0] = rows as u32;
            // SAFETY: each member has `rows` sets, rounded up to whole tiles, in the program's result,
            // and `values` has these rows. Dropping the program waits for the stream.
            unsafe { self.stream.launch(collect) }?;
            first += rows;
        }
        Ok(())
    }

    /// The buffers have passed the checks of [`Input::map`].
    fn infer_through_host(
        &self,
        output: Output,
        diagrams: &GpuDiagrams,
        values: &mut impl DevicePtrMut<f32>,
    ) -> Result<()> {
        let (stream, failed) = (&self.callers, |cause| {
            Error::device(format!("a copy between the GPU and the host failed: {cause}"))
        });
        let offsets = stream.clone_dtoh(&diagrams.offsets).map_err(failed)?;
        let used = offsets[0]..offsets[offsets.len() - 1];
        let points = stream.clone_dtoh(&diagrams.points.slice(used.clone())).map_err(failed)?;
        let channels = stream.clone_dtoh(&diagrams.channels.slice(used.clone())).map_err(failed)?;
        let data = Diagrams::from_packed(
            points,
            channels,
            offsets.iter().map(|offset| offset - used.start).collect(),
        )?;
        let data = diagrams.covariates.into_iter().cloned().try_fold(data, Diagrams::with_covariates)?;
        stream.memcpy_htod(self.model.infer(output, &data, &mut go_on)?.values(), values).map_err(failed)
    }
}

fn gpu_of(device: &Device) -> Result<&Arc<Gpu>> {
    device.gpu().ok_or_else(|| {
        Error::input("the model is on the CPU").help("load it on Device::in_context(stream.context())")
    })
}

impl fmt::Debug for GpuWorkspace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuWorkspace").field("model", self.model).finish_non_exhaustive()
    }
}
