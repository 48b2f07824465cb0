//! A container's `config.json`, by the OCI runtime specification. It all blocks.

mod apparmor;
mod capabilities;
mod cdi;
mod devices;
mod mounts;
mod process;
mod resources;
mod seccomp;
mod user;

use std::{collections::HashMap, io};

use podwright_core::pod::PodExt;
use podwright_host::cgroup::Hierarchy;
use podwright_images::ImageConfig;
use podwright_runtime::{ContainerSpec, IdRange, SandboxSpec, Variables};
use podwright_supervisor::{Entry, Options, Record, State, Store, User};
use runtime_linux::{CgroupDriver, PidNamespace, PodResources, Security};
use serde_json::{Value, json};

pub(crate) use self::{process::TERM, resources::to_json as resources};
use crate::{
    node::Node,
    rootfs::{Overlays, Rootfs},
    sandbox::namespaces::{self, Kind},
    tool::Installed,
};

pub(crate) const FILE: &str = "config.json";
pub(crate) const ROOTFS: &str = "rootfs";
/// The annotation that tells the pod's variables from the image's: their names, joined by `=`.
const VARIABLES: &str = "podwright.io/variables";

/// All that a container's spec follows from.
pub(crate) struct Inputs<'a> {
    pub(crate) node: &'a Node,
    pub(crate) installed: &'a Installed,
    pub(crate) store: &'a Store,
    pub(crate) sandbox_entry: &'a Entry,
    pub(crate) entry: &'a Entry,
    pub(crate) sandbox: &'a SandboxSpec,
    pub(crate) spec: &'a ContainerSpec,
    pub(crate) image: &'a ImageConfig,
    pub(crate) overlays: &'a Overlays<'a>,
    pub(crate) rootfs: &'a Rootfs,
}

/// The spec, and what of it goes on record.
pub(crate) struct Built {
    pub(crate) spec: Value,
    pub(crate) options: Options,
    pub(crate) user: User,
    pub(crate) cgroup: Option<String>,
    pub(crate) recursive_read_only_mounts: Vec<String>,
}

