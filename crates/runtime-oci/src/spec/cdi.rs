//! What the Container Device Interface's files say that a container needs for its devices.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use podwright_core::{
    file::{about, at},
    json::or_default,
};
use podwright_runtime::Allocation;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::devices::DeviceNode;
use crate::user_file;

const ANNOTATION_PREFIX: &str = "cdi.k8s.io/";

/// Enough of a file to find a device. The rest is a [`Part`], and is read for those who need it.
#[derive(Deserialize)]
struct Spec {
    kind: String,
    devices: Vec<Device>,
    #[serde(flatten)]
    shared: Value,
}

#[derive(Deserialize)]
struct Device {
    /// YAML may have it as a number.
    name: Value,
    #[serde(flatten)]
    own: Value,
}

/// Unknown keys are refused from here down, or a misspelt one could make a mount writable.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Part {
    #[serde(rename = "cdiVersion")]
    _version: Option<IgnoredAny>,
    // Each alias is how the specification's text spells the key.
    #[serde(rename = "annotations", alias = "Annotations")]
    _annotations: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "or_default")]
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Edits {
    #[serde(deserialize_with = "or_default")]
    pub(super) env: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub(super) device_nodes: Vec<DeviceNode>,
    #[serde(deserialize_with = "or_default")]
    pub(super) mounts: Vec<Mount>,
    #[serde(deserialize_with = "or_default", alias = "additionalGIDs")]
    pub(super) additional_gids: Vec<u32>,
    #[serde(deserialize_with = "or_default")]
    hooks: Vec<Hook>,
    /// Such as `intelRdt` and `netDevices`.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Mount {
    pub(super) host_path: String,
    pub(super) container_path: String,
    pub(super) r#type: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) options: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Hook {
    #[serde(rename = "hookName", skip_serializing)]
    name: HookName,
    path: String,
    // An empty list would mean none, where an absent one means the default.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    env: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum HookName {
    Prestart,
    CreateRuntime,
    CreateContainer,
    StartContainer,
    Poststart,
    Poststop,
}

impl Edits {
    fn add(&mut self, part: &Value) -> io::Result<()> {
        let more = Part::deserialize(part)?.container_edits;
        if let Some((key, _)) = more.others.iter().find(|(_, value)| !value.is_null()) {
            return Err(io::Error::other(format!("this runtime does not support CDI's {key}")));
        }
        // The text is left out, since it may be a value that has lost its name.
        if more.env.iter().any(|it| it.find('=').is_none_or(|at| at == 0)) {
            return Err(io::Error::other("an entry of its env is not NAME=VALUE"));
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
    pub(super) fn hooks_by_name(&self) -> BTreeMap<HookName, Vec<&Hook>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for hook in &self.hooks {
            all.entry(hook.name).or_default().push(hook);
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
    // A broken file stops only a container whose device is in no other file.
    let (mut specs, mut broken) = (Vec::<(_, Spec)>::new(), String::new());
    for folder in folders.iter().rev() {
        for path in user_file::list(folder, &["json", "yaml"])? {
            match user_file::read(&path) {
                Ok(spec) => specs.push((path, spec)),
                Err(error) => broken += &format!("; {error}"),
            }
        }
    }
    let (mut seen_specs, mut seen_names) = (BTreeSet::new(), BTreeSet::new());
    for name in names.into_iter().filter(|name| seen_names.insert(*name)) {
        let (kind, short) = name.split_once('=').unwrap_or_default();
        let is_it =
            |it: &&Device| it.name.as_str().map_or(it.name.to_string(), Into::into) == short;
        let mut of_kind = specs.iter().filter(|(_, spec)| spec.kind == kind);
        match of_kind.find_map(|it| Some((it, it.1.devices.iter().find(is_it)?))) {
            Some(((path, spec), device)) => {
                let shared = seen_specs.insert(path).then_some(&spec.shared);
                for part in shared.into_iter().chain([&device.own]) {
                    let added = edits.add(part).map_err(at(path));
                    added.map_err(about(format!("the CDI device {name}")))?;
                }
            }
            // A file that cannot be read may be the one that has it.
            None if broken.is_empty()
                && allocation.optional_cdi_devices.iter().any(|it| it == name) => {}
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

    fn of_device(fields: &str) -> io::Result<Edits> {
        let folder = tempfile::tempdir().unwrap();
        let head = "cdiVersion: 0.7.0, annotations: {a: b}, kind: a.io/gpu";
        let spec = format!("{{{head}, devices: [{{name: a, Annotations: {{}}, {fields}}}]}}");
        fs::write(folder.path().join("a.yaml"), spec).unwrap();
        let cdi_devices = vec!["a.io/gpu=a".into()];
        edits(&[folder.path().into()], &Allocation { cdi_devices, ..Allocation::default() })
    }

    #[test]
    fn a_slip_in_a_file_is_named_and_not_passed_over() {
        for (slip, cause) in [
            ("hooks: [{path: /p}]", "hookName"),
            ("hooks: [{hookName: preStart, path: /p}]", "preStart"),
            ("hooks: [{hookName: prestart, path: /p, argv: [p]}]", "argv"),
            ("mounts: [{hostPath: /a, containerPath: /a, opts: [ro]}]", "opts"),
            ("deviceNodes: [{path: /dev/a, access: r}]", "access"),
            ("env: [A]", "NAME=VALUE"),
            ("env: [=1]", "NAME=VALUE"),
        ] {
            let error = of_device(&format!("containerEdits: {{{slip}}}")).err().expect(slip);
            assert!(error.to_string().contains(cause), "{error}");
        }
        assert!(of_device("edits: {env: [A=1]}").err().unwrap().to_string().contains("`edits`"));
    }

    #[test]
    fn an_optional_device_is_left_out_only_if_it_is_surely_not_described() {
        let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let names = vec!["a.io/gpu=a".to_owned()];
        let allocation = Allocation {
            cdi_devices: names.clone(),
            optional_cdi_devices: names,
            ..Allocation::default()
        };
        let read = || edits(&[old.path().into(), new.path().into()], &allocation);
        let write = |folder: &tempfile::TempDir, devices: &str| {
            let spec = format!("{{kind: a.io/gpu, devices: [{devices}]}}");
            fs::write(folder.path().join("a.yaml"), spec).unwrap();
        };
        write(&new, "{name: b, slip: 1}");
        assert!(read().unwrap().env.is_empty());
        write(&new, "{name: a, slip: 1}, {");
        assert!(read().err().unwrap().to_string().contains("a.yaml"));
        // Nor does a slip bring an older description back.
        write(&old, "{name: a}");
        write(&new, "{name: a, slip: 1}");
        assert!(read().err().unwrap().to_string().contains("`slip`"));
    }

    #[test]
    fn a_key_with_no_value_is_an_empty_list() {
        let mounts = "mounts: [{hostPath: /a, containerPath: /a, options: }]";
        let rest = "env: , deviceNodes: , additionalGIDs: [44], hooks: ";
        let edits = of_device(&format!("containerEdits: {{{mounts}, {rest}}}")).unwrap();
        assert_eq!((edits.mounts.len(), edits.env.len(), edits.additional_gids), (1, 0, vec![44]));
    }
}
