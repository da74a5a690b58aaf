//! Explanations as a picture: one row for each diagram, with a panel for each of the channels that matter most to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use plotters::prelude::*;

use super::{Contribution, Explanation, Explanations};
use crate::Result;
use crate::diagram::plot::{
    Area, Drawn, FONT, GREY, MARKS_KEY, MOST_CHANNELS, MOST_PANEL_POINTS, PANEL, PlotAxis, cut, panel, save,
    short,
};

const MOST_DIAGRAMS: usize = 12;
const HEADING: u32 = 72;
const ROW_HEADING: u32 = 34;
const SCALE_WIDTH: u32 = 110;
const LEAST_WIDTH: u32 = 960;
/// Blue and red stay apart in colour blindness, and the grey between them shows on white.
const LOWERS: [f64; 3] = [0.0, 90.0, 181.0];
const NEUTRAL: [f64; 3] = [205.0, 205.0, 205.0];
const RAISES: [f64; 3] = [213.0, 40.0, 20.0];

impl Explanations<'_> {
    /// Draws the diagrams as an SVG file, with each point coloured and sized by its score.
    ///
    /// The picture shows the first 12 diagrams, the 8 channels of each whose points' scores are largest in all,
    /// and each panel's 2,000 strongest points. It says what it leaves out.
    ///
    /// ```
    /// use ppe::model::Explainer;
    /// use ppe::{Device, Diagrams, Model};
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// let model = Model::load("tests/fixtures/model.v1.safetensors", Device::cpu())?;
    /// let diagrams = Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?;
    /// Explainer::new().run(&model, &diagrams)?.plot(folder.join("points.svg"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn plot(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), |svg| self.draw(svg))
    }

    fn draw(&self, svg: &mut String) -> Drawn {
        let shown = &self.each[..self.each.len().min(MOST_DIAGRAMS)];
        let used: BTreeSet<_> =
            shown.iter().flat_map(|one| self.diagrams.diagram(one.row).channels).collect();
        let mut heading = String::from("What each point adds to the prediction");
        if shown.len() < self.each.len() {
            heading += &format!("; the first {} of {} diagrams", shown.len(), self.each.len());
        }
        // While all channels fit, each has a column, which makes the rows easy to compare.
        let rows: Vec<Vec<u16>> = match used.len() {
            ..=MOST_CHANNELS => vec![used.iter().map(|&&channel| channel).collect(); shown.len()],
            all => {
                heading += &format!("; in each row, the strongest of {all} channels");
                shown.iter().map(|one| self.strongest_channels(one)).collect()
            }
        };
        let axis = |&channel: &u16| {
            let points = shown.iter().flat_map(|one| self.points(one, channel));
            (channel, PlotAxis::around(points.flat_map(|(point, _)| point)))
        };
        let axes = BTreeMap::from_iter(BTreeSet::from_iter(rows.iter().flatten()).into_iter().map(axis));

        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let (panels_width, row_height) = (PANEL.0 * columns as u32, ROW_HEADING + PANEL.1);
        let size = ((panels_width + SCALE_WIDTH).max(LEAST_WIDTH), HEADING + row_height * shown.len() as u32);
        let root = SVGBackend::with_string(svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw(&Text::new(heading, (12, 10), (FONT, 20)))?;
        let colours = "Red points raise it and blue points lower it. The model does not see hollow points.";
        for (key, top) in [(colours, 34), (MARKS_KEY, 52)] {
            root.draw(&Text::new(key, (12, top), (FONT, 15).into_font().color(&GREY)))?;
        }
        for (row, (one, channels)) in shown.iter().zip(&rows).enumerate() {
            let top = HEADING + row_height * row as u32;
            let place = |left: u32, size| root.clone().shrink((left, top + ROW_HEADING), size);
            root.draw(&Text::new(self.title(one, channels), (12, top as i32 + 14), (FONT, 18)))?;
            let strongest = one.points.iter().map(|point| point.score.abs()).fold(0.0, f64::max);
            if strongest > 0.0 {
                scale(&place(0, (SCALE_WIDTH, PANEL.1)), strongest)?;
            }
            for (column, channel) in (0..).zip(channels) {
                let points = self.points(one, *channel);
                let drawn = &points[points.len().saturating_sub(MOST_PANEL_POINTS)..];
                let part =
                    if drawn.len() < points.len() { format!("{} of ", drawn.len()) } else { String::new() };
                let sum = points.iter().fold(0.0, |sum, (_, own)| sum + own.score);
                let titles = [
                    format!("channel {}", cut(&self.diagrams.channel_label(*channel), 22)),
                    format!("{part}{} point(s), adding {}", points.len(), rounded(sum)),
                ];
                let places: Vec<_> = drawn.iter().map(|(point, _)| *point).collect();
                let look = |at: usize| look(drawn[at].1, strongest.max(f64::MIN_POSITIVE), drawn.len() > 200);
                panel(&place(SCALE_WIDTH + PANEL.0 * column, PANEL), titles, &places, &axes[channel], look)?;
            }
        }
        root.present()
    }

    /// By the sum of their points' absolute scores, the strongest first.
    fn strongest_channels(&self, one: &Explanation) -> Vec<u16> {
        let mut strengths = BTreeMap::<u16, f64>::new();
        for (&channel, point) in self.diagrams.diagram(one.row).channels.iter().zip(&one.points) {
            *strengths.entry(channel).or_default() += point.score.abs();
        }
        let mut channels = Vec::from_iter(strengths.keys().copied());
        channels.sort_by(|a, b| strengths[b].total_cmp(&strengths[a]));
        channels.truncate(MOST_CHANNELS);
        channels
    }

    fn title(&self, one: &Explanation, drawn: &[u16]) -> String {
        let (id, output) = (cut(&self.diagrams.id(one.row), 40), short(&one.output));
        let what = if self.of_classes { "the probability of class" } else { "target" };
        let [value, baseline] = [one.value, one.baseline].map(rounded);
        let points = self.diagrams.diagram(one.row).channels.iter().zip(&one.points);
        let others = points.filter(|(channel, _)| !drawn.contains(channel)).map(|(_, point)| point.score);
        let others = others.reduce(|sum, score| sum + score).map(rounded);
        let others =
            others.map(|sum| format!(". The channels that are not drawn add {sum}")).unwrap_or_default();
        format!("Diagram {id}: {what} {output} is {value}, and {baseline} without points{others}")
    }

    /// The weakest first, so that the strongest are drawn on top.
    fn points<'a>(&self, one: &'a Explanation, channel: u16) -> Vec<([f64; 2], &'a Contribution)> {
        let own =
            self.diagrams.diagram(one.row).iter().zip(&one.points).filter(|(point, _)| point.0 == channel);
        let mut points: Vec<_> = own.map(|((_, birth, death), own)| ([birth, death], own)).collect();
        points.sort_by(|a, b| a.1.score.abs().total_cmp(&b.1.score.abs()));
        points
    }
}

