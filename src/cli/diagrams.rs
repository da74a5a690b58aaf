//! `ppe diagrams`: make a data file from orbits, graphs or planar clouds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ppe::diagram::{GraphDataset, HeatFiltration, OgbChoice, Orbits};
use ppe::{Diagrams, Result};

use super::console;
use super::data::Data;
use super::options::check_ending;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    source: DiagramSource,
}

#[derive(Debug, clap::Subcommand)]
enum DiagramSource {
    /// Generate orbits of five classes and take their alpha persistence (ORBIT5K by default)
    Orbit {
        #[command(flatten)]
        output: OutputOptions,
        /// Orbits in each class
        #[arg(long, value_name = "N", default_value_t = 1000)]
        per_class: usize,
        /// Points in each orbit
        #[arg(long, value_name = "N", default_value_t = 1000)]
        points: usize,
        /// Seed of the starting points
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u64,
        /// The share of each diagram's points to replace by uniform draws from its bounding box
        #[arg(long, value_name = "F", default_value_t = 0.0, allow_negative_numbers = true)]
        noise: f64,
    },
    /// Take the persistence of graphs under the heat kernel signature
    Graphs {
        /// The zip archive or folder of a TUDataset or of an OGB graph set
        path: PathBuf,
        #[command(flatten)]
        output: OutputOptions,
        /// Which diagrams to make
        #[arg(long, value_enum, default_value_t = GraphRecipe::Default)]
        recipe: GraphRecipe,
        /// Diffusion times in place of the recipe's, such as 0.1,10
        #[arg(long, value_name = "T", num_args = 1.., value_delimiter = ',', allow_negative_numbers = true)]
        times: Option<Vec<f64>>,
        /// Use the graphs' structure alone, even if their nodes have labels
        #[arg(long)]
        no_node_labels: bool,
        /// For an OGB set with several labels per graph: the column to take, from 0
        #[arg(long, value_name = "N")]
        task: Option<usize>,
        /// For an OGB set with several splits: the folder under split/ to take
        #[arg(long, value_name = "NAME")]
        split: Option<String>,
    },
    /// Take the alpha persistence of point clouds in the plane
    #[command(
        mut_arg("data", |arg| arg.help("Points: .npy, .npz, JSON or tables with x and y; or a folder per class")),
        mut_arg("columns", |arg| arg.help("The columns in order (id,x,y,_), or some by name (x=lon,y=lat,id=site)")),
        mut_arg("parts", |arg| arg.hide(true)),
        mut_arg("essential", |arg| arg.hide(true))
    )]
    Clouds {
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        data: Data,
    },
}

#[derive(Debug, clap::Args)]
struct OutputOptions {
    /// The data file to write
    #[arg(short, long, value_name = "DATA.npz")]
    output: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum GraphRecipe {
    /// Extended persistence at times 1 and 10, in 8 channels; 4 more for any node labels
    Default,
    /// Ordinary H0 at time 10
    Paper,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    let (DiagramSource::Orbit { output, .. }
    | DiagramSource::Graphs { output, .. }
    | DiagramSource::Clouds { output, .. }) = &args.source;
    ppe::output::check(&output.output)?;
    check_ending(&output.output, "npz")?;
    let diagrams = match &args.source {
        &DiagramSource::Orbit { per_class, points, seed, noise, .. } => {
            let orbits = Orbits::new(per_class, points, seed)?.with_noise(noise)?;
            let bar = progress_bar(orbits.count());
            orbits.diagrams(|| bar.inc(1))?
        }
        DiagramSource::Graphs { path, recipe, times, no_node_labels, task, split, .. } => {
            ppe::output::check_differs(&output.output, path)?;
            let is_paper = matches!(recipe, GraphRecipe::Paper);
            let filtration = HeatFiltration::chosen(is_paper, times.as_deref(), !no_node_labels)?;
            let choice = OgbChoice { task: *task, split: split.clone() };
            let dataset = GraphDataset::read_for(path, &choice, &filtration)?;
            console::warn(&dataset.warnings);
            let bar = progress_bar(dataset.graphs.len());
            dataset.diagrams(&filtration, || bar.inc(1))?
        }
        DiagramSource::Clouds { data, .. } => {
            data.check_output(&output.output, None)?;
            let clouds = data.load_clouds()?;
            let bar = progress_bar(clouds.count());
            clouds.diagrams(|| bar.inc(1))?
        }
    };
    diagrams.save(&output.output)?;
    console::result(summary(&diagrams, output, start.elapsed().as_secs_f64()))
}

fn progress_bar(diagrams: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} diagrams, {eta} left");
    ProgressBar::new(diagrams as u64)
        .with_style(style.expect("the template is well formed"))
        .with_finish(ProgressFinish::AndClear)
}

fn summary(diagrams: &Diagrams, output: &OutputOptions, seconds: f64) -> String {
    let found = diagrams.summary();
    let (count, points, [.., most]) = (found.diagrams, found.points, found.sizes);
    let (path, channels) = (output.output.display(), diagrams.channel_names().unwrap_or_default());
    let classes: Vec<_> = found.classes.iter().map(|class| &class.name).collect();
    let splits: Vec<_> = found.splits.iter().map(|split| (&split.name, split.diagrams)).collect();
    if output.json {
        let summary = serde_json::json!({
            "output": path.to_string(),
            "diagrams": count,
            "points": points,
            "most_points": most,
            "channels": channels,
            "classes": classes,
            "splits": BTreeMap::from_iter(splits),
            "origin": diagrams.origin(),
            "seconds": seconds,
        });
        return format!("{summary:#}");
    }
    let classes = match classes.len() {
        0 => "no labels".to_owned(),
        1 => "1 class".to_owned(),
        several => format!("{several} classes"),
    };
    let mean = points as f64 / count as f64;
    let splits: Vec<_> = splits.iter().map(|(name, size)| format!("{name} {size}")).collect();
    let splits = if splits.is_empty() { String::new() } else { format!("\nsplits: {}", splits.join(", ")) };
    format!(
        "{path}: {count} diagrams, {classes}, {mean:.1} points on average, at most {most}\nchannels: {}{splits}",
        channels.join(", ")
    )
}
