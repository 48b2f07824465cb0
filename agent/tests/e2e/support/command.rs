//! Running a program to its end.

use std::io;
use std::process::{Output, Stdio};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::DEADLINE;

/// Runs `command` with `input` on its stdin. It is an error only if it cannot start, or hangs.
pub(crate) async fn try_output_of(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // A program may exit without reading its input.
    let feed = async move { stdin.write_all(input).await.ok() };
    let (_, output) = tokio::join!(feed, tokio::time::timeout(DEADLINE, child.wait_with_output()));
    let output = output.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the program hangs"));
    output?.map(without_kubectls_race)
}

/// kubectl complains if a session's first, empty message comes before it has made its streams.
/// The line is on stdout where a script has merged the two.
fn without_kubectls_race(output: Output) -> Output {
    let is_complaint = |line: &[u8]| line.ends_with(b"] Unknown stream id 1, discarding message\n");
    let clean = |stream: &[u8]| {
        let lines = stream.split_inclusive(|byte| *byte == b'\n');
        lines.filter(|line| !is_complaint(line)).flatten().copied().collect()
    };
    Output { stdout: clean(&output.stdout), stderr: clean(&output.stderr), ..output }
}

/// Like [`try_output_of`], and fails the test on an error.
pub(crate) async fn output_of(command: &mut Command, input: &[u8]) -> Output {
    let output = try_output_of(command, input).await;
    output.unwrap_or_else(|error| panic!("{:?}: {error}", command.as_std()))
}

/// Like [`output_of`], and fails the test unless the program succeeds.
pub(crate) async fn stdout_of(command: &mut Command, input: &[u8]) -> String {
    let output = output_of(command, input).await;
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?}: {}\n{stderr}", command.as_std(), output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Sends a signal to a process or a group, and returns whether it could.
pub(crate) fn try_kill(signal: &str, target: &str) -> bool {
    let args = ["-c", r#"kill -s "$0" -- "$1""#, signal, target];
    std::process::Command::new("sh").args(args).status().is_ok_and(|status| status.success())
}

/// Like [`try_kill`], and fails the test if it cannot.
pub(crate) fn kill(signal: &str, target: &str) {
    assert!(try_kill(signal, target), "cannot send {signal} to {target}");
}

#[tokio::test]
async fn kubectls_complaint_is_left_out_of_either_stream() {
    let line = "E0102 03:04:05.678901 17 websocket.go:296] Unknown stream id 1, discarding message";
    let script = r#"printf '%s\nout' "$0"; printf '%s\nerr\n' "$0" >&2"#;
    let output = output_of(Command::new("sh").args(["-c", script, line]), b"").await;
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"out"[..], &b"err\n"[..]));
}
