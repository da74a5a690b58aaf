//! The macro that turns the table of `table.rs` into everything that depends on a setting.

use crate::model::rivals::Method;

/// What the table says of a setting, beside its type and its values.
pub(crate) struct SettingKey {
    pub name: &'static str,
    /// The methods that have it. Empty if all do.
    pub methods: &'static [Method],
    pub search: Option<SearchLimit>,
}

/// Why a search cannot choose a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SearchLimit {
    /// It settles the rows, the score or the models that it is a score of, so all trials share it.
    Fixed,
    /// Trials are judged on a model's first member, which it leaves as it is.
    LaterMembers,
}

/// A value that the table may give a range. One that is absent is within any range.
pub(super) trait Ranged {
    fn number(self) -> Option<f64>;
}

impl Ranged for f64 {
    fn number(self) -> Option<f64> {
        Some(self)
    }
}

impl Ranged for usize {
    fn number(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl<T: Ranged> Ranged for Option<T> {
    fn number(self) -> Option<f64> {
        self?.number()
    }
}

/// What a user gives for a setting: `T`, whether the setting is a `T` or an `Option<T>`.
macro_rules! given {
    (Option<$inner:ident>) => {
        $inner
    };
    ($plain:ident) => {
        $plain
    };
}

macro_rules! settings {
    (
        given $given:tt;
        network { $($(#[$n_meta:meta])* $n:ident: $n_ty:ident $(<$n_of:ident>)? = $n_value:expr $(, $n_key:ident $n_args:tt)*;)* }
        architecture = $architecture:expr;
        per_group { $($(#[$g_meta:meta])* $g:ident: $g_ty:ident $(<$g_of:ident>)? = $g_value:expr $(, $g_key:ident $g_args:tt)*;)* }
        per_run { $($(#[$r_meta:meta])* $r:ident: $r_ty:ident $(<$r_of:ident>)? = $r_value:expr $(, $r_key:ident $r_args:tt)*;)* }
    ) => {
        /// Every setting of a training, from [`Config::settings`].
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub struct Settings {
            /// The shape of the network.
            #[serde(flatten)]
            pub architecture: Architecture,
            $($(#[$g_meta])* pub $g: $g_ty $(<$g_of>)?,)*
            $($(#[$r_meta])* pub $r: $r_ty $(<$r_of>)?,)*
        }

        /// Runs train together only if these are equal, and a group's tape is built from these alone.
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) struct GroupSettings {
            pub architecture: Architecture,
            /// With and without dropout the kernels differ, and a run's bits may not depend on its company.
            pub has_dropout: bool,
            $(pub $g: $g_ty $(<$g_of>)?,)*
        }

        impl Settings {
            pub(crate) fn of_group(&self) -> GroupSettings {
                GroupSettings { architecture: self.architecture, has_dropout: self.dropout > 0.0, $($g: self.$g,)* }
            }
        }

        settings! {
            @keys $given -> Settings { architecture: $architecture, $($g,)* $($r,)* };
            $($(#[$n_meta])* $n: $n_ty $(<$n_of>)?, given!($n_ty $(<$n_of>)?) = $n_value $(, $n_key $n_args)*;)*
            $($(#[$g_meta])* $g: $g_ty $(<$g_of>)?, given!($g_ty $(<$g_of>)?) = $g_value $(, $g_key $g_args)*;)*
            $($(#[$r_meta])* $r: $r_ty $(<$r_of>)?, given!($r_ty $(<$r_of>)?) = $r_value $(, $r_key $r_args)*;)*
        }
    };

    (
        @keys ($config:ident: &Config, $($parameters:tt)*) -> $settings:expr;
        $(
            $(#[$meta:meta])* $name:ident: $ty:ty, $given:ty = $value:expr
            $(, range($low:expr, $high:expr))?
            $(, only($($method:ident),+))?
            $(, search($limit:ident))?
            $(, flag($value_name:literal, $help:literal $(, $parser:expr)?))?;
        )*
    ) => {
        /// A recipe, a seed, and the settings that replace the recipe's. Its fields are the keys of a
        /// configuration file; `docs/training.md` gives each recipe's values.
        ///
        /// ```
        /// let mut config = ppe::Config::paper();
        /// config.epochs = Some(60);
        /// assert_eq!(config, "recipe = 'paper'\nepochs = 60".parse()?);
        /// # Ok::<(), ppe::Error>(())
        /// ```
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct Config {
            /// Gives every setting that is left out.
            pub recipe: Recipe,
            /// Decides the splits, the first weights, the batches and the dropout masks.
            pub seed: u64,
            $($(#[$meta])* pub $name: Option<$given>,)*
        }

        pub(crate) const KEYS: &[SettingKey] = &[$(SettingKey {
            name: stringify!($name),
            methods: &[$($(Method::$method),+)?],
            search: [$(Some(SearchLimit::$limit),)? None][0],
        },)*];

        /// Takes each setting from the configuration, or else from the table.
        pub(super) fn complete($config: &Config, $($parameters)*) -> Result<Settings> {
            $(let $name: $ty = match $config.$name {
                Some(given) => given.into(),
                None => $value,
            };)*
            Ok($settings)
        }

        impl Settings {
            pub(super) fn check_ranges(&self) -> Result<()> {
                $($(if let Some(number) = self.$name.number() {
                    check_range(stringify!($name), number, $low..=$high)?;
                })?)*
                Ok(())
            }
        }

        /// The settings that have an option on the command line.
        #[cfg(feature = "cli")]
        #[derive(Debug, clap::Args)]
        #[command(about = None, long_about = None)]
        pub(crate) struct SettingFlags {
            $($(
                #[arg(long, value_name = $value_name, help = $help, allow_negative_numbers = true)]
                $(#[arg(value_parser = $parser, hide_possible_values = true)])?
                $name: Option<$given>,
            )?)*
        }

        #[cfg(feature = "cli")]
        impl SettingFlags {
            /// Replaces the settings whose option was given.
            pub fn apply(&self, config: &mut Config) {
                $($(
                    let _has_flag = $value_name;
                    config.$name = self.$name.or(config.$name);
                )?)*
            }
        }
    };
}

pub(super) use {given, settings};
