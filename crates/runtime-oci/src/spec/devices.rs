//! The device files of a container, and the rules that let it open them.

use std::{
    fs::{self, Metadata},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use podwright_core::file::at;
use podwright_supervisor::User;
use rustix::fs::{major, minor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Inputs;

/// A container has its own of these.
const NOT_SHARED: [&str; 5] = ["pts", "shm", "fd", "mqueue", "console"];

/// As CDI describes one. What is left out is taken from the host's file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DeviceNode {
    path: PathBuf,
    #[serde(skip_serializing)]
    host_path: Option<PathBuf>,
    #[serde(skip_serializing)]
    permissions: Option<String>,
    r#type: Option<String>,
    major: Option<u32>,
    minor: Option<u32>,
    file_mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
}

impl DeviceNode {
    /// `None` if the file is no device.
    fn or_as(self, file: &Metadata) -> Option<Self> {
        let kind = file.file_type();
        let kinds =
            [("c", kind.is_char_device()), ("b", kind.is_block_device()), ("p", kind.is_fifo())];
        let (kind, _) = kinds.into_iter().find(|(_, is_it)| *is_it)?;
        Some(Self {
            r#type: self.r#type.or(Some(kind.into())),
            major: self.major.or(Some(major(file.rdev()))),
            minor: self.minor.or(Some(minor(file.rdev()))),
            file_mode: self.file_mode.or(Some(file.mode() & 0o777)),
            uid: self.uid.or(Some(file.uid())),
            gid: self.gid.or(Some(file.gid())),
            ..self
        })
    }

    /// The device, or all the devices in a folder.
    fn resolve(self) -> io::Result<Vec<Self>> {
        let host_path = self.host_path.clone().unwrap_or_else(|| self.path.clone());
        let file = fs::metadata(&host_path);
        if self.r#type.is_some() && self.major.is_some() {
            let whole = Self { minor: self.minor.or(Some(0)), ..self };
            let on_host = file.ok().and_then(|file| whole.clone().or_as(&file));
            return Ok(vec![
                on_host.unwrap_or(Self { file_mode: whole.file_mode.or(Some(0o666)), ..whole }),
            ]);
        }
        let file = file.map_err(at(&host_path))?;
        if file.is_dir() {
            return Ok(self.all_in(&host_path));
        }
        let wrong = || at(&host_path)(io::Error::other("it is no device"));
        Ok(vec![self.or_as(&file).ok_or_else(wrong)?])
    }

    /// Devices come and go, so what cannot be read is passed over.
    fn all_in(&self, folder: &Path) -> Vec<Self> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (name, Ok(file)) = (entry.file_name(), entry.metadata()) else { continue };
            let child = Self { path: self.path.join(&name), ..self.clone() };
            if NOT_SHARED.iter().any(|it| name == *it) || name.to_str().is_none() {
            } else if file.is_dir() {
                found.extend(child.all_in(&entry.path()));
            } else if !file.file_type().is_fifo() {
                found.extend(child.or_as(&file));
            }
        }
        found
    }
}

impl Inputs<'_> {
    /// The `linux.devices`, and the rules for the cgroup. The OCI runtime adds `/dev/null` and such.
    pub(super) fn devices(
        &self,
        of_cdi: &[DeviceNode],
        user: &User,
    ) -> io::Result<(Vec<DeviceNode>, Vec<Value>)> {
        let given = self.spec.allocation.devices.iter().map(|it| DeviceNode {
            path: it.container_path.clone().into(),
            host_path: Some(it.host_path.clone()),
            permissions: Some(it.permissions.clone()),
            ..DeviceNode::default()
        });
        let has_all = self.is_privileged() && !self.node.config.is_rootless();
        let all = has_all.then(|| DeviceNode { path: "/dev".into(), ..DeviceNode::default() });
        // CDI gives a device to the container's user, who could seldom open it otherwise.
        let of_cdi = of_cdi.iter().map(|it| DeviceNode {
            uid: it.uid.or(Some(user.uid)),
            gid: it.gid.or(Some(user.gid)),
            ..it.clone()
        });
        let mut devices = Vec::<DeviceNode>::new();
        for asked in all.into_iter().chain(given).chain(of_cdi) {
            let found = asked.resolve()?;
            devices.retain(|old| found.iter().all(|new| new.path != old.path));
            devices.extend(found);
        }
        let rule = |it: &DeviceNode| {
            let access = it.permissions.as_deref().filter(|it| !it.is_empty()).unwrap_or("rwm");
            let is_ruled = matches!(it.r#type.as_deref(), Some("b" | "c")) && access != "none";
            (is_ruled && !has_all).then(|| {
                json!({"allow": true, "type": it.r#type, "major": it.major, "minor": it.minor, "access": access})
            })
        };
        let first = json!({"allow": has_all, "access": "rwm"});
        let rules = [first].into_iter().chain(devices.iter().filter_map(rule)).collect();
        Ok((devices, rules))
    }
}
