//! As much of SPDY/3.1 as Kubernetes uses, which is no flow control, priorities or settings.

pub(super) mod headers;

use headers::{Headers, Inflater};
use hyper::header::HeaderName;
use tokio::io::{self, AsyncRead, AsyncReadExt, ErrorKind};

pub(super) const PROTOCOL: &str = "SPDY/3.1";
/// In the handshake, what the streams will carry.
pub(super) const STREAM_PROTOCOL: HeaderName = HeaderName::from_static("x-stream-protocol-version");
pub(super) const PORT_FORWARD: &str = "portforward.k8s.io";
/// In a stream's headers, what it is for.
pub(super) const STREAM_TYPE: &str = "streamtype";

/// The control bit and the version, before a control frame's type.
const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const RST_STREAM: u32 = CONTROL | 3;
const SETTINGS: u32 = CONTROL | 4;
const PING: u32 = CONTROL | 6;
const GOAWAY: u32 = CONTROL | 7;
const HEADERS: u32 = CONTROL | 8;
const FIN: u8 = 1;
const REFUSED_STREAM: u32 = 3;
const FIRST_STREAM: u32 = 1;
const LAST_STREAM: u32 = 0x7fff_ffff;

/// The most of a frame that is written, or read, at once. Only data may come in longer ones.
pub(super) const MAX_DATA: usize = 32 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Open { stream: u32, headers: Headers, is_last: bool },
    Accepted(u32),
    Reset(u32),
    Data { stream: u32, data: Vec<u8>, is_last: bool },
    Ping(u32),
    GoAway,
    Other,
}

/// What one end of a connection sends.
pub(super) struct Frames<R> {
    pub(super) bytes: R,
    /// The head of a data frame of which only this length is left to read.
    unread: Option<(u32, u32)>,
    inflater: Inflater,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub(super) fn new(bytes: R) -> Self {
        Self { bytes, unread: None, inflater: Inflater::default() }
    }

    /// No further frame can be read after an error, or if this is cancelled.
    pub(super) async fn next(&mut self) -> io::Result<Frame> {
        let (kind, flags_and_length) = match self.unread.take() {
            Some(head) => head,
            None => (self.bytes.read_u32().await?, self.bytes.read_u32().await?),
        };
        let length = flags_and_length as usize & 0xff_ffff;
        let (is_data, is_long) = (kind <= LAST_STREAM, length > MAX_DATA);
        if !is_data && (is_long || kind >> 16 != CONTROL >> 16) {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut data = vec![0; length.min(MAX_DATA)];
        self.bytes.read_exact(&mut data).await?;
        self.unread = is_long.then(|| (kind, flags_and_length - MAX_DATA as u32));
        let is_last = !is_long && (flags_and_length >> 24) as u8 & FIN != 0;
        match is_data {
            true => Ok(Frame::Data { stream: kind, data, is_last }),
            false => self.control(kind, &data, is_last).ok_or(ErrorKind::InvalidData.into()),
        }
    }

    fn control(&mut self, kind: u32, body: &[u8], is_last: bool) -> Option<Frame> {
        let number = u32::from_be_bytes(*body.first_chunk()?);
        let stream = number & LAST_STREAM;
        Some(match kind {
            SYN_STREAM => {
                Frame::Open { stream, headers: self.inflater.inflate(body.get(10..)?)?, is_last }
            }
            // They mean nothing, but later blocks may refer to them.
            HEADERS => {
                self.inflater.inflate(&body[4..])?;
                Frame::Data { stream, data: Vec::new(), is_last }
            }
            SYN_REPLY => Frame::Accepted(stream),
            RST_STREAM => Frame::Reset(stream),
            PING => Frame::Ping(number),
            GOAWAY => Frame::GoAway,
            _ => Frame::Other,
        })
    }
}

/// The IDs of a client's streams, in the order in which it opens them.
pub(super) fn stream_ids() -> impl Iterator<Item = u32> {
    (FIRST_STREAM..).step_by(2)
}

/// Opens a stream with one short header.
pub(super) fn open(stream: u32, name: &str, value: &str) -> Vec<u8> {
    open_with(stream, &headers::store(&[(name, value)], stream == FIRST_STREAM))
}

pub(super) fn open_with(stream: u32, block: &[u8]) -> Vec<u8> {
    // It has no parent and no priority.
    frame(SYN_STREAM, 0, &[&stream.to_be_bytes()[..], &[0; 6], block].concat())
}

/// The first that a connection carries begins its zlib stream.
pub(super) fn accept(stream: u32, is_first: bool) -> Vec<u8> {
    frame(SYN_REPLY, 0, &[&stream.to_be_bytes()[..], &headers::store(&[], is_first)].concat())
}

pub(super) fn refuse(stream: u32) -> Vec<u8> {
    frame(RST_STREAM, 0, [stream, REFUSED_STREAM].map(u32::to_be_bytes).as_flattened())
}

/// At most [`MAX_DATA`] bytes.
pub(super) fn data(stream: u32, data: &[u8]) -> Vec<u8> {
    frame(stream, 0, data)
}

pub(super) fn end(stream: u32) -> Vec<u8> {
    frame(stream, FIN, &[])
}

/// A client's have odd IDs, and are answered with the same frame.
pub(super) fn ping(id: u32) -> Vec<u8> {
    frame(PING, 0, &id.to_be_bytes())
}

/// A frame that asks nothing of its receiver.
pub(super) fn no_settings() -> Vec<u8> {
    frame(SETTINGS, 0, &[0; 4])
}

pub(super) fn go_away(last_stream: u32) -> Vec<u8> {
    frame(GOAWAY, 0, [last_stream, 0].map(u32::to_be_bytes).as_flattened())
}

fn frame(kind: u32, flags: u8, body: &[u8]) -> Vec<u8> {
    let flags_and_length = u32::from(flags) << 24 | body.len() as u32;
    [&kind.to_be_bytes(), &flags_and_length.to_be_bytes(), body].concat()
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

    #[test]
    fn the_dictionary_has_the_checksum_that_clients_name() {
        let mut zlib = flate2::Compress::new(flate2::Compression::fast(), true);
        assert_eq!(zlib.set_dictionary(headers::DICTIONARY).unwrap(), 0xe3c6_a7c2);
    }

    #[tokio::test]
    async fn a_long_frame_is_read_in_pieces_if_it_is_data() {
        let bytes =
            [frame(7, FIN, &[1; MAX_DATA + 1]), frame(PING, 0, &[1; MAX_DATA + 1])].concat();
        let mut frames = Frames::new(&bytes[..]);
        for (length, is_last) in [(MAX_DATA, false), (1, true)] {
            let expected = Frame::Data { stream: 7, data: vec![1; length], is_last };
            assert_eq!(frames.next().await.unwrap(), expected);
        }
        assert_eq!(frames.next().await.unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
