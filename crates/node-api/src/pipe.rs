//! A body that a thread writes while the client takes it, so that no more than a few pieces of it
//! are ever in memory.

use std::{
    io::{self, BufWriter, ErrorKind, Write},
    time::Duration,
};

use flate2::{Compression, write::GzEncoder};
use futures_util::{Stream, stream};
use hyper::{
    HeaderMap,
    header::{self, HeaderValue},
};
use tokio::{
    runtime::Handle,
    sync::mpsc,
    task::{JoinHandle, spawn_blocking},
    time::{Instant, timeout_at},
};

use crate::reply::{self, Response};

const PIECE: usize = 32 << 10;
/// A client that is slower than this loses its answer, and frees the thread.
const PATIENCE: Duration = Duration::from_secs(30);

/// A response with what `write` gives, compressed if the request allows it. If `write` fails, the
/// connection is cut, so that the client cannot take a part for the whole.
pub(crate) fn written(
    content_type: &'static str,
    request: &HeaderMap,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Response {
    let (pieces, receiver) = mpsc::channel(1);
    let pipe = Pipe { pieces, runtime: Handle::current(), deadline: Instant::now() + PATIENCE };
    let is_compressed = accepts_gzip(request);
    let writer = spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(PIECE, pipe);
        if is_compressed {
            // The compressor is slow to take a line at a time.
            let packed = GzEncoder::new(&mut out, Compression::fast());
            let mut lines = BufWriter::with_capacity(PIECE, packed);
            write(&mut lines)?;
            lines.into_inner()?.finish()?;
        } else {
            write(&mut out)?;
        }
        out.flush()
    });
    let mut response = reply::streamed(content_type, self::pieces(receiver, writer));
    if is_compressed {
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    response
}

/// What a task sends, and then its failure, if it fails.
pub(crate) fn pieces(
    receiver: mpsc::Receiver<Vec<u8>>,
    task: JoinHandle<io::Result<()>>,
) -> impl Stream<Item = io::Result<Vec<u8>>> {
    stream::try_unfold((receiver, task), |(mut receiver, task)| async {
        match receiver.recv().await {
            Some(piece) => Ok(Some((piece, (receiver, task)))),
            None => task.await?.map(|()| None),
        }
    })
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let lists = request.get_all(header::ACCEPT_ENCODING).iter().flat_map(HeaderValue::to_str);
    lists.flat_map(|list| list.split(',')).any(|item| {
        let (name, weight) = item.split_once(';').unwrap_or((item, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|it| it.parse().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

struct Pipe {
    pieces: mpsc::Sender<Vec<u8>>,
    runtime: Handle,
    deadline: Instant,
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = async { timeout_at(self.deadline, self.pieces.send(bytes.into())).await };
        self.runtime.block_on(sent)?.map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use http_body_util::BodyExt;
    use tokio::sync::oneshot;

    use super::*;

    fn accepting(encodings: &'static str) -> HeaderMap {
        HeaderMap::from_iter([(header::ACCEPT_ENCODING, HeaderValue::from_static(encodings))])
    }

    #[tokio::test]
    async fn a_body_is_compressed_only_for_a_client_that_asks() {
        let text = "a line\n".repeat(PIECE);
        for (encodings, is_compressed) in
            [("gzip", true), ("zstd, GZIP ;q=0.5", true), ("gzip; q=0", false), ("identity", false)]
        {
            let sent = text.clone();
            let write = move |out: &mut dyn Write| out.write_all(sent.as_bytes());
            let response = written(reply::TEXT, &accepting(encodings), write);
            assert_eq!(response.headers().contains_key(header::CONTENT_ENCODING), is_compressed);
            let mut body = response.collect().await.unwrap().to_bytes().to_vec();
            if is_compressed {
                let packed = std::mem::take(&mut body);
                flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut body).unwrap();
            }
            assert!(body == text.as_bytes(), "{encodings}");
        }
    }

    #[tokio::test]
    async fn a_failure_is_not_taken_for_the_end() {
        let write = |out: &mut dyn Write| out.write_all(b"half").and(Err(ErrorKind::Other.into()));
        assert!(written(reply::TEXT, &HeaderMap::new(), write).collect().await.is_err());
    }

    #[tokio::test]
    async fn a_client_that_stalls_or_leaves_frees_the_thread() {
        for expected in [ErrorKind::BrokenPipe, ErrorKind::TimedOut] {
            let (tell, told) = oneshot::channel();
            let response = written(reply::TEXT, &HeaderMap::new(), |out| {
                let endless = io::copy(&mut io::repeat(0), out);
                tell.send(endless.unwrap_err().kind()).map_err(io::Error::from)
            });
            let _stalled = (expected == ErrorKind::TimedOut).then_some(response);
            tokio::time::pause();
            if expected == ErrorKind::TimedOut {
                tokio::time::advance(PATIENCE * 2).await;
            }
            tokio::time::resume();
            assert_eq!(told.await, Ok(expected));
        }
    }
}
