//! The command line: parse, call the library, print.
//!
//! It is in the library so that the Python package can install it too.

mod bench;
mod compare;
mod console;
mod convert;
mod cv;
mod data;
mod demo;
mod diagrams;
mod doctor;
mod encode;
mod explain;
mod inference;
mod inspect;
mod job;
mod options;
mod progress;
mod search;
mod study;
mod train;
mod work;

use std::ffi::OsString;
use std::sync::OnceLock;

use clap::Parser;

/// Those of [`main`]. Under Python, the process's own start with the interpreter's.
static ARGUMENTS: OnceLock<Vec<OsString>> = OnceLock::new();

/// Learn from persistence diagrams, on a GPU or the CPU
#[derive(Parser)]
#[command(name = "ppe", version)]
enum Command {
    /// Make orbits, train on them, score the model and save it; needs no files
    Demo(demo::Args),
    /// Show the devices found, what is missing and how to fix it
    Doctor(doctor::Args),
    /// Make a data file of persistence diagrams from orbits, graphs or planar point clouds
    Diagrams(diagrams::Args),
    /// Show how diagrams are read and what they hold; draw them
    Inspect(inspect::Args),
    /// Write any diagrams as ppe's own .npz or as a long CSV, without loss
    Convert(convert::Args),
    /// Train a model on labelled diagrams
    Train(train::Args),
    /// Write each diagram's class and probabilities, or its predicted values, as CSV
    Predict(inference::PredictArgs),
    /// Write one vector for each diagram as .npy, with a model or without one
    Encode(encode::Args),
    /// Write each point's contribution to the prediction as CSV, and draw it
    Explain(explain::Args),
    /// Cross-validate: train and score every fold and seed
    Cv(cv::Args),
    /// Choose settings on validation rows, and cross-validate the choice
    Search(search::Args),
    /// Score several methods on the same folds, each beside PPE
    Compare(compare::Args),
    /// Measure speed and memory on this machine
    Bench(bench::Args),
}

/// Runs the program, once in a process, and gives its exit status. `arguments` start with its name.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let outcome = match Command::parse_from(ARGUMENTS.get_or_init(|| arguments)) {
        Command::Demo(args) => demo::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Diagrams(args) => diagrams::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Convert(args) => convert::run(&args),
        Command::Train(args) => train::run(&args),
        Command::Predict(args) => inference::predict(&args),
        Command::Encode(args) => encode::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Cv(args) => cv::run(&args),
        Command::Search(args) => search::run(&args),
        Command::Compare(args) => compare::run(&args),
        Command::Bench(args) => bench::run(&args),
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            console::note(format_args!("error: {error}"));
            1
        }
    }
}
