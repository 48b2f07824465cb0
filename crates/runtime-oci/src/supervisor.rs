//! A container of the OCI runtime, as its supervisor has it.

use std::{
    cell::Cell,
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use podwright_core::file::at;
use podwright_host::{Cgroup, mount::fd_path};
use podwright_supervisor::{
    Children, Container, ContainerRecord, ID_VARIABLE, LAUNCH_FILE, Options, Record, Spawned, Stdio,
};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{forker, node::Details, spec};

/// Less than the agent waits for a start.
const TIME_LIMIT: Duration = Duration::from_secs(100);

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) id: String,
    pub(crate) options: Options,
}

impl Record for Launch {
    const FILE: &str = LAUNCH_FILE;
}

pub(crate) struct OciContainer {
    id: String,
    details: Details,
    starts: Cell<u64>,
    /// How many processes of the pod the kernel had killed before this container started.
    earlier_oom_kills: Option<u64>,
}

/// The files of one call of the OCI runtime, in a folder that goes with this value.
struct Call(PathBuf);

impl Drop for Call {
    fn drop(&mut self) {
        let _goes_with_the_bundle = fs::remove_dir_all(&self.0);
    }
}

impl Container for OciContainer {
    type Run = Details;
    type Launch = Launch;

    fn new(_: &Path, record: ContainerRecord<Details>, launch: Launch) -> (Self, Options) {
        let earlier_oom_kills = pod_oom_kills(&record.own);
        let (id, details) = (launch.id, record.own);
        (Self { id, details, starts: Cell::new(0), earlier_oom_kills }, launch.options)
    }

    async fn spawn(
        &self,
        words: Option<&[String]>,
        stdio: Stdio,
        children: &Children,
    ) -> io::Result<Spawned> {
        self.starts.update(|count| count + 1);
        let call = Call(self.details.bundle.join(format!("call-{}", self.starts.get())));
        fs::create_dir(&call.0).map_err(at(&call.0))?;
        let mut command = self.command(&call, words, stdio.tty)?;
        let folder = File::open(&call.0)?;
        let console = stdio.tty.then(|| listen_for_terminal(&folder, &mut command)).transpose()?;
        command.arg(&self.id).stdin(stdio.stdin).stdout(stdio.stdout).stderr(stdio.stderr);

        let late = |_| io::Error::other(format!("the OCI runtime took more than {TIME_LIMIT:?}"));
        let code =
            tokio::time::timeout(TIME_LIMIT, children.run(command)).await.map_err(late)??;
        if code != 0 {
            let log = fs::read_to_string(call.0.join("log")).unwrap_or_default();
            let why = last_error(&log).unwrap_or_else(|| format!("it exited with {code}"));
            return Err(io::Error::other(format!("the OCI runtime failed: {why}")));
        }
        let pid =
            fs::read_to_string(call.0.join("pid"))?.trim().parse().ok().and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| io::Error::other("the OCI runtime told no process ID"))?;
        Ok(Spawned { pid, terminal: console.as_ref().map(take_terminal).transpose()? })
    }

    fn was_out_of_memory(&self) -> bool {
        let own = self.details.cgroup.as_ref().and_then(|path| Cgroup::new(path).oom_kills());
        // systemd may have removed the cgroup already. On version 2, the pod's counts its kills too.
        own.map_or_else(|| pod_oom_kills(&self.details) > self.earlier_oom_kills, |it| it > 0)
    }

    fn release(&self) {
        if let Err(error) = self.details.release(&self.id) {
            // The agent tries again when it removes the container.
            let _full = io::Write::write_all(&mut io::stderr(), format!("{error}\n").as_bytes());
        }
    }
}

impl OciContainer {
    /// All but the container's ID, which comes last.
    fn command(&self, call: &Call, words: Option<&[String]>, tty: bool) -> io::Result<Command> {
        let bundle = &self.details.bundle;
        let mut command = self.details.tool.command();
        command.env(ID_VARIABLE, &self.id);
        command.args(["--log-format", "json", "--log"]).arg(call.0.join("log"));
        match words {
            None => command.args(["run", "--bundle"]).arg(bundle),
            Some(words) => {
                let path = call.0.join("process.json");
                fs::write(&path, process_of(bundle, words, tty)?).map_err(at(&path))?;
                command.args(["exec", "--process"]).arg(path)
            }
        };
        command.args(["--detach", "--pid-file"]).arg(call.0.join("pid"));
        Ok(command)
    }
}

/// The container's first process, with another command.
fn process_of(bundle: &Path, words: &[String], tty: bool) -> io::Result<String> {
    #[derive(Deserialize)]
    struct Spec<'a> {
        #[serde(borrow)]
        process: &'a RawValue,
    }
    if words.is_empty() {
        return Err(io::Error::other("no command"));
    }
    let spec = fs::read(bundle.join(spec::FILE)).map_err(at(bundle))?;
    let mut process: serde_json::Map<String, Value> =
        serde_json::from_str(serde_json::from_slice::<Spec>(&spec)?.process.get())?;
    process.extend([("args".into(), words.into()), ("terminal".into(), tty.into())]);
    if let Some(Value::Array(env)) = process.get_mut("env").filter(|_| tty)
        && !env.iter().any(|it| it.as_str().is_some_and(|it| it.starts_with("TERM=")))
    {
        env.push(spec::TERM.into());
    }
    Ok(serde_json::to_string(&process)?)
}

/// A socket's path has at most 107 bytes, so it is named through an open folder.
fn listen_for_terminal(folder: &File, command: &mut Command) -> io::Result<UnixListener> {
    let path = fd_path(folder.as_fd()).join("console");
    let listener = UnixListener::bind(&path)?;
    listener.set_nonblocking(true)?;
    let ours = format!("/proc/{}", std::process::id());
    command.arg("--console-socket").arg(path.to_string_lossy().replace("/proc/self", &ours));
    Ok(listener)
}

/// The OCI runtime has sent it before it ended.
fn take_terminal(listener: &UnixListener) -> io::Result<OwnedFd> {
    let (stream, _) = listener.accept()?;
    stream.set_nonblocking(true)?;
    let (_, mut files) = forker::receive(stream, &mut [0; 256])?;
    files.pop().ok_or_else(|| io::Error::other("the OCI runtime sent no terminal"))
}

fn last_error(log: &str) -> Option<String> {
    let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Some(lines.find(|line| line["level"] == "error")?["msg"].as_str()?.trim().to_owned())
}

fn pod_oom_kills(details: &Details) -> Option<u64> {
    Cgroup::new(Path::new(details.cgroup.as_ref()?).parent()?).oom_kills()
}
