//! The node's own logins, for a pull that no pod asks for.

use std::path::Path;

use super::{ImageName, docker_configs, node_keyring};
use crate::runtime::Credentials;

/// The logins for an image in the Docker config that a node with this root folder would read, in
/// the order in which to try them.
pub async fn node_logins(image: &str, root_dir: &Path) -> Vec<Credentials> {
    let Ok(image) = ImageName::parse(image) else { return Vec::new() };
    let logins = node_keyring(&docker_configs(root_dir)).await.lookup(&image);
    logins.into_iter().map(|login| login.credentials).collect()
}
