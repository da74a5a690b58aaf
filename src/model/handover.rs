//! What a trained model hands over to a training that starts from it.

use super::input::input_warnings;
use super::{Model, Network};
use crate::diagram::{Points, Preparation};
use crate::task::Scale;
use crate::{Diagrams, Error, Result, flag, message};

impl Model {
    /// Refuses `data` of other channels, and gives what else may keep it from suiting the maps.
    pub(crate) fn check_handover(&self, data: &Diagrams) -> Result<Vec<String>> {
        if self.members() == 0 {
            return Err(Error::input(
                "the starting model is a ridge head alone, so it has no network to keep",
            )
            .help("start from a model with members, or train afresh"));
        }
        let (channels, range) = (self.channels(), self.description.range.as_ref());
        let prepared = self.preparation(0).apply(channels, data)?;
        let unseen = prepared.dropped(0..data.len()).unseen_channels;
        if !unseen.is_empty() {
            let names = channels.names();
            return Err(Error::input(format!(
                "the data has points in the channel(s) {unseen:?}, which the starting model lacks; it has {names:?}"
            ))
            .help(message!("choose the channels that they share with {}, or train afresh", flag("channels"))));
        }
        let is_expected = |channel| range.is_some_and(|own| own.expects(channel, data.len()));
        if data.channel_names().is_none() && !channels.absent_from(data, is_expected).is_empty() {
            let (count, names) = (data.channel_span(), channels.names());
            return Err(Error::input(format!(
                "the data has {count} channel(s) without names, but the starting model has {names:?}"
            ))
            .help("give the channels the names that they have in the model, or train afresh"));
        }
        // The record is of whole diagrams.
        let mut is_lacking =
            Vec::from_iter((0..channels.len()).map(|channel| self.seen.is_some() && is_expected(channel)));
        let mut room = Points::new();
        for row in 0..data.len() {
            if is_lacking.contains(&true) {
                prepared.for_each(row, &mut room, |_, channel| is_lacking[channel as usize] = false);
            }
        }
        let mut warnings = input_warnings(&[prepared], channels, range, data)?;
        if let Some(channel) = is_lacking.iter().position(|&own| own) {
            warnings.push(format!(
                "diagrams without the channel {:?} cannot be recognised; if it has learnt from some of these, the scores are too high",
                channels.names()[channel]
            ));
        }
        warnings.extend(self.origin_conflict(data));
        Ok(warnings)
    }

    pub(crate) fn preparation(&self, member: usize) -> &Preparation {
        &self.description.members[member].preparation
    }

    /// A member's weights for `network`, which has its shape but for the outputs and the covariates. The last
    /// layer is that of `fresh`. `covariates` names the network's, with their scales.
    pub(crate) fn handed_weights(
        &self,
        member: usize,
        (network, fresh): (&Network, &[f32]),
        covariates: (&[String], &[Scale]),
    ) -> Result<Vec<f32>> {
        let mut own = self.network.tensors(&self.weights.get()?.read(member)?)?;
        let mut tensors = network.tensors(fresh)?;
        let [weight, bias] = ["covariates.weight", "covariates.bias"];
        let old = own.remove(weight).zip(own.remove(bias));
        tensors.extend(own.into_iter().filter(|(name, _)| !name.starts_with("head.")));
        let (Some(mut new_weight), Some(mut new_bias)) = (tensors.remove(weight), tensors.remove(bias))
        else {
            return network.flat_weights(&tensors);
        };
        // A known covariate keeps its effect under its new scale, and a new one starts with none.
        new_weight.values.fill(0.0);
        new_bias.values.fill(0.0);
        if let Some((old_weight, old_bias)) = old {
            let (old_names, old_scales) =
                (self.covariates(), &self.description.members[member].scaling.covariates);
            new_bias = old_bias;
            for (column, (name, scale)) in covariates.0.iter().zip(covariates.1).enumerate() {
                let Some(place) = old_names.iter().position(|other| other == name) else { continue };
                let shift = old_scales[place].apply(scale.origin);
                let factor = old_scales[place].apply(scale.origin + scale.unit) - shift;
                for (row, bias) in new_bias.values.iter_mut().enumerate() {
                    let value = old_weight.values[row * old_names.len() + place];
                    new_weight.values[row * covariates.0.len() + column] = factor * value;
                    *bias += shift * value;
                }
            }
        }
        tensors.extend([(weight.into(), new_weight), (bias.into(), new_bias)]);
        network.flat_weights(&tensors)
    }
}
