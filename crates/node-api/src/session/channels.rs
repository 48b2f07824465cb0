//! Streams over a WebSocket, where each message begins with its channel's number.

use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::body::Bytes;

use super::websocket::Message;

/// In place of a channel's number, which then follows.
const CLOSE: u8 = 255;

/// A form of the protocol `channel.k8s.io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Channels {
    /// From 4 on, a command's status is JSON. From 5 on, a client can end a channel.
    pub(super) version: u8,
    pub(super) is_base64: bool,
}

/// What a client sends.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Input {
    Data(u8, Bytes),
    End(u8),
}

impl Channels {
    pub(super) const V5: Self = Self { version: 5, is_base64: false };

    pub(super) fn encode(self, channel: u8, data: &[u8]) -> Message {
        match self.is_base64 {
            true => Message::text(format!("{}{}", (b'0' + channel) as char, STANDARD.encode(data))),
            false => Message::binary([&[channel], data].concat()),
        }
    }

    /// `None` if the message is malformed, or is one of the WebSocket's own.
    pub(super) fn decode(self, message: Message) -> Option<Input> {
        let message = (message.is_binary() || message.is_text()).then(|| message.into_data())?;
        Some(match *message {
            [CLOSE, channel] if self.version >= 5 => Input::End(channel),
            [digit, ref text @ ..] if self.is_base64 => {
                Input::Data(digit.checked_sub(b'0')?, STANDARD.decode(text).ok()?.into())
            }
            [channel, ..] => Input::Data(channel, message.slice(1..)),
            [] => return None,
        })
    }
}
