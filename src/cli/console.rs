//! Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use ppe::{Error, Result};

/// Lets `contents` write to standard output. A reader that has left, as `head` does, is no error.
pub fn stream(contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match contents(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write", Path::new("standard output"), cause))
        }
        _ => Ok(()),
    }
}

pub fn result(text: impl Display) -> Result<()> {
    stream(|out| writeln!(out, "{text}"))
}

pub fn note(text: impl Display) {
    // If standard error is closed there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warn(warnings: &[impl Display]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// A fraction as a percentage, or a dash.
pub fn percent(fraction: impl Into<Option<f64>>) -> String {
    fraction.into().map_or_else(|| "-".into(), |fraction| format!("{:.1}%", 100.0 * fraction))
}
