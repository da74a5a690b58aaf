//! A picture of a data set: one row of diagrams for each class, one column for each channel.

use std::io::{self, Write};
use std::path::Path;

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::Diagrams;
use crate::{Error, Result, output};

const MOST_CLASSES: usize = 12;
pub(crate) const MOST_CHANNELS: usize = 8;
/// More points only make the file slow to open.
pub(crate) const MOST_PANEL_POINTS: usize = 2000;
pub(crate) const PANEL: (u32, u32) = (320, 320);
const HEADING: u32 = 50;
pub(crate) const MARKS_KEY: &str = "Triangles on the dashed lines never die. Crosses lie outside the axes.";
const LEAST_WIDTH: u32 = 640;
pub(crate) const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which stay apart in colour blindness.
pub(crate) const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
pub(crate) const GREY: RGBColor = RGBColor(130, 130, 130);

pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(crate) type Drawn = std::result::Result<(), DrawingAreaErrorKind<io::Error>>;

impl Diagrams {
    /// Draws the diagrams by class and channel as an SVG file. A channel has the same axes in every class.
    ///
    /// The picture shows at most 12 classes, 8 channels and 2,000 points in a panel, and says what it leaves out.
    ///
    /// ```
    /// use ppe::Diagrams;
    ///
    /// # let scratch = tempfile::tempdir()?;
    /// # let folder = scratch.path();
    /// Diagrams::single([(0, 0.0, 0.3), (1, 0.4, 0.9)])?.plot(folder.join("diagrams.svg"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn plot(&self, path: impl AsRef<Path>) -> Result<()> {
        save(path.as_ref(), |svg| self.draw(svg))
    }

    fn draw(&self, svg: &mut String) -> Drawn {
        let summary = self.summary();
        let mut classes: Vec<_> = summary
            .classes
            .iter()
            .map(|class| (format!("class {}", short(&class.name)), class.diagrams))
            .collect();
        if classes.is_empty() {
            classes.push(("all".into(), self.len()));
        }
        let channels = &summary.channels[..summary.channels.len().min(MOST_CHANNELS)];
        let (rows, columns) = (classes.len().min(MOST_CLASSES), channels.len());
        let mut heading = format!("{} diagram(s), {} point(s)", self.len(), summary.points);
        for (shown, all, what) in
            [(rows, classes.len(), "classes"), (columns, summary.channels.len(), "channels")]
        {
            if shown < all {
                heading += &format!("; the first {shown} of {all} {what}");
            }
        }

        let size = (PANEL.0 * columns as u32, if columns == 0 { 0 } else { PANEL.1 * rows as u32 });
        let root =
            SVGBackend::with_string(svg, (size.0.max(LEAST_WIDTH), size.1 + HEADING)).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw(&Text::new(heading, (12, 10), (FONT, 20)))?;
        root.draw(&Text::new(MARKS_KEY, (12, 32), (FONT, 15).into_font().color(&GREY)))?;
        for (column, channel) in channels.iter().enumerate() {
            let samples: Vec<_> = (0..rows).map(|class| self.sample(class, channel.channel)).collect();
            let axis =
                PlotAxis::around(samples.iter().flat_map(|(points, _)| points.as_flattened()).copied());
            for (row, (points, all)) in samples.iter().enumerate() {
                let area =
                    root.clone().shrink((PANEL.0 * column as u32, HEADING + PANEL.1 * row as u32), PANEL);
                let (class, diagrams) = &classes[row];
                let shown = if points.len() < *all { format!("{} of ", points.len()) } else { String::new() };
                let titles = [
                    format!("{class}, {}", short(&channel.name)),
                    format!("{shown}{all} point(s), {diagrams} diagram(s)"),
                ];
                let (radius, opacity) = if points.len() > 200 { (2, 0.35) } else { (3, 0.7) };
                let style = COLOURS[row % COLOURS.len()].mix(opacity).filled();
                panel(&area, titles, points, &axis, |_| (radius, style))?;
            }
        }
        root.present()
    }

    /// Some points of a class in a channel, and the number of all of them.
    fn sample(&self, class: usize, channel: u16) -> (Vec<[f64; 2]>, usize) {
        let in_class =
            |&(row, _): &(usize, _)| self.labels().is_none_or(|labels| labels.codes()[row] as usize == class);
        let points = || {
            self.iter()
                .enumerate()
                .filter(in_class)
                .flat_map(|(_, diagram)| diagram.iter())
                .filter(|point| point.0 == channel)
        };
        let all = points().count();
        // A fixed stride could fall in step with the diagrams' sizes. The golden ratio cannot.
        let share = MOST_PANEL_POINTS as f64 / all as f64;
        let chosen =
            points().enumerate().filter(|&(index, _)| (index as f64 * 0.618_033_988_749_895).fract() < share);
        (chosen.map(|(_, (_, birth, death))| [birth, death]).take(MOST_PANEL_POINTS).collect(), all)
    }
}

/// Fails now if a picture could not be written to `path` later.
#[doc(hidden)]
pub fn check_plot_path(path: &Path) -> Result<()> {
    if path.extension().is_some_and(|ending| !ending.eq_ignore_ascii_case("svg")) {
        return Err(Error::input(format!("{}: plots are SVG files", path.display()))
            .help("end the name in .svg; any browser opens it"));
    }
    output::check(path)
}

