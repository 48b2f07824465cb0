//! What the node's files tell of a container that is in no status yet. It all blocks.
//!
//! The runtime's bundle is there from before the container's first process until it exits. The
//! kubelet's link to its log is there from just after its start until it is removed. Both are
//! optional, so a file that cannot be read tells nothing, and is no error.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    HostPaths,
    paths::{Cgroup, LogFile, LogLink, is_id},
};
use crate::index::Container;

/// A bundle's configuration holds the container's environment.
const MAX_BUNDLE: u64 = 8 << 20;

/// Where a runtime's bundle has its configuration, and the annotations in it.
struct Layout {
    file: &'static str,
    kind: &'static str,
    name: &'static str,
    uid: &'static str,
}

/// CRI-O copies in the pod's own annotations, so one runtime's are never read in the other's file.
const LAYOUTS: [Layout; 2] = [
    Layout {
        file: "config.json",
        kind: "io.kubernetes.cri.container-type",
        name: "io.kubernetes.cri.container-name",
        uid: "io.kubernetes.cri.sandbox-uid",
    },
    Layout {
        file: "userdata/config.json",
        kind: "io.kubernetes.cri-o.ContainerType",
        name: "io.kubernetes.container.name",
        uid: "io.kubernetes.pod.uid",
    },
];

/// A container, and the UID that its pod has on disk.
pub(super) type Placed = (String, Container);

impl HostPaths {
    /// The container or sandbox with this whole ID.
    pub(super) fn container(&self, id: &str) -> Option<Placed> {
        let in_bundle = |folder: &PathBuf| LAYOUTS.iter().find_map(|it| it.read(folder, id));
        let in_link = || {
            let links = names(&self.container_logs);
            links.filter(|name| link_id(name) == Some(id)).find_map(|name| self.follow(&name))
        };
        is_id(id).then(|| self.bundles.iter().find_map(in_bundle).or_else(in_link))?
    }

    /// The container that wrote `log`, if it has its link by now.
    pub(super) fn writer(&self, log: &LogFile<'_>) -> Option<Container> {
        let infix = format!("_{}-", log.container);
        let links = names(&self.container_logs).filter(|name| name.contains(&infix));
        links.filter_map(|name| self.follow(&name)).find_map(|(uid, container)| {
            (uid == log.uid && container.wrote(log.container, log.restart_count))
                .then_some(container)
        })
    }

    /// The container of the link with this file name.
    pub(super) fn follow(&self, link: &str) -> Option<Placed> {
        let target = fs::read_link(self.container_logs.join(link)).ok()?;
        let log = LogFile::parse(&target)?;
        Some((log.uid.into(), Container { id: link_id(link).map(Box::from), ..log.writer() }))
    }

    /// The IDs that begin with `prefix`, some of them twice.
    pub(super) fn ids(&self, prefix: &str) -> impl Iterator<Item = String> {
        let linked = names(&self.container_logs).filter_map(|name| Some(link_id(&name)?.into()));
        let bundled = self.bundles.iter().flat_map(|folder| names(folder));
        bundled.chain(linked).filter(move |id| is_id(id) && id.starts_with(prefix))
    }
}

impl LogFile<'_> {
    /// As much as its path tells.
    pub(super) fn writer(&self) -> Container {
        let (name, restart_count) = (Some(self.container.into()), Some(self.restart_count));
        Container { name, restart_count, ..Container::default() }
    }
}

impl Layout {
    fn read(&self, bundles: &Path, id: &str) -> Option<Placed> {
        let file = File::open(bundles.join(id).join(self.file)).ok()?;
        let config: Value = serde_json::from_reader(BufReader::new(file.take(MAX_BUNDLE))).ok()?;
        let annotation = |key: &str| config["annotations"][key].as_str();
        // No annotation of a pod's can change its cgroup.
        let cgroup = config["linux"]["cgroupsPath"].as_str().map(Cgroup::parse);
        let uid = cgroup.and_then(|it| it.uid).or_else(|| Some(annotation(self.uid)?.into()))?;
        let is_sandbox = annotation(self.kind)? == "sandbox";
        let name = if is_sandbox { None } else { Some(annotation(self.name)?.into()) };
        Some((uid.into(), Container { name, is_sandbox, ..Container::with_id(id) }))
    }
}

fn link_id(name: &str) -> Option<&str> {
    LogLink::parse(name.as_ref())?.id
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
