//! A model's network up to its encoding, inside another framework. That framework holds the weights,
//! gives the encoding's gradient, and takes the optimiser's steps.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::batching::Batcher;
use super::rivals::Rival;
use super::{Description, Model, Network};
use crate::ops::{Batch, Step, TILE_ROWS, Var, Weights};
use crate::tape::{Buffers, Part, Program, Readable, Tape, WeightMap, Writable};
use crate::{Device, Diagrams, Error, Result};

/// The caller's three tensors, each with a row for each member: what is learned, the embedding's
/// frequencies, and what is never learned.
const TENSORS: [&str; 3] = ["weights", "frequencies", "fixed"];

/// A model without its head.
pub struct Backbone {
    model: Model,
    /// For each of [`TENSORS`], the model file's tensors that lie in a row, with their shapes.
    shapes: [Vec<(String, Vec<usize>)>; 3],
    /// For each, where the values of a row lie in the flat weights.
    places: [Vec<u32>; 3],
}

/// Diagrams as each member sees them, with the dropout of one pass.
pub struct PreparedBatch {
    batch: Batch,
    diagrams: usize,
    is_training: bool,
}

impl PreparedBatch {
    /// The diagrams, and how many rows apart the members lie in a result.
    pub fn sizes(&self) -> (usize, usize) {
        (self.diagrams, self.diagrams.next_multiple_of(TILE_ROWS))
    }
}

/// What gets a gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Mode {
    Forward,
    Weights,
    WeightsAndFrequencies,
}

impl Backbone {
    /// Of a model on any device.
    pub fn of(mut model: Model) -> Result<Self> {
        model.check_output(super::inference::Output::Encoding)?;
        (model.description.ridge, model.description.blend) = (None, None);
        let network = model.network();
        let learned = record(network, &Device::cpu(), Mode::Weights, false)?.0.learned();
        let offsets: Vec<f32> = (0..network.parameters().len() as u32).map(f32::from_bits).collect();
        let (mut shapes, mut places): ([Vec<_>; 3], [Vec<_>; 3]) = Default::default();
        for (name, tensor) in network.tensors(&offsets)? {
            let own = || tensor.values.iter().map(|offset| offset.to_bits());
            let is_learned =
                own().take(1).any(|at| learned.iter().any(|param| param.range().contains(&(at as usize))));
            let kind = match &*name {
                _ if is_learned => 0,
                "frequencies" => 1,
                _ if name.starts_with("head") => continue,
                _ => 2,
            };
            places[kind].extend(own());
            shapes[kind].push((name, tensor.shape));
        }
        Ok(Self { model, shapes, places })
    }

    /// All but its weights.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(&self.model.description).map_err(|cause| Error::input(cause.to_string()))
    }

    /// From [`Self::to_bytes`], with zeros for weights.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let description: Description = serde_json::from_slice(bytes)
            .map_err(|cause| Error::input(format!("the encoder's description is damaged: {cause}")))?;
        let members = vec![vec![0.0; description.network()?.parameters().len()]; description.members.len()];
        let model = Model::new(description, &members, &Device::cpu())?;
        // This checks the coordinate maps.
        model.prepare(&Diagrams::new())?;
        Self::of(model)
    }

    /// The model that it was made of.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// For each of the caller's tensors, the model file's tensors that make up a row, with their shapes.
    pub fn shapes(&self) -> &[Vec<(String, Vec<usize>)>; 3] {
        &self.shapes
    }

    /// The model's weights as the caller's tensors.
    pub fn values(&self) -> Result<[Vec<f32>; 3]> {
        let members = (0..self.model.members()).map(|member| self.model.weights.get()?.read(member));
        let members = members.collect::<Result<Vec<_>>>()?;
        let rows = |places: &Vec<u32>| {
            members.iter().flat_map(|flat| places.iter().map(|&place| flat[place as usize])).collect()
        };
        Ok(self.places.each_ref().map(rows))
    }

    /// `training` is the share to drop, and the seed for that.
    pub fn prepare(&self, diagrams: &Diagrams, training: Option<(f32, u64)>) -> Result<PreparedBatch> {
        let rival = self.model.network().architecture().rival.filter(|_| training.is_some());
        let ((dropout, seed), attention_dropout) =
            (training.unwrap_or_default(), rival.and_then(Rival::attention_dropout));
        let step =
            |member| Step { seed, number: member as u32 + 1, dropout, attention_dropout, ..Step::default() };
        let mut batcher = Batcher::new(&self.model, false);
        self.model.check_input(diagrams)?;
        if !diagrams.is_empty() {
            batcher.begin(&self.model, diagrams)?;
            batcher.fill(&self.model, diagrams, 0..diagrams.len(), step);
        }
        Ok(PreparedBatch { batch: batcher.batch, diagrams: diagrams.len(), is_training: training.is_some() })
    }
}