pub(crate) fn save(path: &Path, draw: impl FnOnce(&mut String) -> Drawn) -> Result<()> {
    check_plot_path(path)?;
    let mut svg = String::new();
    draw(&mut svg).map_err(|cause| Error::io("draw", path, cause))?;
    output::write(path, |out| out.write_all(svg.as_bytes()))
}

/// Both axes of a channel.
pub(crate) struct PlotAxis {
    least: f64,
    most: f64,
}

impl PlotAxis {
    /// Leaves out values so wild that they would flatten the rest.
    pub fn around(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> =
            values.filter(|value| value.is_finite()).map(|value| value.clamp(-1e300, 1e300)).collect();
        values.sort_unstable_by(f64::total_cmp);
        let tail = values.len() / 100;
        if let (Some(&low), Some(&high)) = (values.get(tail), values.iter().rev().nth(tail))
            && low < high
        {
            values.retain(|value| (low - 10.0 * (high - low)..=high + 10.0 * (high - low)).contains(value));
        }
        Self::over(values.into_iter())
    }

    /// Spans all of these finite values.
    pub fn over(values: impl Iterator<Item = f64>) -> Self {
        let ends = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let (least, most) = ends.unwrap_or((0.0, 1.0));
        let width = if most - least > 1e-9 * most.abs() + 1e-300 { 0.0 } else { most.abs().max(1.0) };
        Self { least: least - width / 2.0, most: most + width / 2.0 }
    }

    pub fn at(&self, share: f64) -> f64 {
        self.least + share * (self.most - self.least)
    }

    /// Enough digits to tell neighbouring ticks apart.
    pub fn label(&self, value: f64) -> String {
        let step = ((self.most - self.least) / 10.0).log10().floor();
        let size = self.least.abs().max(self.most.abs()).log10().floor();
        match (step, size) {
            (-5.0.., ..7.0) => {
                let text = format!("{:.*}", (-step).max(0.0) as usize, value);
                text.parse::<f64>().map_or(text, |rounded| (rounded + 0.0).to_string())
            }
            _ if value == 0.0 => "0".into(),
            _ => format!("{:.*e}", (size - step - 1.0).max(0.0) as usize, value),
        }
    }
}

/// One diagram's axes and points. `look` gives the radius and the style of the point in each place.
pub(crate) fn panel(
    area: &Area,
    [title, note]: [String; 2],
    points: &[[f64; 2]],
    axis: &PlotAxis,
    look: impl Fn(usize) -> (i32, ShapeStyle),
) -> Drawn {
    area.draw(&Text::new(title, (64, 12), (FONT, 17)))?;
    area.draw(&Text::new(note, (64, 29), (FONT, 13).into_font().color(&GREY)))?;

    let (low, high, top, bottom) = (axis.at(-0.12), axis.at(1.12), axis.at(1.07), axis.at(-0.07));
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(44).margin_right(16).x_label_area_size(36).margin_left(10).y_label_area_size(54);
    let mut chart = builder.build_cartesian_2d(low..high, low..high)?;
    let label = |value: &f64| axis.label(*value);
    let mut mesh = chart.configure_mesh();
    mesh.disable_mesh().x_labels(5).y_labels(5).x_label_formatter(&label).y_label_formatter(&label);
    mesh.label_style((FONT, 14)).x_desc("birth").y_desc("death").draw()?;
    chart.draw_series([PathElement::new([(low, low), (high, high)], GREY)])?;
    for (death, line) in [(f64::INFINITY, top), (f64::NEG_INFINITY, bottom)] {
        if points.iter().any(|point| point[1] == death) {
            chart.draw_series([DashedPathElement::new([(low, line), (high, line)], 4, 4, GREY)])?;
        }
    }

    let inside = |value: f64| value.clamp(axis.least, axis.most);
    for (place, &[birth, death]) in points.iter().enumerate() {
        let (plot, (radius, style)) = (chart.plotting_area(), look(place));
        if death.is_infinite() {
            plot.draw(&TriangleMarker::new(
                (inside(birth), if death > 0.0 { top } else { bottom }),
                radius + 2,
                style,
            ))?;
        } else if (inside(birth), inside(death)) == (birth, death) {
            plot.draw(&Circle::new((birth, death), radius, style))?;
        } else {
            let colour = RGBColor(style.color.0, style.color.1, style.color.2);
            plot.draw(&Cross::new((birth.clamp(low, high), death.clamp(low, high)), radius.max(4), colour))?;
        }
    }
    Ok(())
}

/// A name that fits a panel's title.
pub(crate) fn short(name: &str) -> String {
    cut(name, 14)
}

/// `name` without the control characters that XML forbids. A long one keeps both ends, where names differ.
pub(crate) fn cut(name: &str, most: usize) -> String {
    let letters = name.chars().map(|letter| if letter.is_control() { ' ' } else { letter });
    let mut letters = Vec::from_iter(letters);
    if letters.len() > most + 1 {
        letters.splice(most.div_ceil(2)..letters.len() - most / 2, ['…']);
    }
    letters.into_iter().collect()
}
