//! The check on first use of the two kernels that surround a workspace's programs.

use bytemuck::{cast_slice, cast_slice_mut};

use super::input::{self, Size};
use super::{COLLECT_SOURCE, gpu_of};
use crate::device::cuda::{Launch, Memory};
use crate::diagram::{Channels, Coordinates, EssentialPoints, Preparation};
use crate::model::inference::Output;
use crate::model::{Blend, append_points};
use crate::ops::Point;
use crate::{Device, Diagrams, Error, Model, Result};

/// Of the largest value. Neither kernel rounds to bf16.
const TOLERANCE: f32 = 1e-4;

/// Maps a short and a long diagram, through a power and quantiles.
pub(super) fn map_points(device: &Device) -> Result<()> {
    device.check(input::SOURCE, |gpu| {
        let point = |at: u16| (at % 2, f64::from(at % 7), f64::from(7 + at * at % 101).powi(3));
        let data = Diagrams::from_diagrams([3, 150].map(|count| (0..count).map(point)))?;
        let channels = Channels::of(&data, EssentialPoints::Drop)?;
        let (preparation, mut wanted) =
            (Preparation::fit(Coordinates::Blend, &channels, &data, &[0, 1])?, Vec::new());
        append_points(&preparation.apply(&channels, &data)?, &data, 0..2, &mut wanted, &mut Vec::new());

        let (stream, mut found) = (gpu_of(gpu)?.stream()?, vec![Point::default(); wanted.len()]);
        let (launch, _tables) =
            input::map_launch(gpu, &stream, &preparation, &channels, &Default::default())?;
        let hold = |bytes| Memory::holding(gpu, &stream, bytes);
        let [points, numbers, offsets] = [
            hold(cast_slice(data.points()))?,
            hold(cast_slice(data.channels()))?,
            hold(cast_slice(data.offsets()))?,
        ];
        let (mapped, sizes) = (hold(cast_slice(&found))?, Memory::new(gpu, 2 * size_of::<Size>())?);
        let mut launch = Launch { grid: [2, 1, 1], ..launch };
        let [points, numbers, offsets, to, sizes] =
            [&points, &numbers, &offsets, &mapped, &sizes].map(Memory::address);
        launch.arguments[..6].copy_from_slice(&[points, numbers, offsets, found.len() as u64, to, sizes]);
        // SAFETY: the buffers hold these two diagrams, every point is kept, and the download waits.
        unsafe { stream.launch(&launch) }?;
        stream.download(&mapped, 0, cast_slice_mut(&mut found))?;
        let numbers = |points: &[Point]| -> Vec<_> {
            points.iter().flat_map(|point| [point.birth, point.death, point.channel as f32]).collect()
        };
        compare("the coordinate map", &numbers(&found), &numbers(&wanted))
    })
}

/// Joins one row of made-up outputs, of `pitch` values for each member.
pub(super) fn collect(model: &Model, output: Output, launch: &Launch, pitch: usize) -> Result<()> {
    let blend = model.description.blend.as_ref().filter(|_| output == Output::Logits);
    let (members, columns) = (&model.description.members, model.columns(output));
    // A pass says little about other weights: one near zero hides every error of the members' part.
    let weights = blend.map(|own| Vec::from_iter(own.terms.iter().map(|term| term.weights[0].to_bits())));
    let case = (COLLECT_SOURCE, output as usize, model.task(), members.len(), weights);
    model.device().check(case, |gpu| {
        let outputs: Vec<_> = (0..members.len() * pitch).map(|at| (at * 5 % 13) as f32 / 4.0 - 1.5).collect();
        let mut wanted = Vec::new();
        for (member, own) in members.iter().zip(outputs.chunks(pitch)) {
            match output {
                Output::Encoding => wanted.extend(&own[..columns / members.len()]),
                Output::Logits => member.scaling.predict(model.task(), &own[..columns], &mut wanted),
            }
        }
        if blend.is_some() {
            wanted.iter_mut().for_each(|own| *own = Blend::network_value(model.task(), *own));
        }
        let terms = (wanted.len() / columns) as f32;
        let mean = |column| wanted[column..].iter().step_by(columns).map(|term| term / terms).sum();
        let (mut wanted, mut found): (Vec<f32>, _) = ((0..columns).map(mean).collect(), vec![0.0; columns]);
        blend.inspect(|blend| blend.apply(model.task(), true, None, &mut wanted));

        let stream = gpu_of(gpu)?.stream()?;
        let (outputs, values) =
            (Memory::holding(gpu, &stream, cast_slice(&outputs))?, Memory::new(gpu, 4 * columns)?);
        let mut launch = Launch { grid: [1; 3], ..launch.clone() };
        launch.arguments[..3].copy_from_slice(&[outputs.address(), 1, values.address()]);
        // SAFETY: each member has one row of outputs, `values` has one of results, and the download waits.
        unsafe { stream.launch(&launch) }?;
        stream.download(&values, 0, cast_slice_mut(&mut found))?;
        compare("joining the members", &found, &wanted)
    })
}

fn compare(what: &str, found: &[f32], wanted: &[f32]) -> Result<()> {
    let limit = TOLERANCE * wanted.iter().fold(1.0, |largest: f32, value| largest.max(value.abs()));
    let is_near = |found: f32, wanted: f32| (found - wanted).abs() <= limit;
    match found.iter().zip(wanted).find(|&(&found, &wanted)| !is_near(found, wanted)) {
        Some((found, wanted)) => Err(Error::device(format!("{what} gives {found}, and the CPU {wanted}"))),
        None => Ok(()),
    }
}
