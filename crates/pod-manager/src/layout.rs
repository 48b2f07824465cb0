//! Where a pod's files are. The layout is the kubelet's, so that either can take over from the other.

use std::{collections::HashMap, io, path::PathBuf};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{names::is_file_name, pod::PodExt};

use crate::{Config, files::entry_names, runtime::FoundPod};

impl Config {
    pub(crate) fn pods_dir(&self) -> PathBuf {
        self.root_dir.join("pods")
    }

    /// Holds `volumes`, `volume-subpaths`, `plugins`, `containers`, `etc-hosts` and a static pod's
    /// last status.
    pub(crate) fn pod_dir(&self, uid: &str) -> PathBuf {
        self.pods_dir().join(uid)
    }

    pub(crate) fn hosts_file(&self, uid: &str) -> PathBuf {
        self.pod_dir(uid).join("etc-hosts")
    }

    /// Holds a folder for each container, with a file for each of its runs.
    pub(crate) fn termination_logs_dir(&self, uid: &str) -> PathBuf {
        self.pod_dir(uid).join("containers")
    }

    pub(crate) fn pod_log_dir(&self, pod: &Pod) -> PathBuf {
        let (before, after) = (format!("{}_", pod.namespace()), format!("_{}", pod.uid()));
        self.pod_logs_dir.join(around_name(&before, pod, &after))
    }

    pub(crate) fn container_log_link(&self, pod: &Pod, container: &str, id: &str) -> PathBuf {
        let after = format!("_{}_{container}-{id}.log", pod.namespace());
        self.container_logs_dir.join(around_name("", pod, &after))
    }
}

/// A pod with other names was refused, and so has no files.
pub(crate) fn has_safe_names(pod: &Pod) -> bool {
    [pod.uid(), pod.namespace(), pod.name()].into_iter().all(is_file_name)
}

/// Blocks. The pods that have a folder, with their names where a log folder tells them.
pub(crate) fn pods_on_disk(config: &Config) -> io::Result<Vec<FoundPod>> {
    let log_dirs = entry_names(&config.pod_logs_dir)?;
    let by_uid = log_dirs.iter().filter_map(|dir| dir.rsplit_once('_'));
    let by_uid: HashMap<_, _> = by_uid.map(|(names, uid)| (uid, names)).collect();
    let found = |uid: String| {
        let names = by_uid.get(&*uid).and_then(|names| names.split_once('_'));
        let (namespace, name) = names.unwrap_or_default();
        FoundPod { namespace: namespace.into(), name: name.into(), uid, ..FoundPod::default() }
    };
    // The first is there if the folder is a file system of its own.
    let is_pod = |name: &String| name != "lost+found" && config.pod_dir(name).is_dir();
    Ok(entry_names(&config.pods_dir())?.into_iter().filter(is_pod).map(found).collect())
}

/// A file name with as much of the pod's name as fits. The UID or ID after it keeps it unique, and
/// log shippers go by those.
fn around_name(before: &str, pod: &Pod, after: &str) -> String {
    const NAME_MAX: usize = 255;
    let (mut name, room) = (pod.name(), NAME_MAX.saturating_sub(before.len() + after.len()));
    if name.len() > room {
        name = name[..name.floor_char_boundary(room)].trim_end_matches(['-', '.']);
    }
    format!("{before}{name}{after}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::test_cluster::{config, test_pod};

    #[test]
    fn only_the_pods_name_is_cut_and_only_if_it_must_be() {
        let (config, id) = (config(), "f".repeat(64));
        let names = |name: String| {
            let mut pod = test_pod(json!({"containers": []}));
            pod.metadata.name = Some(name);
            [config.pod_log_dir(&pod), config.container_log_link(&pod, "main", &id)]
                .map(|path| path.file_name().unwrap().to_str().unwrap().to_owned())
        };
        let expected = |in_folder: usize, in_link: usize| {
            let [folder, link] = [in_folder, in_link].map(|length| "n".repeat(length));
            [format!("default_{folder}_uid-1"), format!("{link}_default_main-{id}.log")]
        };
        assert_eq!(names("n".repeat(173)), expected(173, 173));
        assert_eq!(names("n".repeat(241)), expected(241, 173));
        assert_eq!(names("n".repeat(253)), expected(241, 173));
        assert_eq!(names("n".repeat(240) + ".cut"), expected(240, 173));
    }
}
