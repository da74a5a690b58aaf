//! The ragged data set of diagrams.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;

use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3;

use super::variables::MAX_MAGNITUDE;
use super::{Categories, Variables};
use crate::{Error, Result, flag, message};

/// Far above real use: attention takes time in the square of a diagram's points.
const MAX_POINTS: usize = 10_000_000;
const MAX_DIAGRAMS: usize = 100_000_000;

/// A diagram's points as `(channel, birth, death)`.
pub(crate) type Points = Vec<(u16, f64, f64)>;

/// Persistence diagrams, packed end to end, with what is known about them.
///
/// A point is `[birth, death]` in a channel, which is its homology dimension unless the channels
/// are named. Births are finite. An infinite death marks an essential point. A diagram may be
/// empty, and points may lie on or under the diagonal.
///
/// ```
/// use ppe::diagram::Variables;
/// use ppe::Diagrams;
///
/// let mut diagrams = Diagrams::new();
/// diagrams.push([(0, 0.0, f64::INFINITY), (0, 0.0, 0.3), (1, 0.4, 0.9)])?;
/// diagrams.push([])?;
/// assert_eq!((diagrams.len(), diagrams.is_empty()), (2, false));
/// assert_eq!(diagrams.diagram(0).points[2], [0.4, 0.9]);
/// assert!(diagrams.iter().map(|diagram| diagram.len()).eq([3, 0]));
///
/// let diagrams = diagrams
///     .with_labels(["ring", "nothing"])?
///     .with_ids(["scan 1", "scan 2"])?
///     .with_groups(["Ada", "Ada"])?
///     .with_splits(["train", "test"])?
///     .with_targets(Variables::new(["volume"], vec![2.5, 0.0])?)?
///     .with_covariates(Variables::new(["age"], vec![61.0, 62.0])?)?
///     .with_weights([1.0, 0.5])?
///     .with_channel_names(["components", "loops"])?
///     .with_origin("alpha complex");
/// let last = diagrams.subset(&[1])?.without_splits();
/// assert_eq!((&*last.id(0), last.ids().unwrap().len(), last.splits()), ("scan 2", 1, None));
/// assert_eq!([last.labels(), last.groups()].map(|own| own.unwrap().get(0)), ["nothing", "Ada"]);
/// assert_eq!([last.targets(), last.covariates()].map(|own| own.unwrap().row(0)[0]), [0.0, 62.0]);
/// assert_eq!(last.weights(), Some(&[0.5][..]));
/// assert_eq!((last.channel_names().unwrap().len(), last.origin()), (2, Some("alpha complex")));
/// # Ok::<(), ppe::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Diagrams {
    points: Vec<[f64; 2]>,
    channels: Vec<u16>,
    offsets: Vec<usize>,
    /// One more than the highest of `channels`, kept so that asking does not read every point.
    channel_span: usize,
    labels: Option<Categories>,
    targets: Option<Variables>,
    covariates: Option<Variables>,
    weights: Option<Vec<f64>>,
    ids: Option<Vec<String>>,
    groups: Option<Categories>,
    splits: Option<Categories>,
    channel_names: Option<Vec<String>>,
    origin: Option<String>,
}

/// One diagram, borrowed from [`Diagrams`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Diagram<'a> {
    /// Each point's birth and death.
    pub points: &'a [[f64; 2]],
    /// Each point's channel.
    pub channels: &'a [u16],
}

impl<'a> Diagram<'a> {
    /// The number of points.
    pub fn len(self) -> usize {
        self.points.len()
    }

    /// Whether there are no points.
    pub fn is_empty(self) -> bool {
        self.points.is_empty()
    }

    /// The points as `(channel, birth, death)`.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (u16, f64, f64)> + 'a {
        self.channels.iter().zip(self.points).map(|(&channel, &[birth, death])| (channel, birth, death))
    }
}

impl Default for Diagrams {
    fn default() -> Self {
        Self::new()
    }
}

