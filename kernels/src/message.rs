//! Text for users that holds the options it names as data, so that each front end spells them its own way.

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Deref, Range};

/// An option that a [`Message`] names. It displays as on the command line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Flag {
    /// Its long name, without the dashes.
    pub name: &'static str,
    /// The value to give it, or a placeholder in capitals.
    pub value: Option<String>,
}

/// The option `--name`.
pub fn flag(name: &'static str) -> Flag {
    Flag { name, value: None }
}

impl Flag {
    /// The same option with a value.
    #[must_use]
    pub fn with(self, value: impl fmt::Display) -> Self {
        Self { value: Some(value.to_string()), ..self }
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-+=,.:/".contains(letter);
        match &self.value {
            None => write!(formatter, "--{}", self.name),
            Some(value) if value.chars().all(is_plain) => write!(formatter, "--{} {value}", self.name),
            Some(value) => write!(formatter, "--{} '{}'", self.name, value.replace('\'', r"'\''")),
        }
    }
}

/// An error's text or a warning. As a string, it has its options as on the command line.
///
/// ```
/// use ppe_kernels::{flag, message};
///
/// let most = 5;
/// let advice = message!("set {} to at most {most}", flag("folds"));
/// assert_eq!(advice, "set --folds to at most 5");
/// assert_eq!(advice.spelled(|flag| flag.name.to_uppercase()), "set FOLDS to at most 5");
/// ```
#[derive(Clone, Default, Eq)]
pub struct Message {
    text: String,
    /// In order, each with its place in the text.
    flags: Vec<(Range<usize>, Flag)>,
}

/// As `format!`, for a [`Message`]. Each `{}` takes a [`Flag`], a message, an error or a string.
#[macro_export]
macro_rules! message {
    ($text:literal $(, $part:expr)* $(,)?) => {
        $crate::Message::fill(
            ['0', '1'].map(|_mark| format!($text $(, (_mark, stringify!($part)).0)*)),
            [$($crate::Message::from($part)),*],
        )
    };
}

impl Message {
    /// Puts `parts` at the bytes where two drafts differ. No text of a user's can pass for such a place.
    #[doc(hidden)]
    pub fn fill<const N: usize>([draft, other]: [String; 2], parts: [Self; N]) -> Self {
        let places = draft.bytes().zip(other.bytes()).enumerate().filter(|(_, (a, b))| a != b);
        let (mut filled, mut done) = (Self::default(), 0);
        for ((place, _), Self { text, flags }) in places.zip(parts) {
            filled.text += &draft[done..place];
            let start = filled.text.len();
            filled.flags.extend(flags.into_iter().map(|(at, flag)| (start + at.start..start + at.end, flag)));
            filled.text += &text;
            done = place + 1;
        }
        filled.text += &draft[done..];
        filled
    }

    /// The text, with each option as `spell` writes it.
    pub fn spelled(&self, mut spell: impl FnMut(&Flag) -> String) -> String {
        let mut text = self.text.clone();
        self.flags.iter().rev().for_each(|(place, flag)| text.replace_range(place.clone(), &spell(flag)));
        text
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl<T: Into<String>> From<T> for Message {
    fn from(text: T) -> Self {
        Self { text: text.into(), flags: Vec::new() }
    }
}

impl From<Flag> for Message {
    fn from(flag: Flag) -> Self {
        let text = flag.to_string();
        Self { flags: vec![(0..text.len(), flag)], text }
    }
}

impl From<&Self> for Message {
    fn from(message: &Self) -> Self {
        message.clone()
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Message {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for Message {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for Message {
    fn eq(&self, other: &T) -> bool {
        self.text == other.as_ref()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl serde::Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::flag;
    use crate::{Error, Message};

    #[test]
    fn options_survive_nesting_and_a_users_text_is_never_one() {
        let name = "é {} --task 0";
        let error = Error::input(format!("no column {name}"))
            .help(message!("pass {} or {}", flag("columns").with("id=a b"), flag("folds").with(3)))
            .at("a --b.csv");
        let nested: Message = message!("{name}: {}!", &error);
        let start = "é {} --task 0: a --b.csv: no column é {} --task 0\nhelp: pass";
        assert_eq!(nested.as_str(), format!("{start} --columns 'id=a b' or --folds 3!"));
        assert_eq!(nested.spelled(|flag| flag.name.into()), format!("{start} columns or folds!"));
    }
}
