//! Weights that a caller keeps and trains, in tensors of its own.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::buffers::{Access, Loan};
use super::program::Gradient;
use super::spans::Span;
use super::{Program, Readable, Writable};
use crate::device::cuda::{Launch, Memory, Stream};
use crate::ops::cuda::Functor;
use crate::ops::{Precision, Store, Weights};
use crate::{Device, Error, Result};

const THREADS: usize = 256;

/// Where each value of a caller's f32 tensors lies in flat [`Weights`]. It moves values in and their
/// gradients out. On a GPU both only queue work.
///
/// A tensor has a row for each run of the group.
pub struct WeightMap {
    weights: Weights,
    /// Of each tensor.
    spans: Vec<Vec<Span>>,
    lengths: Vec<usize>,
    kernels: Option<Kernels>,
}

struct Kernels {
    stream: Arc<Stream>,
    /// Each lacks its last fields: the flat values, a run's length, and the tensors.
    to_flat: Launch,
    from_flat: Launch,
    _places: Memory,
}

impl Kernels {
    /// # Safety
    /// `flat` must have `run_len` values for each run, and the loans the lengths of the map's tensors.
    unsafe fn launch(
        &self,
        launch: &Launch,
        [flat, run_len]: [u64; 2],
        loans: &[Option<Loan>],
    ) -> Result<()> {
        let mut launch = launch.clone();
        launch.arguments.extend([flat, run_len]);
        launch.arguments.extend(loans.iter().map(|loan| loan.as_ref().map_or(0, Loan::address)));
        // SAFETY: the fields follow `MapWeights`, and every place lies within a run.
        unsafe { self.stream.launch(&launch) }
    }
}

/// The check on first use. Each value is its own place, in tensors that lie end to end.
fn check(device: &Device, launches: [&Launch; 2], places: &[u32], len: usize) -> Result<()> {
    let (stream, mut flat) = (device.require_gpu()?.stream()?, vec![0; len]);
    places.iter().for_each(|&place| flat[place as usize] = place);
    for (launch, [given, wanted], to_flat) in
        [(launches[0], [places, &flat], true), (launches[1], [&flat, places], false)]
    {
        let mut found = vec![0; wanted.len()];
        let [from, to] = [given, &found].map(|values| Memory::holding(device, &stream, cast_slice(values)));
        let (from, to, mut launch) = (from?, to?, launch.clone());
        let [tensors, flat] = if to_flat { [&from, &to] } else { [&to, &from] }.map(Memory::address);
        let starts = [&[0], &launch.arguments[1..launch.arguments.len() - 1]].concat();
        launch.arguments.extend([flat, 0].into_iter().chain(starts.iter().map(|start| tensors + 4 * start)));
        launch.grid[1] = 1;
        // SAFETY: the fields follow `MapWeights`, for one run, and the download waits.
        unsafe { stream.launch(&launch) }?;
        stream.download(&to, 0, cast_slice_mut(&mut found))?;
        if found != wanted {
            return Err(Error::device("moving the weights gives other values than on the CPU"));
        }
    }
    Ok(())
}

impl WeightMap {
    /// `places` has, for each tensor, the offset of each of its values in a run's flat weights.
    pub fn new(weights: &Weights, places: Vec<Vec<u32>>) -> Result<Self> {
        let len = weights.parameters.len();
        if let Some(place) = places.iter().flatten().find(|&&place| place as usize >= len) {
            return Err(Error::input(format!("there is no place {place} in {len} weights")));
        }
        let kernels = match &weights.store {
            Store::Cuda(store) if !places.is_empty() => {
                let (gpu, all) = (weights.device.require_gpu()?, places.concat());
                let table = Memory::holding(&weights.device, &gpu.stream()?, cast_slice(&all))?;
                let ends =
                    (1..=places.len()).map(|end| places[..end].iter().map(Vec::len).sum::<usize>() as u64);
                let known: Vec<u64> = [table.address()].into_iter().chain(ends).collect();
                let call = |to_flat: bool| {
                    let fields = [known.clone(), vec![0; 2 + places.len()]].concat();
                    let functor =
                        Functor::new("weight_map.cu", "MapWeights", &[&places.len(), &to_flat], fields);
                    functor.call([all.len().div_ceil(THREADS), weights.runs], THREADS, 1, 0)
                };
                let calls = [true, false].map(call);
                let sources = calls.each_ref().map(|call| call.kernel.source.clone());
                let [to_flat, from_flat] = calls.map(|call| {
                    call.load(&weights.device).map(|launch| Launch { arguments: known.clone(), ..launch })
                });
                let (to_flat, from_flat) = (to_flat?, from_flat?);
                weights.device.check(sources, |own| check(own, [&to_flat, &from_flat], &all, len))?;
                let stream = Arc::clone(&store.stream);
                Some(Kernels { stream, to_flat, from_flat, _places: table })
            }
            _ => None,
        };
        let (spans, lengths) = places.iter().map(|places| (Span::all(places), places.len())).unzip();
        Ok(Self { weights: weights.clone(), spans, lengths, kernels })
    }