impl Inputs<'_> {
    pub(crate) fn build(&self) -> io::Result<Built> {
        let (config, pod) = (&self.node.config, &self.sandbox.pod);
        let security = Security::of(&config.linux, pod, self.spec).map_err(io::Error::other)?;
        let edits = cdi::edits(&config.cdi_dirs, &self.spec.allocation)?;
        let resources =
            PodResources::new(&config.linux, &self.node.kernel, pod, self.sandbox.source)
                .of_new_container(self.sandbox, self.spec);
        let granted = capabilities::of(&self.spec.security);
        let mut user = self.user()?;
        user.groups.extend(edits.additional_gids.iter().filter(|gid| **gid != 0));
        let mut process = self.process(&user, &edits.env, granted, resources.oom_score_adj)?;
        set(&mut process, "apparmorProfile", apparmor::profile(&security, self.is_privileged())?);
        let mounts = self.mounts(&edits.mounts)?;
        let (devices, device_rules) = self.devices(&edits.device_nodes, &user)?;

        let mut linux = json!({"namespaces": self.namespaces()?, "devices": devices});
        set(&mut linux, "rootfsPropagation", mounts.root_propagation);
        set(&mut linux, "uidMappings", self.id_mappings());
        set(&mut linux, "gidMappings", self.id_mappings());
        if !self.is_privileged() {
            set(&mut linux, "seccomp", seccomp::profile(&security.seccomp, granted)?);
            linux["maskedPaths"] = security.masked_paths.into();
            linux["readonlyPaths"] = security.read_only_paths.into();
        }
        let cgroup = self.cgroup();
        if let Some((_, name)) = &cgroup {
            linux["cgroupsPath"] = name.as_str().into();
            linux["resources"] = resources::to_json(&resources);
            linux["resources"]["devices"] = device_rules.into();
        }
        // The pod's own annotations stay out, since some would steer the OCI runtime.
        let mut annotations = json!(self.spec.allocation.annotations);
        for (key, value) in [
            ("sandbox-id", &*self.spec.sandbox_id),
            ("sandbox-namespace", pod.namespace()),
            ("sandbox-name", pod.name()),
            ("sandbox-uid", pod.uid()),
            ("container-name", &self.spec.container.name),
        ] {
            annotations[format!("io.kubernetes.cri.{key}")] = value.into();
        }
        let names = Vec::from_iter(self.spec.env.iter().map(|(name, _)| name.as_str()));
        annotations[VARIABLES] = names.join("=").into();
        let spec = json!({
            "ociVersion": "1.1.0",
            "root": {"path": ROOTFS, "readonly": self.has_read_only_root()},
            "process": process,
            "mounts": mounts.list,
            "hooks": edits.hooks_by_name(),
            "annotations": annotations,
            "linux": linux,
        });
        Ok(Built {
            spec,
            options: self.options()?,
            user,
            cgroup: cgroup.map(|(path, _)| path),
            recursive_read_only_mounts: mounts.recursive_read_only,
        })
    }

    fn is_privileged(&self) -> bool {
        self.spec.security.privileged == Some(true)
    }

    fn has_read_only_root(&self) -> bool {
        self.spec.security.read_only_root_filesystem == Some(true)
    }

    /// The same for users and for groups.
    fn id_mappings(&self) -> Option<Value> {
        let IdRange { host_id, length } = self.sandbox.user_namespace?;
        Some(json!([{"containerID": 0, "hostID": host_id, "size": length}]))
    }

    /// Its path in the hierarchy, and the OCI runtime's name for it.
    fn cgroup(&self) -> Option<(String, String)> {
        let (linux, id) = (&self.node.config.linux, &self.entry.id);
        let pod = linux.pod_cgroup(linux.cgroup_driver, self.sandbox.qos_class, &self.entry.uid);
        let slice = pod.rsplit('/').next().filter(|_| !self.node.config.is_rootless())?;
        Some(match linux.cgroup_driver {
            CgroupDriver::Cgroupfs => (format!("{pod}/{id}"), format!("{pod}/{id}")),
            CgroupDriver::Systemd => {
                (format!("{pod}/podwright-{id}.scope"), format!("{slice}:podwright:{id}"))
            }
        })
    }

    fn namespaces(&self) -> io::Result<Vec<Value>> {
        let joined =
            |kind: Kind| json!({"type": kind, "path": self.node.pin(&self.spec.sandbox_id, kind)});
        let mut all = Vec::from_iter(self.node.namespaces_of(self.sandbox).into_iter().map(joined));
        all.push(json!({"type": "mount"}));
        if Hierarchy::mounted().is_v2() && !self.is_privileged() {
            all.push(json!({"type": "cgroup"}));
        }
        match PidNamespace::of(self.sandbox.pod.spec(), self.spec.target.as_deref()) {
            PidNamespace::Node | PidNamespace::Pod => {}
            PidNamespace::Container => all.push(json!({"type": "pid"})),
            PidNamespace::Target(id) => {
                let target = self.store.entry(id).filter(|target| target.uid == self.entry.uid);
                let state = target.map(|it| State::read(&it.folder)).transpose()?.flatten();
                let first = state.and_then(|state| state.process).filter(|it| it.open().is_some());
                let first = first.ok_or_else(|| io::Error::other("its target is not running"))?;
                let path = self.overlays.bundle.join(Kind::Pid.file_name());
                namespaces::pin(first, Kind::Pid, &path)?;
                all.push(json!({"type": "pid", "path": path}));
            }
        }
        Ok(all)
    }
}

/// The variables that the pod gave the container with this spec.
pub(crate) fn variables(spec: &Value) -> Variables {
    let all = spec["process"]["env"].as_array().into_iter().flatten();
    let all = HashMap::<_, _>::from_iter(all.filter_map(|it| it.as_str()?.split_once('=')));
    let names = spec["annotations"][VARIABLES].as_str().unwrap_or_default().split('=');
    names.filter_map(|name| Some((name.into(), (*all.get(name)?).into()))).collect()
}

/// An OCI runtime may take `null` for an error, so what is `None` is left out.
fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    value.into_iter().for_each(|value| object[key] = value.into());
}
