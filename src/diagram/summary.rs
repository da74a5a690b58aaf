//! What a data set holds, in numbers.

use serde::Serialize;

use super::{Categories, Diagrams, Variables};

/// Counts and ranges of a data set.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DataSummary {
    /// The number of diagrams.
    pub diagrams: usize,
    /// Those with no points.
    pub empty_diagrams: usize,
    /// The number of points.
    pub points: usize,
    /// Those whose death is infinite.
    pub essential_points: usize,
    /// The fewest, the median and the most points in a diagram.
    pub sizes: [usize; 3],
    /// The channels that have points.
    pub channels: Vec<ChannelSummary>,
    /// The diagrams of each class.
    pub classes: Vec<Count>,
    /// The diagrams of each group.
    pub groups: Vec<Count>,
    /// The diagrams of each split.
    pub splits: Vec<Count>,
    /// The targets.
    pub targets: Vec<VariableSummary>,
    /// The covariates.
    pub covariates: Vec<VariableSummary>,
    /// The least and the greatest sample weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<[f64; 2]>,
}

/// One target or covariate.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct VariableSummary {
    /// Its name.
    pub name: String,
    /// Its least and its greatest value.
    pub range: Option<[f64; 2]>,
    /// The diagrams for which it was not measured.
    pub gaps: usize,
}

/// The points of one channel.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ChannelSummary {
    /// The channel's number.
    pub channel: u16,
    /// Its name, or `H` and its number.
    pub name: String,
    /// All its points.
    pub points: usize,
    /// Those whose death is infinite.
    pub essential: usize,
    /// Those whose death equals their birth.
    pub on_diagonal: usize,
    /// Those whose death is finite and less than their birth.
    pub under_diagonal: usize,
    /// The least and the greatest birth.
    pub births: Option<[f64; 2]>,
    /// The least and the greatest finite death.
    pub deaths: Option<[f64; 2]>,
}

/// How many diagrams have one label, group or split.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Count {
    /// The label, group or split.
    pub name: String,
    /// The number of diagrams.
    pub diagrams: usize,
}

impl Diagrams {
    /// Counts the points, classes, groups and splits.
    #[doc(hidden)]
    pub fn summary(&self) -> DataSummary {
        let mut channels = vec![ChannelSummary::default(); self.channel_span()];
        let widen = |range: &mut Option<[f64; 2]>, value: f64| {
            *range = Some(range.map_or([value; 2], |[least, most]| [least.min(value), most.max(value)]));
        };
        for (&channel, &[birth, death]) in self.channels().iter().zip(self.points()) {
            let channel = &mut channels[usize::from(channel)];
            channel.points += 1;
            widen(&mut channel.births, birth);
            if death.is_infinite() {
                channel.essential += 1;
            } else {
                channel.on_diagonal += usize::from(death == birth);
                channel.under_diagonal += usize::from(death < birth);
                widen(&mut channel.deaths, death);
            }
        }
        for (number, channel) in channels.iter_mut().enumerate() {
            channel.channel = number as u16;
            channel.name = self.channel_name(number).map_or_else(|| format!("H{number}"), str::to_owned);
        }
        channels.retain(|channel| channel.points > 0);
        let mut sizes: Vec<_> = self.iter().map(|diagram| diagram.len()).collect();
        sizes.sort_unstable();
        DataSummary {
            diagrams: self.len(),
            empty_diagrams: sizes.partition_point(|&size| size == 0),
            points: self.points().len(),
            essential_points: channels.iter().map(|channel| channel.essential).sum(),
            sizes: [sizes.first(), sizes.get(sizes.len() / 2), sizes.last()]
                .map(|size| size.copied().unwrap_or(0)),
            channels,
            classes: counts(self.labels()),
            groups: counts(self.groups()),
            splits: counts(self.splits()),
            targets: ranges(self.targets()),
            covariates: ranges(self.covariates()),
            weights: range(self.weights().unwrap_or_default().iter().copied()),
        }
    }
}

fn range(values: impl Iterator<Item = f64> + Clone) -> Option<[f64; 2]> {
    values.clone().reduce(f64::min).zip(values.reduce(f64::max)).map(Into::into)
}

fn ranges(variables: Option<&Variables>) -> Vec<VariableSummary> {
    let Some(variables) = variables else { return Vec::new() };
    let summary = |(column, name): (usize, &String)| {
        let values = variables.measured(column, 0..variables.rows()).map(|(_, value)| value);
        VariableSummary {
            name: name.clone(),
            range: range(values.clone()),
            gaps: variables.rows() - values.count(),
        }
    };
    variables.names().iter().enumerate().map(summary).collect()
}

fn counts(column: Option<&Categories>) -> Vec<Count> {
    let Some(column) = column else { return Vec::new() };
    let mut counts: Vec<_> =
        column.names().iter().map(|name| Count { name: name.clone(), diagrams: 0 }).collect();
    column.codes().iter().for_each(|&code| counts[code as usize].diagrams += 1);
    counts
}