fn look(point: &Contribution, strongest: f64, crowded: bool) -> (i32, ShapeStyle) {
    let (least, share) = (if crowded { 2 } else { 3 }, point.score / strongest);
    match point.dropped {
        Some(_) => (least, GREY.stroke_width(1)),
        None => (least + (4.0 * share.abs()).round() as i32, colour(share).filled()),
    }
}

/// For a share of the strongest score, from -1 to 1.
fn colour(share: f64) -> RGBColor {
    let end = if share < 0.0 { LOWERS } else { RAISES };
    let [red, green, blue] =
        [0, 1, 2].map(|part| (NEUTRAL[part] + share.abs() * (end[part] - NEUTRAL[part])) as u8);
    RGBColor(red, green, blue)
}

fn scale(area: &Area, strongest: f64) -> Drawn {
    const STEPS: i32 = 10;
    let top = |step: i32| 154 - 10 * step;
    area.draw(&Text::new("score", (10, 29), (FONT, 15)))?;
    for step in -STEPS..=STEPS {
        let share = f64::from(step) / f64::from(STEPS);
        area.draw(&Rectangle::new([(10, top(step)), (26, top(step - 1))], colour(share).filled()))?;
        if step % STEPS == 0 {
            area.draw(&Text::new(rounded(share * strongest), (32, top(step)), (FONT, 14)))?;
        }
    }
    Ok(())
}

/// To three significant digits.
fn rounded(value: f64) -> String {
    let short = format!("{value:.2e}");
    short.parse::<f64>().map_or(short, |value| format!("{value:?}"))
}
