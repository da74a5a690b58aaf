//! Charts of lines and dots, as inline SVG.

use std::io;

use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::diagram::plot::{FONT, GREY, PlotAxis, cut};

const SIZE: (u32, u32) = (500, 340);
/// More only make the page slow to open; the JSON has them all.
const MOST_LINE_POINTS: usize = 500;
pub(super) const MOST_DOTS: usize = 2000;
const MOST_NAMED_TICKS: usize = 12;
/// The most letters of a name under the chart, and beside it.
const TICK_LETTERS: [usize; 2] = [7, 26];
const ROW_HEIGHT: u32 = 22;
const GRID: RGBColor = RGBColor(235, 235, 235);

pub(super) type DrawResult<T = ()> = Result<T, DrawingAreaErrorKind<io::Error>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    /// One line of many.
    Faint,
    Line,
    Dashes,
    /// Dots among many.
    Specks,
    Dots,
}

/// What an axis measures.
#[derive(Clone, Copy)]
pub(super) enum Unit<'a> {
    Number,
    Count,
    Percent,
    /// The places of these names. Upwards, each has a row and is shown.
    Names(&'a [String]),
}

struct Series {
    mark: Style,
    colour: RGBColor,
    label: Option<&'static str>,
    points: Vec<[f64; 2]>,
}

pub(super) struct Chart<'a> {
    /// Each axis's title and unit.
    axes: [(&'a str, Unit<'a>); 2],
    series: Vec<Series>,
}

impl<'a> Chart<'a> {
    pub fn new(across: (&'a str, Unit<'a>), up: (&'a str, Unit<'a>)) -> Self {
        Self { axes: [across, up], series: Vec::new() }
    }

    /// A series with a `label` is named in the key.
    pub fn add(
        &mut self,
        mark: Style,
        colour: RGBColor,
        label: Option<&'static str>,
        points: impl IntoIterator<Item = [f64; 2]>,
    ) {
        let finite = points.into_iter().filter(|point| point.iter().all(|value| value.is_finite()));
        let mut points: Vec<_> = finite.map(|point| point.map(|value| value.clamp(-1e300, 1e300))).collect();
        let most = if matches!(mark, Style::Specks | Style::Dots) { MOST_DOTS } else { MOST_LINE_POINTS };
        if points.len() > most {
            points = (0..most).map(|place| points[place * (points.len() - 1) / (most - 1)]).collect();
        }
        // A line of one point would not show.
        let mark = if points.len() == 1 && mark == Style::Line { Style::Dots } else { mark };
        if !points.is_empty() {
            self.series.push(Series { mark, colour, label, points });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    pub fn svg(&self) -> DrawResult<String> {
        let mut svg = String::new();
        let [(across_title, across_unit), (up_title, up_unit)] = self.axes;
        let (height, left, up_ticks) = match up_unit {
            // The margins hold a few more places, and all must fit for a tick to fall on each.
            Unit::Names(names) => (120 + ROW_HEIGHT * names.len() as u32, 190, names.len() * 9 / 8 + 3),
            _ => (SIZE.1, 70, 7),
        };
        let root = SVGBackend::with_string(&mut svg, (SIZE.0, height)).into_drawing_area();
        let [across, up] = [0, 1].map(|side| {
            PlotAxis::over(self.series.iter().flat_map(|series| &series.points).map(|point| point[side]))
        });
        let mut builder = ChartBuilder::on(&root);
        builder.margin_top(30).margin_right(20).margin_left(6).x_label_area_size(44).y_label_area_size(left);
        let mut chart =
            builder.build_cartesian_2d(across.at(-0.04)..across.at(1.04), up.at(-0.04)..up.at(1.04))?;
        let across_tick = |&at: &f64| across_unit.tick(&across, at, TICK_LETTERS[0]);
        let up_tick = |&at: &f64| up_unit.tick(&up, at, TICK_LETTERS[1]);
        let ticks =
            if let Unit::Names(names) = across_unit { (names.len() + 1).min(MOST_NAMED_TICKS) } else { 7 };
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(ticks).y_labels(up_ticks).x_label_formatter(&across_tick).y_label_formatter(&up_tick);
        mesh.disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GREY)
            .set_all_tick_mark_size(4);
        mesh.label_style((FONT, 15)).x_desc(across_title).y_desc(up_title).draw()?;

        let mut key_left = left + 6;
        for Series { mark, colour, label, points } in &self.series {
            let (plot, line) = (chart.plotting_area(), points.iter().map(|&[x, y]| (x, y)));
            let dot =
                if *mark == Style::Dots { (4, colour.filled()) } else { (3, colour.mix(0.35).filled()) };
            match mark {
                Style::Faint => plot.draw(&PathElement::new(line.collect::<Vec<_>>(), colour.mix(0.18)))?,
                Style::Line => {
                    plot.draw(&PathElement::new(line.collect::<Vec<_>>(), colour.stroke_width(2)))?
                }
                Style::Dashes => plot.draw(&DashedPathElement::new(line, 5, 4, colour))?,
                Style::Specks | Style::Dots => {
                    line.into_iter().try_for_each(|at| plot.draw(&Circle::new(at, dot.0, dot.1)))?
                }
            }
            let Some(label) = label else { continue };
            let sample = [(key_left, 14), (key_left + 14, 14)];
            match mark {
                Style::Specks | Style::Dots => root.draw(&Circle::new((key_left + 9, 14), dot.0, dot.1))?,
                Style::Dashes => root.draw(&DashedPathElement::new(sample, 5, 4, colour))?,
                Style::Faint | Style::Line => root.draw(&PathElement::new(sample, colour.stroke_width(2)))?,
            }
            root.draw(&Text::new(*label, (key_left + 19, 9), (FONT, 15)))?;
            key_left += 36 + 6 * label.len() as i32;
        }
        root.present()?;
        drop((chart, root));
        Ok(svg)
    }
}

impl Unit<'_> {
    fn tick(self, axis: &PlotAxis, at: f64, letters: usize) -> String {
        let whole = ((at - at.round()).abs() < 1e-6 && at > -0.5).then_some(at.round() as usize);
        match self {
            Self::Number => axis.label(at),
            Self::Count => whole.map(|count| count.to_string()).unwrap_or_default(),
            Self::Percent if (-1e-9..1.0 + 1e-9).contains(&at) => {
                format!("{}%", (1e5 * at).round().abs() / 1e3)
            }
            Self::Percent => String::new(),
            Self::Names(names) => {
                whole.and_then(|place| Some(cut(names.get(place)?, letters))).unwrap_or_default()
            }
        }
    }
}
