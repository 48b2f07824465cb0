//! Counts the calls to the runtime, under the names that the kubelet's metrics give them.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use podwright_runtime::Operation;

const NAMES: [(&str, &str); 25] = [
    ("Attach", "attach"),
    ("ContainerStatus", "container_status"),
    ("CreateContainer", "create_container"),
    ("Exec", "exec"),
    ("ExecSync", "exec_sync"),
    ("ImageFsInfo", "image_fs_info"),
    ("ImageStatus", "image_status"),
    ("ListContainerStats", "list_container_stats"),
    ("ListContainers", "list_containers"),
    ("ListImages", "list_images"),
    ("ListPodSandbox", "list_podsandbox"),
    ("PodSandboxStatus", "podsandbox_status"),
    ("PortForward", "port_forward"),
    ("PullImage", "pull_image"),
    ("RemoveContainer", "remove_container"),
    ("RemoveImage", "remove_image"),
    ("RemovePodSandbox", "remove_podsandbox"),
    ("ReopenContainerLog", "reopen_container_log"),
    ("RunPodSandbox", "run_podsandbox"),
    ("StartContainer", "start_container"),
    ("Status", "status"),
    ("StopContainer", "stop_container"),
    ("StopPodSandbox", "stop_podsandbox"),
    ("UpdateRuntimeConfig", "update_runtime_config"),
    ("Version", "version"),
];

#[derive(Default)]
pub(crate) struct Operations(Mutex<Vec<Operation>>);

impl Operations {
    pub(crate) fn record(&self, method: &str, took: Duration, has_failed: bool) {
        let Some((_, name)) = NAMES.iter().find(|(known, _)| *known == method) else { return };
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = all.binary_search_by_key(name, |known| known.name).unwrap_or_else(|index| {
            all.insert(index, Operation::default());
            all[index].name = name;
            index
        });
        all[index].record(took, has_failed);
    }

    pub(crate) fn read(&self) -> Vec<Operation> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
