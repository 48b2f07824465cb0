//! The protocol of exec and attach.

use pod_manager::runtime::Streams;
use serde_json::{Value, json};

/// The first version in which a client can end its input. Runtimes do not speak it.
pub(super) const V5: &str = "v5.channel.k8s.io";
/// The same over SPDY, whose streams can end by themselves.
pub(super) const V4: &str = "v4.channel.k8s.io";

/// With its number on a WebSocket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    Stdin = 0,
    Stdout = 1,
    Stderr = 2,
    /// One `Status` in JSON, with the exit code.
    Status = 3,
    /// The terminal's sizes in JSON.
    Resize = 4,
}

impl Channel {
    /// Those of a session. The first that the server writes to tells the client that it is ready.
    pub(super) fn all(Streams { stdin, stdout, stderr, tty }: Streams) -> Vec<Self> {
        let all = [Self::Stdout, Self::Stderr, Self::Status, Self::Stdin, Self::Resize];
        let wanted = all.into_iter().zip([stdout, stderr, true, stdin, tty]);
        wanted.filter_map(|(channel, is_wanted)| is_wanted.then_some(channel)).collect()
    }

    /// The value of its `streamType` header in SPDY.
    pub(super) fn name(self) -> &'static str {
        ["stdin", "stdout", "stderr", "error", "resize"][self as usize]
    }
}

/// The status of a command that has ended.
pub(super) fn exit(code: i32) -> Value {
    match code {
        0 => json!({"metadata": {}, "status": "Success"}),
        _ => json!({
            "metadata": {},
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
    }
}

/// The status of a session that has no exit code.
pub(super) fn failure(message: &str) -> Value {
    json!({"status": "Failure", "reason": "InternalError", "code": 500, "message": message})
}

/// A client takes the lack of a status for success.
pub(super) const NO_STATUS: &str = "the container runtime ended the session without an exit status";
