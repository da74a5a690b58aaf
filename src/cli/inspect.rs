//! `ppe inspect`: how the input was read, and what it holds.

use std::path::PathBuf;

use ppe::Result;
use ppe::diagram::{Count, DataSummary, Reading};
use serde_json::json;

use super::console;
use super::data::Data;

const SHOWN_IDS: usize = 3;
const SHOWN_NAMES: usize = 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// Also draw the diagrams, by class and channel
    #[arg(long, value_name = "OUT.svg", num_args = 0..=1, default_missing_value = "diagrams.svg")]
    plot: Option<PathBuf>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    args.plot.as_ref().map_or(Ok(()), |plot| args.data.check_output(plot, None))?;
    let mut reading = args.data.read()?;
    if reading.notes.is_empty() {
        reading.notes.push("ppe's own .npz".into());
    }
    if let Some(plot) = &args.plot {
        reading.diagrams.plot(plot)?;
        console::note(format_args!("plot: {}", plot.display()));
    }
    let summary = reading.diagrams.summary();
    if args.json {
        let mut report = json!(summary);
        report["notes"] = json!(reading.notes);
        report["dropped_points"] = reading.padding.into();
        report["origin"] = json!(reading.diagrams.origin());
        return console::result(format_args!("{report:#}"));
    }
    console::result(facts(&reading, &summary).trim_end().to_owned() + &channel_table(&summary))
}

fn facts(reading: &Reading, summary: &DataSummary) -> String {
    let mut text = String::new();
    let mut line = |name: &str, value: &str| text += &format!("{name:<9} {value}\n");
    for (number, note) in reading.notes.iter().enumerate() {
        line(if number == 0 { "read as" } else { "" }, note);
    }
    if let Some(origin) = reading.diagrams.origin() {
        line("made by", &printable(origin));
    }
    line("diagrams", &format!("{}, of which {} empty", summary.diagrams, summary.empty_diagrams));
    let (points, essential, dropped) = (summary.points, summary.essential_points, reading.padding);
    line("points", &format!("{points}, of which {essential} essential; {dropped} dropped as padding"));
    let [least, median, most] = summary.sizes;
    line("sizes", &format!("{least} to {most} points, median {median}"));
    if let Some(ids) = reading.diagrams.ids() {
        line("ids", &first(ids.iter().map(|id| format!("{id:?}")), SHOWN_IDS));
    }
    let count = |count: &Count| format!("{} ({})", printable(&count.name), count.diagrams);
    for (name, counts) in
        [("classes", &summary.classes), ("groups", &summary.groups), ("splits", &summary.splits)]
    {
        match counts.len() {
            0 if name == "classes" && summary.targets.is_empty() => {
                line(name, "none; to train, give a label column, a folder per class, or --labels FILE")
            }
            0 => {}
            distinct => line(name, &format!("{distinct}: {}", first(counts.iter().map(count), SHOWN_NAMES))),
        }
    }
    for (name, variables) in [("targets", &summary.targets), ("covariates", &summary.covariates)] {
        let described = variables.iter().map(|own| {
            let range = own.range.map(|ends| ends.map(rounded).join(" to "));
            let facts = range.into_iter().chain((own.gaps > 0).then(|| format!("{} missing", own.gaps)));
            format!("{} ({})", printable(&own.name), Vec::from_iter(facts).join(", "))
        });
        if !variables.is_empty() {
            line(name, &format!("{}: {}", variables.len(), first(described, SHOWN_NAMES)));
        }
    }
    summary.weights.iter().for_each(|ends| line("weights", &ends.map(rounded).join(" to ")));
    text
}

fn channel_table(summary: &DataSummary) -> String {
    if summary.channels.is_empty() {
        return String::new();
    }
    let range = |range: Option<[f64; 2]>| {
        range.map_or("-".into(), |[least, most]| format!("{} to {}", rounded(least), rounded(most)))
    };
    let header =
        ["channel", "points", "essential", "diagonal", "under", "births", "finite deaths"].map(String::from);
    let rows = summary.channels.iter().map(|channel| {
        let [points, essential, on, under] =
            [channel.points, channel.essential, channel.on_diagonal, channel.under_diagonal]
                .map(|count| count.to_string());
        [printable(&channel.name), points, essential, on, under, range(channel.births), range(channel.deaths)]
    });
    let rows: Vec<_> = [header].into_iter().chain(rows).collect();
    let widths: [_; 7] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut table = String::from("\n");
    for row in &rows {
        let cell = |(column, (cell, width)): (usize, (&String, usize))| match column {
            1..=4 => format!("{cell:>width$}"),
            _ => format!("{cell:<width$}"),
        };
        table.extend([
            "\n",
            row.iter().zip(widths).enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end(),
        ]);
    }
    table
}

fn first(items: impl ExactSizeIterator<Item = String>, shown: usize) -> String {
    let more = if items.len() > shown { ", ..." } else { "" };
    items.take(shown).collect::<Vec<_>>().join(", ") + more
}

/// To six significant digits.
fn rounded(value: f64) -> String {
    format!("{:?}", format!("{value:.5e}").parse().unwrap_or(value)).trim_end_matches(".0").to_owned()
}

/// A file's text must not drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
