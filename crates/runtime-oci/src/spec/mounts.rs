//! What is mounted in a container.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use podwright_core::file::at;
use podwright_host::{cgroup::Hierarchy, mount::propagates};
use podwright_runtime::{Mount, Propagation};
use runtime_linux::MountOptions;
use rustix::fs::{StatVfsMountFlags as Flags, statvfs};
use serde_json::{Value, json};

use super::{Inputs, cdi};
use crate::{
    node::described,
    rootless,
    sandbox::{HOSTNAME, RESOLV_CONF, SHM, namespaces::Kind},
};

#[derive(Default)]
pub(super) struct Mounts {
    /// Outer ones first.
    pub(super) list: Vec<Value>,
    pub(super) root_propagation: Option<&'static str>,
    pub(super) recursive_read_only: Vec<String>,
}

impl Inputs<'_> {
    pub(super) fn mounts(&self, of_devices: &[cdi::Mount]) -> io::Result<Mounts> {
        let mut mounts = Mounts::default();
        let mut own = Vec::new();
        for (index, mount) in self.spec.mounts.iter().enumerate() {
            let volume = self.volume(index, mount, &mut mounts);
            own.push(volume.map_err(at(mount.container_path.as_ref()))?);
        }
        own.extend(of_devices.iter().map(|it| {
            let kind = it.r#type.as_deref().unwrap_or("bind");
            json!({"destination": it.container_path, "type": kind, "source": it.host_path, "options": it.options})
        }));
        let is_taken = |path: &Path| own.iter().any(|it| destination(it) == path);
        let (is_rootless, is_v2) = (self.node.config.is_rootless(), Hierarchy::mounted().is_v2());
        let system = system_mounts(self.is_privileged(), is_rootless, is_v2);
        mounts.list = [system, self.sandbox_mounts()?, self.image_volumes()?].concat();
        mounts.list.retain(|it| {
            let path = destination(it);
            !(is_taken(path) || (path.starts_with("/dev") && is_taken("/dev".as_ref())))
        });
        mounts.list.extend(own);
        mounts.list.sort_by_key(|it| destination(it).components().count());
        Ok(mounts)
    }

    fn sandbox_mounts(&self) -> io::Result<Vec<Value>> {
        let (folder, access) =
            (&self.sandbox_entry.folder, if self.has_read_only_root() { "ro" } else { "rw" });
        let shm = match self.node.namespaces_of(self.sandbox).contains(&Kind::Ipc) {
            true => self.node.run_dir(&self.spec.sandbox_id).join(SHM),
            false => "/dev/shm".into(),
        };
        let mounts = [
            ("/etc/hostname", folder.join(HOSTNAME), access),
            ("/etc/resolv.conf", folder.join(RESOLV_CONF), access),
            ("/dev/shm", shm, "rw"),
        ];
        let mount = |(to, from, access): (&str, PathBuf, _)| {
            let from = self.overlays.id_mapped(&from, &to.replace('/', "-"))?;
            bind(to, &from, &["rprivate", access])
        };
        mounts.into_iter().map(mount).collect()
    }

    /// The folders that an image declares stay writable under a read-only root.
    fn image_volumes(&self) -> io::Result<Vec<Value>> {
        let mut mounts = Vec::new();
        for path in self.image.volumes.iter().filter(|_| self.has_read_only_root()) {
            let path = Path::new("/").join(path);
            let source = self.rootfs.make_dir(&path)?;
            if is_own_folder(&self.rootfs.resolve("/".as_ref())?, &source) {
                let (source, options) = (text_of(&source)?, ["bind", "private", "rw"]);
                mounts.push(
                    json!({"destination": path, "type": "bind", "source": source, "options": options}),
                );
            }
        }
        Ok(mounts)
    }

    fn volume(&self, index: usize, mount: &Mount, all: &mut Mounts) -> io::Result<Value> {
        let asked = MountOptions::of(&self.spec.container, mount);
        let mut options = Vec::from_iter(asked.flags.iter().map(String::as_str));
        if let Some(image) = &mount.image {
            let lease =
                self.node.images()?.lease(&image.id, &self.entry.folder).map_err(described)?;
            let files = self.overlays.mount(&format!("image-{index}"), &lease.layers, None)?;
            options.extend(["rprivate", "ro"]);
            return bind(&mount.container_path, &files.resolve(&image.sub_path)?, &options);
        }
        let source = &mount.host_path;
        if !source.exists() {
            DirBuilder::new().recursive(true).mode(0o755).create(source).map_err(at(source))?;
        }
        let source = &fs::canonicalize(source).map_err(at(source))?;
        let unshared =
            || io::Error::other(format!("{} is not on a shared mount", source.display()));
        options.push(match mount.propagation {
            Propagation::None => "rprivate",
            Propagation::Bidirectional if self.sandbox.user_namespace.is_some() => {
                return Err(io::Error::other("no mount can propagate out of a user namespace"));
            }
            Propagation::Bidirectional if propagates(source, "shared")? => {
                all.root_propagation.insert("rshared")
            }
            Propagation::HostToContainer
                if propagates(source, "shared")? || propagates(source, "master")? =>
            {
                all.root_propagation.get_or_insert("rslave");
                "rslave"
            }
            _ => return Err(unshared()),
        });
        let is_locked = statvfs(source).is_ok_and(|it| it.f_flag.contains(Flags::RDONLY));
        options.push(if mount.read_only || is_locked { "ro" } else { "rw" });
        let is_possible = self.installed.has_recursive_read_only;
        if mount.recursive_read_only && !is_possible {
            let version = &self.installed.version;
            return Err(io::Error::other(format!("{version} cannot enforce recursiveReadOnly")));
        }
        if mount.recursive_read_only || (asked.recursive_if_possible && is_possible) {
            options.push("rro");
            all.recursive_read_only.push(mount.container_path.clone());
        }
        let source = self.overlays.id_mapped(source, &format!("volume-{index}"))?;
        bind(&mount.container_path, &source, &options)
    }
}

