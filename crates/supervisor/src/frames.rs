//! A session on a supervisor's socket. Each frame is a kind, a length of four bytes, and its data.

use std::io;

use podwright_runtime::{SessionInput, SessionOutput};
use tokio::io::{AsyncRead, AsyncReadExt};

/// What a supervisor sends before the frames. One of the first release hangs up instead.
pub(crate) const GREETING: u8 = 1;
const MAX_DATA: u32 = 1 << 20;

pub(crate) trait Frame: Sized {
    fn encode(&self) -> Vec<u8>;

    fn decode(kind: u8, data: Vec<u8>) -> Option<Self>;

    /// A kind that this release does not know is passed over.
    async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        loop {
            let (kind, length) = (from.read_u8().await?, from.read_u32().await?);
            if length > MAX_DATA {
                return Err(io::Error::other("a frame of the session is too long"));
            }
            let mut data = vec![0; length as usize];
            from.read_exact(&mut data).await?;
            if let Some(frame) = Self::decode(kind, data) {
                return Ok(frame);
            }
        }
    }
}

fn frame(kind: u8, data: &[u8]) -> Vec<u8> {
    [&[kind], &(data.len() as u32).to_be_bytes()[..], data].concat()
}

impl Frame for SessionInput {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdin(data) => frame(b'i', data),
            Self::CloseStdin => frame(b'c', &[]),
            Self::Resize { width, height } => {
                frame(b'r', [width.to_be_bytes(), height.to_be_bytes()].as_flattened())
            }
        }
    }

    fn decode(kind: u8, data: Vec<u8>) -> Option<Self> {
        Some(match (kind, data.as_chunks().0) {
            (b'i', _) => Self::Stdin(data),
            (b'c', _) => Self::CloseStdin,
            (b'r', &[width, height]) => Self::Resize {
                width: u16::from_be_bytes(width),
                height: u16::from_be_bytes(height),
            },
            _ => return None,
        })
    }
}

impl Frame for SessionOutput {
    fn encode(&self) -> Vec<u8> {
        match self {
            Self::Stdout(data) => frame(b'o', data),
            Self::Stderr(data) => frame(b'e', data),
            Self::Exited(code) => frame(b'x', &code.to_be_bytes()),
            Self::Failed(why) => frame(b'f', why.as_bytes()),
        }
    }

    fn decode(kind: u8, data: Vec<u8>) -> Option<Self> {
        Some(match kind {
            b'o' => Self::Stdout(data),
            b'e' => Self::Stderr(data),
            b'x' => Self::Exited(i32::from_be_bytes(data.try_into().ok()?)),
            b'f' => Self::Failed(String::from_utf8_lossy(&data).into()),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A supervisor outlives upgrades, so these bytes may not change.
    #[tokio::test]
    async fn frames_keep_their_bytes_and_an_unknown_kind_is_passed_over() {
        let resize = SessionInput::Resize { width: 258, height: 3 };
        let inputs = [SessionInput::Stdin(b"a".into()), resize, SessionInput::CloseStdin];
        let bytes = b"?\0\0\0\x01!i\0\0\0\x01ar\0\0\0\x04\x01\x02\0\x03c\0\0\0\0";
        assert_eq!(inputs.each_ref().map(Frame::encode).concat(), bytes[6..]);
        let mut from = &bytes[..];
        for input in inputs {
            assert_eq!(SessionInput::read(&mut from).await.unwrap(), input);
        }

        let outputs = [SessionOutput::Stderr(b"a".into()), SessionOutput::Exited(7)];
        let mut from = &b"e\0\0\0\x01ax\0\0\0\x04\0\0\0\x07o\xff\0\0\0"[..];
        for output in outputs {
            assert!(from.starts_with(&output.encode()));
            assert_eq!(SessionOutput::read(&mut from).await.unwrap(), output);
        }
        assert!(SessionOutput::read(&mut from).await.unwrap_err().to_string().contains("long"));
    }
}
