//! What the names of cgroups and log files tell about their pods. No I/O.

use std::{borrow::Cow, path::Path};

/// The digits of a container's or sandbox's ID.
const ID_LEN: usize = 64;

/// Whether `text` has the form of a whole ID, and so is safe in a path.
pub(super) fn is_id(text: &str) -> bool {
    text.len() == ID_LEN && all(text, |it| it.is_ascii_hexdigit())
}

/// With no early exit, so that it compiles to vector instructions and not to a branch for each byte.
fn all(text: &str, holds: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(true, |so_far, byte| so_far & holds(byte))
}

/// The outermost pod and container in a cgroup's path. What is below them was named by the
/// container itself, and can pose as any pod.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Cgroup<'a> {
    pub(super) uid: Option<Cow<'a, str>>,
    pub(super) id: Option<&'a str>,
    /// The rest of the path, which holds more pods if the container is a node.
    pub(super) below: &'a str,
}

impl<'a> Cgroup<'a> {
    pub(super) fn parse(path: &'a str) -> Self {
        let path = path.trim_end();
        let (mut rest, mut parent) = (path.strip_suffix(" (deleted)").unwrap_or(path), "");
        while let Some(name) = next_name(&mut rest) {
            // runc's cgroupfs driver takes systemd's `SLICE:PREFIX:ID` for one name.
            let (slice, unit) = match name.find(':') {
                Some(at) => (&name[..at], Some(&name[at..])),
                None => (name, None),
            };
            if let Some(uid) = pod_uid(parent, slice) {
                let id = unit.or_else(|| next_name(&mut rest)).and_then(container_id);
                return Self { uid: Some(uid), id, below: rest };
            }
            // It is no pod's, or its pod has no cgroup, or a cgroup namespace hides that.
            if let Some(id) = container_id(name) {
                return Self { uid: None, id: Some(id), below: rest };
            }
            parent = name;
        }
        Self::default()
    }
}

/// Whether a cgroup's path names a pod, within however many containers.
pub(super) fn names_pod(mut path: &str) -> bool {
    loop {
        let cgroup = Cgroup::parse(path);
        if cgroup.uid.is_some() || cgroup.id.is_none() {
            return cgroup.uid.is_some();
        }
        path = cgroup.below;
    }
}

fn next_name<'a>(path: &mut &'a str) -> Option<&'a str> {
    let rest = path.trim_start_matches('/');
    let (name, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    *path = rest;
    (!name.is_empty()).then_some(name)
}

/// From cgroupfs's `podUID`, or systemd's `kubepods-burstable-podUID.slice`, where `_` is `-`.
fn pod_uid<'a>(parent: &str, name: &'a str) -> Option<Cow<'a, str>> {
    if let Some(slice) = name.strip_suffix(".slice") {
        let mut words = slice.rsplit('-');
        let uid = words.next()?.strip_prefix("pod")?;
        return words.any(|word| word == "kubepods").then(|| uid.replace('_', "-").into());
    }
    let uid = name.strip_prefix("pod").filter(|uid| !uid.is_empty())?;
    let is_pod = match parent {
        "kubepods" | "burstable" | "besteffort" => true,
        // Where a cgroup namespace hides the parent, it has to look like a UUID or a hash.
        ".." | "" => uid.len() >= 32 && all(uid, |it| it.is_ascii_hexdigit() | (it == b'-')),
        _ => false,
    };
    is_pod.then_some(uid.into())
}

/// From `ID`, `crio-ID`, `cri-containerd-ID.scope` and their like.
fn container_id(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(ID_LEN)?)?;
    // CRI-O's monitor is named after its container, but is not in it.
    let is_container = prefix.is_empty() || prefix.ends_with(['-', ':']);
    (is_container && !prefix.ends_with("conmon-") && is_id(id)).then_some(id)
}

/// `NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`, with any suffix that rotation adds.
#[derive(Debug, PartialEq)]
pub(super) struct LogFile<'a> {
    pub(super) uid: &'a str,
    pub(super) container: &'a str,
    pub(super) restart_count: u32,
}

impl<'a> LogFile<'a> {
    pub(super) fn parse(path: &'a Path) -> Option<Self> {
        let mut names = path.iter().rev().map(|name| name.to_str());
        let (file, container, pod) = (names.next()??, names.next()??, names.next()??);
        let mut words = file.split('.');
        let restart_count = words.next()?.parse().ok().filter(|_| words.next() == Some("log"))?;
        Some(Self { uid: pod.splitn(3, '_').nth(2)?, container, restart_count })
    }
}

/// `POD_NAMESPACE_CONTAINER-ID.log`, a link to a [`LogFile`]. The kubelet cuts the end off a name
/// that is too long, so it may have no ID. Its other parts do not tell which pod of a name it is.
#[derive(Debug, PartialEq)]
pub(super) struct LogLink<'a> {
    pub(super) name: &'a str,
    pub(super) id: Option<&'a str>,
}

