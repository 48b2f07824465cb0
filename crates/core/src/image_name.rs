//! Docker's grammar of image references.

use std::net::Ipv6Addr;

/// The registry of a name that has none.
pub const DOCKER_HUB: &str = "docker.io";
/// Its other name.
pub const DOCKER_HUB_INDEX: &str = "index.docker.io";

const MAX_PATH: usize = 255;
const MAX_TAG: usize = 128;

/// The message is that of `InvalidImageName`.
#[derive(Debug, thiserror::Error)]
#[error("Failed to apply default image tag {0:?}: couldn't parse image name {0:?}: {1}")]
pub struct InvalidName(String, #[source] Problem);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("invalid reference format")]
    Format,
    #[error("invalid reference format: repository name ({0}) must be lowercase")]
    Uppercase(String),
    #[error("invalid repository name ({0}), cannot specify 64-byte hexadecimal strings")]
    LikeAnId(String),
    #[error("repository name must not be more than {MAX_PATH} characters")]
    TooLong,
    #[error("invalid checksum digest {0}")]
    Digest(&'static str),
    #[error("unsupported digest algorithm")]
    Algorithm,
}

/// A well-formed image reference. Each part is safe in a path or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName {
    text: String,
    /// The registry's host and port.
    pub registry: String,
    /// The repository within it, such as `library/nginx`.
    pub path: String,
}

impl ImageName {
    /// Refuses what the kubelet would.
    pub fn parse(text: &str) -> Result<Self, InvalidName> {
        Self::check(text).map_err(|problem| InvalidName(text.into(), problem))
    }

    /// As written, with `:latest` if it had neither tag nor digest.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// In full, with neither tag nor digest.
    pub fn repository(&self) -> String {
        format!("{}/{}", self.registry, self.path)
    }

    /// As a runtime lists it: in full, with its digest or else its tag.
    pub fn normalized(&self) -> String {
        self.repository() + self.version()
    }

