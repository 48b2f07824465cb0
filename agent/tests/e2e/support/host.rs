//! What tests do on the node's machine, and undo afterwards.

use std::{fs, path::Path, process::Stdio};

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader, Lines};
use tokio::process::Command;

use super::{LAB_SCRIPT, Lab, PODWRIGHT, stdout_of};

/// Runs a program when it is dropped, and so even if the test fails.
pub(crate) struct Cleanup(std::process::Command);

impl Cleanup {
    pub(crate) fn new(program: &str, args: &[&str]) -> Self {
        let mut command = std::process::Command::new(program);
        command.args(args).stdout(Stdio::null());
        Self(command)
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _nobody_to_tell = self.0.status();
    }
}

pub(crate) async fn sh(script: &str) -> String {
    stdout_of(Command::new("sh").args(["-ec", script]), b"").await
}

/// Takes a child's pipe, to read it by the line.
pub(crate) fn lines<R: AsyncRead>(pipe: &mut Option<R>) -> Lines<BufReader<R>> {
    BufReader::new(pipe.take().expect("a pipe")).lines()
}

/// Asks containerd itself.
pub(crate) async fn ctr(args: &[&str]) -> String {
    stdout_of(Command::new("ctr").args(["--namespace", "k8s.io"]).args(args), b"").await
}

/// Writes a program. A file that this process has open for writing may be busy when another test
/// forks.
pub(crate) async fn install(path: &Path, script: &str) {
    let write = ["-c", r#"cat > "$0"; chmod +x "$0""#];
    stdout_of(Command::new("sh").args(write).arg(path), script.as_bytes()).await;
}

pub(crate) async fn mount_tmpfs(at: &str, size: &str) -> Cleanup {
    sh(&format!("mount -t tmpfs -o size={size} tmpfs '{at}'")).await;
    Cleanup::new("umount", &["--lazy", at])
}

/// The number that follows `name` in a file of /proc.
pub(crate) fn figure(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).expect("a file of /proc");
    let rest = text.lines().find_map(|line| line.strip_prefix(name)).expect("the figure");
    rest.split_whitespace().next().and_then(|word| word.parse().ok()).expect("a number")
}

impl Lab {
    /// Gives the node an agent with these flags, until the result is dropped.
    pub(crate) async fn agent_with(&self, flags: &[&str]) -> Cleanup {
        let usual = Cleanup::new(LAB_SCRIPT, &["agent", PODWRIGHT]);
        self.script(&[&["agent", PODWRIGHT], flags].concat()).await;
        usual
    }

    /// What the node's agent logs from now on.
    pub(crate) fn follow_log(&self) -> impl Fn() -> String + use<> {
        let path = self.path("log/node.log");
        let read = move || fs::read_to_string(&path).expect("the agent's log");
        let start = read().len();
        move || read().split_off(start)
    }
}
