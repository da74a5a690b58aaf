//! Small TOML files, with errors that name the line.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// `help` says what kind of file is wanted.
pub(crate) fn read_toml<T: FromStr<Err = Error>>(path: &Path, help: &str) -> Result<T> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|cause| Error::io("read", path, cause).help(help))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(Error::io("read", path, format!("it is over {MAX_FILE_BYTES} bytes long")).help(help));
    }
    text.parse().map_err(|error: Error| error.at(path.display()))
}

pub(crate) fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let start = cause.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
        Error::input(format!("line {line}: {}", cause.message()))
    })
}
