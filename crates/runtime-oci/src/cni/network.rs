//! A network's configuration, and the calls of its plugins.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Instant,
};

use podwright_core::names::is_file_name;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{program, user_file};

/// A chain of plugins.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Network {
    name: String,
    #[serde(default)]
    cni_version: String,
    pub(super) plugins: Vec<Map<String, Value>>,
    /// Not in its file, but on record, so that DEL finds the plugins that ADD had.
    #[serde(default)]
    bin_dirs: Vec<PathBuf>,
    #[serde(default)]
    conf_dir: PathBuf,
}

/// One sandbox's ADD or DEL.
pub(super) struct Call<'a> {
    pub(super) variables: [(&'a str, &'a str); 5],
    /// What a plugin gets if it has the capability of that name.
    pub(super) capabilities: &'a Map<String, Value>,
    pub(super) stderr: &'a File,
}

impl Network {
    /// The first in a folder, if all its plugins are installed. The error names the cure.
    pub(crate) fn load(conf_dir: &Path, bin_dirs: &[PathBuf]) -> io::Result<Self> {
        let files = user_file::list(conf_dir, &["conf", "conflist", "json"])?;
        let Some(path) = files.first() else {
            return Err(io::Error::other(format!(
                "{} has no CNI configuration; install a pod network, or set --cni-conf-dir",
                conf_dir.display()
            )));
        };
        let mut file: Map<String, Value> = user_file::read(path)?;
        if !file.contains_key("plugins") {
            file.insert("plugins".into(), vec![Value::from(file.clone())].into());
        }
        let check = || {
            let network = Self {
                bin_dirs: bin_dirs.into(),
                conf_dir: conf_dir.into(),
                ..serde_json::from_value(file.into())?
            };
            for plugin in &network.plugins {
                let ipam = plugin.get("ipam").and_then(|it| it["type"].as_str());
                let mut names = [kind(plugin)].into_iter().chain(ipam.filter(|it| !it.is_empty()));
                names.try_for_each(|name| network.program(name).map(drop))?;
            }
            match network.plugins.is_empty() {
                true => Err(io::Error::other("it lists no plugin")),
                false => Ok(network),
            }
        };
        check().map_err(podwright_core::file::at(path))
    }

    /// The network that its folder has now, if that is another.
    pub(super) fn successor(&self) -> Option<Self> {
        Self::load(&self.conf_dir, &self.bin_dirs).ok().filter(|it| it != self)
    }

    fn program(&self, name: &str) -> io::Result<PathBuf> {
        let found = program::find_in(&self.bin_dirs, name.as_ref()).filter(|_| is_file_name(name));
        found.ok_or_else(|| {
            let folders = &self.bin_dirs;
            io::Error::other(format!(
                "the CNI plugin {name:?} is not in {folders:?}; install it, or set --cni-bin-dir"
            ))
        })
    }

    /// Returns what the plugin prints, which after ADD is its result. An error that the plugin has
    /// stated, unlike a crash or a time-out, is of the kind `InvalidInput`.
    pub(super) fn call(
        &self,
        plugin: &Map<String, Value>,
        previous: Option<&Value>,
        call: &Call<'_>,
        deadline: Option<Instant>,
    ) -> io::Result<String> {
        let mut command = program::command(&self.program(kind(plugin))?);
        let path = std::env::join_paths(&self.bin_dirs).map_err(io::Error::other)?;
        command.envs(call.variables).env("CNI_PATH", path);
        let input = serde_json::to_vec(&self.input(plugin, previous, call.capabilities))?;
        let (status, output) =
            program::run_with_stderr(&mut command, &input, call.stderr, deadline)?;
        if status.success() {
            return Ok(output);
        }
        let error: Value = serde_json::from_str(&output).unwrap_or_default();
        let parts = Vec::from_iter(["msg", "details"].iter().filter_map(|it| error[it].as_str()));
        let (class, why) = if parts.is_empty() {
            let complaint = program::text_of(call.stderr)?;
            (io::ErrorKind::Other, format!("{status}: {:.1024}", complaint.trim()))
        } else {
            (io::ErrorKind::InvalidInput, parts.join("; "))
        };
        Err(io::Error::new(class, format!("the CNI plugin {:?} failed: {why}", kind(plugin))))
    }

    fn input(
        &self,
        plugin: &Map<String, Value>,
        previous: Option<&Value>,
        capabilities: &Map<String, Value>,
    ) -> Map<String, Value> {
        let mut input = plugin.clone();
        let wanted = |name: &str| plugin.get("capabilities").is_some_and(|it| it[name] == true);
        let given: Map<_, _> =
            capabilities.clone().into_iter().filter(|it| wanted(&it.0)).collect();
        let added = [
            ("name", Some(self.name.as_str().into())),
            ("cniVersion", Some(self.cni_version.as_str().into())),
            ("prevResult", previous.cloned()),
            ("runtimeConfig", (!given.is_empty()).then(|| given.into())),
        ];
        input.extend(added.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
        input
    }
}

fn kind(plugin: &Map<String, Value>) -> &str {
    plugin.get("type").and_then(Value::as_str).unwrap_or_default()
}
