//! Turns the manager's specs into CRI's configs.

mod resources;
mod security;
mod signal;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::{Container, ContainerPort, PodSpec};
use podwright_core::pod::PodExt;
use podwright_runtime::{
    Allocation, ContainerSpec, Device, Feature, Mount, Propagation, RuntimeError, SandboxSpec,
    stop_signal,
};
use runtime_linux::{MountOptions, PodResources, host_ports};

use crate::{Config, cri, features::Features, labels};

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
        let [name, namespace, uid] = [pod.name(), pod.namespace(), pod.uid()].map(String::from);
        let resources = self.resources();
        cri::PodSandboxConfig {
            hostname: self.sandbox.hostname.clone(),
            log_directory: self.sandbox.log_dir.to_string_lossy().into_owned(),
            dns_config: Some(cri::DnsConfig {
                servers: dns.servers.clone(),
                searches: dns.searches.clone(),
                options: dns.options.clone(),
            }),
            port_mappings: host_ports(pod).map(port_mapping).collect(),
            labels: labels::of_sandbox(pod),
            annotations: labels::sandbox_annotations(self.sandbox),
            linux: Some(cri::LinuxPodSandboxConfig {
                cgroup_parent: self.cgroup_path(),
                security_context: Some(self.sandbox_security()),
                sysctls: self.config.linux.sysctls(self.spec),
                overhead: Some(resources.overhead().into()),
                resources: Some(resources.of_containers().into()),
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
        let Allocation { devices, cdi_devices, annotations, .. } = &spec.allocation;
        // The node's own annotations are its record, which no plugin may overwrite.
        let mut annotations = annotations.clone();
        annotations.extend(labels::container_annotations(pod, spec));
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
                resources: Some(self.resources().of_new_container(self.sandbox, spec).into()),
                security_context: Some(self.container_security(spec)?),
            }),
        })
    }

    fn cgroup_path(&self) -> String {
        let SandboxSpec { pod, qos_class, .. } = self.sandbox;
        self.config.linux.pod_cgroup(self.features.cgroup_driver, qos_class, pod.uid())
    }

    fn resources(&self) -> PodResources<'_> {
        let SandboxSpec { pod, source, .. } = self.sandbox;
        PodResources::new(&self.config.linux, &self.features.kernel, pod, *source)
    }

    fn mount(&self, container: &Container, mount: &Mount) -> Result<cri::Mount, RuntimeError> {
        let asked = MountOptions::of(container, mount);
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
            recursive_read_only: is_possible
                && (mount.recursive_read_only || asked.recursive_if_possible),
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
            mount_options: asked.flags.to_vec(),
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
