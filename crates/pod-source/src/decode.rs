//! The one decoder of pods. Each use of a generic one would add its own copy to the binary.

use k8s_openapi::api::core::v1::Pod;

/// `unknown` gets the path of each field that `k8s_openapi` does not have.
pub(crate) fn pod(json: &str, unknown: &mut dyn FnMut(String)) -> serde_json::Result<Pod> {
    podwright_json::from_str_noting_ignored(json, unknown)
}

/// serde leaves room for four in every list, and one `Container` or `Volume` takes kilobytes.
pub(crate) fn shrink(pod: &mut Pod) {
    fn fit<T>(list: &mut Option<Vec<T>>) -> &mut [T] {
        let Some(list) = list else { return &mut [] };
        list.shrink_to_fit();
        list
    }

    fit(&mut pod.metadata.owner_references);
    if let Some(spec) = &mut pod.spec {
        spec.containers.shrink_to_fit();
        for container in spec.containers.iter_mut().chain(fit(&mut spec.init_containers)) {
            fit(&mut container.env);
            fit(&mut container.env_from);
            fit(&mut container.ports);
            fit(&mut container.volume_mounts);
        }
        fit(&mut spec.ephemeral_containers);
        fit(&mut spec.tolerations);
        for projected in
            fit(&mut spec.volumes).iter_mut().filter_map(|volume| volume.projected.as_mut())
        {
            for downward in fit(&mut projected.sources)
                .iter_mut()
                .filter_map(|source| source.downward_api.as_mut())
            {
                fit(&mut downward.items);
            }
        }
    }
    if let Some(status) = &mut pod.status {
        fit(&mut status.conditions);
        fit(&mut status.ephemeral_container_statuses);
        for container in fit(&mut status.container_statuses)
            .iter_mut()
            .chain(fit(&mut status.init_container_statuses))
        {
            fit(&mut container.volume_mounts);
        }
    }
}
