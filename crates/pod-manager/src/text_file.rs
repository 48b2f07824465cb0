//! Reads the node's small configuration files, however an editor saved them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

const MAX_SIZE: u64 = 1 << 20;

/// The text of a file of at most 1 MiB.
pub(crate) async fn read(path: &Path) -> io::Result<String> {
    let path = path.to_owned();
    let read = move || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_SIZE {
            return Err(io::Error::other("the file is larger than 1 MiB"));
        }
        Ok(decode(&bytes))
    };
    tokio::task::spawn_blocking(read).await?
}

/// UTF-8, or UTF-16 with a byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        for bytes in [&b"a"[..], b"\xef\xbb\xbfa", b"\xff\xfea\0", b"\xfe\xff\0a"] {
            assert_eq!(decode(bytes), "a");
        }
    }

    #[tokio::test]
    async fn refuses_an_endless_file() {
        let error = read(Path::new("/dev/zero")).await.unwrap_err();
        assert_eq!(error.to_string(), "the file is larger than 1 MiB");
    }
}
