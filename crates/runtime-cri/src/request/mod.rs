//! Turns the manager's specs into CRI's configs.

pub(crate) mod resources;
mod security;
mod signal;
#[cfg(test)]
mod tests;

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, ContainerPort, PodSpec};
use podwright_core::id_set;
use podwright_runtime::{
    Allocation, ContainerSpec, Device, Feature, Mount, Propagation, RuntimeError, SandboxSpec,
    bind_mount_options, stop_signal,
};

use crate::{Config, cgroups, cri, features::Features, labels};

/// One pod on this node.
pub(crate) struct Translator<'a> {
    config: &'a Config,
    features: &'a Features,
    sandbox: &'a SandboxSpec,
    spec: &'a PodSpec,
}

impl<'a> Translator<'a> {
    pub(crate) fn new(
        config: &'a Config,
        features: &'a Features,
        sandbox: &'a SandboxSpec,
    ) -> Result<Self, RuntimeError> {
        let spec = sandbox
            .pod
            .spec
            .as_ref()
            .ok_or_else(|| RuntimeError::Failed("the pod has no spec".into()))?;
        let translator = Self { config, features, sandbox, spec };
        let mut needs = Feature::needed_by(&sandbox.pod);
        needs.retain(|(_, feature)| {
            matches!(feature, Feature::UserNamespaces | Feature::UserNamespacesOnHostNetwork)
        });
        translator.require(needs).map(|()| translator)
    }

    /// The pod may have come while the runtime was away, or the runtime come back as an older one.
    fn require(&self, needs: Vec<(String, Feature)>) -> Result<(), RuntimeError> {
        let handler = Some(self.sandbox.handler.as_str());
        match needs.into_iter().find(|(_, feature)| !self.features.has(*feature, handler)) {
            Some((field, it)) => Err(RuntimeError::Failed(format!("{field}: {}", it.lack()))),
            None => Ok(()),
        }
    }

    pub(crate) fn sandbox_config(&self) -> cri::PodSandboxConfig {
        let SandboxSpec { pod, dns, attempt, .. } = self.sandbox;
        let [name, namespace, uid] =
            [&pod.metadata.name, &pod.metadata.namespace, &pod.metadata.uid]
                .map(|text| text.clone().unwrap_or_default());
        // Admission does not reserve the ports of init containers that run to their end.
        let ports = self
            .containers()
            .filter(|container| !self.is_plain_init(container))
            .flat_map(|container| container.ports.iter().flatten());
        cri::PodSandboxConfig {
            hostname: self.sandbox.hostname.clone(),
            log_directory: self.sandbox.log_dir.to_string_lossy().into_owned(),
            dns_config: Some(cri::DnsConfig {
                servers: dns.servers.clone(),
                searches: dns.searches.clone(),
                options: dns.options.clone(),
            }),
            port_mappings: ports.map(port_mapping).collect(),
            labels: labels::of_sandbox(pod),
            annotations: labels::sandbox_annotations(self.sandbox),
            linux: Some(cri::LinuxPodSandboxConfig {
                cgroup_parent: self.cgroup_path(),
                security_context: Some(self.sandbox_security()),
                sysctls: self.sysctls(),
                overhead: Some(self.overhead()),
                resources: Some(self.pod_resources()),
            }),
            metadata: Some(cri::PodSandboxMetadata { name, uid, namespace, attempt: *attempt }),
        }
    }

