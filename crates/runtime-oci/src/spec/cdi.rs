//! What the Container Device Interface's files say that a container needs for its devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use podwright_runtime::Allocation;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::devices::DeviceNode;
use crate::user_file;

const ANNOTATION_PREFIX: &str = "cdi.k8s.io/";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    container_edits: Option<Edits>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    /// YAML may have it as a number.
    name: Value,
    #[serde(default)]
    container_edits: Option<Edits>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Edits {
    pub(super) env: Vec<String>,
    pub(super) device_nodes: Vec<DeviceNode>,
    pub(super) mounts: Vec<Mount>,
    pub(super) additional_gids: Vec<u32>,
    hooks: Vec<Map<String, Value>>,
    /// Such as `intelRdt` and `netDevices`.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mount {
    pub(super) host_path: String,
    pub(super) container_path: String,
    pub(super) r#type: Option<String>,
    #[serde(default)]
    pub(super) options: Vec<String>,
}

impl Edits {
    fn add(&mut self, more: Option<&Self>) -> io::Result<()> {
        let more = more.cloned().unwrap_or_default();
        if let Some((key, _)) = more.others.iter().find(|(_, value)| !value.is_null()) {
            return Err(io::Error::other(format!("this runtime does not support CDI's {key}")));
        }
        self.env.extend(more.env);
        self.device_nodes.extend(more.device_nodes);
        self.mounts
            .retain(|old| more.mounts.iter().all(|it| it.container_path != old.container_path));
        self.mounts.extend(more.mounts);
        self.additional_gids.extend(more.additional_gids);
        self.hooks.extend(more.hooks);
        Ok(())
    }

    /// As the OCI has them.
    pub(super) fn hooks_by_name(&self) -> BTreeMap<String, Vec<Map<String, Value>>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for mut hook in self.hooks.iter().cloned() {
            let name = hook.remove("hookName").unwrap_or_default();
            all.entry(name.as_str().unwrap_or_default().into()).or_default().push(hook);
        }
        all
    }
}

/// The files are read for each container that has such a device, since drivers write them then.
pub(super) fn edits(folders: &[PathBuf], allocation: &Allocation) -> io::Result<Edits> {
    let annotated = allocation.annotations.iter().filter(|it| it.0.starts_with(ANNOTATION_PREFIX));
    let annotated = annotated.flat_map(|(_, names)| names.split(','));
    let names = Vec::from_iter(allocation.cdi_devices.iter().map(String::as_str).chain(annotated));
    let mut edits = Edits::default();
    if names.is_empty() {
        return Ok(edits);
    }
    // A broken file of another driver stops only those who need it.
    let (mut specs, mut broken) = (Vec::<Spec>::new(), String::new());
    for folder in folders.iter().rev() {
        for path in user_file::list(folder, &["json", "yaml"])? {
            match user_file::read(&path) {
                Ok(spec) => specs.push(spec),
                Err(error) => broken += &format!("; {error}"),
            }
        }
    }
    let (mut seen_specs, mut seen_names) = (BTreeSet::new(), BTreeSet::new());
    for name in names.into_iter().filter(|name| seen_names.insert(*name)) {
        let (kind, short) = name.split_once('=').unwrap_or_default();
        let is_it =
            |it: &&Device| it.name.as_str().map_or(it.name.to_string(), Into::into) == short;
        let mut of_kind = specs.iter().enumerate().filter(|(_, spec)| spec.kind == kind);
        match of_kind.find_map(|(at, spec)| Some((at, spec.devices.iter().find(is_it)?))) {
            Some((at, device)) => {
                edits.add(specs[at].container_edits.as_ref().filter(|_| seen_specs.insert(at)))?;
                edits.add(device.container_edits.as_ref())?;
            }
            None if allocation.optional_cdi_devices.iter().any(|it| it == name) => {}
            None => {
                let why = format!("no file in {folders:?} describes the CDI device {name}{broken}");
                return Err(io::Error::other(why));
            }
        }
    }
    Ok(edits)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_files_own_edits_come_once_and_a_later_folder_wins() {
        let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let spec = |word: &str| {
            format!(
                "kind: a.io/gpu\ncontainerEdits: {{env: [ALL={word}]}}\ndevices:\n\
                 - {{name: 0, containerEdits: {{env: [A=0], hooks: [{{hookName: poststop, path: /p}}]}}}}\n\
                 - {{name: b, containerEdits: {{env: [B=1]}}}}\n\
                 - {{name: c, containerEdits: {{intelRdt: {{}}}}}}\n"
            )
        };
        fs::write(old.path().join("a.yaml"), spec("old")).unwrap();
        fs::write(new.path().join("a.yaml"), spec("new")).unwrap();
        fs::write(new.path().join("broken.json"), "{").unwrap();
        let of = |names: &[&str]| {
            let cdi_devices = names.iter().map(|it| format!("a.io/gpu={it}")).collect();
            let allocation = Allocation { cdi_devices, ..Allocation::default() };
            edits(&[old.path().into(), new.path().into()], &allocation)
        };
        let both = of(&["0", "b", "0"]).unwrap();
        assert_eq!(both.env, ["ALL=new", "A=0", "B=1"]);
        assert_eq!(
            serde_json::json!(both.hooks_by_name()).to_string(),
            r#"{"poststop":[{"path":"/p"}]}"#
        );
        for (name, cause) in [("absent", "broken.json"), ("c", "intelRdt")] {
            assert!(of(&[name]).err().unwrap().to_string().contains(cause));
        }
    }
}
