//! Enums that users choose by name: the name that serde gives each variant.

use serde::Deserialize;
use serde::de::value::{self, StrDeserializer};

use crate::{Error, Result};

/// A dash may stand for an underscore.
pub(crate) fn parse_name<T: for<'a> Deserialize<'a>>(text: &str) -> Result<T> {
    T::deserialize(StrDeserializer::<value::Error>::new(&text.replace('-', "_")))
        .map_err(|cause| Error::input(cause.to_string().replace("variant", "name")))
}

/// Implements `FromStr` and `Display` for each of these enums.
macro_rules! by_name {
    ($($choice:ty),+) => {$(
        impl std::str::FromStr for $choice {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                $crate::names::parse_name(text)
            }
        }

        impl std::fmt::Display for $choice {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )+};
}

pub(crate) use by_name;