impl Diagrams {
    /// A set with no diagrams yet.
    pub fn new() -> Self {
        Self {
            points: Vec::new(),
            channels: Vec::new(),
            offsets: vec![0],
            channel_span: 0,
            labels: None,
            targets: None,
            covariates: None,
            weights: None,
            ids: None,
            groups: None,
            splits: None,
            channel_names: None,
            origin: None,
        }
    }

    /// An empty set with room for this many diagrams, and this many points in all.
    pub fn with_capacity(diagrams: usize, points: usize) -> Self {
        let mut set = Self::new();
        // Room that cannot be had is no error: the set grows as it is filled.
        let _ = (set.points.try_reserve_exact(points))
            .and_then(|()| set.channels.try_reserve_exact(points))
            .and_then(|()| set.offsets.try_reserve(diagrams));
        set
    }

    /// A set of one diagram, from its points as `(channel, birth, death)`.
    pub fn single(points: impl IntoIterator<Item = (u16, f64, f64)>) -> Result<Self> {
        Self::from_diagrams([points])
    }

    /// A set of many diagrams, each given by its points as `(channel, birth, death)`.
    pub fn from_diagrams(
        diagrams: impl IntoIterator<Item = impl IntoIterator<Item = (u16, f64, f64)>>,
    ) -> Result<Self> {
        let mut set = Self::new();
        diagrams.into_iter().try_for_each(|points| set.push(points))?;
        Ok(set)
    }

    /// Takes packed arrays without copying: diagram `i` is points `offsets[i]..offsets[i + 1]`.
    ///
    /// ```
    /// use ppe::Diagrams;
    ///
    /// let packed = Diagrams::from_packed(vec![[0.0, 0.3], [0.4, 0.9]], vec![0, 1], vec![0, 1, 2])?;
    /// assert_eq!(packed, Diagrams::from_diagrams([[(0, 0.0, 0.3)], [(1, 0.4, 0.9)]])?);
    /// assert_eq!(packed.subset(&[1])?, Diagrams::single([(1, 0.4, 0.9)])?);
    /// assert_eq!((packed.points()[1], packed.channels()[1], packed.offsets()[1]), ([0.4, 0.9], 1, 1));
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn from_packed(points: Vec<[f64; 2]>, channels: Vec<u16>, offsets: Vec<usize>) -> Result<Self> {
        let count = points.len();
        if channels.len() != count {
            return Err(Error::input(format!(
                "`channels` has {} entries for {count} points",
                channels.len()
            ))
            .help("give one channel per point"));
        }
        check_offsets(&offsets, count).map_err(|error| {
            error.help(
                "diagram i is points offsets[i]..offsets[i + 1]: start at 0 and end at the number of points",
            )
        })?;
        let set = Self::new().with_points(points, channels, offsets);
        set.iter().enumerate().try_for_each(|(row, diagram)| check_points(row, diagram.points))?;
        Ok(set)
    }

    /// Adds a diagram, given by its points as `(channel, birth, death)`. An error changes nothing.
    pub fn push(&mut self, points: impl IntoIterator<Item = (u16, f64, f64)>) -> Result<()> {
        self.check_open(self.covariates.is_some())?;
        self.push_points(points)
    }

    /// As [`Self::push`], to a set that has been given [covariates](Self::with_covariates), perhaps
    /// with no rows yet. `values` has one for each of their names.
    ///
    /// ```
    /// use ppe::diagram::Variables;
    /// use ppe::Diagrams;
    ///
    /// let mut request = Diagrams::with_capacity(1, 100).with_covariates(Variables::new(["age"], vec![])?)?;
    /// for age in [61.0, 48.0] {
    ///     request.clear();
    ///     request.push_with_covariates([(1, 0.4, 0.9)], &[age])?;
    ///     assert_eq!(request.covariates().unwrap().values(), [age]);
    /// }
    /// # Ok::<(), ppe::Error>(())
    /// ```
    pub fn push_with_covariates(
        &mut self,
        points: impl IntoIterator<Item = (u16, f64, f64)>,
        values: &[f64],
    ) -> Result<()> {
        self.check_open(false)?;
        let unnamed = || Error::input("the set has no covariates").help("name them with with_covariates");
        self.covariates.as_ref().ok_or_else(unnamed)?.check_row(values)?;
        self.push_points(points)?;
        self.covariates.iter_mut().for_each(|covariates| covariates.push(values));
        Ok(())
    }

