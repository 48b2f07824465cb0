//! Where the node's credentials are, and which of them it renews.

use std::path::{self, Path, PathBuf};

use super::keys::Keys;
use crate::run::{Flags, RuntimeKind};

/// All paths are absolute, since they are written into a kubeconfig.
#[derive(Clone, Debug)]
pub(crate) struct CredentialSettings {
    /// Without it, the node is standalone.
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) bootstrap_kubeconfig: Option<PathBuf>,
    pub(crate) cert_dir: PathBuf,
    pub(crate) rotates_client: bool,
    pub(crate) requests_serving: bool,
}

impl CredentialSettings {
    pub(super) fn read(keys: &mut Keys, flags: &Flags, root_dir: &Path) -> Self {
        let absolute = |flag: &Option<PathBuf>| path::absolute(flag.as_ref()?).ok();
        let default_dir = match flags.runtime {
            RuntimeKind::Cri => "/var/lib/kubelet/pki".into(),
            RuntimeKind::Process => root_dir.join("pki"),
        };
        let settings = Self {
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
}
