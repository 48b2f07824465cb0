//! An image's name in full, as runtimes list it.

use std::fmt;

use crate::{Error, digest::Digest};

pub(crate) const DOCKER_HUB: &str = "docker.io";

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
        let (text, digest) = match text.split_once('@') {
            Some((text, digest)) => (text, Some(Digest::parse(digest)?)),
            None => (text, None),
        };
        let is_host = |it: &str| it == "localhost" || it.contains(['.', ':']) || has_upper(it);
        let (registry, rest) = match text.split_once('/') {
            Some(("index.docker.io", rest)) => (DOCKER_HUB, rest),
            Some((host, rest)) if is_host(host) => (host, rest),
            _ => (DOCKER_HUB, text),
        };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_valid = is_word(registry, "._-:[]")
            && path.split('/').all(|part| is_word(part, "._-") && !has_upper(part))
            && path.len() <= 255
            && is_word(tag, "._-")
            && tag.len() <= 128;
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let repository = [library, path].concat();
        is_valid.then(|| Self { registry: registry.into(), repository, tag: tag.into(), digest })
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

fn has_upper(text: &str) -> bool {
    text.contains(char::is_uppercase)
}

fn is_word(text: &str, signs: &str) -> bool {
    text.starts_with(|c| c != '.' && c != '-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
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
