//! A bearer token from a file that is rotated under us.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use http::HeaderValue;
use kube::{Error, client::AuthError, config::AuthInfo};

use crate::lock;

const READ_EVERY: Duration = Duration::from_secs(60);

pub(super) struct TokenFile {
    path: PathBuf,
    /// The header, and when to read the file again.
    cached: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    /// As in kubectl, a token file wins over a token in the kubeconfig.
    pub(super) fn of(auth: &AuthInfo) -> Result<Option<Self>, Error> {
        let Some(path) = auth.token_file.as_ref().map(PathBuf::from) else { return Ok(None) };
        let header =
            read(&path).map_err(|e| Error::Auth(AuthError::ReadTokenFile(e, path.clone())))?;
        Ok(Some(Self { path, cached: Mutex::new((header, Instant::now() + READ_EVERY)) }))
    }

    pub(super) fn header(&self) -> HeaderValue {
        let mut cached = lock(&self.cached);
        if Instant::now() >= cached.1 {
            // A file that is being replaced, or was removed after the start, leaves the last token in use.
            if let Ok(header) = read(&self.path) {
                cached.0 = header;
            }
            cached.1 = Instant::now() + READ_EVERY;
        }
        cached.0.clone()
    }

    pub(super) fn expire(&self) {
        lock(&self.cached).1 = Instant::now();
    }
}

fn read(path: &Path) -> io::Result<HeaderValue> {
    let text = fs::read_to_string(path)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty())
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it does not hold a token"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejected_token_is_read_again_and_a_half_written_one_is_not_used() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff}one\r\n").unwrap();
        let auth =
            AuthInfo { token_file: Some(file.path().display().to_string()), ..AuthInfo::default() };
        let token = TokenFile::of(&auth).unwrap().unwrap();

        for (written, expected) in [("", "Bearer one"), ("two\n", "Bearer two")] {
            fs::write(&file, written).unwrap();
            assert_eq!(token.header(), "Bearer one");
            token.expire();
            assert_eq!(token.header(), expected);
        }
    }
}
