//! A user's home folder, with an agent that needs no CRI runtime.

use std::{
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PODWRIGHT, kill, wait_for};

const NOBODY: u32 = 65534;

/// Ends the agent and its pods when dropped.
pub(crate) struct Host {
    home: TempDir,
    /// Who to change to.
    user: Option<u32>,
    root_dir: PathBuf,
    runtime: &'static str,
    agent: Option<Child>,
}

impl Host {
    /// For a user without root, even if the tests run as root.
    pub(crate) fn unprivileged() -> Self {
        let mut host = Self::new(nix::unistd::geteuid().is_root().then_some(NOBODY));
        host.root_dir = host.path(".local/state/podwright");
        host
    }

    /// Its agent needs `--root-dir root`.
    pub(crate) fn root() -> Self {
        Self::new(None)
    }

    fn new(user: Option<u32>) -> Self {
        let home = tempfile::tempdir().expect("a folder");
        chown(&home, user, user).expect("a home for the user");
        fs::create_dir(home.path().join("manifests")).expect("a folder");
        // The build folder may be closed to that user. A copy made by this process could still be
        // open for writing in another test's fork, and then would not run.
        let binary = home.path().join("podwright");
        if fs::hard_link(PODWRIGHT, &binary).is_err() {
            assert!(Command::new("cp").arg(PODWRIGHT).arg(binary).status().expect("cp").success());
        }
        Self { root_dir: home.path().join("root"), home, user, runtime: "process", agent: None }
    }

    pub(crate) fn with_built_in_runtime(mut self) -> Self {
        self.runtime = "oci";
        self
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub(crate) fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub(crate) fn write(&self, relative: &str, text: &str) {
        fs::write(self.path(relative), text).expect("a writable file");
    }

    /// Writes the manifest of a pod, which by default is not restarted.
    pub(crate) fn add_pod(&self, name: &str, mut spec: Value) {
        spec["restartPolicy"] = spec["restartPolicy"].as_str().unwrap_or("Never").into();
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
        self.write(&format!("manifests/{name}.json"), &pod.to_string());
    }

    /// A container that runs a script in the home folder.
    pub(crate) fn script(&self, name: &str, script: &str) -> Value {
        // In a pod's command, `$$` stands for `$`.
        let command = ["sh", "-c", &script.replace('$', "$$")];
        json!({"name": name, "image": "none", "command": command, "workingDir": self.home.path()})
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.path("podwright"));
        command.args(args).current_dir(&self.home).env_clear();
        command.env("HOME", self.home.path()).env("PATH", "/usr/bin:/bin").env("AGENTS_OWN", "1");
        if self.runtime == "oci" {
            command.env("PATH", std::env::var_os("PATH").expect("a PATH"));
        }
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    pub(crate) fn podwright(&self, args: &[&str]) -> Output {
        self.command(args).output().expect("podwright runs")
    }

    /// Starts the agent on the folder `manifests`, with its log in `agent.log`.
    pub(crate) fn start(&mut self, more: &[&str]) {
        let mut run =
            self.command(&["run", "--runtime", self.runtime, "--pod-manifest-path", "manifests"]);
        let log = File::options().create(true).append(true).open(self.path("agent.log"));
        run.args(more).stderr(log.expect("a log")).process_group(0);
        self.agent = Some(run.spawn().expect("podwright runs"));
    }

    /// Signals the agent's whole process group, as a terminal does, and returns its exit code.
    pub(crate) async fn end_agent(&mut self, signal: &str) -> Option<i32> {
        kill(signal, &format!("-{}", self.agent.as_ref().expect("an agent").id()));
        self.await_agent().await
    }

    /// Spares the programs that it has started.
    pub(crate) async fn kill_agent_alone(&mut self) {
        self.agent.as_mut().expect("an agent").kill().expect("a child");
        self.await_agent().await;
    }

    pub(crate) async fn await_agent(&mut self) -> Option<i32> {
        let agent = self.agent.as_mut().expect("an agent");
        wait_for("the agent exits", async || agent.try_wait().expect("a child")).await.code()
    }

    /// The lines that the first run of a container has logged.
    pub(crate) fn log(&self, container: &str) -> Vec<String> {
        let pods = children(&self.root_dir.join("logs/pods"));
        let logs =
            pods.iter().flat_map(|pod| fs::read_to_string(pod.join(container).join("0.log")));
        let records: String = logs.collect();
        records.lines().filter_map(|record| Some(record.splitn(4, ' ').nth(3)?.into())).collect()
    }

    pub(crate) async fn await_line(&self, container: &str, start: &str) -> String {
        let look = async || self.log(container).into_iter().find(|line| line.starts_with(start));
        wait_for(&format!("{container} logs {start:?}"), look).await
    }

    /// How a container ended, by the runtime's record.
    pub(crate) async fn await_end(&self, container: &str) -> Value {
        let data = |path: PathBuf| {
            Some(serde_json::from_slice::<Value>(&fs::read(path).ok()?).ok()?["data"].take())
        };
        wait_for(&format!("{container} ends"), async || {
            let pods = children(&self.root_dir.join("processes"));
            let run = pods.iter().flat_map(|pod| children(pod)).find(|run| {
                data(run.join("container.json")).is_some_and(|it| it["name"] == container)
            })?;
            Some(data(run.join("state.json"))?["end"].take()).filter(|end| !end.is_null())
        })
        .await
    }

    /// Waits until `podwright pods` shows a container with this value at a JSON pointer.
    pub(crate) async fn await_status(&self, container: &str, pointer: &str, value: Value) {
        wait_for(&format!("{container} has {pointer} {value}"), async || {
            let list = self
                .command(&["pods", "-o", "json", "--root-dir"])
                .arg(&self.root_dir)
                .output()
                .ok()?
                .stdout;
            let list: Value = serde_json::from_slice(&list).ok()?;
            let pods = list["items"].as_array()?.iter();
            let mut all =
                pods.flat_map(|pod| pod["status"]["containerStatuses"].as_array()).flatten();
            all.any(|it| it["name"] == container && it.pointer(pointer) == Some(&value))
                .then_some(())
        })
        .await;
    }

    /// The command lines of all processes that mention the home folder, there or in a variable.
    pub(crate) fn processes(&self) -> Vec<String> {
        let home = self.home.path().to_string_lossy();
        let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let all = children("/proc".as_ref()).into_iter();
        all.map(|process| [text(process.join("cmdline")), text(process.join("environ"))])
            .filter(|texts| texts.iter().any(|text| text.contains(&*home)))
            .map(|[command, _]| command.replace('\0', " "))
            .collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(agent) = &mut self.agent {
            let _ended = agent.kill().and_then(|()| agent.wait());
        }
        let _nothing_ran = self.command(&["stop", "--root-dir"]).arg(&self.root_dir).output();
        if std::thread::panicking() {
            eprintln!("{}", self.read("agent.log"));
        }
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
