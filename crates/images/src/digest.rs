//! Names of content.

use std::fmt;

use ring::digest::{Algorithm, Context, SHA256, SHA384, SHA512};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Well formed, and so safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl Digest {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (name, hex) = text.split_once(':')?;
        let is_hex = hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && hex.len() == algorithm(name)?.output_len() * 2).then(|| Self(text.into()))
    }

    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::written("sha256", ring::digest::digest(&SHA256, bytes))
    }

    fn written(algorithm: &str, hash: ring::digest::Digest) -> Self {
        let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
        Self(format!("{algorithm}:{hex}"))
    }

    pub(crate) fn hex(&self) -> &str {
        self.parts().1
    }

    pub(crate) fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    pub(crate) fn hasher(&self) -> Context {
        Context::new(algorithm(self.parts().0).unwrap_or(&SHA256))
    }

    pub(crate) fn verify(&self, hasher: Context) -> Result<(), Error> {
        match Self::written(self.parts().0, hasher.finish()) {
            actual if actual == *self => Ok(()),
            actual => Err(Error::Digest { expected: self.0.clone(), actual: actual.0 }),
        }
    }

    pub(crate) fn verify_bytes(&self, bytes: &[u8]) -> Result<(), Error> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.verify(hasher)
    }
}

fn algorithm(name: &str) -> Option<&'static Algorithm> {
    match name {
        "sha256" => Some(&SHA256),
        "sha384" => Some(&SHA384),
        "sha512" => Some(&SHA512),
        _ => None,
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        Self::parse(&text).ok_or_else(|| Error::invalid("digest", text))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
