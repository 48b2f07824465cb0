//! Lets in the clients that send a socket's path as their `:authority`.
//!
//! Many releases of gRPC do, plain or percent-encoded, and h2 resets each such call. So the value
//! is overwritten on its way in. Its length stays, since both ends keep a table of recent headers
//! and drop entries by their size.

use std::{io, ops::Range};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
/// The default of HTTP/2, which the server does not raise.
const MAX_PAYLOAD_BYTES: usize = 16_384;
const HEADERS: u8 = 1;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The name's place in HPACK's static table.
const AUTHORITY_INDEX: usize = 1;
const HUFFMAN: u8 = 0x80;
/// How many of HPACK's Huffman codes have 1 bit, 2 bits and so on. The code is canonical, so this
/// tells where each ends.
const CODES_BY_LENGTH: [u64; 30] = [
    0, 0, 0, 0, 10, 26, 32, 6, 0, 5, 3, 2, 6, 2, 3, 0, 0, 0, 3, 8, 13, 26, 29, 12, 4, 15, 19, 29,
    0, 4,
];

/// Copies what a client sends, frame by frame, until it has gone.
pub(crate) async fn relay(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE_BYTES];
    client.read_exact(&mut preface).await?;
    server.write_all(&preface).await?;
    loop {
        let mut header = [0; FRAME_HEADER_BYTES];
        client.read_exact(&mut header).await?;
        let [high, middle, low, kind, flags, ..] = header;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_PAYLOAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        client.read_exact(&mut payload).await?;
        if kind == HEADERS {
            overwrite_authority(&mut payload, flags);
            header[..3].copy_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
        }
        server.write_all(&[&header[..], &payload].concat()).await?;
    }
}

/// Leaves what it does not understand for h2 to judge.
fn overwrite_authority(payload: &mut Vec<u8>, flags: u8) {
    let at = usize::from(flags & PADDED != 0) + 5 * usize::from(flags & PRIORITY != 0);
    let Some((place, length)) = (Block { bytes: payload, at }).find_authority() else { return };
    let mut value = match length.checked_sub(0x7f) {
        None => vec![length as u8],
        Some(rest @ ..0x80) => vec![0x7f, rest as u8],
        Some(rest) => vec![0x7f, rest as u8 | 0x80, (rest >> 7) as u8],
    };
    value.resize(value.len() + length, b'x');
    if payload.len() - place.len() + value.len() <= MAX_PAYLOAD_BYTES {
        payload.splice(place, value);
    }
}

/// Reads header fields in HPACK.
struct Block<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Block<'a> {
    /// Where the value is spelled out, and how long it is when decoded.
    fn find_authority(mut self) -> Option<(Range<usize>, usize)> {
        loop {
            let (index_bits, is_literal) = match self.bytes.get(self.at)? {
                0x80.. => (7, false),
                0x40.. => (6, true),
                // A new size of the table.
                0x20.. => (5, false),
                _ => (4, true),
            };
            let is_authority = match self.integer(index_bits)? {
                _ if !is_literal => continue,
                0 => self.string()? == (false, b":authority"),
                index => index == AUTHORITY_INDEX,
            };
            let start = self.at;
            let (is_huffman, value) = self.string()?;
            if is_authority {
                return Some((
                    start..self.at,
                    if is_huffman { symbols(value) } else { value.len() },
                ));
            }
        }
    }

    fn byte(&mut self) -> Option<usize> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied().map(usize::from)
    }

    fn integer(&mut self, prefix_bits: u8) -> Option<usize> {
        let full = (1 << prefix_bits) - 1;
        let mut value = self.byte()? & full;
        if value < full {
            return Some(value);
        }
        for shift in [0, 7, 14, 21] {
            let byte = self.byte()?;
            value += (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn string(&mut self) -> Option<(bool, &'a [u8])> {
        let is_huffman = self.bytes.get(self.at)? & HUFFMAN != 0;
        let length = self.integer(7)?;
        self.at += length;
        Some((is_huffman, self.bytes.get(self.at - length..self.at)?))
    }
}

fn symbols(huffman: &[u8]) -> usize {
    let bits = huffman.iter().flat_map(|byte| (0..8).rev().map(move |place| byte >> place & 1));
    // `rank` is the place of the bits so far among the codes, and prefixes, of their length.
    let (mut count, mut rank, mut length) = (0, 0, 0);
    for bit in bits {
        (count, rank, length) =
            match (2 * rank + u64::from(bit)).checked_sub(CODES_BY_LENGTH[length]) {
                Some(rank) => (count, rank, length + 1),
                None => (count + 1, 0, 0),
            };
    }
    count
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::net::{UnixListener, UnixStream};

    use super::*;
    use crate::{serve, unary};

    /// `www.example.com` in RFC 7541.
    const EXAMPLE: &[u8] = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";

    fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    }

    #[tokio::test]
    async fn calls_are_answered_whose_authority_is_a_path_or_refers_to_one() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("a.sock");
        let answer = async |call| unary(&call, async |()| Ok(String::from("heard"))).await;
        tokio::spawn(serve(UnixListener::bind(&socket).unwrap(), answer));

        let mut sent = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[])].concat();
        for (stream, authority) in [
            (1, &b"\x41\x0b/var/a.sock"[..]),
            (3, b"\xbe"),
            (5, b"\x40\x0a:authority\x0cvar%2Fa.sock"),
        ] {
            sent.extend(frame(HEADERS, 4, stream, &[b"\x83\x86\x84", authority].concat()));
            sent.extend(frame(0, 1, stream, &[0; 5]));
        }
        let mut client = UnixStream::connect(socket).await.unwrap();
        client.write_all(&sent).await.unwrap();
        let mut got = Vec::new();
        let all_answered = async {
            while got.windows(5).filter(|it| it == b"heard").count() < 3 {
                assert_ne!(client.read_buf(&mut got).await.unwrap(), 0);
            }
        };
        tokio::time::timeout(Duration::from_secs(30), all_answered).await.unwrap();
    }

    #[test]
    fn the_value_keeps_its_decoded_length_and_the_other_fields_stay() {
        let mut block = [b"\x3f\xe1\x1f\x82\x44\x01/\x41\x8c", EXAMPLE, b"\x86"].concat();
        overwrite_authority(&mut block, 0);
        assert_eq!(block, b"\x3f\xe1\x1f\x82\x44\x01/\x41\x0fxxxxxxxxxxxxxxx\x86");

        // Each five bytes are eight of the digit 0.
        for length in [120, 128, 248, 256, 400] {
            let mut block = match length / 8 * 5 {
                bytes @ ..127 => vec![0x41, HUFFMAN | bytes as u8],
                bytes => vec![0x41, 0xff, (bytes - 127) as u8],
            };
            block.resize(block.len() + length / 8 * 5, 0);
            overwrite_authority(&mut block, 0);
            let found = Block { bytes: &block, at: 0 }.find_authority();
            assert_eq!(found, Some((1..block.len(), length)));
        }
    }

    #[test]
    fn a_block_that_is_cut_short_or_nonsense_is_left_alone() {
        let whole = [b"\x82\x41\x8c", EXAMPLE].concat();
        for block in (0..whole.len()).map(|end| &whole[..end]).chain([&[0xff; 9][..]]) {
            for flags in [0, PADDED | PRIORITY] {
                let mut payload = block.to_vec();
                overwrite_authority(&mut payload, flags);
                assert_eq!(payload, block);
            }
        }
        assert_eq!(symbols(&[0xff; 30]), 8);
    }
}
