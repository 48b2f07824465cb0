//! D-Bus calls straight to systemd, one at a time.
//!
//! zbus encodes them, but its connection will not do. On its private socket systemd signs with its
//! well-known name, and zbus drops the connection at a sender that is not a bus's unique name.

use std::io;

use nix::unistd::geteuid;
use podwright_core::file::at;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use zbus::{
    Message, Variant,
    wire::{
        NATIVE_ENDIAN,
        serialized::{Context, Data},
    },
};

const METHOD_RETURN: u8 = 2;
const ERROR: u8 = 3;
const ERROR_NAME: u8 = 4;
/// Far more than any reply or signal of systemd's.
const MAX_MESSAGE: u64 = 16 << 20;

/// Byte order, type, flags, version, the body's length, serial number and fields.
type Header<'a> = (u8, u8, u8, u8, u32, u32, Vec<(u8, Variant<'a>)>);

pub(super) struct Peer(BufReader<UnixStream>);

pub(super) struct Refusal {
    pub(super) name: String,
    pub(super) message: String,
}

impl Peer {
    pub(super) async fn connect(socket: &str) -> io::Result<Self> {
        let stream = UnixStream::connect(socket).await.map_err(at(socket.as_ref()))?;
        let mut stream = BufReader::new(stream);
        let user = String::from_iter(geteuid().to_string().bytes().map(|it| format!("{it:x}")));
        // All at once: systemd may overlook a call that it reads together with `BEGIN`.
        stream.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes()).await?;
        let mut answer = String::new();
        (&mut stream).take(256).read_line(&mut answer).await?;
        let refused = || io::Error::other(format!("{socket} refused the agent: {answer:?}"));
        answer.starts_with("OK ").then_some(Self(stream)).ok_or_else(refused)
    }

    /// The signals that systemd sends to every peer are skipped.
    pub(super) async fn call(&mut self, call: &Message) -> io::Result<Option<Refusal>> {
        self.0.write_all(call.data()).await?;
        loop {
            let message = self.receive().await?;
            match message[1] {
                METHOD_RETURN => return Ok(None),
                ERROR => return refusal(message).map(Some).map_err(io::Error::other),
                _ => {}
            }
        }
    }

    async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut start = [[0; 4]; 4];
        self.0.read_exact(start.as_flattened_mut()).await?;
        let [_, body, _, fields] = start.map(|word| u64::from(u32::from_ne_bytes(word)));
        let (mut message, length) = (start.concat(), 16 + fields.next_multiple_of(8) + body);
        if length > MAX_MESSAGE {
            return Err(io::Error::other(format!("a message of {length} bytes")));
        }
        message.resize(length as usize, 0);
        self.0.read_exact(&mut message[16..]).await?;
        Ok(message)
    }
}

fn refusal(message: Vec<u8>) -> zbus::Result<Refusal> {
    let data = Data::new(message, Context::new(NATIVE_ENDIAN, 0));
    let ((.., fields), length): (Header<'_>, _) = data.deserialize()?;
    let name = fields.iter().find(|(code, _)| *code == ERROR_NAME);
    let name = name.and_then(|(_, name)| String::try_from(name).ok()).unwrap_or_default();
    let body = data.slice(length.next_multiple_of(8).min(data.len())..);
    Ok(Refusal { name, message: body.deserialize::<String>().unwrap_or_default().0 })
}

/// Plays systemd for one connection. Each call gets a signal, and then the next of these errors.
/// Returns the methods that were called.
#[cfg(test)]
pub(super) async fn serve(
    listener: tokio::net::UnixListener,
    errors: &[Option<&str>],
) -> Vec<String> {
    const SIGNAL: u8 = 4;
    const SENDER: u8 = 7;
    let mut peer = Peer(BufReader::new(listener.accept().await.unwrap().0));
    let mut greeting = String::new();
    while !greeting.ends_with("\r\nBEGIN\r\n") {
        assert_ne!(peer.0.read_line(&mut greeting).await.unwrap(), 0);
    }
    peer.0.write_all(b"OK 0123456789abcdef0123456789abcdef\r\n").await.unwrap();
    let mut methods = Vec::new();
    for error in errors {
        let call = Message::from_parts(peer.receive().await.unwrap(), &mut Vec::new()).unwrap();
        methods.push(call.header().member().unwrap().to_string());
        for kind in [SIGNAL, error.map_or(METHOD_RETURN, |_| ERROR)] {
            let mut fields = vec![(SENDER, Variant::from("org.freedesktop.systemd1"))];
            fields.extend(error.map(|it| (ERROR_NAME, format!("systemd1.{it}").into())));
            let header: Header<'_> = (call.data()[0], kind, 0, 1, 12, 1, fields);
            // A structure begins at a multiple of 8, as a body does.
            let message = (header, ("refused",));
            let bytes = zbus::wire::to_bytes(Context::new(NATIVE_ENDIAN, 0), &message).unwrap();
            peer.0.write_all(&bytes).await.unwrap();
        }
    }
    methods
}

#[cfg(test)]
mod tests {
    use super::*;

    /// systemd's errors have these two fields too.
    #[test]
    fn an_error_with_a_reply_serial_and_a_signature_is_read() {
        let name = "org.freedesktop.systemd1.UnitExists";
        let call = Message::method_call("/", "StartTransientUnit").build(&("a.slice",)).unwrap();
        let error = Message::error(&call.header(), name).build(&("It exists.",)).unwrap();
        let read = refusal(error.data().to_vec()).unwrap();
        assert_eq!([read.name, read.message], [name, "It exists."]);
    }
}
