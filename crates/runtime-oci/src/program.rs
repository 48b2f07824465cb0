//! Runs other programs to their end. It all blocks.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

use podwright_core::file::about;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Access, MemfdFlags, access, memfd_create},
    io::retry_on_intr,
    process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open},
};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_OUTPUT: u64 = 1 << 20;

/// A program on `PATH` or in an `sbin`, or at a path of its own.
pub(crate) fn find(name: impl AsRef<Path>) -> Option<PathBuf> {
    let name = name.as_ref();
    if name.components().count() > 1 {
        return std::path::absolute(name).ok().filter(|path| is_program(path));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    find_in(folders.chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(Into::into)), name)
}

pub(crate) fn find_in(
    folders: impl IntoIterator<Item = impl AsRef<Path>>,
    name: &Path,
) -> Option<PathBuf> {
    folders.into_iter().map(|folder| folder.as_ref().join(name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// A command that does not speak to the agent's service manager.
pub(crate) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("NOTIFY_SOCKET").current_dir("/");
    command
}

/// Returns its standard output. If it fails, the error has all that it printed.
pub(crate) fn run(command: &mut Command, input: &[u8]) -> io::Result<String> {
    let stderr = memory_file()?;
    match run_with_stderr(command, input, &stderr, None)? {
        (status, output) if status.success() => Ok(output),
        (status, output) => {
            let (name, complaint) = (command.get_program().display(), text_of(&stderr)?);
            Err(io::Error::other(format!("{name}: {status}: {}", (output + &complaint).trim())))
        }
    }
}

/// Its streams are files, so it cannot wait for this process, nor die of its absence. A
/// deadline can only shorten its time.
pub(crate) fn run_with_stderr(
    command: &mut Command,
    input: &[u8],
    stderr: &File,
    deadline: Option<Instant>,
) -> io::Result<(ExitStatus, String)> {
    let name = format!("cannot run {}", command.get_program().display());
    let (mut stdin, stdout) = (memory_file()?, memory_file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = command.process_group(0).spawn().map_err(about(&name))?;
    let ended = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).and_then(|handle| {
        let left = deadline.map_or(TIME_LIMIT, |it| it.saturating_duration_since(Instant::now()));
        let limit = Timespec::try_from(left.min(TIME_LIMIT)).ok();
        retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], limit.as_ref()))
    });
    if ended != Ok(1) {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    }
    let status = child.wait()?;
    match ended.map_err(|error| about(&name)(error.into()))? {
        0 => Err(io::Error::other(format!("{name}: it did not finish in time"))),
        _ => Ok((status, text_of(&stdout)?)),
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("podwright", MemfdFlags::CLOEXEC)?.into())
}

/// The first MiB of a file, from its start.
pub(crate) fn text_of(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