    fn check_open(&self, lacks_covariates: bool) -> Result<()> {
        let has_categories = self.labels.is_some() || self.groups.is_some() || self.splits.is_some();
        let has_numbers = self.targets.is_some() || self.weights.is_some();
        if lacks_covariates || has_categories || has_numbers || self.ids.is_some() {
            return Err(Error::input(
                "cannot add a diagram to a set that has labels, targets, covariates, weights, ids, groups or splits",
            )
            .help("add all the diagrams first"));
        }
        Ok(())
    }

    fn push_points(&mut self, points: impl IntoIterator<Item = (u16, f64, f64)>) -> Result<()> {
        let start = self.points.len();
        for (channel, birth, death) in points {
            self.points.push([birth, death]);
            self.channels.push(channel);
        }
        let checked =
            check_points(self.len(), &self.points[start..]).and_then(|()| match &self.channel_names {
                Some(names) => check_named(&self.channels[start..], names),
                None => Ok(()),
            });
        if checked.is_ok() {
            self.offsets.push(self.points.len());
            self.channel_span = self.channel_span.max(span_of(&self.channels[start..]));
        } else {
            self.points.truncate(start);
            self.channels.truncate(start);
        }
        checked
    }

    /// Removes the diagrams and all that is known of each, and keeps their memory for the next
    /// [`push`](Self::push). The origin, and the names of the channels and the covariates, stay.
    pub fn clear(&mut self) {
        self.points.clear();
        self.channels.clear();
        self.offsets.truncate(1);
        self.channel_span = 0;
        self.covariates.iter_mut().for_each(Variables::clear);
        (self.labels, self.targets, self.weights, self.ids, self.groups, self.splits) = Default::default();
    }

    /// Gives each diagram a class: an integer or a string.
    pub fn with_labels(mut self, labels: impl IntoIterator<Item = impl Display>) -> Result<Self> {
        self.labels = Some(self.column("labels", labels)?);
        Ok(self)
    }

    /// Keeps the codes, and any class that has no diagram.
    pub(crate) fn with_classes(self, classes: Categories) -> Result<Self> {
        self.check_column("labels", classes.codes().len())?;
        Ok(Self { labels: Some(classes), ..self })
    }

    /// Gives each diagram the numbers that a regression predicts, or several labels of 0 or 1. NaN is a gap.
    pub fn with_targets(mut self, targets: Variables) -> Result<Self> {
        self.check_column("targets", targets.rows())?;
        self.targets = Some(targets);
        Ok(self)
    }

    /// Gives each diagram numbers that a model reads beside its points, such as a patient's age.
    pub fn with_covariates(mut self, covariates: Variables) -> Result<Self> {
        self.check_column("covariates", covariates.rows())?;
        covariates.check_complete().map_err(|error| error.at("the covariates"))?;
        self.covariates = Some(covariates);
        Ok(self)
    }

    /// Says how much each diagram counts in training. Only the ratios matter, and scores do not read them.
    pub fn with_weights(mut self, weights: impl IntoIterator<Item = f64>) -> Result<Self> {
        let weights = Vec::from_iter(weights);
        self.check_column("sample_weight", weights.len())?;
        if let Some(row) = weights.iter().position(|weight| !(0.0..=MAX_MAGNITUDE).contains(weight)) {
            let fault = format!("diagram {:?}: the sample weight is {:?}", self.id(row), weights[row]);
            return Err(Error::input(fault).help(format!("give a weight from 0 to {MAX_MAGNITUDE:e}")));
        }
        self.weights = Some(weights);
        Ok(self)
    }

