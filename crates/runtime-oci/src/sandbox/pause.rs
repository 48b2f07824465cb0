//! The first process of a PID namespace that a pod's containers share. It only reaps orphans.
//!
//! Those containers can see it and may be able to trace it, so it keeps no right, file or folder.

use std::{
    env,
    ffi::{CStr, CString},
    io::{self, Write},
    os::fd::OwnedFd,
    path::Path,
};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::{self, Gid, Uid},
};
use podwright_core::file::at;
use podwright_host::{
    cgroup::{Hierarchy, Leaf, Limits},
    mount::read_only_copy,
};
use rustix::{
    mount::{self, MountFlags, MountPropagationFlags, UnmountFlags},
    process::{self, DumpableBehavior},
    stdio,
    thread::{self, CapabilitySet, CapabilitySets},
};

use crate::forker::reap_children;

/// The only argument with which it is started.
pub(crate) const VERB: &str = "pause-pod";
/// As in the pause image.
const NOBODY: u32 = 65535;

/// This program, on a mount through which `/proc/1/exe` cannot be written.
pub(super) struct Pause(OwnedFd);

impl Pause {
    /// Does what needs the host's rights: this process joins the cgroup, to pass it on.
    pub(super) fn prepare(cgroup: Option<&(String, String)>) -> io::Result<Self> {
        if let Some((parent, name)) = cgroup {
            let leaf =
                Leaf::create(&Hierarchy::mounted(), parent.as_ref(), name, Limits::default())?;
            leaf.open_to_join()?.iter().try_for_each(|mut file| file.write_all(b"0"))?;
        }
        // After an upgrade, the new program serves.
        let path = env::current_exe()?.to_string_lossy().into_owned();
        let path = Path::new(path.trim_end_matches(" (deleted)"));
        read_only_copy(path).map(Self).map_err(at(path))
    }

    pub(super) fn exec(self) -> io::Result<()> {
        let words = [c"pause", &CString::new(VERB)?];
        Err(unistd::fexecve(self.0, &words, &[] as &[&CStr]).unwrap_err().into())
    }
}

/// The agent waits for the end of standard error, or for a complaint on it.
pub(crate) fn run() -> io::Result<()> {
    if !process::getpid().is_init() {
        return Err(io::Error::other("only the runtime can start a pause process"));
    }
    process::setsid()?;
    thread::set_name(c"pause")?;
    reap_children(true)?;

    unshare(CloneFlags::CLONE_NEWNS)?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // Any folder would do for the new root, and this one exists.
    mount::mount("pause", "/proc", "tmpfs", MountFlags::RDONLY, None)?;
    process::chdir("/proc")?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;

    // A rootless runtime may have only one user, who then just loses the capabilities.
    if unistd::setgroups(&[]).and_then(|()| unistd::setgid(Gid::from_raw(NOBODY))).is_ok() {
        unistd::setuid(Uid::from_raw(NOBODY))?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    thread::set_no_new_privs(true)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let (dead_end, _) = io::pipe()?;
    [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr]
        .iter()
        .try_for_each(|replace| replace(&dead_end))?;
    loop {
        unistd::pause();
    }
}
