//! Where the node's credentials are, and which of them it renews.

use std::path::{self, Path, PathBuf};

use node_sync::credentials::Config;

use super::keys::Keys;
use crate::flags::Flags;

pub(super) fn read(keys: &mut Keys, flags: &Flags, root_dir: &Path) -> Config {
    let absolute = |flag: &Option<PathBuf>| path::absolute(flag.as_ref()?).ok();
    let default_dir = match flags.owns_machine() {
        true => "/var/lib/kubelet/pki".into(),
        false => root_dir.join("pki"),
    };
    let settings = Config {
        kubeconfig: absolute(&flags.kubeconfig),
        bootstrap_kubeconfig: absolute(&flags.bootstrap_kubeconfig),
        cert_dir: absolute(&flags.cert_dir).unwrap_or(default_dir),
        rotates_client: keys.boolean("rotateCertificates").unwrap_or(false),
        requests_serving: keys.boolean("serverTLSBootstrap").unwrap_or(false),
    };
    if settings.bootstrap_kubeconfig.is_some() && settings.kubeconfig.is_none() {
        let what = "it needs --kubeconfig, which names the file to write";
        keys.problem("--bootstrap-kubeconfig", what);
    }
    settings
}
