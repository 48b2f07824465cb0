//! How many volumes pods have.

use std::collections::BTreeMap;

use podwright_core::{pod::PodExt, status::is_finished};
use podwright_volumes::{VolumeCount, count_volumes};

use crate::{Config, PodSnapshot};

/// The volumes of the pods that are not over, by the kubelet's name of their plugin.
pub fn volume_counts(config: &Config, pods: &[PodSnapshot]) -> BTreeMap<String, VolumeCount> {
    let mut counts = BTreeMap::new();
    for PodSnapshot { pod, volumes, .. } in pods.iter().filter(|it| !is_finished(&it.status)) {
        count_volumes(pod, &config.pod_dir(pod.uid()), volumes, &mut counts);
    }
    counts
}
