//! What a pod needs in order to start, and the file that each such thing is kept in.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    authentication::v1::{BoundObjectReference, TokenRequestSpec},
    core::v1::{Container, Pod, Volume},
};
use serde_json::json;

use crate::path::escape;

/// Leaves room for a hash and the endings in a name of 255 bytes.
const MAX_STEM: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    Node,
    /// Those of one namespace.
    Services(String),
    ConfigMap {
        namespace: String,
        name: String,
    },
    Secret {
        namespace: String,
        name: String,
    },
    /// With its volume. It is read for each pod, since a claim cannot be watched.
    Claim {
        namespace: String,
        name: String,
        pod_uid: String,
    },
    RuntimeClass(String),
    Token(TokenNeed),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TokenNeed {
    pub(super) namespace: String,
    pub(super) account: String,
    pod_name: String,
    pod_uid: String,
    /// Empty for the API server's own.
    pub(super) audience: String,
    seconds: i64,
}

impl Need {
    pub(super) fn file(&self) -> String {
        match self {
            Self::Node => file("node", &[]),
            Self::Services(namespace) => file("services", &[namespace]),
            Self::ConfigMap { namespace, name } => file("configmap", &[namespace, name]),
            Self::Secret { namespace, name } => file("secret", &[namespace, name]),
            Self::Claim { namespace, name, .. } => file("claim", &[namespace, name]),
            Self::RuntimeClass(name) => file("runtimeclass", &[name]),
            Self::Token(token) => token.file(),
        }
    }
}

impl TokenNeed {
    pub(super) fn of(namespace: &str, account: &str, request: &TokenRequestSpec) -> Self {
        let pod = request.bound_object_ref.clone().unwrap_or_default();
        Self {
            namespace: namespace.into(),
            account: account.into(),
            pod_name: pod.name.unwrap_or_default(),
            pod_uid: pod.uid.unwrap_or_default(),
            audience: json!(request.audiences)[0].as_str().unwrap_or_default().into(),
            seconds: request.expiration_seconds.unwrap_or_default(),
        }
    }

    #[allow(
        clippy::useless_conversion,
        clippy::needless_update,
        reason = "varies with the API version"
    )]
    pub(super) fn request(&self) -> TokenRequestSpec {
        let audience = Some(self.audience.clone()).filter(|name| !name.is_empty());
        TokenRequestSpec {
            audiences: Vec::from_iter(audience).into(),
            expiration_seconds: Some(self.seconds),
            bound_object_ref: Some(BoundObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                name: Some(self.pod_name.clone()),
                uid: Some(self.pod_uid.clone()),
            }),
            ..TokenRequestSpec::default()
        }
    }

    pub(super) fn file(&self) -> String {
        file("token", &[&self.pod_uid, &self.seconds.to_string(), &self.audience])
    }
}

/// `KIND_PART_PART.json`. Parts are escaped, and a long name ends in a hash of the whole.
pub(super) fn file(kind: &str, parts: &[&str]) -> String {
    let mut stem = parts.iter().fold(kind.to_owned(), |stem, part| stem + "_" + &escape(part));
    if stem.len() > MAX_STEM {
        let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        stem = format!("{stem:.MAX_STEM$}~{:016x}", stem.bytes().fold(0xcbf2_9ce4_8422_2325, fnv));
    }
    stem + ".json"
}

/// A mirror pod is never run, and a finished pod never again.
pub(super) fn is_kept(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let annotations = pod.metadata.annotations.as_ref();
    !matches!(phase, Some("Succeeded" | "Failed"))
        && annotations.is_none_or(|all| !all.contains_key(crate::mirror::MIRROR))
}

/// Adds the needs of a pod. One under deletion is restored only to be stopped, so it has none.
pub(super) fn add_all(pod: &Pod, needs: &mut BTreeSet<Need>) {
    let Some(spec) = pod.spec.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none()) else {
        return;
    };
    let [namespace, name, uid, account] = [
        &pod.metadata.namespace,
        &pod.metadata.name,
        &pod.metadata.uid,
        &spec.service_account_name,
    ]
    .map(|text| text.as_deref().unwrap_or_default());
    needs.extend([Need::Node, Need::Services("default".into())]);
    needs.extend(
        (spec.enable_service_links != Some(false)).then(|| Need::Services(namespace.into())),
    );
    needs.extend(spec.runtime_class_name.clone().map(Need::RuntimeClass));

    let mut of_pod = OfPod { namespace, name, uid, account, needs };
    spec.image_pull_secrets.iter().flatten().for_each(|secret| of_pod.secret(Some(&secret.name)));
    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    containers.for_each(|container| of_pod.container(container));
    spec.volumes.iter().flatten().for_each(|volume| of_pod.volume(volume));
}

struct OfPod<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    account: &'a str,
    needs: &'a mut BTreeSet<Need>,
}

impl OfPod<'_> {
    fn config_map(&mut self, name: Option<&String>) {
        let need = |name| Need::ConfigMap { namespace: self.namespace.into(), name };
        self.needs.extend(name.filter(|name| !name.is_empty()).cloned().map(need));
    }

    fn secret(&mut self, name: Option<&String>) {
        let need = |name| Need::Secret { namespace: self.namespace.into(), name };
        self.needs.extend(name.filter(|name| !name.is_empty()).cloned().map(need));
    }

    fn container(&mut self, container: &Container) {
        for source in container.env_from.iter().flatten() {
            self.config_map(source.config_map_ref.as_ref().map(|it| &it.name));
            self.secret(source.secret_ref.as_ref().map(|it| &it.name));
        }
        for source in container.env.iter().flatten().flat_map(|variable| &variable.value_from) {
            self.config_map(source.config_map_key_ref.as_ref().map(|it| &it.name));
            self.secret(source.secret_key_ref.as_ref().map(|it| &it.name));
        }
    }

    fn volume(&mut self, volume: &Volume) {
        self.config_map(volume.config_map.as_ref().map(|it| &it.name));
        self.secret(volume.secret.as_ref().and_then(|it| it.secret_name.as_ref()));
        let named = volume.persistent_volume_claim.as_ref().map(|it| it.claim_name.clone());
        let own = volume.ephemeral.as_ref().map(|_| format!("{}-{}", self.name, volume.name));
        if let Some(name) = named.or(own) {
            let (namespace, pod_uid) = (self.namespace.into(), self.uid.into());
            self.needs.insert(Need::Claim { namespace, name, pod_uid });
        }
        for source in volume.projected.iter().flat_map(|it| it.sources.iter().flatten()) {
            self.config_map(source.config_map.as_ref().map(|it| &it.name));
            self.secret(source.secret.as_ref().map(|it| &it.name));
            if let Some(token) = &source.service_account_token {
                self.needs.insert(Need::Token(TokenNeed {
                    namespace: self.namespace.into(),
                    account: self.account.into(),
                    pod_name: self.name.into(),
                    pod_uid: self.uid.into(),
                    audience: token.audience.clone().unwrap_or_default(),
                    seconds: token.expiration_seconds.unwrap_or(3600),
                }));
            }
        }
    }
}
