//! A new network for another framework to train.

use std::sync::Arc;

use super::fit::describe;
use super::start::write_first_weights;
use super::{Run, Split, Strata};
use crate::config::Config;
use crate::diagram::Channels;
use crate::model::backbone::Backbone;
use crate::model::{Member, append_points};
use crate::ops::{Batch, Extent, Points, Weights};
use crate::seed::Seed;
use crate::task::{Scaling, Task, Truth};
use crate::{Device, Diagrams, Error, Model, Result};

/// The network that training on `data` would start from, with one member unless `config` asks for more.
/// It needs no labels. Rows that the data's splits call `test` are not used.
pub fn fresh_backbone(data: &Diagrams, config: &Config) -> Result<Backbone> {
    if data.len() < 2 {
        return Err(Error::input(format!("an encoder cannot be fitted to {} diagram(s)", data.len()))
            .help("give a sample of the training diagrams"));
    }
    if config.is_head_alone() {
        return Err(Error::input("a ridge head alone has no network to encode with")
            .help("use another method, and at least one member"));
    }
    // A model has a head, and the recipe asks what it is for. Neither is used.
    let data = &data.clone().with_labels((0..data.len()).map(|row| row % 2))?;
    let (mut config, truth) = (config.clone(), Truth::of(data, Task::Classes)?);
    (config.task, config.members) = (Some(Task::Classes), config.members.or(Some(1)));
    let (settings, seed) = (config.settings(data)?, Seed(config.seed));
    let split = Arc::new(match data.splits().filter(|splits| Split::is_named_in(splits)) {
        Some(splits) => Split::named(splits, &Strata::new(&truth, None), 0.0, seed)?,
        None => Split::new((0..data.len()).collect(), Vec::new(), Vec::new())?,
    });
    let run = |member| {
        Run::new(settings.of_member(member), Arc::clone(&split), seed.named("members").numbered(member).0)
    };
    let runs: Vec<_> = (0..settings.members).map(run).collect();
    let (channels, covariates) =
        (Channels::of(data, settings.essential_points)?, settings.covariates_of(data));
    let member = |Run { settings, .. }: &Run| -> Result<_> {
        let preparation = settings.preparation(&channels, data, split.train())?;
        Ok(Member { preparation, scaling: Scaling::fit(covariates, &truth, split.train(), None) })
    };
    let members = runs.iter().map(member).collect::<Result<_>>()?;
    let description = describe(data, &truth, &config, &settings, members)?;
    let network = description.network()?;
    let first_weights = |(run, member): (&Run, &Member)| {
        let (mut points, mut bounds, mut sets) = (Vec::new(), vec![0], Vec::new());
        let prepared = member.preparation.apply(&description.channels, data)?;
        append_points(&prepared, data, 0..data.len(), &mut points, &mut bounds);
        network.tokenise(&mut points, &bounds, &mut sets);
        let weights = Weights::frozen(&Device::cpu(), network.parameters(), 1)?;
        let room = (&mut Batch::over(&Points::new(weights.device(), points)?), &Extent::default());
        write_first_weights(&network, &[(0, run)], &weights, room, |_| &sets)?;
        weights.read(0)
    };
    let weights = runs.iter().zip(&description.members).map(first_weights).collect::<Result<Vec<_>>>()?;
    Backbone::of(Model::new(description, &weights, &Device::cpu())?)
}
