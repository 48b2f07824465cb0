//! A bearer token from a file that is rotated under us.

use std::{
    fs,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use http::HeaderValue;

use super::{CredentialError, authorization};
use crate::lock;

const READ_EVERY: Duration = Duration::from_secs(60);

pub(in crate::client) struct TokenFile {
    path: PathBuf,
    /// The header, and when to read the file again. At a boot, the file may come later.
    cached: Mutex<Option<(HeaderValue, Instant)>>,
}

impl TokenFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, cached: Mutex::default() }
    }

    pub(super) fn header(&self) -> Result<HeaderValue, CredentialError> {
        let mut cached = lock(&self.cached);
        let header = match cached.clone() {
            Some((header, due)) if Instant::now() < due => return Ok(header),
            // A file that is being replaced, or was removed after the start, leaves the last token in use.
            Some((last, _)) => self.read().unwrap_or(last),
            None => self.read()?,
        };
        *cached = Some((header.clone(), Instant::now() + READ_EVERY));
        Ok(header)
    }

    pub(super) fn expire(&self) {
        if let Some((_, due)) = &mut *lock(&self.cached) {
            *due = Instant::now();
        }
    }

    fn read(&self) -> Result<HeaderValue, CredentialError> {
        let path = self.path.display();
        let text = fs::read_to_string(&self.path).map_err(|error| {
            CredentialError::new(&format!("cannot read the token file {path}: {error}"))
        })?;
        authorization("Bearer", text.trim_start_matches('\u{feff}'))
            .ok_or_else(|| CredentialError::new(&format!("the file {path} does not hold a token")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejected_token_is_read_again_and_a_half_written_one_is_not_used() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}one\r\n").unwrap();
        let token = TokenFile::new(file.path().into());
        assert_eq!(token.header().unwrap(), "Bearer one");

        for (written, expected) in [("", "Bearer one"), ("two\n", "Bearer two")] {
            fs::write(&file, written).unwrap();
            assert_eq!(token.header().unwrap(), "Bearer one");
            token.expire();
            assert_eq!(token.header().unwrap(), expected);
        }
    }
}
