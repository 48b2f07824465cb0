//! The logins in Docker configuration files, and which images they are for.

use std::io;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use podwright_core::image_name::{DOCKER_HUB, DOCKER_HUB_INDEX, ImageName, split_port};
use serde_json::Value;

use super::login::{Holder, Login};
use crate::runtime::Credentials;

/// No message quotes the file.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Read(io::Error),
    #[error("line {} is not valid JSON", .0.line())]
    Json(#[from] serde_json::Error),
    #[error("an auth field is not base64 of user:password")]
    Auth,
}

#[derive(Clone, Copy)]
pub(super) enum Format {
    /// `config.json`, with the logins under `auths`.
    Config,
    /// `.dockercfg`, which holds only logins.
    Legacy,
}

/// Logins by location, such as `*.example.com:5000/team`.
#[derive(Default)]
pub(super) struct Keyring(Vec<(String, Login)>);

impl Keyring {
    /// Adds a file's logins.
    pub(super) fn add(&mut self, json: &str, format: Format, holder: &Holder) -> Result<(), Error> {
        let file: Value = serde_json::from_str(json)?;
        let entries = match format {
            Format::Config => &file["auths"],
            Format::Legacy => &file,
        };
        self.add_entries(entries, holder)
    }

    /// Adds a map from locations to logins.
    pub(super) fn add_entries(&mut self, entries: &Value, holder: &Holder) -> Result<(), Error> {
        for (server, entry) in entries.as_object().into_iter().flatten() {
            let credentials = login(entry).ok_or(Error::Auth)?;
            // A credential helper leaves empty entries behind.
            if credentials != Credentials::default() {
                self.0.push((location(server), Login { credentials, holder: holder.clone() }));
            }
        }
        Ok(())
    }

    /// The logins for an image, those of the more specific locations first.
    pub(super) fn lookup(&self, image: &ImageName) -> Vec<Login> {
        let mut found: Vec<_> = self.0.iter().filter(|(at, _)| covers(at, image)).collect();
        found.sort_by(|(a, _), (b, _)| b.cmp(a));
        if found.is_empty() && image.registry == DOCKER_HUB {
            found.extend(self.0.iter().filter(|(at, _)| at == DOCKER_HUB_INDEX));
        }
        found.into_iter().map(|(_, login)| login.clone()).collect()
    }
}

fn login(entry: &Value) -> Option<Credentials> {
    let field = |name: &str| entry[name].as_str().unwrap_or_default();
    if field("auth").is_empty() {
        let (username, password) = (field("username").into(), field("password").into());
        return Some(Credentials { username, password });
    }
    // `base64` on the command line wraps long lines.
    let encoded = field("auth").replace(['\r', '\n', '='], "");
    let pair = String::from_utf8(STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
    let (username, password) = pair.split_once(':')?;
    Some(Credentials { username: username.into(), password: password.into() })
}

/// A server's address without its scheme and API version.
pub(super) fn location(server: &str) -> String {
    let server = server.split_once("://").map_or(server, |(_, rest)| rest);
    let (host, path) = server.split_once('/').unwrap_or((server, ""));
    match ["v1/", "v2/"].iter().find_map(|version| path.strip_prefix(version)).unwrap_or(path) {
        "" => host.into(),
        path => format!("{host}/{path}"),
    }
}

pub(super) fn covers(location: &str, image: &ImageName) -> bool {
    let (registry, path) = location.split_once('/').unwrap_or((location, ""));
    let ((pattern, pattern_port), (host, port)) =
        (split_port(registry), split_port(&image.registry));
    pattern_port == port
        && image.path.starts_with(path)
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| glob(pattern, label))
}

/// Whether `text` matches a pattern in which `*` stands for anything.
fn glob(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces
        .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn users(servers: &[&str], image: &str) -> Vec<String> {
        let mut keyring = Keyring::default();
        for &server in servers {
            let file = json!({"auths": {server: {"username": server, "password": "p"}}});
            keyring.add(&file.to_string(), Format::Config, &Holder::Node).unwrap();
        }
        let logins = keyring.lookup(&ImageName::parse(image).unwrap());
        logins.into_iter().map(|login| login.credentials.username).collect()
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let cases = [
            ("https://r.example/v2/", "r.example/a", true),
            ("*.example", "r.example/a", true),
            ("a*-*z.example", "ab-yz.example/a", true),
            ("https://index.docker.io/v1/", "nginx", true),
            ("docker.io/library", "nginx", true),
            ("https://index.docker.io/v1/", "r.example/a", false),
            ("*.example", "a.r.example/a", false),
            ("r.example", "r.example.net/a", false),
            ("r.example", "r.examples/a", false),
            ("r.example", "r.example:5000/a", false),
            ("r.example/team", "r.example/other/a", false),
        ];
        for (server, image, expected) in cases {
            assert_eq!(!users(&[server], image).is_empty(), expected, "{server} for {image}");
        }
    }

    #[test]
    fn the_most_specific_login_comes_first() {
        let found = users(&["r.example", "*.example", "r.example/team"], "r.example/team/a");
        assert_eq!(found, ["r.example/team", "r.example", "*.example"]);
    }

    #[test]
    fn reads_the_auth_field_and_keeps_it_out_of_errors() {
        for auth in ["dTpwOnE=", "dTpwOnE", "dTpw\nOnE=\n"] {
            let login = login(&json!({"auth": auth, "username": "other"})).unwrap();
            assert_eq!((&*login.username, &*login.password), ("u", "p:q"));
        }
        for broken in [r#"{"r.example": {"auth": "hunter2!"}}"#, r#"{"r.example": hunter2"#] {
            let error = Keyring::default().add(broken, Format::Legacy, &Holder::Node).unwrap_err();
            assert!(!podwright_core::error::chain(&error).contains("hunter2"), "{error}");
        }
    }
}
