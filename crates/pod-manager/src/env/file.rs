//! Variables from a file that an earlier container has written.

use k8s_openapi::api::core::v1::{EnvVarSource, Pod};
use podwright_core::since;

use crate::Config;

/// It holds nothing of the file, which may hold secrets.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("couldn't read env file {path:?}: {source}")]
    Read { path: String, source: podwright_volumes::Error },
    #[error("couldn't parse env file {path:?}: {source}")]
    Parse { path: String, source: Malformed },
    #[error("env file {path:?} does not exist in volume {volume:?}")]
    NoFile { path: String, volume: String },
    #[error("environment variable key {key:?} not found in file {path:?}")]
    NoKey { key: String, path: String },
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {0} {1}")]
pub(crate) struct Malformed(usize, &'static str);

/// A `fileKeyRef`.
pub(super) struct FileKey<'a> {
    volume: &'a str,
    path: &'a str,
    key: &'a str,
    optional: bool,
}

impl<'a> FileKey<'a> {
    pub(super) fn of(source: &'a EnvVarSource) -> Option<Self> {
        since!(
            1.34,
            source.file_key_ref.as_ref().map(|to| {
                let optional = to.optional == Some(true);
                Self { volume: &to.volume_name, path: &to.path, key: &to.key, optional }
            })
        )
    }

    /// `None` if it is optional and missing.
    pub(super) async fn read(&self, pod: &Pod, config: &Config) -> Result<Option<Vec<u8>>, Error> {
        let (&Self { volume, key, optional, .. }, path) = (self, || self.path.to_owned());
        let file = podwright_volumes::read_file(&config.pods_dir(), pod, volume, self.path).await;
        let missing = match file.map_err(|source| Error::Read { path: path(), source })? {
            None => Error::NoFile { path: path(), volume: volume.into() },
            Some(file) => match find(&file, key) {
                Ok(Some(value)) => return Ok(Some(value.to_vec())),
                Ok(None) => Error::NoKey { key: key.into(), path: path() },
                Err(source) => return Err(Error::Parse { path: path(), source }),
            },
        };
        if optional { Ok(None) } else { Err(missing) }
    }
}

/// The first value of `key`. What comes after it is not looked at.
///
/// Kubelet 1.34 takes all that follows the `=`, and later ones only `KEY='value'`. Both are read.
fn find<'a>(file: &'a [u8], key: &str) -> Result<Option<&'a [u8]>, Malformed> {
    let mut rest = file.trim_ascii_start();
    while !rest.is_empty() {
        let read = &file[..file.len() - rest.len()];
        let malformed = |why| Malformed(read.split(|byte| *byte == b'\n').count(), why);
        let (line, mut next) = split_line(rest);
        if !line.starts_with(b"#") {
            let (name, value) = split_once(line, b'=').ok_or_else(|| malformed("has no '='"))?;
            let mut value = value.trim_ascii();
            if name.is_empty() {
                return Err(malformed("has no name before its '='"));
            }
            if value.starts_with(b"'") {
                let quoted = &rest[name.len() + 1..].trim_ascii_start()[1..];
                let (inside, after) =
                    split_once(quoted, b'\'').ok_or_else(|| malformed("has an unclosed quote"))?;
                let (comment, after) = split_line(after);
                if !matches!(comment.trim_ascii_start(), [] | [b'#', ..]) {
                    return Err(malformed("has more after its closing quote"));
                }
                (value, next) = (inside, after);
            }
            if name.trim_ascii_end() == key.as_bytes() {
                return Ok(Some(value));
            }
        }
        rest = next.trim_ascii_start();
    }
    Ok(None)
}

fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    split_once(text, b'\n').unwrap_or((text, &[]))
}

fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let index = text.iter().position(|byte| *byte == separator)?;
    Some((&text[..index], &text[index + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(file: &str, key: &str) -> Result<Option<String>, String> {
        let found = find(file.as_bytes(), key).map_err(|error| error.to_string())?;
        Ok(found.map(|bytes| String::from_utf8_lossy(bytes).into()))
    }

    #[test]
    fn values_are_plain_or_in_single_quotes() {
        let file =
            "# it's\n\n  A=1 2  \nB = x # y\r\nC='l1\nD=$(no) ' # note\nE=\nF=\"a=b\"\nA=again";
        let values = ["A", "B", "C", "E", "F"].map(|key| value(file, key).unwrap().unwrap());
        assert_eq!(values, ["1 2", "x # y", "l1\nD=$(no) ", "", "\"a=b\""]);
        assert_eq!(value(file, "D"), Ok(None));
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_alone() {
        for (line, why) in [
            ("hush", "has no '='"),
            ("=hush", "has no name before its '='"),
            ("B='hush", "has an unclosed quote"),
            ("B='hu'sh", "has more after its closing quote"),
        ] {
            let file = format!("A=1\n\n{line}\nC=3");
            assert_eq!(value(&file, "C"), Err(format!("line 3 {why}")));
            assert_eq!(value(&file, "A"), Ok(Some("1".into())));
        }
    }

    #[test]
    fn no_file_makes_it_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let file = Vec::from_iter(
                (0..random.usize(..12)).map(|_| b"A='# \n\r\xff"[random.usize(..8)]),
            );
            if let Ok(Some(value)) = find(&file, "A") {
                assert!(value.len() + 2 <= file.len());
            }
        }
    }
}