/// The tape, its result, and that one's gradient.
fn record(
    network: &Network,
    device: &Device,
    mode: Mode,
    is_training: bool,
) -> Result<(Tape, Var, Option<Var>)> {
    let mut architecture = *network.architecture();
    // Its rate is no part of a step, and applies on any tape with a backward pass.
    if let (Some(Rival::Xpert(xpert)), false) = (&mut architecture.rival, is_training) {
        xpert.drop_path = 0.0;
    }
    let network =
        Network::with_covariates(&architecture, network.channels(), network.outputs(), network.covariates())?;
    // Every mode's tape runs on the same weights, so none may change the parameters with a rate of 0.
    let network =
        if mode == Mode::WeightsAndFrequencies { network.with_frequency_rate(1.0) } else { network };
    let start = if is_training || mode != Mode::Forward { Tape::training } else { Tape::inference };
    let mut tape = start(network.parameters()).for_device(device);
    let y = network.encoding(&mut tape, is_training).and_then(|y| tape.output(y))?;
    tape.pause();
    let dy = (mode != Mode::Forward).then(|| tape.backward_from(y)).transpose()?;
    Ok((tape, y, dy))
}

/// A [`Backbone`]'s programs on one device. They hold the activations of the last forward pass; the
/// backward pass of an earlier one repeats that first.
pub struct BackboneRunner {
    network: Network,
    weights: Weights,
    map: WeightMap,
    /// By their mode, and by whether they are for training.
    programs: BTreeMap<(Mode, bool), (Program, Var, Option<Var>)>,
    /// Of the last forward pass, until its backward pass.
    held: Option<(Weak<PreparedBatch>, Mode)>,
}

impl BackboneRunner {
    /// Programs are compiled when they are first needed.
    pub fn new(backbone: &Backbone, device: &Device) -> Result<Self> {
        let network = backbone.model.network().clone();
        let weights = Weights::frozen(device, network.parameters(), backbone.model.members())?;
        let map = WeightMap::new(&weights, backbone.places.to_vec())?;
        Ok(Self { network, weights, map, programs: BTreeMap::new(), held: None })
    }

    /// Overwrites `y` with each member's encodings: see [`PreparedBatch::sizes`].
    pub fn forward(
        &mut self,
        batch: &Arc<PreparedBatch>,
        mode: Mode,
        weights: [&dyn Readable; 3],
        y: &mut dyn Writable,
    ) -> Result<()> {
        self.held = None;
        self.map.write(&[0, 1, 2].map(|kind| (TENSORS[kind], Some(weights[kind]))))?;
        let key = (mode, batch.is_training);
        if !self.programs.contains_key(&key) {
            let (tape, result, gradient) =
                record(&self.network, self.weights.device(), mode, batch.is_training)?;
            let mut program = tape.compile(&self.weights)?;
            program.bind([result].into_iter().chain(gradient))?;
            self.programs.insert(key, (program, result, gradient));
        }
        let (program, result, _) = self.programs.get_mut(&key).expect("it has just been made");
        program.load(&batch.batch)?;
        program.run_on(Part::Forward, Buffers::new().write("the encodings", *result, y))?;
        self.held = Some((Arc::downgrade(batch), mode));
        Ok(())
    }

    /// Overwrites the gradients of the weights and of the frequencies. It takes all that the forward
    /// pass took, and the gradient `dy` of `y`.
    pub fn backward<Y: Readable + Writable>(
        &mut self,
        batch: &Arc<PreparedBatch>,
        mode: Mode,
        weights: [&dyn Readable; 3],
        (y, dy): (&mut Y, &dyn Readable),
        [of_weights, of_frequencies]: [Option<&mut dyn Writable>; 2],
    ) -> Result<()> {
        if self
            .held
            .as_ref()
            .is_none_or(|(held, its_mode)| held.as_ptr() != Arc::as_ptr(batch) || *its_mode != mode)
        {
            self.forward(batch, mode, weights, y)?;
        }
        self.held = None;
        let Some((program, result, Some(gradient))) = self.programs.get_mut(&(mode, batch.is_training))
        else {
            return Err(Error::input("nothing is learned, so there is no backward pass"));
        };
        let buffers = Buffers::new().read("the encodings", *result, y).read("their gradient", *gradient, dy);
        program.run_on(Part::Backward, buffers)?;
        self.map.read_gradients(
            program,
            &mut [(TENSORS[0], of_weights), (TENSORS[1], of_frequencies), (TENSORS[2], None)],
        )
    }
}
