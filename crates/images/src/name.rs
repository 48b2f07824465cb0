//! An image's name in full, as runtimes list it.

use std::fmt;

pub(crate) use podwright_core::image_name::DOCKER_HUB;
use podwright_core::image_name::ImageName;

use crate::{Error, digest::Digest};

/// Each part is safe in a path or a URL.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) registry: String,
    pub(crate) repository: String,
    /// It counts only if there is no digest.
    pub(crate) tag: String,
    pub(crate) digest: Option<Digest>,
}

impl Name {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        Self::split(text).ok_or_else(|| Error::Name(text.into()))
    }

    fn split(text: &str) -> Option<Self> {
        let name = ImageName::parse(text).ok()?;
        let (tag, digest) = match name.version().split_at_checked(1)? {
            ("@", digest) => (String::new(), Some(Digest::parse(digest)?)),
            (_, tag) => (tag.into(), None),
        };
        Some(Self { registry: name.registry, repository: name.path, tag, digest })
    }

    pub(crate) fn with_digest(&self, digest: &Digest) -> String {
        format!("{}/{}@{digest}", self.registry, self.repository)
    }

    /// The names for an image whose manifest has this digest. One with a digest is never untrue.
    pub(crate) fn listed(&self, digest: Option<&Digest>) -> Result<Vec<String>, Error> {
        if let Some(stated) = self.digest.as_ref().filter(|it| Some(*it) != digest) {
            let actual = digest.map_or("an archive with no digests".into(), Digest::to_string);
            return Err(Error::Digest { expected: stated.to_string(), actual });
        }
        Ok(digest.map(|it| self.with_digest(it)).into_iter().chain([self.to_string()]).collect())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.digest {
            Some(digest) => f.write_str(&self.with_digest(digest)),
            None => write!(f, "{}/{}:{}", self.registry, self.repository, self.tag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_names_in_full() {
        let digest = Digest::of(b"");
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1"),
            ("team/app:V_1.0", "docker.io/team/app:V_1.0"),
            ("localhost/app", "localhost/app:latest"),
            ("[::1]:5000/a/b:c", "[::1]:5000/a/b:c"),
            (&format!("r.example/app:1@{digest}"), &format!("r.example/app@{digest}")),
        ] {
            assert_eq!(Name::parse(short).unwrap().to_string(), full);
        }
    }

    #[test]
    fn refuses_what_could_bend_a_path_or_a_url() {
        for bad in ["", "../a", "r.io/../a", "r.io/a?b", "u@r.io/a", "a:", "a::b", "App"] {
            assert!(Name::parse(bad).is_err(), "{bad}");
        }
    }
}
