//! The variables that an exec probe's command refers to.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Container;
use podwright_core::{
    expand::{self, MAX_BYTES},
    pod::{items, text},
};
use podwright_runtime::Variables;

use crate::error::ProbeError;

/// Only those that the command names, since they are held for as long as the container runs. It has
/// no `Debug`, since they may hold secrets.
#[derive(Default)]
pub struct ProbeVariables {
    values: Variables,
    pub(crate) may_hold_secret: bool,
}

impl ProbeVariables {
    /// Whether the command names any variable.
    pub fn are_needed_by(command: &[String]) -> bool {
        !names_in(command).is_empty()
    }

    /// Whether the container's own program may be named by a Secret's value, which a runtime that
    /// cannot find the program would quote.
    pub fn program_may_hold_secret(container: &Container) -> bool {
        let program = items(&container.command).first().or(items(&container.args).first());
        may_hold_secret(names_in(program.map_or(&[], std::slice::from_ref)), container)
    }

    /// Picks from `all` that the container was started with.
    pub fn new(command: &[String], container: &Container, mut all: Variables) -> Self {
        let values: Variables =
            names_in(command).into_iter().filter_map(|it| all.remove_entry(it)).collect();
        Self {
            may_hold_secret: may_hold_secret(values.keys().map(String::as_str), container),
            values,
        }
    }

    /// From the spec alone. A variable that is set by `valueFrom` expands to nothing.
    pub fn literal(command: &[String], container: &Container) -> Self {
        let names = names_in(command);
        let named = items(&container.env).iter().filter(|var| names.contains(&*var.name));
        let values = named.map(|var| (var.name.clone(), text(&var.value).to_owned())).collect();
        Self { values, may_hold_secret: false }
    }

    pub(crate) fn expand(&self, command: &[String]) -> Result<Vec<String>, ProbeError> {
        let pieces = |word| expand::pieces(word, |name| self.values.get(name).map(String::as_str));
        let lengths = command.iter().flat_map(|word| pieces(word)).map(str::len);
        if lengths.fold(0, usize::saturating_add) > MAX_BYTES {
            return Err(ProbeError::CommandTooLong(MAX_BYTES));
        }
        Ok(command.iter().map(|word| pieces(word).collect()).collect())
    }
}

fn names_in(command: &[String]) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for word in command {
        let note = |name| {
            names.insert(name);
            None
        };
        expand::pieces(word, note).for_each(drop);
    }
    names
}

/// By the spec alone, since a Secret may have changed or gone since the container started.
fn may_hold_secret<'a>(names: impl IntoIterator<Item = &'a str>, container: &Container) -> bool {
    let from_secrets = items(&container.env_from).iter().filter(|it| it.secret_ref.is_some());
    let prefixes: BTreeSet<_> = from_secrets.map(|source| text(&source.prefix)).collect();
    let lengths: BTreeSet<_> = prefixes.iter().map(|prefix| prefix.len()).collect();
    let is_secret = |defined: &BTreeMap<&str, bool>, name: &str| {
        let mut starts = lengths.range(..name.len()).filter_map(|length| name.get(..*length));
        defined.get(name).copied().unwrap_or_else(|| starts.any(|it| prefixes.contains(it)))
    };
    let mut defined = BTreeMap::new();
    for var in items(&container.env) {
        let verdict = match (&var.value, &var.value_from) {
            (Some(value), _) if !value.is_empty() => {
                names_in(std::slice::from_ref(value)).iter().any(|name| is_secret(&defined, name))
            }
            (_, Some(source)) => {
                // An optional key that is missing leaves the earlier value.
                let may_be_missing =
                    source.config_map_key_ref.as_ref().is_some_and(|to| to.optional == Some(true));
                // An init container may well have fetched a secret into the file.
                podwright_core::since!(1.34, source.file_key_ref.as_ref().map(drop)) == Some(())
                    || source.secret_key_ref.is_some()
                    || may_be_missing && is_secret(&defined, &var.name)
            }
            _ => false,
        };
        defined.insert(&*var.name, verdict);
    }
    names.into_iter().any(|name| is_secret(&defined, name))
}
