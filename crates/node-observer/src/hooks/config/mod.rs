//! What a hook prints for `--config`.

mod crontab;
mod selectors;
#[cfg(test)]
mod tests;

use std::time::Duration;

use podwright_core::{rate::Rate, text::Invisible};
use serde::{Deserialize, Serialize};

pub(super) use self::crontab::Crontab;
use super::{documents, fields::Fields, jq::Filter, kinds::KindName, select::Selection};
use crate::FieldError;

pub(super) const MAIN_QUEUE: &str = "main";

const UNSUPPORTED: [&str; 3] =
    ["kubernetesValidating", "kubernetesMutating", "kubernetesCustomResourceConversion"];
const LONGEST_INTERVAL: Duration = Duration::from_secs(365 * 86_400);

pub(super) struct Config {
    /// The hook's place among those that run at the start.
    pub(super) on_startup: Option<i64>,
    /// Those on objects, and then the schedules.
    pub(super) bindings: Vec<Binding>,
    pub(super) rate: Option<Rate>,
}

/// A schedule is a binding that sees no objects.
pub(super) struct Binding {
    pub(super) name: String,
    pub(super) kind: Kind,
    pub(super) selection: Selection,
    pub(super) filter: Option<Filter>,
    pub(super) on_events: Vec<Change>,
    pub(super) on_synchronization: bool,
    pub(super) waits_for_synchronization: bool,
    pub(super) keep_objects: bool,
    /// Each names exactly one binding on objects, of the same hook.
    pub(super) snapshots: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) queue: String,
    pub(super) allow_failure: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Pod,
    Other(KindName),
    Schedule(Crontab),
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
        let text = documents::decode(output);
        Self::read(&text).map_err(|problem| {
            let found =
                Invisible::to_blame(&text, |text| Self::read(text).err().map(|it| it.to_string()));
            found.map_or(problem, |found| {
                FieldError::new("", format!("line {}, {found}", found.line))
            })
        })
    }

    fn read(text: &str) -> Result<Self, FieldError> {
        let mut top = Fields::new(String::new(), documents::one(text)?)?;
        if top.take::<String>("configVersion")?.as_deref() != Some("v1") {
            return Err(top.error("configVersion", "it must be v1"));
        }
        top.refuse(&UNSUPPORTED)?;
        let on_startup = top.take("onStartup")?;
        let rate = top.map("settings")?.map(rate).transpose()?.flatten();
        let on_objects = top.maps("kubernetes")?.into_iter().map(on_objects);
        let schedules = top.maps("schedule")?.into_iter().map(schedule);
        let bindings: Vec<_> = on_objects.chain(schedules).collect::<Result<_, _>>()?;
        top.finish()?;
        if on_startup.is_none() && bindings.is_empty() {
            return Err(FieldError::new("", "it has neither onStartup nor a binding"));
        }
        let (sources, schedules) =
            bindings.split_at(bindings.partition_point(Binding::has_objects));
        for (list, key) in [(sources, "kubernetes"), (schedules, "schedule")] {
            for (at, binding) in list.iter().enumerate() {
                for name in &binding.snapshots {
                    let count = sources.iter().filter(|other| other.name == *name).count();
                    if count != 1 {
                        let path = format!("{key}[{at}].includeSnapshotsFrom");
                        let problem = format!("{count} bindings are named {name:?}");
                        return Err(FieldError::new(path, problem));
                    }
                }
            }
        }
        Ok(Self { on_startup, bindings, rate })
    }
}

impl Binding {
    /// Reads the keys that all bindings have.
    fn new(fields: &mut Fields, default_name: &str, kind: Kind) -> Result<Self, FieldError> {
        Ok(Self {
            name: fields.text("name")?.unwrap_or_else(|| default_name.into()),
            kind,
            selection: Selection::default(),
            filter: None,
            on_events: Vec::new(),
            on_synchronization: false,
            waits_for_synchronization: true,
            keep_objects: false,
            snapshots: fields.take("includeSnapshotsFrom")?.unwrap_or_default(),
            group: fields.text("group")?,
            queue: fields.text("queue")?.unwrap_or_else(|| MAIN_QUEUE.into()),
            allow_failure: fields.take("allowFailure")?.unwrap_or(false),
        })
    }

    pub(super) fn has_objects(&self) -> bool {
        !matches!(self.kind, Kind::Schedule(_))
    }

    /// Of two bindings of one hook.
    pub(super) fn shares_group_with(&self, other: &Self) -> bool {
        self.group.is_some() && self.group == other.group
    }

    /// Of two bindings of one hook.
    pub(super) fn gets_snapshot_of(&self, other: &Self) -> bool {
        other.has_objects()
            && (self.snapshots.contains(&other.name) || self.shares_group_with(other))
    }
}

fn rate(mut settings: Fields) -> Result<Option<Rate>, FieldError> {
    let interval = settings.duration("executionMinInterval")?.unwrap_or_default();
    if interval > LONGEST_INTERVAL {
        return Err(settings.error("executionMinInterval", "it must be at most a year"));
    }
    let burst = settings.take::<u32>("executionBurst")?.unwrap_or(1).max(1);
    settings.finish()?;
    Ok((!interval.is_zero()).then_some(Rate { interval, burst }))
}

fn schedule(mut fields: Fields) -> Result<Binding, FieldError> {
    let crontab = fields.require::<String>("crontab")?.parse();
    let crontab = crontab.map_err(|problem| fields.error("crontab", problem))?;
    let binding = Binding::new(&mut fields, "schedule", Kind::Schedule(crontab))?;
    fields.finish()?;
    Ok(binding)
}

fn on_objects(mut fields: Fields) -> Result<Binding, FieldError> {
    let name = KindName::read(&mut fields)?;
    let kind = if name.is_pod() { Kind::Pod } else { Kind::Other(name) };
    let filter = fields.text("jqFilter")?.map(|code| Filter::compile(&code)).transpose();
    let old_name = fields.take("watchEvent")?;
    let every_event = || vec![Change::Added, Change::Modified, Change::Deleted];
    // It is for watches that miss events, and shell-operator does nothing with it either.
    fields.duration("resynchronizationPeriod")?;
    let binding = Binding {
        selection: selectors::read(&mut fields, kind == Kind::Pod)?,
        filter: filter.map_err(|problem| fields.error("jqFilter", problem))?,
        on_events: fields.take("executeHookOnEvent")?.or(old_name).unwrap_or_else(every_event),
        on_synchronization: fields.take("executeHookOnSynchronization")?.unwrap_or(true),
        waits_for_synchronization: fields.take("waitForSynchronization")?.unwrap_or(true),
        keep_objects: fields.take("keepFullObjectsInMemory")?.unwrap_or(true),
        ..Binding::new(&mut fields, "kubernetes", kind)?
    };
    fields.finish()?;
    Ok(binding)
}
