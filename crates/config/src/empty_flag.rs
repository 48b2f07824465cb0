//! A flag that is given empty, as by a unit whose variable is not set, counts as not given.

use std::path::PathBuf;

use clap::{
    Arg, ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};

/// A field of this type takes `#[arg(value_parser = empty_flag::path(), or_empty())]`. clap would take a plain
/// `Option` apart.
pub type OptionalPath = Option<PathBuf>;

/// Parses an [`OptionalPath`].
pub fn path() -> impl TypedValueParser<Value = OptionalPath> {
    OsStringValueParser::new().map(|text| (!text.is_empty()).then(|| text.into()))
}

/// For the argument of an [`OptionalPath`].
pub trait OrEmpty {
    /// Makes it optional.
    fn or_empty(self) -> Self;
}

impl OrEmpty for Arg {
    fn or_empty(self) -> Self {
        self.required(false)
            .default_value("")
            .hide_default_value(true)
            .value_hint(ValueHint::AnyPath)
    }
}
