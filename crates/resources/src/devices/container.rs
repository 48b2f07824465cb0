//! Puts a plugin's answer into a container.

use std::collections::BTreeSet;

use podwright_plugins::device::ContainerAllocateResponse;
use podwright_runtime::{ContainerSpec, Device, Mount};

/// What the container has already wins: its own variables and mounts, and an earlier plugin's.
pub(super) fn apply(response: &ContainerAllocateResponse, spec: &mut ContainerSpec) {
    let ContainerAllocateResponse { envs, mounts, devices, annotations, cdi_devices } = response;
    let ContainerSpec { env, mounts: own_mounts, allocation, .. } = spec;
    add(env, envs.clone(), |(name, _)| name);
    let mounts = mounts.iter().map(|mount| Mount {
        host_path: mount.host_path.clone().into(),
        container_path: mount.container_path.clone(),
        read_only: mount.read_only,
        ..Mount::default()
    });
    add(own_mounts, mounts, |mount| &mount.container_path);
    let cdi_names = cdi_devices.iter().map(|it| it.name.clone());
    // Such a plugin serves runtimes with and without CDI by one answer.
    if !devices.is_empty() {
        allocation.optional_cdi_devices.extend(cdi_names.clone());
    }
    let devices = devices.iter().map(|device| Device {
        host_path: device.host_path.clone().into(),
        container_path: device.container_path.clone(),
        permissions: device.permissions.clone(),
    });
    add(&mut allocation.devices, devices, |device| &device.container_path);
    add(&mut allocation.cdi_devices, cdi_names, |name| name);
    for (key, value) in annotations {
        allocation.annotations.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

fn add<T>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>, key: fn(&T) -> &String) {
    let mut known = BTreeSet::from_iter(list.iter().map(key).cloned());
    list.extend(more.into_iter().filter(|item| known.insert(key(item).clone())));
}
