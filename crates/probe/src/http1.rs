//! One GET over HTTP/1, whose answer is read at least as leniently as Go reads it.
//!
//! Health endpoints are often a line of shell. hyper refuses much of what they say and the kubelet
//! takes: an answer that comes before the request, an odd version, a folded or spaced header.

use std::io::{self, ErrorKind};

use http::{HeaderMap, StatusCode, header};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Take};

use crate::{MAX_OUTPUT, answer::Answer, dial::Stream, url::Url};

/// Go's limit on a head. Only one line of it is held at a time.
const MAX_BYTES: u64 = 10 << 20;

pub(super) async fn get(
    stream: &mut dyn Stream,
    url: &Url,
    headers: &HeaderMap,
    answer: &mut Answer,
) -> io::Result<()> {
    // A server that does not read the request may have answered all the same.
    let _shows_in_the_read = stream.write_all(&request(url, headers)).await;
    let _shows_in_the_read = stream.flush().await;
    let mut reader = Reader(BufReader::new(stream.take(MAX_BYTES)));
    let head = loop {
        let head = reader.head().await?;
        if !head.status.is_informational() || head.status == StatusCode::SWITCHING_PROTOCOLS {
            break head;
        }
    };
    let wants_body = answer.begin(url, head.status, head.location.as_deref().map(str::as_bytes));
    if !wants_body || matches!(head.status.as_u16(), 101 | 204 | 304) {
        return Ok(());
    }
    match (head.is_chunked, head.length) {
        (true, _) => reader.chunks(&mut answer.body).await,
        (false, Some(length)) => reader.exactly(length, &mut answer.body).await,
        (false, None) => reader.at_most(u64::MAX, &mut answer.body).await.map(drop),
    }
}

fn request(url: &Url, headers: &HeaderMap) -> Vec<u8> {
    let mut request = format!("GET {} HTTP/1.1\r\n", url.path).into_bytes();
    let (host, others): (Vec<_>, _) = headers.iter().partition(|(name, _)| *name == header::HOST);
    for (name, value) in host.into_iter().take(1).chain(others) {
        for word in name.as_str().as_bytes().split_inclusive(|byte| *byte == b'-') {
            request.extend(word.iter().take(1).map(u8::to_ascii_uppercase));
            request.extend(word.iter().skip(1));
        }
        request.extend([b": ", value.as_bytes(), b"\r\n"].concat());
    }
    if !headers.contains_key(header::CONNECTION) {
        request.extend(b"Connection: close\r\n");
    }
    request.extend(b"\r\n");
    request
}

struct Head {
    status: StatusCode,
    location: Option<String>,
    length: Option<u64>,
    is_chunked: bool,
}

struct Reader<'a>(BufReader<Take<&'a mut dyn Stream>>);

impl Reader<'_> {
    async fn head(&mut self) -> io::Result<Head> {
        let mut line = self.line().await?;
        while line.is_empty() {
            line = self.line().await?;
        }
        let (version, status) = status_line(&line).ok_or_else(|| malformed("HTTP response"))?;
        let mut head = Head { status, location: None, length: None, is_chunked: false };
        loop {
            let line = self.line().await?;
            if line.is_empty() {
                return Ok(head);
            }
            if line.starts_with([' ', '\t']) {
                continue;
            }
            let (name, value) = line.split_once(':').ok_or_else(|| malformed("MIME header"))?;
            let value = value.trim();
            match name.to_ascii_lowercase().as_str() {
                "location" => drop(head.location.get_or_insert_with(|| value.to_owned())),
                "content-length" => {
                    let length = value.parse().map_err(|_| malformed("Content-Length"))?;
                    if head.length.replace(length).is_some_and(|other| other != length) {
                        return Err(malformed("Content-Length"));
                    }
                }
                "transfer-encoding" if version >= (b'1', b'1') => {
                    head.is_chunked = value.to_ascii_lowercase().ends_with("chunked");
                }
                _ => {}
            }
        }
    }

    async fn chunks(&mut self, body: &mut Vec<u8>) -> io::Result<()> {
        let bad = || malformed("chunked encoding");
        loop {
            let line = self.line().await?;
            let size = line.split(';').next().unwrap_or_default().trim();
            let size = u64::from_str_radix(size, 16).map_err(|_| bad())?;
            self.exactly(size, body).await?;
            if size == 0 || body.len() >= MAX_OUTPUT {
                return Ok(());
            }
            if !self.line().await?.is_empty() {
                return Err(bad());
            }
        }
    }

    /// Adds `length` bytes to the body, or as many as it has room for.
    async fn exactly(&mut self, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
        let has_ended = self.at_most(length, body).await?;
        if has_ended { Err(io::Error::other("unexpected EOF")) } else { Ok(()) }
    }

    /// Says whether the stream ended first.
    async fn at_most(&mut self, length: u64, body: &mut Vec<u8>) -> io::Result<bool> {
        let mut part = (&mut self.0).take(length.min((MAX_OUTPUT - body.len()) as u64));
        unless_closed(part.read_to_end(body).await)?;
        Ok(part.limit() > 0)
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        unless_closed(self.0.read_until(b'\n', &mut line).await)?;
        let Some(line) = line.strip_suffix(b"\n") else {
            let is_too_long = self.0.get_ref().limit() == 0;
            return Err(io::Error::other(if is_too_long {
                "the response is too long"
            } else {
                "EOF"
            }));
        };
        Ok(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line)).into_owned())
    }
}

/// The digits of the version, and the status.
fn status_line(line: &str) -> Option<((u8, u8), StatusCode)> {
    let mut words = line.strip_prefix("HTTP/")?.split(' ').filter(|word| !word.is_empty());
    let &[major @ b'0'..=b'9', b'.', minor @ b'0'..=b'9'] = words.next()?.as_bytes() else {
        return None;
    };
    Some(((major, minor), words.next()?.parse().ok()?))
}

/// Many servers close a TLS connection with no `close_notify`, which rustls reports as an error.
fn unless_closed(read: io::Result<usize>) -> io::Result<()> {
    match read {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(()),
    }
}

/// It does not quote the answer, which may come from anywhere that the node can reach.
fn malformed(what: &str) -> io::Error {
    io::Error::other(format!("malformed {what}"))
}