    /// Gives each diagram the name under which it appears in outputs.
    pub fn with_ids(self, ids: impl IntoIterator<Item = impl Display>) -> Result<Self> {
        self.with_owned_ids(ids.into_iter().map(|id| id.to_string()).collect())
    }

    pub(super) fn with_owned_ids(mut self, ids: Vec<String>) -> Result<Self> {
        self.check_column("ids", ids.len())?;
        self.ids = Some(ids);
        Ok(self)
    }

    /// Gives each diagram a group, such as the patient it comes from.
    pub fn with_groups(mut self, groups: impl IntoIterator<Item = impl Display>) -> Result<Self> {
        self.groups = Some(self.column("groups", groups)?);
        Ok(self)
    }

    /// Gives each diagram a split, such as `train`, or a fold number.
    pub fn with_splits(mut self, splits: impl IntoIterator<Item = impl Display>) -> Result<Self> {
        self.splits = Some(self.column("splits", splits)?);
        Ok(self)
    }

    /// Forgets the splits, so that a model is trained on every diagram.
    #[must_use]
    pub fn without_splits(self) -> Self {
        Self { splits: None, ..self }
    }

    /// Names channels 0, 1, and so on. A model matches named channels by name.
    pub fn with_channel_names(mut self, names: impl IntoIterator<Item = impl Display>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(Error::input(format!("two channels are named {name:?}"))
                .help("give each channel its own name"));
        }
        check_named(&self.channels, &names)?;
        self.channel_names = Some(names);
        Ok(self)
    }

    /// Records how the diagrams were made. Sets made the same way have the same text.
    #[must_use]
    pub fn with_origin(mut self, origin: impl Into<String>) -> Self {
        self.origin = Some(origin.into());
        self
    }

    /// The number of diagrams.
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no diagrams.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The diagram in `row`.
    ///
    /// # Panics
    /// If `row` is not below [`len`](Self::len), as a slice does.
    #[inline]
    pub fn diagram(&self, row: usize) -> Diagram<'_> {
        let span = self.offsets[row]..self.offsets[row + 1];
        Diagram { points: &self.points[span.clone()], channels: &self.channels[span] }
    }

    /// The diagrams in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Diagram<'_>> {
        (0..self.len()).map(|row| self.diagram(row))
    }

    /// The points of all diagrams.
    pub fn points(&self) -> &[[f64; 2]] {
        &self.points
    }

    /// The channel of each of [`points`](Self::points).
    pub fn channels(&self) -> &[u16] {
        &self.channels
    }

    /// Where each diagram starts in [`points`](Self::points), and where the last one ends.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The classes, if given.
    pub fn labels(&self) -> Option<&Categories> {
        self.labels.as_ref()
    }

    /// The targets, if given.
    pub fn targets(&self) -> Option<&Variables> {
        self.targets.as_ref()
    }

    /// The covariates, if given.
    pub fn covariates(&self) -> Option<&Variables> {
        self.covariates.as_ref()
    }

    /// The sample weights, if given.
    pub fn weights(&self) -> Option<&[f64]> {
        self.weights.as_deref()
    }

    /// Whether the diagram in `row` has any weight.
    pub(crate) fn counts(&self, row: usize) -> bool {
        self.weights().is_none_or(|own| own[row] > 0.0)
    }

    /// The ids, if given.
    pub fn ids(&self) -> Option<&[String]> {
        self.ids.as_deref()
    }

    /// The id of the diagram in `row`; without ids, the row's number.
    pub fn id(&self, row: usize) -> Cow<'_, str> {
        self.ids().and_then(|ids| ids.get(row)).map_or_else(|| row.to_string().into(), Cow::from)
    }

    /// The groups, if given.
    pub fn groups(&self) -> Option<&Categories> {
        self.groups.as_ref()
    }

    /// The splits, if given.
    pub fn splits(&self) -> Option<&Categories> {
        self.splits.as_ref()
    }

    /// The names of channels 0, 1, and so on, if given.
    pub fn channel_names(&self) -> Option<&[String]> {
        self.channel_names.as_deref()
    }

    /// How the diagrams were made, if known.
    pub fn origin(&self) -> Option<&str> {
        self.origin.as_deref()
    }

    /// A copy of `rows`, in that order. Classes, groups and splits keep their codes.
    pub fn subset(&self, rows: &[usize]) -> Result<Self> {
        self.check_rows(rows)?;
        let part = |column: &Option<Categories>| column.as_ref().map(|column| column.subset(rows));
        let mut subset = Self {
            labels: part(&self.labels),
            targets: self.targets().map(|targets| targets.subset(rows)),
            covariates: self.covariates().map(|covariates| covariates.subset(rows)),
            weights: self.weights().map(|weights| rows.iter().map(|&row| weights[row]).collect()),
            groups: part(&self.groups),
            splits: part(&self.splits),
            ids: self.ids().map(|ids| rows.iter().map(|&row| ids[row].clone()).collect()),
            channel_names: self.channel_names.clone(),
            origin: self.origin.clone(),
            ..Self::new()
        };
        for diagram in rows.iter().map(|&row| self.diagram(row)) {
            subset.points.extend_from_slice(diagram.points);
            subset.channels.extend_from_slice(diagram.channels);
            subset.offsets.push(subset.points.len());
        }
        subset.channel_span = span_of(&subset.channels);
        Ok(subset)
    }

    /// Whether the labels are the same numbers as the only target.
    pub(crate) fn targets_repeat_labels(&self) -> bool {
        self.labels().zip(self.targets()).is_some_and(|(labels, targets)| {
            labels.iter().map(|label| label.trim().parse().ok()).eq(targets
                .values()
                .iter()
                .copied()
                .map(Some))
        })
    }

    /// A hash of everything in the set.
    pub(crate) fn fingerprint(&self) -> u128 {
        // No `..` here: a new field must be hashed too, or a checkpoint would outlive a change to it.
        let Self {
            points,
            channels,
            offsets,
            channel_span: _,
            labels,
            targets,
            covariates,
            weights,
            ids,
            groups,
            splits,
            channel_names,
            origin,
        } = self;
        let (points, mut hash) = (bytemuck::cast_slice::<_, u64>(points), Xxh3::new());
        (points, channels, offsets, labels, ids, groups, splits, channel_names, origin).hash(&mut hash);
        // A reader adds this copy of the labels, where 0.1.0's did not, and that one's checkpoints must match.
        let targets =
            targets.as_ref().filter(|own| own.names() != ["label"] || !self.targets_repeat_labels());
        [targets, covariates.as_ref()].map(|own| own.map(Variables::bits)).hash(&mut hash);
        weights.iter().for_each(|own| bytemuck::cast_slice::<_, u64>(own).hash(&mut hash));
        hash.digest128()
    }

    /// Computes `count` diagrams on all cores, calling `progress` as each is done.
    pub(super) fn compute(
        count: usize,
        diagram: &(dyn Fn(usize) -> Result<Points> + Sync),
        progress: &(dyn Fn() + Sync),
    ) -> Result<Self> {
        // Working in rounds keeps the unpacked diagrams from doubling the memory.
        let round = 256 * rayon::current_num_threads();
        let mut set = Self::new();
        for start in (0..count).step_by(round) {
            let rows = (start..count.min(start + round)).into_par_iter().with_max_len(4);
            let diagrams: Vec<_> = rows.map(|row| diagram(row).inspect(|_| progress())).collect();
            diagrams.into_iter().try_for_each(|points| set.push(points?))?;
        }
        Ok(set)
    }

    pub(crate) fn check_rows(&self, rows: &[usize]) -> Result<()> {
        match rows.iter().find(|&&row| row >= self.len()) {
            Some(row) => Err(Error::input(format!("there is no diagram {row} in a set of {}", self.len()))),
            None => Ok(()),
        }
    }

    /// One more than the highest channel in use.
    pub(crate) fn channel_span(&self) -> usize {
        self.channel_span
    }

    /// The channel's name; without names, its number.
    pub(crate) fn channel_label(&self, channel: u16) -> Cow<'_, str> {
        self.channel_name(usize::from(channel)).map_or_else(|| channel.to_string().into(), Cow::from)
    }

    /// The same rows with other points, which come from a set with the same channels.
    pub(crate) fn with_points(self, points: Vec<[f64; 2]>, channels: Vec<u16>, offsets: Vec<usize>) -> Self {
        Self { channel_span: span_of(&channels), points, channels, offsets, ..self }
    }

    pub(super) fn channel_name(&self, channel: usize) -> Option<&str> {
        self.channel_names().map(|names| names[channel].as_str())
    }

    fn column(&self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Result<Categories> {
        let column = Categories::new(values);
        self.check_column(name, column.codes().len())?;
        Ok(column)
    }

    fn check_column(&self, name: &str, length: usize) -> Result<()> {
        if length == self.len() {
            return Ok(());
        }
        Err(Error::input(format!("`{name}` has {length} entries for {} diagrams", self.len()))
            .help("give one per diagram"))
    }
}