    /// The usual ways to write it.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        let full = self.normalized();
        let without = |prefix| full.strip_prefix(prefix).unwrap_or(&full).to_owned();
        let names = ["", "docker.io/", "docker.io/library/"].map(without);
        names.into_iter().flat_map(|name| [name.trim_end_matches(":latest").to_owned(), name])
    }

    /// Whether a runtime may list an image as `found` for having pulled it by this name.
    pub fn may_resolve_to(&self, found: &Self) -> bool {
        // CRI-O may look elsewhere for a name that seems to be Docker Hub's.
        let is_elsewhere = self.registry == DOCKER_HUB
            && found.registry != DOCKER_HUB
            && self.path.rsplit('/').next() == found.path.rsplit('/').next();
        self.version() == found.version()
            && (self.repository() == found.repository() || is_elsewhere)
    }

    /// `@DIGEST`, or else `:TAG`.
    pub fn version(&self) -> &str {
        &self.text[self.text.find('@').or(self.text.rfind(':')).unwrap_or(self.text.len())..]
    }

    fn check(text: &str) -> Result<Self, Problem> {
        if text.len() == 64 && is_lower_hex(text) {
            return Err(Problem::LikeAnId(text.into()));
        }
        let (registry, rest) = split_registry(text);
        let before_colon = rest.split(':').next().unwrap_or_default();
        if before_colon.chars().any(char::is_uppercase) {
            return Err(Problem::Uppercase(before_colon.into()));
        }
        let (rest, digest) = split_off(&rest, '@');
        let (path, tag) = split_off(rest, ':');
        if !(is_registry(registry) && path.split('/').all(is_component) && tag.is_none_or(is_tag)) {
            return Err(Problem::Format);
        }
        digest.map_or(Ok(()), check_digest)?;
        if path.len() > MAX_PATH {
            return Err(Problem::TooLong);
        }
        let default_tag = if tag.or(digest).is_none() { ":latest" } else { "" };
        Ok(Self {
            text: [text, default_tag].concat(),
            registry: registry.into(),
            path: path.into(),
        })
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

/// The first component is a registry only if it cannot be part of a repository's name.
fn split_registry(text: &str) -> (&str, String) {
    let looks_like_host = |first: &str| {
        first == "localhost" || first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
    };
    let rest = match text.split_once('/') {
        Some((DOCKER_HUB | DOCKER_HUB_INDEX, rest)) => rest,
        Some((first, rest)) if looks_like_host(first) => return (first, rest.into()),
        _ => text,
    };
    (DOCKER_HUB, if rest.contains('/') { rest.into() } else { format!("library/{rest}") })
}

/// A host, and its port or nothing.
pub fn split_port(registry: &str) -> (&str, Option<&str>) {
    match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (registry, None),
    }
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = split_port(registry);
    let is_label = |label: &str| {
        is_made_of(label, |c| c.is_ascii_alphanumeric() || c == '-')
            && label.trim_matches('-') == label
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    // What is no host, such as `my_repo.v2`, may still begin a path.
    (is_host && port.is_none_or(|port| is_made_of(port, |c| c.is_ascii_digit())))
        || is_component(registry)
}

fn is_component(component: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |s: &str| matches!(s, "." | "_" | "__") || s.chars().all(|c| c == '-');
    component.starts_with(is_plain)
        && component.ends_with(is_plain)
        && component.split(is_plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    is_made_of(tag, |c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'))
        && !tag.starts_with(['.', '-'])
        && tag.len() <= MAX_TAG
}

fn check_digest(digest: &str) -> Result<(), Problem> {
    let (algorithm, hex) = digest
        .split_once(':')
        .filter(|(_, hex)| hex.len() >= 32 && is_made_of(hex, |c| c.is_ascii_hexdigit()))
        .ok_or(Problem::Format)?;
    match (algorithm, hex.len()) {
        ("sha256", 64) | ("sha384", 96) | ("sha512", 128) => {
            is_lower_hex(hex).then_some(()).ok_or(Problem::Digest("format"))
        }
        ("sha256" | "sha384" | "sha512", _) => Err(Problem::Digest("length")),
        _ => Err(Problem::Algorithm),
    }
}

fn is_lower_hex(text: &str) -> bool {
    is_made_of(text, |c| matches!(c, '0'..='9' | 'a'..='f'))
}

fn is_made_of(text: &str, allowed: fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_registry_and_adds_a_missing_tag() {
        let pinned = format!("a/b@sha256:{}", "0".repeat(64));
        let cases = [
            ("nginx", "nginx:latest", "docker.io", "library/nginx"),
            ("index.docker.io/x:V1.2", "index.docker.io/x:V1.2", "docker.io", "library/x"),
            ("localhost/a__b--c", "localhost/a__b--c:latest", "localhost", "a__b--c"),
            ("r.example:5000/a/b", "r.example:5000/a/b:latest", "r.example:5000", "a/b"),
            ("[::1]/a:1", "[::1]/a:1", "[::1]", "a"),
            (&pinned, &pinned, "docker.io", "a/b"),
        ];
        for (text, full, registry, path) in cases {
            let name = ImageName::parse(text).unwrap();
            assert_eq!((name.as_str(), &*name.registry, &*name.path), (full, registry, path));
        }
    }

    #[test]
    fn says_what_is_wrong() {
        assert_eq!(
            ImageName::parse("Nginx:1").unwrap_err().to_string(),
            "Failed to apply default image tag \"Nginx:1\": couldn't parse image name \"Nginx:1\": \
             invalid reference format: repository name (library/Nginx) must be lowercase"
        );
        let malformed = ["", " a", "a:", "a//b", "a..b", "a_-b", "-a", "a:-1", "a:b:c", "é", "a@x"];
        for text in malformed.into_iter().chain(["https://r.example/a", "r.example:x/a"]) {
            assert_eq!(
                ImageName::check(text).unwrap_err().to_string(),
                "invalid reference format",
                "{text}"
            );
        }
        let problem = |text: String| ImageName::check(&text).unwrap_err().to_string();
        assert!(problem(format!("a@sha256:{}", "0".repeat(63))).ends_with("digest length"));
        assert!(problem("a".repeat(64)).ends_with("hexadecimal strings"));
        assert!(problem("x".repeat(256)).ends_with("255 characters"));
    }
}
