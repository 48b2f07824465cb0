//! What the runtime has on this node, and what it adds to the records of containers.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use podwright_core::file::at;
use podwright_host::{
    mount::is_mounted,
    process::is_in_container,
    tree::{self, OnMount},
};
use podwright_runtime::{IdRange, Run};
use podwright_supervisor::{Backend, ContainerRecord, Entry, Process, sweep};
use runtime_linux::Kernel;
use rustix::mount::{MountFlags, mount};
use serde::{Deserialize, Serialize};

use crate::{
    Config,
    forker::Forker,
    tool::{Installed, Tool},
};

/// In a sandbox's run folder once it is ready. It holds the pause process, or `null`.
pub(crate) const READY: &str = "ready";

pub(crate) struct Node {
    pub(crate) config: Config,
    images: OnceLock<podwright_images::Store>,
    pub(crate) kernel: Kernel,
    pub(crate) forker: Forker,
    pub(crate) tools: BTreeMap<String, Installed>,
    pub(crate) pod_cidrs: Mutex<Vec<String>>,
}

/// This runtime's part of a container's record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    pub(crate) tool: Tool,
    /// The folder with its `config.json` and its mounts, in its sandbox's run folder.
    pub(crate) bundle: PathBuf,
    /// Its path in the hierarchy.
    pub(crate) cgroup: Option<String>,
    pub(crate) image_name: String,
    pub(crate) image_digest: String,
    pub(crate) round: u32,
    pub(crate) volume_images: BTreeMap<String, String>,
    pub(crate) recursive_read_only_mounts: Vec<String>,
    pub(crate) devices: Option<String>,
}

impl Details {
    /// Removes the cgroup, the mounts and the bundle. It may be repeated.
    pub(crate) fn release(&self, id: &str) -> io::Result<()> {
        self.tool.delete(id)?;
        wipe(&self.bundle)
    }
}

impl Node {
    pub(crate) fn new(config: Config, tools: BTreeMap<String, Installed>) -> Self {
        let (kernel, forker) = (Kernel::running(), Forker::new(config.helper.clone()));
        Self { config, images: OnceLock::new(), kernel, forker, tools, pod_cidrs: Mutex::default() }
    }

    pub(crate) fn make_folders(&self) -> io::Result<()> {
        let (pods_dir, run_dir) = (&self.config.pods_dir(), &self.config.run_dir);
        for folder in [pods_dir, run_dir] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
        }
        // It goes with the user namespace, as `/run` does with a reboot.
        if self.config.is_rootless() && !is_mounted(run_dir)? {
            let mounted = mount("run", run_dir, "tmpfs", MountFlags::empty(), None);
            mounted.map_err(|error| at(run_dir)(error.into()))?;
        }
        // A pod with its own user namespace must get through to its root file system.
        fs::set_permissions(run_dir, Permissions::from_mode(0o711)).map_err(at(run_dir))
    }

    pub(crate) fn images(&self) -> io::Result<&podwright_images::Store> {
        if let Some(store) = self.images.get() {
            return Ok(store);
        }
        let store = podwright_images::Store::open(self.config.images.clone()).map_err(described)?;
        Ok(self.images.get_or_init(|| store))
    }

    pub(crate) fn tool(&self, handler: &str) -> io::Result<&Installed> {
        self.tools.get(handler).ok_or_else(|| {
            io::Error::other(format!("no runtime for {handler:?} is configured; see --oci-handler"))
        })
    }

    /// What a sandbox and its containers have for as long as it runs. A reboot removes it.
    pub(crate) fn run_dir(&self, sandbox: &str) -> PathBuf {
        self.config.run_dir.join(sandbox)
    }

    /// `None` if the sandbox is not ready, and then its pause process if it has one.
    pub(crate) fn readiness(&self, sandbox: &str) -> Option<Option<Process>> {
        serde_json::from_slice(&fs::read(self.run_dir(sandbox).join(READY)).ok()?).ok()
    }
}

impl Backend for Node {
    type Run = Details;

    fn is_intact(&self, sandbox: &Entry) -> bool {
        self.readiness(&sandbox.id).is_some_and(|pause| pause.is_none_or(|it| it.open().is_some()))
    }

    fn describe(&self, own: Details, run: &mut Run) -> Option<String> {
        (run.image, run.image_id, run.round) = (own.image_name, own.image_digest, own.round);
        run.volume_images = own.volume_images;
        run.recursive_read_only_mounts = own.recursive_read_only_mounts;
        own.devices
    }

    fn kill(&self, id: &str, _own: &Details, first: Option<Process>) -> io::Result<()> {
        sweep(id, first, |pid| is_in_container(pid, id))
    }

    fn release(&self, id: &str, record: &ContainerRecord<Details>) -> io::Result<()> {
        record.own.release(id)
    }
}

/// Removes what a crash has left before a pod's first record or after its last. No inventory lists
/// it, and it would keep other runtimes out of the root folder.
pub(crate) fn remove_leftovers(pods_dir: &Path) {
    let inside = |folder: &Path| {
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()))
    };
    // The other drafts may be those of a supervisor at work.
    let is_sandbox_draft = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("sandbox.") && name.ends_with(".tmp")
    };
    for pod in inside(pods_dir) {
        for entry in inside(&pod) {
            if entry.extension().is_some_and(|it| it == "gone") {
                let _tried_at_the_next_start = tree::remove(&entry, OnMount::Fail);
            }
            for draft in inside(&entry).into_iter().filter(|it| is_sandbox_draft(it)) {
                let _tried_at_the_next_start = fs::remove_file(draft);
            }
            let _has_records = fs::remove_dir(&entry);
        }
        let _has_entries = fs::remove_dir(&pod);
    }
}

/// An error with all its causes.
pub(crate) fn described(error: podwright_images::Error) -> io::Error {
    io::Error::other(podwright_core::error::chain(&error))
}

/// Makes a folder that only root may enter, and the root of a pod's user namespace.
pub(crate) fn make_private_dir(path: &Path, users: Option<IdRange>) -> io::Result<()> {
    let make = || {
        DirBuilder::new().mode(0o700).create(path)?;
        let Some(IdRange { host_id, .. }) = users else { return Ok(()) };
        chown(path, None, Some(host_id))?;
        fs::set_permissions(path, Permissions::from_mode(0o710))
    };
    make().map_err(at(path))
}

/// Unmounts all that is in a run folder, and removes it. It enters no mount.
pub(crate) fn wipe(path: &Path) -> io::Result<()> {
    tree::remove(path, OnMount::Unmount).map_err(at(path))
}

#[cfg(test)]
mod tests {
    use podwright_supervisor::Store;

    use super::*;

    #[test]
    fn only_folders_without_a_record_are_leftovers() {
        let folder = tempfile::tempdir().unwrap();
        let pods = folder.path();
        let kept = ["kept/1/sandbox.json", "kept/2/state.00000000.tmp"];
        let left = ["early/1/sandbox.00000000.tmp", "late/1.gone/sandbox.json"];
        for file in kept.into_iter().chain(left).map(|it| pods.join(it)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        fs::create_dir_all(pods.join("empty/1")).unwrap();
        remove_leftovers(pods);
        assert_eq!(Store(pods.into()).uids().unwrap(), ["kept"]);
        assert!(kept.iter().all(|it| pods.join(it).exists()));
    }
}
