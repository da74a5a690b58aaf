//! The one error type: what went wrong and where, then the way out.

use std::path::Path;

use crate::{Message, message};

/// The result of any fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The data, a file's contents or a setting is wrong.
    Input,
    /// A file could not be read or written.
    Io,
    /// The device is missing, unsupported or has failed.
    Device,
    /// The work does not fit in memory; a smaller group or batch may.
    OutOfMemory,
    /// Training produced a non-finite loss.
    Diverged,
    /// The caller's progress callback asked to stop.
    Cancelled,
}

/// A failure, with its place and value, and a way out where there is one.
///
/// ```
/// use ppe_kernels::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::Input, "the age is -3").at("line 7").help("give an age from 0");
/// assert_eq!(error.to_string(), "line 7: the age is -3\nhelp: give an age from 0");
/// assert_eq!(Error::io("read", "ages.csv".as_ref(), "it is a folder").kind(), ErrorKind::Io);
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", Message::from(self))]
pub struct Error {
    kind: ErrorKind,
    message: Message,
    help: Option<Message>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<Message>) -> Self {
        Self { kind, message: message.into(), help: None }
    }

    /// An error of the kind [`ErrorKind::Input`].
    pub fn input(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// An error of the kind [`ErrorKind::Device`].
    pub fn device(message: impl Into<Message>) -> Self {
        Self::new(ErrorKind::Device, message)
    }

    /// A failure to `action` ("read", "write") the file at `path`.
    pub fn io(action: &str, path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Io, format!("cannot {action} {}: {cause}", path.display()))
    }

    /// Adds the way out.
    #[must_use]
    pub fn help(mut self, help: impl Into<Message>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Puts the place (a file, a diagram) before the message.
    #[must_use]
    pub fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.message = message!("{place}: {}", self.message);
        self
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// The error's whole text, with the options that it names.
impl From<&Error> for Message {
    fn from(Error { message, help, .. }: &Error) -> Self {
        help.as_ref().map_or_else(|| message.clone(), |help| message!("{}\nhelp: {}", message, help))
    }
}
