//! Image names, the logins with which to pull them, and the record of which login pulled what.
mod keyring;
mod login;
pub(crate) mod node_logins;
mod plugins;
mod records;
mod single_flight;
mod verification;

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Pod, Secret};
use keyring::{Error, Format, Keyring};
pub(crate) use login::Login;
use login::{Coordinates, Holder};
pub use plugins::{CredentialProvider, TokenAttributes};
pub(crate) use podwright_core::image_name::ImageName;
use podwright_core::pod::{PodExt, items, text};
pub(crate) use records::PullRecords;
pub(crate) use single_flight::SingleFlight;
pub use verification::ImageVerification;

use crate::{references::References, text_file};

pub(crate) struct Logins {
    /// In the order in which to try them.
    pub(crate) found: Vec<Login>,
    /// The pull secrets that could not be read.
    pub(crate) unreadable: Vec<String>,
}

pub(crate) async fn logins(
    image: &ImageName,
    pod: &Pod,
    root_dir: &Path,
    providers: &[CredentialProvider],
    references: &References,
) -> Logins {
    let mut keyring = Keyring::default();
    let mut unreadable = Vec::new();
    // The API server lets nameless references through.
    for reference in items(&pod.spec().image_pull_secrets).iter().filter(|r| !r.name.is_empty()) {
        let secret = references.secret(&reference.name).await.ok().flatten();
        let add = |secret: Arc<Secret>| {
            let coordinates = Coordinates::new(pod.namespace(), &reference.name, &secret.metadata);
            add_secret(&mut keyring, &secret, &Holder::Secret(coordinates))
        };
        if secret.map(add).is_none_or(|added| added.is_err()) {
            unreadable.push(reference.name.clone());
        }
    }
    let mut logins = keyring.lookup(image);
    logins.extend(node_keyring(&docker_configs(root_dir)).await.lookup(image));
    for provider in providers {
        // Boxed, so that the pulls of a node without plugins do not carry its state.
        logins.extend(Box::pin(provider.logins(image, pod, &*references.cluster)).await);
    }
    Logins { found: logins, unreadable }
}

fn add_secret(keyring: &mut Keyring, secret: &Secret, holder: &Holder) -> Result<(), Error> {
    let (key, format) = match text(&secret.type_) {
        "kubernetes.io/dockerconfigjson" => (".dockerconfigjson", Format::Config),
        "kubernetes.io/dockercfg" => (".dockercfg", Format::Legacy),
        _ => return Ok(()),
    };
    match secret.data.as_ref().and_then(|data| data.get(key)) {
        Some(file) => keyring.add(&text_file::decode(&file.0), format, holder),
        None => Ok(()),
    }
}

/// Where the kubelet looks for the node's own logins.
fn docker_configs(root_dir: &Path) -> Vec<(PathBuf, Format)> {
    let homes = || env::home_dir().into_iter().chain([PathBuf::from("/")]);
    let mut files = vec![(root_dir.join("config.json"), Format::Config)];
    files.extend(homes().map(|home| (home.join(".docker/config.json"), Format::Config)));
    files.push((root_dir.join(".dockercfg"), Format::Legacy));
    files.extend(homes().map(|home| (home.join(".dockercfg"), Format::Legacy)));
    files
}

/// The logins in the first of these files that can be read.
async fn node_keyring(files: &[(PathBuf, Format)]) -> Keyring {
    for (path, format) in files {
        let mut keyring = Keyring::default();
        let added = match text_file::read(path).await {
            Ok(json) => keyring.add(&json, *format, &Holder::Node),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => Err(Error::Read(error)),
        };
        match added {
            Ok(()) => return keyring,
            Err(error) => tracing::warn!("passing over {}: {error}", path.display()),
        }
    }
    Keyring::default()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use k8s_openapi::ByteString;

    use super::*;

    const LOGINS: &str = r#"{"r.example": {"username": "u", "password": "p"}}"#;

    fn count(keyring: &Keyring) -> usize {
        keyring.lookup(&ImageName::parse("r.example/app").unwrap()).len()
    }

    #[test]
    fn reads_both_types_of_secret_and_no_other() {
        let mut keyring = Keyring::default();
        let config = format!(r#"{{"auths": {LOGINS}}}"#);
        for (kind, key, file, total) in [
            ("kubernetes.io/dockerconfigjson", ".dockerconfigjson", &*config, 1),
            ("kubernetes.io/dockercfg", ".dockercfg", LOGINS, 2),
            ("Opaque", ".dockercfg", LOGINS, 2),
        ] {
            let data = Some([(key.into(), ByteString(file.into()))].into());
            let secret = Secret { type_: Some(kind.into()), data, ..Secret::default() };
            add_secret(&mut keyring, &secret, &Holder::Node).unwrap();
            assert_eq!(count(&keyring), total, "{kind}");
        }
    }

    #[tokio::test]
    async fn takes_the_first_readable_file_of_the_node() {
        let dir = tempfile::tempdir().unwrap();
        let files = ["missing", "broken", "good"].map(|n| (dir.path().join(n), Format::Legacy));
        fs::write(&files[1].0, "{").unwrap();
        fs::write(&files[2].0, format!("\u{feff}{LOGINS}\r\n")).unwrap();
        assert_eq!(count(&node_keyring(&files).await), 1);
    }
}