    pub(crate) fn container_config(
        &self,
        spec: &ContainerSpec,
    ) -> Result<cri::ContainerConfig, RuntimeError> {
        let (pod, container) = (&self.sandbox.pod, &spec.container);
        self.require(Feature::needed_by_container(pod, container))?;
        let stop_signal = stop_signal(container).map_or(Ok(0), |name| {
            let unknown = || format!("lifecycle.stopSignal: there is no signal {name:?}");
            signal::number(name).ok_or_else(|| RuntimeError::Failed(unknown()))
        })?;
        let variable = |(key, value): &(String, String)| cri::KeyValue {
            key: key.clone(),
            value: value.clone().into(),
        };
        let Allocation { devices, cdi_devices, annotations, cpus, memory_nodes, .. } =
            &spec.allocation;
        // The node's own annotations are its record, which no plugin may overwrite.
        let mut annotations = annotations.clone();
        annotations.extend(labels::container_annotations(pod, spec));
        let mut resources = cri::LinuxContainerResources {
            cpuset_cpus: id_set::format(cpus),
            cpuset_mems: id_set::format(memory_nodes),
            ..self.container_resources(container)
        };
        if self.sandbox.unthrottled.contains(&container.name) {
            resources.cpu_quota = 0;
        }
        Ok(cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata {
                name: container.name.clone(),
                attempt: spec.attempt,
            }),
            image: Some(cri::ImageSpec {
                image: spec.image.id.clone(),
                user_specified_image: container.image.clone().unwrap_or_default(),
                ..cri::ImageSpec::default()
            }),
            command: spec.command.clone(),
            args: spec.args.clone(),
            working_dir: container.working_dir.clone().unwrap_or_default(),
            envs: spec.env.iter().map(variable).collect(),
            mounts: spec
                .mounts
                .iter()
                .map(|mount| self.mount(container, mount))
                .collect::<Result<_, _>>()?,
            devices: devices.iter().map(device).collect(),
            cdi_devices: cdi_devices.iter().cloned().map(|name| cri::CdiDevice { name }).collect(),
            labels: labels::of_container(pod, container),
            annotations,
            log_path: spec.log_path.to_string_lossy().into_owned(),
            stdin: container.stdin == Some(true),
            stdin_once: container.stdin_once == Some(true),
            tty: container.tty == Some(true),
            stop_signal,
            linux: Some(cri::LinuxContainerConfig {
                resources: Some(resources),
                security_context: Some(self.container_security(spec)?),
            }),
        })
    }

    fn cgroup_path(&self) -> String {
        let uid = self.sandbox.pod.metadata.uid.as_deref().unwrap_or_default();
        cgroups::pod_path(
            &self.config.cgroup_root,
            self.features.cgroup_driver,
            self.sandbox.qos_class,
            uid,
        )
    }

    /// The init containers, then the regular ones.
    fn containers(&self) -> impl Iterator<Item = &'a Container> + use<'a> {
        self.spec.init_containers.iter().flatten().chain(&self.spec.containers)
    }

    fn mount(&self, container: &Container, mount: &Mount) -> Result<cri::Mount, RuntimeError> {
        let asked = container.volume_mounts.iter().flatten().find(|asked| {
            Path::new("/").join(&asked.mount_path) == Path::new(&mount.container_path)
        });
        let if_possible =
            asked.is_some_and(|asked| asked.recursive_read_only.as_deref() == Some("IfPossible"));
        let is_possible = self.features.has_recursive_read_only(&self.sandbox.handler);
        if mount.recursive_read_only && !is_possible {
            let path = &mount.container_path;
            let why = format!(
                "the mount at {path:?} has recursiveReadOnly: Enabled, which this container runtime cannot enforce"
            );
            return Err(RuntimeError::Failed(why));
        }
        let propagation = match mount.propagation {
            Propagation::None => cri::MountPropagation::Private,
            Propagation::HostToContainer => cri::MountPropagation::HostToContainer,
            Propagation::Bidirectional => cri::MountPropagation::Bidirectional,
        };
        let image = mount.image.as_ref();
        Ok(cri::Mount {
            container_path: mount.container_path.clone(),
            host_path: mount.host_path.to_string_lossy().into_owned(),
            readonly: mount.read_only,
            selinux_relabel: mount.selinux_relabel,
            propagation: propagation.into(),
            recursive_read_only: is_possible && (mount.recursive_read_only || if_possible),
            uid_mappings: self.id_mappings(),
            gid_mappings: self.id_mappings(),
            image: image.map(|image| cri::ImageSpec {
                image: image.id.clone(),
                user_specified_image: image.reference.clone(),
                ..cri::ImageSpec::default()
            }),
            image_sub_path: image
                .map(|it| it.sub_path.to_string_lossy().into())
                .unwrap_or_default(),
            mount_options: asked
                .map(|asked| bind_mount_options(asked).to_vec())
                .unwrap_or_default(),
        })
    }
}

fn device(device: &Device) -> cri::Device {
    cri::Device {
        container_path: device.container_path.clone(),
        host_path: device.host_path.to_string_lossy().into_owned(),
        permissions: device.permissions.clone(),
    }
}

fn port_mapping(port: &ContainerPort) -> cri::PortMapping {
    cri::PortMapping {
        protocol: port
            .protocol
            .as_deref()
            .and_then(cri::Protocol::from_str_name)
            .unwrap_or_default()
            .into(),
        container_port: port.container_port,
        host_port: port.host_port.unwrap_or(0),
        host_ip: port.host_ip.clone().unwrap_or_default(),
    }
}
