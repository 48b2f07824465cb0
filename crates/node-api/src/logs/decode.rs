//! Turns the CRI log format back into what the container wrote.
//!
//! A record is `TIME STREAM TAG CONTENT\n`. The tag `P` marks a part of a longer line.

use k8s_openapi::jiff::Timestamp;

use super::options::Options;

/// The most that can come before a record's content.
pub(super) const MAX_HEADER: usize = 96;

pub(super) struct Header<'a> {
    time: &'a str,
    stream: &'a str,
    pub(super) is_partial: bool,
    len: usize,
}

impl<'a> Header<'a> {
    /// The header with which `bytes` begin, if they hold a whole one.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let bytes = &bytes[..bytes.len().min(MAX_HEADER)];
        let len = memchr::memchr_iter(b' ', bytes).nth(2)? + 1;
        let text = str::from_utf8(&bytes[..len]).ok().filter(|text| !text.contains('\n'))?;
        let mut words = text.split(' ');
        let (time, stream, tags) = (words.next()?, words.next()?, words.next()?);
        let is_partial = tags.split(':').next() == Some("P");
        matches!(stream, "stdout" | "stderr").then_some(Self { time, stream, is_partial, len })
    }
}

/// Takes a file in pieces of any size, and holds back no more than a header, however long a line.
pub(super) struct Decoder {
    options: Options,
    state: State,
    header: Vec<u8>,
    is_mid_line: bool,
}

#[derive(Clone, Copy)]
enum State {
    Header,
    Content {
        is_partial: bool,
    },
    /// In a record that is malformed or not wanted.
    Skip,
}

impl Decoder {
    pub(super) fn new(options: Options) -> Self {
        Self { options, state: State::Header, header: Vec::new(), is_mid_line: false }
    }

    /// Forgets an unfinished record, since what comes next is the beginning of a file.
    pub(super) fn restart(&mut self) {
        self.state = State::Header;
        self.header.clear();
    }

    pub(super) fn decode(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input);
            let mut piece = &input[..end.unwrap_or(input.len())];
            input = &input[end.map_or(input.len(), |end| end + 1)..];
            if let State::Header = self.state {
                piece = self.take_header(piece, output);
            }
            if let State::Content { is_partial } = self.state {
                output.extend_from_slice(piece);
                self.is_mid_line = is_partial || end.is_none();
                if !self.is_mid_line {
                    output.push(b'\n');
                }
            }
            if end.is_some() {
                self.restart();
            }
        }
    }

    /// Returns what follows the header in `piece`.
    fn take_header<'a>(&mut self, piece: &'a [u8], output: &mut Vec<u8>) -> &'a [u8] {
        let held = self.header.len();
        self.header.extend_from_slice(&piece[..piece.len().min(MAX_HEADER - held)]);
        let Some(header) = Header::parse(&self.header) else { return &[] };
        let Options { since, stream, timestamps, .. } = self.options;
        let is_wanted = stream.is_none_or(|stream| stream == header.stream)
            && since.is_none_or(|since| header.time.parse().is_ok_and(|t: Timestamp| t >= since));
        if is_wanted && timestamps && !self.is_mid_line {
            write_time(header.time, output);
        }
        let content = State::Content { is_partial: header.is_partial };
        self.state = if is_wanted { content } else { State::Skip };
        &piece[header.len - held..]
    }
}

/// Writes the time in its own zone, with all nine digits of its fraction.
fn write_time(time: &str, output: &mut Vec<u8>) {
    let (local, zone) = time.split_at(time.rfind(['Z', '+', '-']).unwrap_or(time.len()));
    let (seconds, fraction) = local.split_once('.').unwrap_or((local, ""));
    let zone = if zone == "+00:00" { "Z" } else { zone };
    output.extend_from_slice(format!("{seconds}.{fraction:0<9.9}{zone} ").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &[u8] = b"2026-01-01T00:00:01Z stdout F one  two\n\
        not a record\n\
        \n\
        2026-01-01T00:00:02.5+00:00 stdout P:later \xff\xfe\n\
        2026-01-01T00:00:03Z stdout F  end\r\n\
        2026-01-01T01:00:04.123456789+01:00 stderr F \n\
        2026-01-01T00:00:05Z stdout P open\n";

    /// Checks too that it does not matter where the input is cut.
    fn decoded(options: &Options) -> Vec<u8> {
        let in_pieces = |size| {
            let (mut decoder, mut output) = (Decoder::new(options.clone()), Vec::new());
            LOG.chunks(size).for_each(|piece| decoder.decode(piece, &mut output));
            output
        };
        let whole = in_pieces(LOG.len());
        (1..LOG.len()).for_each(|size| assert_eq!(in_pieces(size), whole, "pieces of {size}"));
        whole
    }

    #[test]
    fn restores_the_bytes_that_were_written() {
        assert_eq!(decoded(&Options::default()), b"one  two\n\xff\xfe end\r\n\nopen");
    }

    #[test]
    fn stamps_each_line_once() {
        assert_eq!(
            decoded(&Options { timestamps: true, ..Options::default() }),
            b"2026-01-01T00:00:01.000000000Z one  two\n\
              2026-01-01T00:00:02.500000000Z \xff\xfe end\r\n\
              2026-01-01T01:00:04.123456789+01:00 \n\
              2026-01-01T00:00:05.000000000Z open"
        );
    }

    #[test]
    fn filters_by_time_and_stream() {
        let since = "2026-01-01T00:00:04Z".parse().ok();
        assert_eq!(decoded(&Options { since, ..Options::default() }), b"\nopen");
        assert_eq!(decoded(&Options { stream: Some("stderr"), ..Options::default() }), b"\n");
    }

    #[test]
    fn holds_little_of_an_endless_header() {
        let (mut decoder, mut output) = (Decoder::new(Options::default()), Vec::new());
        (0..3).for_each(|_| decoder.decode(&[b'x'; 1000], &mut output));
        assert_eq!((decoder.header.len(), output.len()), (MAX_HEADER, 0));
    }
}