#[inline]
pub(super) fn check_point_count(points: usize) -> Result<()> {
    if points <= MAX_POINTS {
        return Ok(());
    }
    Err(Error::input(format!("a diagram has {points} points or more, and the limit is {MAX_POINTS}")).help(
        message!(
            "keep its longest-lived points; if it is many diagrams, name their id column with {}",
            flag("columns")
        ),
    ))
}

pub(super) fn check_diagram_count(diagrams: usize) -> Result<()> {
    if diagrams <= MAX_DIAGRAMS {
        return Ok(());
    }
    Err(Error::input(format!("there are {diagrams} diagrams or entries, and the limit is {MAX_DIAGRAMS}"))
        .help("split the data into several files"))
}

fn check_offsets(offsets: &[usize], points: usize) -> Result<()> {
    let fault = match (offsets.first(), offsets.last(), offsets.windows(2).position(|pair| pair[0] > pair[1]))
    {
        (None, ..) => "is empty".to_owned(),
        (Some(first @ 1..), ..) => format!("starts at {first}"),
        (.., Some(row)) => format!("falls from {} to {} at diagram {row}", offsets[row], offsets[row + 1]),
        (_, Some(&last), _) if last != points => format!("ends at {last}, but there are {points} points"),
        _ => return Ok(()),
    };
    Err(Error::input(format!("`offsets` {fault}")))
}

fn check_points(row: usize, points: &[[f64; 2]]) -> Result<()> {
    check_point_count(points.len())?;
    let Some(index) = points.iter().position(|[birth, death]| !birth.is_finite() || death.is_nan()) else {
        return Ok(());
    };
    let fault = match points[index] {
        [birth, _] if !birth.is_finite() => format!("the birth is {birth}"),
        _ => "the death is NaN".to_owned(),
    };
    Err(Error::input(format!("diagram {row}, point {index} (counting from 0): {fault}"))
        .help("remove the point or give it a finite birth; a feature that never dies has death inf"))
}

fn span_of(channels: &[u16]) -> usize {
    channels.iter().copied().max().map_or(0, |highest| usize::from(highest) + 1)
}

fn check_named(channels: &[u16], names: &[String]) -> Result<()> {
    match channels.iter().find(|&&channel| usize::from(channel) >= names.len()) {
        Some(channel) => {
            Err(Error::input(format!("channel {channel} is in use, but {} channels are named", names.len()))
                .help("name every channel from 0 to the highest in use"))
        }
        None => Ok(()),
    }
}
