//! Starts a process as part of the container: the first one, a probe or a hook.

use std::{
    ffi::CString,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::fchown, process::CommandExt},
    },
    process::Command,
    sync::Arc,
};

use podwright_core::file::about;
use podwright_supervisor::{ContainerRecord, Spawned, Stdio};
use rustix::{
    fs::{FileType, Mode, OFlags},
    process::{Gid, Pid, Uid},
    pty::{self, OpenptFlags},
    thread::{self, LinkNameSpaceType},
};

use crate::{
    mount_points::Held,
    mounts,
    record::{Footprint, Launch},
};

pub(super) struct Spawner {
    env: Vec<(String, String)>,
    setup: Arc<Setup>,
}

/// What a new process does to itself before it runs its program.
struct Setup {
    cgroups: Vec<File>,
    /// Whether it would otherwise inherit the agent's protection from the OOM killer.
    reset_oom_score: bool,
    mount_namespace: Option<File>,
    user: Option<(Uid, Gid, Vec<Gid>)>,
    working_dir: CString,
    no_new_privileges: bool,
}

impl Spawner {
    pub(super) fn new(
        launch: Launch,
        record: &ContainerRecord<Footprint>,
        held: &mut Held,
    ) -> io::Result<Self> {
        let user = &record.user;
        let groups = user.groups.iter().copied().map(Gid::from_raw).collect();
        let setup = Setup {
            cgroups: record.own.cgroups.open_to_join()?,
            reset_oom_score: podwright_host::limits::oom_score_adj() < 0,
            mount_namespace: mounts::namespace(launch.binds, held)?,
            user: launch
                .switch_user
                .then(|| (Uid::from_raw(user.uid), Gid::from_raw(user.gid), groups)),
            working_dir: CString::new(launch.working_dir)?,
            no_new_privileges: launch.no_new_privileges,
        };
        Ok(Self { env: launch.env, setup: Arc::new(setup) })
    }

    /// The process leads a group of its own. The caller reaps it.
    pub(super) fn spawn(&self, words: &[String], stdio: Stdio) -> io::Result<Spawned> {
        let (program, args) = words.split_first().ok_or_else(|| io::Error::other("no command"))?;
        let terminal = stdio.tty.then(open_terminal).transpose()?;
        let (terminal, [stdin, stdout, stderr]) = match terminal {
            Some((master, it)) => (Some(master), [it.try_clone()?, it.try_clone()?, it]),
            None => (None, [stdio.stdin, stdio.stdout, stdio.stderr]),
        };
        if let Some((uid, ..)) = &self.setup.user {
            // Only a pipe's owner may open it again, as /dev/stdout.
            let is_own = |end: &&OwnedFd| {
                rustix::fs::fstat(end)
                    .is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
            };
            [&stdout, &stderr]
                .into_iter()
                .chain(Some(&stdin).filter(is_own))
                .try_for_each(|pipe| fchown(pipe, Some(uid.as_raw()), None))?;
        }
        let mut command = Command::new(program);
        command.args(args).env_clear().envs(self.env.iter().cloned());
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let setup = self.setup.clone();
        #[allow(unsafe_code, reason = "the standard library cannot set groups or namespaces")]
        // SAFETY: `apply` makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || setup.apply(stdio.tty));
        }
        let child = command.spawn();
        let subject = format!("cannot run {program:?} in {:?}", self.setup.working_dir);
        Ok(Spawned { pid: Pid::from_child(&child.map_err(about(subject))?), terminal })
    }
}

/// The master, and the end for a process.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let peer = pty::ioctl_tiocgptpeer(&master, flags)?;
    Ok((master, peer))
}

impl Setup {
    /// Runs between `fork` and `exec`, where the calling thread is the whole process.
    fn apply(&self, tty: bool) -> io::Result<()> {
        if tty {
            rustix::process::setsid()?;
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        } else {
            rustix::process::setpgid(None, None)?;
        }
        for cgroup in &self.cgroups {
            rustix::io::write(cgroup, b"0")?;
        }
        if self.reset_oom_score {
            let score =
                rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty());
            rustix::io::write(score?, b"0")?;
        }
        if let Some(namespace) = &self.mount_namespace {
            thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        }
        if let Some((uid, gid, groups)) = &self.user {
            thread::set_thread_groups(groups)?;
            thread::set_thread_gid(*gid)?;
            thread::set_thread_uid(*uid)?;
        }
        if self.no_new_privileges {
            thread::set_no_new_privs(true)?;
        }
        Ok(rustix::process::chdir(&*self.working_dir)?)
    }
}
