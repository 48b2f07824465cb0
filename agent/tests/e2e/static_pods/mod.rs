//! Static pods in real containers.

mod inspect;
mod mirrors;
mod stalled_log;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{BUSYBOX, Lab, NODE, Namespace, script};

/// A file in the lab's manifest folder, which goes when this is dropped.
pub(crate) struct Manifest {
    path: PathBuf,
    namespace: String,
}

impl Manifest {
    pub(crate) fn new(lab: &Lab, namespace: &Namespace) -> Self {
        let namespace = namespace.name().to_owned();
        Self { path: lab.path(&format!("manifests/{namespace}.yaml")), namespace }
    }

    /// Describes the pod `web`.
    pub(crate) fn write(&self, spec: Value) {
        let metadata = json!({"name": "web", "namespace": self.namespace});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        self.write_text(&pod.to_string());
    }

    fn write_text(&self, text: &str) {
        let draft = self.path.with_file_name(format!(".{}", self.namespace));
        fs::write(&draft, text).expect("a draft");
        fs::rename(draft, &self.path).expect("a manifest");
    }
}

impl Drop for Manifest {
    fn drop(&mut self) {
        let _gone = fs::remove_file(&self.path);
    }
}

/// The name under which `web` runs.
pub(crate) fn web() -> String {
    format!("web-{NODE}")
}
