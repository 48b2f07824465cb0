//! Reads the node's small configuration files, however an editor saved them.

use std::{io, path::Path};

use podwright_core::{
    file::read_bounded,
    text::{self, NotUnicode},
};

const MAX_SIZE: u64 = 1 << 20;

/// The text of a file of at most 1 MiB.
pub(crate) async fn read(path: &Path) -> io::Result<String> {
    let path = path.to_owned();
    let read = move || Ok(decode(&read_bounded(&path, MAX_SIZE)?));
    tokio::task::spawn_blocking(read).await?
}

/// A stray byte in a comment must not cost a pod its name servers.
pub(crate) fn decode(bytes: &[u8]) -> String {
    text::decode(bytes).unwrap_or_else(NotUnicode::into_lossy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn refuses_an_endless_file() {
        let error = read(Path::new("/dev/zero")).await.unwrap_err();
        assert_eq!(error.to_string(), "the file is larger than 1 MiB");
    }
}