impl<'a> LogLink<'a> {
    pub(super) fn parse(path: &'a Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let stem = name.strip_suffix(".log").filter(|stem| stem.contains('_'))?;
        Some(Self { name, id: container_id(stem.rsplit('-').next()?) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-2222-3333-444455556666";
    const ID: &str = "4f1c9e0d7b6a5c4d3e2f1a0b9c8d7e6f5a4b3c2d1e0f9a8b7c6d5e4f3a2b1c0d";

    fn fill(path: &str) -> String {
        let other = path.replace("OTHER", &"e".repeat(64)).replace("U_ID", &UID.replace('-', "_"));
        other.replace("UID", UID).replace("ID", ID)
    }

    #[track_caller]
    fn check(paths: &[&str], uid: Option<&str>, id: Option<&str>) {
        for path in paths.iter().map(|path| fill(path)) {
            let cgroup = Cgroup::parse(&path);
            assert_eq!((cgroup.uid.as_deref(), cgroup.id), (uid, id), "{path}");
        }
    }

    #[test]
    fn each_driver_and_runtime_names_the_pod_and_the_container() {
        let paths = [
            "/kubepods/podUID/ID",
            "/kubepods/burstable/podUID/crio-ID",
            "kubepods//besteffort/podUID/ID/",
            "4:cpu,cpuacct:/kubepods/podUID/ID\n",
            "0::/kubepods/podUID/ID (deleted)\n",
            "/host/sys/fs/cgroup/memory/my-root/kubepods/podUID/ID",
            "/kubepods.slice/kubepods-podU_ID.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/docker-ID.scope",
            "/kubepods.slice/kubepods-podU_ID.slice/crio-ID.scope/container",
            "/system.slice/containerd.service/kubepods-burstable-podU_ID.slice:cri-containerd:ID",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope",
            "/../../podUID/ID",
            "/../../../burstable/podUID/ID",
            "/../../kubepods-besteffort-podU_ID.slice/crio-ID.scope",
            "/kubepods/podUID/ID/init.scope",
            "/kubepods/podUID/ID/kubepods/podOTHER/OTHER",
        ];
        check(&paths, Some(UID), Some(ID));
        check(&["/kubepods/podmy-own/ID"], Some("my-own"), Some(ID));
    }

    #[test]
    fn some_cgroups_name_only_one_of_them_or_neither() {
        let pods = [
            "/kubepods/podUID",
            "/kubepods/podUID/IDf",
            "/kubepods/podUID/kata_overhead/ID",
            "/kubepods.slice/kubepods-podU_ID.slice/crio-conmon-ID.scope",
        ];
        check(&pods, Some(UID), None);
        let containers = [
            "/k8s.io/ID",
            "/k8s.io/ID/OTHER",
            "/k8s.io/ID/kubepods/podUID/OTHER",
            "/system.slice/docker-ID.scope/kubepods-podU_ID.slice",
            "/../cri-containerd-ID.scope",
            "/../ID/kubepods/podUID/OTHER",
        ];
        check(&containers, None, Some(ID));
        let neither = [
            "",
            "/",
            "/kubepods/burstable",
            "/kubepods.slice/kubepods-besteffort.slice",
            "/system.slice/podman.service",
            "/podruntime",
            "/user.slice/user-podU_ID.slice",
            "/machine/podUID",
            &"é".repeat(65),
        ];
        check(&neither, None, None);
    }

    #[test]
    fn a_log_is_known_by_its_last_three_names_however_it_was_rotated() {
        for file in ["12.log", "12.log.20270102-150405", "12.log.20270102-150405.gz"] {
            let path = fill(&format!("/host/var/log/pods/shop_web-0_UID/app/{file}"));
            let expected = LogFile { uid: UID, container: "app", restart_count: 12 };
            assert_eq!(LogFile::parse(path.as_ref()), Some(expected));
        }
        for path in ["app/0.log", "web_UID/app/0.log", "a_b_UID/app/x.log", "a_b_UID/app/0.logs"] {
            assert_eq!(LogFile::parse(path.as_ref()), None, "{path}");
        }
    }

    #[test]
    fn a_link_has_an_id_only_if_it_is_whole() {
        let id = |path: &str| LogLink::parse(path.as_ref()).map(|it| it.id.map(String::from));
        assert_eq!(
            id(&fill("/var/log/containers/web-0_shop_my-app-ID.log")),
            Some(Some(ID.into()))
        );
        assert_eq!(id(&format!("web-0_shop_app-{}.log", &ID[..20])), Some(None));
        assert_eq!(id("/var/log/dpkg.log"), None);
    }
}
