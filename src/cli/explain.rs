//! `ppe explain`: each point's contribution to a prediction.

use std::collections::HashSet;
use std::path::{self, PathBuf};
use std::time::Instant;

use ppe::model::{Explainer, Explanation};
use ppe::{Diagrams, Error, Result};
use serde_json::json;

use super::inference::ModelInput;
use super::{console, progress};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The table to write [default: standard output]
    #[arg(short, long, value_name = "OUT.csv")]
    output: Option<PathBuf>,
    /// Also draw the first 12 diagrams, with their points coloured by score
    #[arg(long, value_name = "OUT.svg")]
    plot: Option<PathBuf>,
    /// Explain only the diagram with this id; may be repeated [default: all]
    #[arg(long = "id", value_name = "ID", allow_negative_numbers = true)]
    ids: Vec<String>,
    /// The class, label or target to explain [default: the likeliest class or label, or the first target]
    #[arg(long, visible_alias = "target", value_name = "NAME", allow_negative_numbers = true)]
    class: Option<String>,
    /// The most parts of each diagram that the model is run on; 8 for each point score all apart
    #[arg(long, value_name = "N", default_value_t = Explainer::DEFAULT_EVALUATIONS)]
    evaluations: usize,
    /// Decides which parts are drawn
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print the summary as JSON
    #[arg(long, requires = "output")]
    json: bool,
    #[command(flatten)]
    input: ModelInput,
}

pub fn run(args: &Args) -> Result<()> {
    let start = Instant::now();
    check_plot(args)?;
    let (model, data, warnings) = args.input.load(args.output.as_deref())?;
    let mut explainer = Explainer::new().evaluations(args.evaluations).seed(args.seed);
    explainer = args.class.iter().fold(explainer, Explainer::output);
    if !args.ids.is_empty() {
        explainer = explainer.rows(rows(&data, &args.ids).map_err(|error| error.at(&args.input.data))?);
    }
    let progress = progress::steady(model.device(), "--evaluations, or choose diagrams with --id");
    let explanations = explainer.run_with_progress(&model, &data, progress)?;
    match &args.output {
        Some(output) => ppe::output::write(output, |out| explanations.write_csv(out))?,
        None => console::stream(|out| explanations.write_csv(out))?,
    }
    args.plot.iter().try_for_each(|plot| explanations.plot(plot))?;
    let Some(output) = &args.output else { return Ok(()) };

    let (path, each) = (output.display(), explanations.each());
    let points = || each.iter().flat_map(|one| &one.points);
    let (count, dropped) = (points().count(), points().filter(|point| point.dropped.is_some()).count());
    if args.json {
        let describe = |one: &Explanation| {
            let strongest = one.points.iter().position(|point| point.rank == Some(1));
            json!({
                "id": data.id(one.row),
                "output": one.output,
                "value": one.value,
                "baseline": one.baseline,
                "first_point": strongest,
            })
        };
        let summary = json!({
            "output": path.to_string(),
            "plot": args.plot.as_ref().map(|plot| plot.display().to_string()),
            "diagrams": each.len(),
            "points": count,
            "dropped": dropped,
            "explanations": each.iter().map(describe).collect::<Vec<_>>(),
            "warnings": warnings,
            "device": model.device().to_string(),
            "seconds": start.elapsed().as_secs_f64(),
        });
        return console::result(format_args!("{summary:#}"));
    }
    let unseen =
        if dropped > 0 { format!(", of which the model does not see {dropped}") } else { String::new() };
    console::result(format_args!("{path}: {} diagram(s) with {count} point(s){unseen}", each.len()))
}

fn check_plot(args: &Args) -> Result<()> {
    let Some(plot) = &args.plot else { return Ok(()) };
    ppe::diagram::check_plot_path(plot)?;
    if args.output.as_ref().is_some_and(|table| path::absolute(table).ok() == path::absolute(plot).ok()) {
        return Err(Error::input(format!("{} is both the table and the plot", plot.display()))
            .help("give each its own file"));
    }
    args.input.data.check_output(plot, Some(&args.input.model))
}

/// The rows that have these ids, in the order of the ids.
fn rows(data: &Diagrams, ids: &[String]) -> Result<Vec<usize>> {
    let (mut rows, mut seen) = (Vec::new(), HashSet::new());
    for id in ids.iter().filter(|&id| seen.insert(id)) {
        let before = rows.len();
        rows.extend((0..data.len()).filter(|&row| data.id(row) == *id));
        if rows.len() == before {
            let first: Vec<_> = (0..data.len().min(3)).map(|row| data.id(row)).collect();
            return Err(Error::input(format!("no diagram has the id {id:?}"))
                .help(format!("give each id its own --id; the first are {first:?}")));
        }
    }
    Ok(rows)
}
