//! The protocol of exec and attach. Over a WebSocket, each message begins with its channel's number.

use pod_manager::runtime::Streams;
use serde_json::json;

use super::websocket::Message;

/// The first version in which a client can end its input. Runtimes do not speak it.
pub(super) const V5: &str = "v5.channel.k8s.io";
/// The same over SPDY, whose streams can end by themselves.
pub(super) const V4: &str = "v4.channel.k8s.io";

/// In place of a channel's number, which then follows.
const CLOSE: u8 = 255;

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

/// What a client sends.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input<'a> {
    Data(Channel, &'a [u8]),
    End(Channel),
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

    pub(super) fn message(self, data: &[u8]) -> Message {
        Message::binary([&[self as u8], data].concat())
    }
}

impl<'a> Input<'a> {
    /// `None` if the message is for no channel that a client may write to.
    pub(super) fn decode(message: &'a [u8]) -> Option<Self> {
        let channel =
            |number| [Channel::Stdin, Channel::Resize].into_iter().find(|it| *it as u8 == number);
        match *message {
            [CLOSE, number] => channel(number).map(Self::End),
            [number, ref data @ ..] => Some(Self::Data(channel(number)?, data)),
            [] => None,
        }
    }
}

/// The status of a session that has no exit code.
pub(super) fn failure(message: &str) -> Message {
    let status =
        json!({"status": "Failure", "reason": "InternalError", "code": 500, "message": message});
    Channel::Status.message(status.to_string().as_bytes())
}
