//! The kernel's settings of which a pod can have its own.

use k8s_openapi::api::core::v1::PodSpec;

/// The kind of Linux namespace that has its own value of a sysctl.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namespace {
    /// `net.*`.
    Net,
    /// `kernel.sem`, `kernel.shm*`, `kernel.msg*` and `fs.mqueue.*`.
    Ipc,
    /// `kernel.domainname`.
    Uts,
    /// `user.*`.
    User,
}

impl Namespace {
    /// For a [dotted](crate::names::dotted_sysctl) name. `None` if it is set for the whole machine.
    pub fn of(name: &str) -> Option<Self> {
        let patterns = [
            ("net.*", Self::Net),
            ("kernel.sem", Self::Ipc),
            ("kernel.shm*", Self::Ipc),
            ("kernel.msg*", Self::Ipc),
            ("fs.mqueue.*", Self::Ipc),
            ("kernel.domainname", Self::Uts),
            ("user.*", Self::User),
        ];
        patterns.into_iter().find_map(|(pattern, kind)| matches(pattern, name).then_some(kind))
    }

    /// Whether the pod is in the host's namespace of this kind.
    pub fn is_hosts(self, spec: &PodSpec) -> bool {
        match self {
            Self::Net | Self::Uts => spec.host_network == Some(true),
            Self::Ipc => spec.host_ipc == Some(true),
            Self::User => spec.host_users != Some(false),
        }
    }
}

/// Whether `pattern` is the name, or a start of it and `*`.
pub fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
}
