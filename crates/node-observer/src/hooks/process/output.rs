//! What a hook prints.

use podwright_core::text::printable;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// A longer line is logged in parts.
const MAX_LINE_BYTES: u64 = 16 << 10;
/// For each stream of each run, so that a hook in a loop cannot fill the node's disk.
const MAX_LINES: usize = 10_000;

/// Hands on each line as it comes, until the stream ends.
pub(super) async fn lines(stream: impl AsyncRead + Unpin, mut log: impl FnMut(&str)) {
    let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
    for count in 0.. {
        line.clear();
        let read = (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await;
        if read.unwrap_or(0) == 0 {
            return;
        }
        if count == MAX_LINES {
            break;
        }
        log(&printable(String::from_utf8_lossy(&line).trim_end()));
    }
    log(&format!("(more than {MAX_LINES} lines: the rest is left out)"));
    let _ = tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn logged(output: &[u8]) -> Vec<String> {
        let mut logged = Vec::new();
        lines(output, |line| logged.push(line.to_owned())).await;
        logged
    }

    #[tokio::test]
    async fn any_bytes_become_plain_lines() {
        assert_eq!(logged(b"a\r\n\x1b[2Jb\rc\n\xff").await, ["a", " [2Jb c", "\u{fffd}"]);
    }

    #[tokio::test]
    async fn long_lines_are_split_and_a_flood_is_cut() {
        let parts = logged(&[b'x'; 20_000]).await;
        assert_eq!(parts.iter().map(String::len).collect::<Vec<_>>(), [16_384, 3616]);
        assert_eq!(logged(&b"y\n".repeat(MAX_LINES)).await.len(), MAX_LINES);
        let flood = logged(&b"y\n".repeat(3 * MAX_LINES)).await;
        assert_eq!(flood.len(), MAX_LINES + 1);
        assert!(flood[MAX_LINES].contains("left out"));
    }
}
