//! Explanations as a picture: one row for each diagram, one column for each channel.

use std::collections::BTreeSet;
use std::path::Path;

use plotters::prelude::*;

use super::{Contribution, Explanation, Explanations};
use crate::Result;
use crate::diagram::plot::{
    Area, Drawn, FONT, GREY, MARKS_KEY, MOST_CHANNELS, MOST_PANEL_POINTS, PANEL, PlotAxis, panel, save, short,
};

const MOST_DIAGRAMS: usize = 12;
const HEADING: u32 = 72;
const ROW_HEADING: u32 = 34;
const SCALE_WIDTH: u32 = 110;
const LEAST_WIDTH: u32 = 760;
/// Blue and red stay apart in colour blindness, and the grey between them shows on white.
const LOWERS: [f64; 3] = [0.0, 90.0, 181.0];
const NEUTRAL: [f64; 3] = [205.0, 205.0, 205.0];
const RAISES: [f64; 3] = [213.0, 40.0, 20.0];

impl Explanations<'_> {
    /// Draws the diagrams as an SVG file, with each point coloured and sized by its score.
    ///
    /// The picture shows the first 12 diagrams, 8 channels and each panel's 2,000 strongest points,
    /// and says what it leaves out.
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
        let channels: Vec<u16> = used.iter().take(MOST_CHANNELS).map(|&&channel| channel).collect();
        let mut heading = String::from("What each point adds to the prediction");
        for (shown, all, what) in
            [(shown.len(), self.each.len(), "diagrams"), (channels.len(), used.len(), "channels")]
        {
            if shown < all {
                heading += &format!("; the first {shown} of {all} {what}");
            }
        }

        let (panels_width, row_height) = (PANEL.0 * channels.len() as u32, ROW_HEADING + PANEL.1);
        let size = ((panels_width + SCALE_WIDTH).max(LEAST_WIDTH), HEADING + row_height * shown.len() as u32);
        let root = SVGBackend::with_string(svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw(&Text::new(heading, (12, 10), (FONT, 20)))?;
        let colours = "Red points raise it and blue points lower it. The model does not see hollow points.";
        for (key, top) in [(colours, 34), (MARKS_KEY, 52)] {
            root.draw(&Text::new(key, (12, top), (FONT, 15).into_font().color(&GREY)))?;
        }
        for (row, one) in shown.iter().enumerate() {
            let top = HEADING + row_height * row as u32;
            root.draw(&Text::new(self.title(one), (12, top as i32 + 14), (FONT, 18)))?;
            let strongest = one.points.iter().map(|point| point.score.abs()).fold(0.0, f64::max);
            if strongest > 0.0 {
                scale(
                    &root.clone().shrink((panels_width, top + ROW_HEADING), (SCALE_WIDTH, PANEL.1)),
                    strongest,
                )?;
            }
        }
        for (column, &channel) in channels.iter().enumerate() {
            let panels: Vec<_> = shown.iter().map(|one| self.points(one, channel)).collect();
            let axis = PlotAxis::around(panels.iter().flatten().flat_map(|(point, _)| *point));
            for (row, (one, points)) in shown.iter().zip(&panels).enumerate() {
                let corner = (PANEL.0 * column as u32, HEADING + row_height * row as u32 + ROW_HEADING);
                let strongest =
                    one.points.iter().map(|point| point.score.abs()).fold(f64::MIN_POSITIVE, f64::max);
                let drawn = &points[points.len().saturating_sub(MOST_PANEL_POINTS)..];
                let part =
                    if drawn.len() < points.len() { format!("{} of ", drawn.len()) } else { String::new() };
                let sum = points.iter().fold(0.0, |sum, (_, own)| sum + own.score);
                let titles = [
                    format!("channel {}", short(&self.diagrams.channel_label(channel))),
                    format!("{part}{} point(s), adding {}", points.len(), rounded(sum)),
                ];
                let places: Vec<_> = drawn.iter().map(|(point, _)| *point).collect();
                let look = |place: usize| look(drawn[place].1, strongest, drawn.len() > 200);
                panel(&root.clone().shrink(corner, PANEL), titles, &places, &axis, look)?;
            }
        }
        root.present()
    }

    fn title(&self, one: &Explanation) -> String {
        let (id, output) = (short(&self.diagrams.id(one.row)), short(&one.output));
        let what = if self.of_classes { "the probability of class" } else { "target" };
        let [value, baseline] = [one.value, one.baseline].map(rounded);
        format!("Diagram {id}: {what} {output} is {value}, and {baseline} without points")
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
