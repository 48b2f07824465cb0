//! What a hook prints for `--config`.

mod fields;
mod selectors;
#[cfg(test)]
mod tests;

use podwright_core::text::{self, Invisible, NotUnicode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::fields::Fields;
use super::{jq::Filter, select::Selection};
use crate::FieldError;

pub(super) const MAIN_QUEUE: &str = "main";

const UNSUPPORTED: [&str; 5] = [
    "schedule",
    "settings",
    "kubernetesValidating",
    "kubernetesMutating",
    "kubernetesCustomResourceConversion",
];
const UNSUPPORTED_IN_A_BINDING: [&str; 3] =
    ["group", "resynchronizationPeriod", "waitForSynchronization"];

pub(super) struct Config {
    /// The hook's place among those that run at the start.
    pub(super) on_startup: Option<i64>,
    pub(super) bindings: Vec<Binding>,
}

pub(super) struct Binding {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) selection: Selection,
    pub(super) filter: Option<Filter>,
    pub(super) on_events: Vec<Change>,
    pub(super) on_synchronization: bool,
    pub(super) keep_objects: bool,
    /// Each names exactly one binding of the same hook.
    pub(super) snapshots: Vec<String>,
    pub(super) queue: String,
    pub(super) allow_failure: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Pod,
    /// `name` is a kind, a plural or a short name, in any case.
    Other {
        api_version: Option<String>,
        name: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Change {
    Added,
    Modified,
    Deleted,
}

impl Config {
    /// Blocks while it compiles the filters.
    pub(super) fn parse(output: &[u8]) -> Result<Self, FieldError> {
        let text = text::decode(output).unwrap_or_else(NotUnicode::into_lossy);
        Self::read(&text).map_err(|problem| {
            let found =
                Invisible::to_blame(&text, |text| Self::read(text).err().map(|it| it.to_string()));
            found.map_or(problem, |found| {
                FieldError::new("", format!("line {}, {found}", found.line))
            })
        })
    }

    fn read(text: &str) -> Result<Self, FieldError> {
        let mut top = Fields::new(String::new(), document(text)?)?;
        if top.take::<String>("configVersion")?.as_deref() != Some("v1") {
            return Err(top.error("configVersion", "it must be v1"));
        }
        top.refuse(&UNSUPPORTED)?;
        let on_startup = top.take("onStartup")?;
        let bindings: Vec<_> =
            top.maps("kubernetes")?.into_iter().map(binding).collect::<Result<_, _>>()?;
        top.finish()?;
        if on_startup.is_none() && bindings.is_empty() {
            return Err(FieldError::new("", "it has neither onStartup nor a kubernetes binding"));
        }
        for (at, binding) in bindings.iter().enumerate() {
            for name in &binding.snapshots {
                let count = bindings.iter().filter(|other| other.name == *name).count();
                if count != 1 {
                    let path = format!("kubernetes[{at}].includeSnapshotsFrom");
                    return Err(FieldError::new(
                        path,
                        format!("{count} bindings are named {name:?}"),
                    ));
                }
            }
        }
        Ok(Self { on_startup, bindings })
    }
}

fn document(text: &str) -> Result<Value, FieldError> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 32, max_nodes: 100_000 },
    };
    let mut documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| {
            FieldError::new("", format!("it cannot be read as YAML or JSON: {error}"))
        })?;
    match (documents.pop(), documents.is_empty()) {
        (Some(document), true) => Ok(document),
        (Some(_), false) => Err(FieldError::new("", "it is more than one document")),
        (None, _) => Err(FieldError::new("", "it is empty")),
    }
}

fn binding(mut fields: Fields) -> Result<Binding, FieldError> {
    fields.refuse(&UNSUPPORTED_IN_A_BINDING)?;
    let name = fields.text("kind")?.ok_or_else(|| fields.error("kind", "it is required"))?;
    // Any other would be waited for in vain.
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        let problem = format!("{name:?} cannot be a kind; a group belongs in apiVersion");
        return Err(fields.error("kind", problem));
    }
    let api_version = fields.text("apiVersion")?;
    if api_version.as_deref().is_some_and(|text| !is_api_version(text)) {
        return Err(fields.error("apiVersion", "it must be VERSION or GROUP/VERSION"));
    }
    let is_pod = api_version.as_deref().is_none_or(|version| version == "v1")
        && ["pod", "pods", "po"].contains(&name.to_lowercase().as_str());
    let filter = fields.text("jqFilter")?.map(|code| Filter::compile(&code)).transpose();
    let old_name = fields.take("watchEvent")?;
    let every_event = || vec![Change::Added, Change::Modified, Change::Deleted];
    let mut snapshots: Vec<String> = fields.take("includeSnapshotsFrom")?.unwrap_or_default();
    snapshots.sort();
    snapshots.dedup();
    let binding = Binding {
        name: fields.text("name")?.unwrap_or_else(|| "kubernetes".into()),
        kind: if is_pod { Kind::Pod } else { Kind::Other { api_version, name } },
        selection: selectors::read(&mut fields, is_pod)?,
        filter: filter.map_err(|problem| fields.error("jqFilter", problem))?,
        on_events: fields.take("executeHookOnEvent")?.or(old_name).unwrap_or_else(every_event),
        on_synchronization: fields.take("executeHookOnSynchronization")?.unwrap_or(true),
        keep_objects: fields.take("keepFullObjectsInMemory")?.unwrap_or(true),
        snapshots,
        queue: fields.text("queue")?.unwrap_or_else(|| MAIN_QUEUE.into()),
        allow_failure: fields.take("allowFailure")?.unwrap_or(false),
    };
    fields.finish()?;
    Ok(binding)
}

/// It becomes part of a URL.
fn is_api_version(text: &str) -> bool {
    text.splitn(2, '/').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    })
}
