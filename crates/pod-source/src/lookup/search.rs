//! The steps of a lookup: first memory, and then only as many of the node's files as it takes.

use std::{path::Path, sync::Arc, time::Duration};

use podwright_core::{names::is_file_name, status::bare_id};

use super::{
    Found, Host, Lookup, LookupError,
    containers::Placed,
    paths::{Cgroup, LogFile, LogLink, is_id, names_pod},
};
use crate::{
    Removal, Source, Unavailable,
    cache::{PodCache, State},
    index::{Container, Holder, Index, Key},
};

/// Linux's limit on a path.
const MAX_KEY: usize = 4096;
/// Docker's short form. Two IDs that begin with the same 48 random bits are not to be expected, so
/// a match in memory needs no search of the node for another.
const SAFE_PREFIX: usize = 12;

type Outcome = Result<Step, LookupError>;

pub(crate) enum Step {
    Found(Found),
    /// The source has no such pod, but may yet hear of it.
    Unknown,
    /// It cannot be a pod's.
    Foreign,
    /// What is left to do blocks.
    Read(Box<dyn FnOnce(Search<'_>) -> Outcome + Send>),
}

impl Step {
    pub(crate) fn found(self) -> Option<Found> {
        if let Self::Found(found) = self { Some(found) } else { None }
    }
}

fn read(then: impl FnOnce(Search<'_>) -> Outcome + Send + 'static) -> Outcome {
    Ok(Step::Read(Box::new(then)))
}

#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub(crate) cache: &'a PodCache,
    pub(crate) host: &'a Host,
}

impl Search<'_> {
    /// Does not block.
    pub(crate) fn begin(self, what: Lookup<'_>) -> Outcome {
        let pod = |key| Ok(self.find(key, |_| false)?.map_or(Step::Unknown, Step::Found));
        match what {
            Lookup::Pid(pid) => by_process(pid, None),
            Lookup::Process { pid, seen } => by_process(pid, Some(seen)),
            Lookup::Cgroup(path) => match checked(path)?.find('/').map(|at| &path[at..]) {
                Some(shown) if shown.starts_with("/..") => {
                    let shown = shown.trim_end().to_owned();
                    read(move |it| it.by_cgroup(&it.host.absolute(&shown)))
                }
                _ => self.by_cgroup(path),
            },
            Lookup::CgroupId(id) => self.by_cgroup_id("", id),
            Lookup::CgroupV1Id { controller, id } if is_file_name(controller) => {
                self.by_cgroup_id(controller, id)
            }
            Lookup::CgroupV1Id { .. } => Err(LookupError::Invalid("that is no controller's name")),
            Lookup::Container(id) => self.by_prefix(checked(bare_id(id))?),
            Lookup::Log(path) => checked(path).and_then(|path| self.by_log(path)),
            Lookup::Ip(ip) => pod(Key::Ip(ip.to_canonical())),
            Lookup::Uid(uid) => pod(Key::Uid(checked(uid)?)),
            Lookup::Name { namespace, name } => pod(Key::Name(namespace, checked(name)?)),
        }
    }

    /// Blocks.
    pub(crate) fn finish(self, mut step: Step) -> Outcome {
        while let Step::Read(then) = step {
            step = then(self)?;
        }
        Ok(step)
    }

    /// Fails unless `state` is sure that the pod with `key` is absent, removed or present, as `found` says.
    pub(crate) fn vouch(
        self,
        state: &State,
        key: Key<&str>,
        found: Option<Option<Removal>>,
    ) -> Result<(), Unavailable> {
        match found {
            Some(None) => Ok(()),
            _ if state.unreadable().any(|pod| key.names(pod)) => Err(Unavailable::Unreadable),
            Some(_) => Ok(()),
            None => self.cache.availability(state),
        }
    }

    fn by_cgroup_id(self, controller: &str, id: u64) -> Outcome {
        fn by_path(search: Search<'_>, path: Option<Arc<str>>) -> Outcome {
            path.map_or(Ok(Step::Foreign), |path| search.by_cgroup(&path))
        }
        if let Some(path) = self.host.remembered(controller, id) {
            return by_path(self, path);
        }
        let controller = controller.to_owned();
        read(move |it| by_path(it, it.host.path_of(&controller, id)?))
    }

    fn by_cgroup(self, path: &str) -> Outcome {
        let Cgroup { uid, id, below } = Cgroup::parse(path);
        let Some(uid) = uid else {
            return match id {
                Some(id) if names_pod(below) => by_nested(id, below),
                Some(id) => self.by_prefix(id),
                None => Ok(Step::Foreign),
            };
        };
        match (self.find(Key::Uid(&uid), |it| it.id.as_deref() == id)?, id) {
            (Some(Found { container: None, .. }), Some(id)) => {
                let (uid, id) = (uid.into_owned(), id.to_owned());
                read(move |it| {
                    let told = it.host.paths.container(&id).filter(|(pod, _)| *pod == uid);
                    it.learn(told.unwrap_or_else(|| (uid, Container::with_id(&id))))
                })
            }
            (Some(found), _) => Ok(Step::Found(found)),
            (None, Some(id)) if names_pod(below) => by_nested(id, below),
            (None, _) => Ok(Step::Unknown),
        }
    }

    fn by_prefix(self, prefix: &str) -> Outcome {
        if let Some(found) = self.find_id(prefix)? {
            return Ok(Step::Found(found));
        }
        let known = only(self.cache.state().index().ids(prefix))?.map(String::from);
        if let Some(id) = known.as_ref().filter(|_| prefix.len() >= SAFE_PREFIX) {
            return self.by_id(id);
        }
        let prefix = prefix.to_owned();
        read(move |it| match is_id(&prefix) {
            true => it.by_id(&prefix),
            false => match only(known.into_iter().chain(it.host.paths.ids(&prefix)))? {
                Some(id) => it.by_id(&id),
                None => Ok(Step::Unknown),
            },
        })
    }

    fn by_id(self, id: &str) -> Outcome {
        if let Some(found) = self.find_id(id)? {
            return Ok(Step::Found(found));
        }
        let id = id.to_owned();
        read(move |it| {
            it.host.paths.container(&id).map_or(Ok(Step::Unknown), |told| it.learn(told))
        })
    }

    fn by_log(self, path: &Path) -> Outcome {
        let Some(log) = LogFile::parse(path) else {
            return LogLink::parse(path).map_or(Ok(Step::Foreign), |link| self.by_link(&link));
        };
        let LogFile { uid, container, restart_count } = log;
        match self.find(Key::Uid(uid), |it| it.wrote(container, restart_count))? {
            Some(Found { container: None, .. }) => {
                let (uid, container) = (uid.to_owned(), container.to_owned());
                read(move |it| {
                    let log = LogFile { uid: &uid, container: &container, restart_count };
                    let writer = it.host.paths.writer(&log).unwrap_or_else(|| log.writer());
                    it.learn((uid, writer))
                })
            }
            found => Ok(found.map_or(Step::Unknown, Step::Found)),
        }
    }

    fn by_link(self, link: &LogLink<'_>) -> Outcome {
        if let Some(found) = link.id.map(|id| self.find_id(id)).transpose()?.flatten() {
            return Ok(Step::Found(found));
        }
        let (name, id) = (link.name.to_owned(), link.id.map(String::from));
        read(move |it| match (it.host.paths.follow(&name), id) {
            (Some(told), _) => it.learn(told),
            (None, Some(id)) => it.by_id(&id),
            (None, None) => Ok(Step::Foreign),
        })
    }

    fn learn(self, (uid, container): Placed) -> Outcome {
        let Some(found) = self.find(Key::Uid(&uid), |_| false)? else { return Ok(Step::Unknown) };
        let container = self.cache.state().index().learn(&uid, container);
        Ok(Step::Found(Found { container, ..found }))
    }

    fn find_id(self, id: &str) -> Result<Option<Found>, LookupError> {
        self.find(Key::Id(id), |it| it.has_id(id))
    }

    /// The pod that has `key`, with the latest of its containers that is `wanted`.
    fn find(
        self,
        key: Key<&str>,
        wanted: impl Fn(&Container) -> bool,
    ) -> Result<Option<Found>, LookupError> {
        let mut state = self.cache.state();
        state.index().expire();
        let found = find(state.index(), key, &wanted)?;
        self.vouch(&state, key, found.as_ref().map(Found::removal))?;
        Ok(found)
    }
}

fn find(
    index: &Index,
    key: Key<&str>,
    wanted: &dyn Fn(&Container) -> bool,
) -> Result<Option<Found>, LookupError> {
    let Some(best) = index.get(key) else { return Ok(None) };
    let in_pod = |pod: &Holder| pod.containers.iter().rfind(|it| wanted(it)).cloned();
    let mut container = in_pod(best);
    for other in index.all(key).filter(|other| !std::ptr::eq(*other, best)) {
        // A static pod's statuses are in its mirror, and some may be in an earlier mirror.
        if other.is_namesake(best) {
            container = container.or_else(|| in_pod(other));
        } else if other.claim(key) == best.claim(key) {
            return Err(LookupError::Ambiguous);
        }
    }
    let is_mirrored = |pod: &&Holder| pod.pod.source != Source::Api && pod.is_namesake(best);
    let mirrored = best.view.mirror_of().and_then(|uid| index.get(Key::Uid(uid)));
    let Holder { pod, view, .. } = mirrored.filter(is_mirrored).unwrap_or(best);
    Ok(Some(Found { pod: view.clone(), removal: pod.removal, container }))
}

fn by_process(pid: u32, seen: Option<Duration>) -> Outcome {
    read(move |it| it.host.cgroup_of(pid, seen)?.map_or(Ok(Step::Foreign), |at| it.by_cgroup(&at)))
}

/// The pods `below` a container are ours only if we are in it too: it is our node.
fn by_nested(id: &str, below: &str) -> Outcome {
    let (id, below) = (id.to_owned(), below.to_owned());
    read(move |it| match it.host.own_cgroup() {
        Some((_, own)) if it.host.absolute(&own).contains(id.as_str()) => it.by_cgroup(&below),
        _ => it.by_id(&id),
    })
}

/// The one ID, however often it comes.
fn only<T: PartialEq>(mut ids: impl Iterator<Item = T>) -> Result<Option<T>, LookupError> {
    match ids.next() {
        Some(first) if ids.any(|id| id != first) => Err(LookupError::Ambiguous),
        first => Ok(first),
    }
}

fn checked<K: AsRef<Path> + ?Sized>(key: &K) -> Result<&K, LookupError> {
    match key.as_ref().as_os_str().len() {
        0 => Err(LookupError::Invalid("the key to look up is empty")),
        1..=MAX_KEY => Ok(key),
        _ => Err(LookupError::Invalid("the key to look up is longer than 4096 bytes")),
    }
}