    /// Replaces the mapped weights of every run. Each tensor has a name for messages; `None` is zeros.
    pub fn write(&self, tensors: &[(&str, Option<&dyn Readable>)]) -> Result<()> {
        let _context = self.weights.device.guard_context()?;
        let loans = self.borrow(tensors.iter().map(|&(name, tensor)| (name, tensor.map(Access::Read))))?;
        match (&self.weights.store, &self.kernels) {
            (Store::Cuda(store), Some(kernels)) => {
                // SAFETY: these are the group's flat weights, and `borrow` has checked the loans.
                unsafe {
                    kernels.launch(&kernels.to_flat, [store.addresses.values, store.addresses.len], &loans)
                }?;
                (0..self.weights.runs).try_for_each(|run| store.pack(run))
            }
            (Store::Cuda(_), None) => Ok(()),
            (Store::Cpu(store), _) => {
                for run in 0..self.weights.runs {
                    store.change(run, |flat| {
                        for ((spans, &len), loan) in self.spans.iter().zip(&self.lengths).zip(&loans) {
                            // SAFETY: `borrow` has checked that the loan has this row, on the host.
                            let values = loan.as_ref().map(|loan| unsafe { &*row(loan, run, len) });
                            Span::write(spans, values, flat);
                        }
                    });
                }
                Ok(())
            }
        }
    }

    /// Overwrites `tensors` with their gradients from the last backward pass of `program`, in which
    /// every run must have taken part. `None` is passed over.
    pub fn read_gradients(
        &self,
        program: &mut Program,
        tensors: &mut [(&str, Option<&mut dyn Writable>)],
    ) -> Result<()> {
        let gradient = program.whole_gradient(&self.weights)?;
        let tensors =
            tensors.iter_mut().map(|(name, tensor)| (*name, tensor.as_mut().map(|own| Access::Write(*own))));
        let _context = self.weights.device.guard_context()?;
        let loans = self.borrow(tensors)?;
        match (gradient, &self.kernels) {
            // SAFETY: each run's gradient is as long as its weights, and `borrow` has checked the loans.
            (Gradient::Gpu { address, run_len }, Some(kernels)) => unsafe {
                kernels.launch(&kernels.from_flat, [address, run_len], &loans)
            },
            (Gradient::Gpu { .. }, None) => Ok(()),
            (Gradient::Host(cells), _) => {
                for (run, flat) in cells.chunks(self.weights.parameters.len().max(1)).enumerate() {
                    for ((spans, &len), loan) in self.spans.iter().zip(&self.lengths).zip(&loans) {
                        let Some(loan) = loan else { continue };
                        // SAFETY: `borrow` has checked that the loan has this row, on the host, and it is exclusive.
                        Span::read(spans, flat, unsafe { &mut *row(loan, run, len) });
                    }
                }
                Ok(())
            }
        }
    }

    fn borrow<'a: 'b, 'b>(
        &'b self,
        tensors: impl ExactSizeIterator<Item = (&'a str, Option<Access<'a>>)>,
    ) -> Result<Vec<Option<Loan<'b>>>> {
        if tensors.len() != self.lengths.len() {
            return Err(Error::input(format!(
                "{} tensors were given for a map of {}",
                tensors.len(),
                self.lengths.len()
            )));
        }
        let Weights { device, runs, .. } = &self.weights;
        let borrow = |((name, tensor), len): ((_, Option<Access<'a>>), &usize)| {
            tensor.map(|tensor| tensor.borrow(name, device, runs * len, Precision::Full)).transpose()
        };
        tensors.zip(&self.lengths).map(borrow).collect()
    }
}

fn row(loan: &Loan, run: usize, len: usize) -> *mut [f32] {
    let first = std::ptr::with_exposed_provenance_mut::<f32>(loan.address() as usize);
    std::ptr::slice_from_raw_parts_mut(first.wrapping_add(run * len), len)
}