fn system_mounts(is_privileged: bool, is_rootless: bool, is_cgroup_v2: bool) -> Vec<Value> {
    const CGROUPS: &str = "/sys/fs/cgroup";
    let mount = |destination: &str, kind: &str, options: &str| {
        let source = if kind == "bind" { destination } else { kind };
        let options = Vec::from_iter(options.split(','));
        json!({"destination": destination, "type": kind, "source": source, "options": options})
    };
    let access = if is_privileged { "rw" } else { "ro" };
    let tty_group = if is_rootless && !rootless::has_group(5) { "" } else { ",gid=5" };
    let terminals = format!("nosuid,noexec,newinstance,ptmxmode=0666,mode=0620{tty_group}");
    let sys = if is_rootless {
        // Only the owner of the network namespace may mount a sysfs.
        mount("/sys", "bind", "rbind,rprivate,nosuid,noexec,nodev,ro")
    } else {
        mount("/sys", "sysfs", &format!("nosuid,noexec,nodev,{access}"))
    };
    let cgroups = if is_rootless {
        // The host's come with `/sys` and stay writable, and the user owns some of them.
        mount(CGROUPS, "tmpfs", "nosuid,noexec,nodev,ro,mode=755")
    } else if is_privileged && is_cgroup_v2 {
        // In the host's cgroup namespace, a new mount would reset the host's options, such as
        // `nsdelegate`.
        mount(CGROUPS, "bind", "rbind,rprivate,nosuid,noexec,nodev,rw")
    } else {
        mount(CGROUPS, "cgroup", &format!("nosuid,noexec,nodev,relatime,{access}"))
    };
    vec![
        mount("/proc", "proc", "nosuid,noexec,nodev"),
        mount("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        mount("/dev/pts", "devpts", &terminals),
        mount("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        sys,
        cgroups,
    ]
}

/// An image's volume may cover neither its root nor the files by which the OCI runtime confines it.
fn is_own_folder(root: &Path, folder: &Path) -> bool {
    let first = folder.strip_prefix(root).ok().and_then(|it| it.iter().next());
    first.is_some_and(|first| ["proc", "sys", "dev"].iter().all(|name| first != *name))
}

/// A path with its odd bytes replaced would name another file, which may be a link to anywhere.
fn text_of(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| io::Error::other(format!("cannot mount {path:?}: it is not UTF-8")))
}

/// It keeps the restrictions of its source's mount, which the OCI runtime would lift.
fn bind(destination: &str, source: &Path, options: &[&str]) -> io::Result<Value> {
    let flags = statvfs(source).map_or(Flags::empty(), |it| it.f_flag);
    let kept = [(Flags::NOSUID, "nosuid"), (Flags::NODEV, "nodev"), (Flags::NOEXEC, "noexec")];
    let kept = kept.into_iter().filter_map(|(flag, name)| flags.contains(flag).then_some(name));
    let options = Vec::from_iter(["rbind"].into_iter().chain(kept).chain(options.iter().copied()));
    let source = text_of(source)?;
    Ok(json!({"destination": destination, "type": "bind", "source": source, "options": options}))
}

fn destination(mount: &Value) -> &Path {
    Path::new(mount["destination"].as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    use super::*;

    #[test]
    fn a_source_is_named_exactly_or_refused() {
        let error = bind("/a", Path::new(OsStr::from_bytes(b"/image/\xff")), &[]).unwrap_err();
        assert!(error.to_string().contains("not UTF-8"), "{error}");
        assert_eq!(bind("/a", Path::new("/image/é"), &[]).unwrap()["source"], "/image/é");
    }

    #[test]
    fn an_images_volume_covers_only_its_own_folders() {
        let is_own = |path: &str| is_own_folder(Path::new("/root"), Path::new(path));
        assert_eq!(["/root/data", "/root/var/proc", "/root/devel"].map(is_own), [true; 3]);
        assert_eq!(["/root", "/root/proc/1", "/root/sys", "/root/dev"].map(is_own), [false; 4]);
    }

    #[test]
    fn the_hosts_cgroups_are_neither_remounted_nor_exposed() {
        let kind = |is_privileged, is_rootless, is_v2| {
            let all = system_mounts(is_privileged, is_rootless, is_v2);
            let cgroups = all.iter().find(|it| it["destination"] == "/sys/fs/cgroup");
            cgroups.unwrap()["type"].clone()
        };
        assert_eq!(kind(false, false, true), "cgroup");
        assert_eq!(kind(true, false, false), "cgroup");
        assert_eq!(kind(true, false, true), "bind");
        assert_eq!(kind(false, true, true), "tmpfs");
    }
}
