//! `ppe convert`: any diagrams as ppe's own .npz, or as a long CSV.

use std::path::PathBuf;

use ppe::{Diagrams, Result};
use serde_json::json;

use super::console;
use super::data::Data;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data: Data,
    /// The file to write; its ending gives the format
    #[arg(short, long, value_name = "OUT.npz|OUT.csv")]
    output: PathBuf,
    /// Deflate the .npz, which is then slower to write and read
    #[arg(long)]
    compress: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let (output, path) = (&args.output, args.output.display());
    let save = Diagrams::writer_for(output, args.compress)?;
    args.data.check_output(output, None)?;
    let data = args.data.load()?;
    save(&data, output.clone())?;

    let (diagrams, points) = (data.len(), data.points().len());
    if args.json {
        return console::result(format_args!(
            "{:#}",
            json!({ "output": path.to_string(), "diagrams": diagrams, "points": points })
        ));
    }
    console::result(format_args!("{path}: {diagrams} diagram(s), {points} point(s)"))
}
