//! `ppe doctor`: the devices found, what is missing and how to fix it.

use ppe::Result;
use ppe::device::diagnosis::Diagnosis;

use super::console;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Check each GPU's instructions alone, and compile no model's kernels
    #[arg(long)]
    quick: bool,
}

/// Succeeds without a GPU too: the CPU is a device like any other.
pub fn run(args: &Args) -> Result<()> {
    let diagnosis = if args.quick { Diagnosis::run() } else { ppe::doctor() };
    let report =
        if args.json { format!("{:#}", serde_json::json!(diagnosis)) } else { diagnosis.to_string() };
    console::result(report)
}
