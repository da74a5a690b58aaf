//! The command line: parse, call the library, print.

mod diagrams;
mod doctor;

use std::process::ExitCode;

use clap::Parser;

/// Learn from persistence diagrams, on a GPU or the CPU
#[derive(Parser)]
#[command(name = "ppe", version)]
enum Command {
    /// Show the devices found, what is missing and how to fix it
    Doctor(doctor::Args),
    /// Make a data file of persistence diagrams from orbits or graphs
    Diagrams(diagrams::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Doctor(args) => doctor::run(&args),
        Command::Diagrams(args) => diagrams::run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
