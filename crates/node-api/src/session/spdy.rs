//! As much of SPDY/3.1 as a client of a Kubernetes streaming server needs, which is no flow control
//! and none of the server's headers.

use tokio::io::{self, AsyncRead, AsyncReadExt};

pub(super) const PROTOCOL: &str = "SPDY/3.1";

/// The control bit and the version, before a control frame's type.
const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const PING: u32 = CONTROL | 6;
const FIN: u8 = 1;
const FIRST_STREAM: u32 = 1;

/// What one data frame is given, well below the 16 MiB that its length can express.
pub(super) const MAX_DATA: usize = 64 << 10;

/// What a server sends.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Accepted,
    Reset,
    Data { stream: u32, data: Vec<u8> },
    Other,
}

impl Frame {
    pub(super) async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (kind, flags_and_length) = (from.read_u32().await?, from.read_u32().await?);
        let mut data = vec![0; flags_and_length as usize & 0xff_ffff];
        from.read_exact(&mut data).await?;
        Ok(match kind {
            SYN_REPLY => Self::Accepted,
            RST_STREAM => Self::Reset,
            stream @ ..0x8000_0000 => Self::Data { stream, data },
            _ => Self::Other,
        })
    }
}

/// The IDs of a client's streams, in the order in which it opens them.
pub(super) fn stream_ids() -> impl Iterator<Item = u32> {
    (FIRST_STREAM..).step_by(2)
}

/// Opens a stream with one short header.
pub(super) fn open(stream: u32, name: &str, value: &str) -> Vec<u8> {
    let mut headers = 1_u32.to_be_bytes().to_vec();
    for text in [name, value] {
        headers.extend((text.len() as u32).to_be_bytes());
        headers.extend(text.bytes());
    }
    // It has no parent and no priority.
    let mut body = [&stream.to_be_bytes()[..], &[0; 6]].concat();
    // A connection's headers are one zlib stream. Stored blocks need neither a compressor nor
    // SPDY's dictionary, and an empty one flushes.
    if stream == FIRST_STREAM {
        body.extend([0x78, 0x01]);
    }
    for block in [&headers[..], &[]] {
        let length = block.len() as u16;
        body.extend([&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), block].concat());
    }
    frame(SYN_STREAM, 0, &body)
}

/// At most [`MAX_DATA`] bytes.
pub(super) fn data(stream: u32, data: &[u8]) -> Vec<u8> {
    frame(stream, 0, data)
}

pub(super) fn end(stream: u32) -> Vec<u8> {
    frame(stream, FIN, &[])
}

pub(super) fn ping() -> Vec<u8> {
    frame(PING, 0, &1_u32.to_be_bytes())
}

fn frame(kind: u32, flags: u8, body: &[u8]) -> Vec<u8> {
    let flags_and_length = u32::from(flags) << 24 | body.len() as u32;
    [&kind.to_be_bytes(), &flags_and_length.to_be_bytes(), body].concat()
}

#[cfg(test)]
pub(super) fn accepted(stream: u32) -> Vec<u8> {
    frame(SYN_REPLY, 0, &stream.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use flate2::{Decompress, FlushDecompress};

    use super::*;

    #[test]
    fn each_frames_headers_can_be_inflated_as_it_arrives() {
        let mut zlib = Decompress::new(true);
        for stream in stream_ids().take(2) {
            let (frame, mut headers) = (open(stream, "a", "bc"), Vec::with_capacity(99));
            assert_eq!(frame[..8], [0x80, 3, 0, 1, 0, 0, 0, frame.len() as u8 - 8]);
            zlib.decompress_vec(&frame[18..], &mut headers, FlushDecompress::Sync).unwrap();
            assert_eq!(headers, b"\0\0\0\x01\0\0\0\x01a\0\0\0\x02bc");
        }
    }
}
