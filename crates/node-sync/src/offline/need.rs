//! What a pod needs in order to start, and the file that each such thing is kept in.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{Container, Pod, Volume},
};
use podwright_core::{
    pod::{PodExt, text},
    status::is_finished,
};
use podwright_volumes::{claim_name, projected_token_request};
use serde_json::json;

use crate::path::escape;

/// Leaves room for a hash and the endings in a name of 255 bytes.
const MAX_STEM: usize = 200;

/// A claim is kept with its volume.
pub(super) enum Need {
    Node,
    Services { namespace: String },
    ConfigMap { namespace: String, name: String },
    Secret { namespace: String, name: String },
    Claim { namespace: String, name: String },
    RuntimeClass(String),
    Token { namespace: String, account: String, request: Box<TokenRequestSpec> },
}

/// A need's file and, for a claim, the pod's UID: it cannot be watched, so it is read for each pod.
pub(super) type Key = (String, Option<String>);

impl Need {
    pub(super) fn file(&self) -> String {
        match self {
            Self::Node => file("node", &[]),
            Self::Services { namespace } => file("services", &[namespace]),
            Self::ConfigMap { namespace, name } => file("configmap", &[namespace, name]),
            Self::Secret { namespace, name } => file("secret", &[namespace, name]),
            Self::Claim { namespace, name } => file("claim", &[namespace, name]),
            Self::RuntimeClass(name) => file("runtimeclass", &[name]),
            Self::Token { request, .. } => token_file(request),
        }
    }
}

pub(super) fn token_file(request: &TokenRequestSpec) -> String {
    let pod_uid = request.bound_object_ref.as_ref().map_or("", |pod| text(&pod.uid));
    let seconds = request.expiration_seconds.unwrap_or_default().to_string();
    file("token", &[pod_uid, &seconds, &audience(request)])
}

/// Empty for the API server's own. The field's type varies with the API version.
pub(super) fn audience(request: &TokenRequestSpec) -> String {
    json!(request.audiences)[0].as_str().unwrap_or_default().into()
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
    let annotations = pod.metadata.annotations.as_ref();
    !pod.status.as_ref().is_some_and(is_finished)
        && annotations.is_none_or(|all| !all.contains_key(crate::mirror::MIRROR))
}

/// Adds the needs of a pod. One under deletion is restored only to be stopped, so it has none.
pub(super) fn add_all(pod: &Pod, needs: &mut BTreeMap<Key, Need>) {
    let Some(spec) = pod.spec.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none()) else {
        return;
    };
    let mut of_pod = OfPod { pod, needs };
    of_pod.add(Need::Node);
    of_pod.add(Need::Services { namespace: "default".into() });
    if spec.enable_service_links != Some(false) {
        of_pod.add(Need::Services { namespace: pod.namespace().into() });
    }
    spec.runtime_class_name.iter().for_each(|name| of_pod.add(Need::RuntimeClass(name.clone())));
    spec.image_pull_secrets.iter().flatten().for_each(|secret| of_pod.secret(Some(&secret.name)));
    pod.all_containers().for_each(|container| of_pod.container(container));
    spec.volumes.iter().flatten().for_each(|volume| of_pod.volume(volume));
}

struct OfPod<'a> {
    pod: &'a Pod,
    needs: &'a mut BTreeMap<Key, Need>,
}

impl OfPod<'_> {
    fn add(&mut self, need: Need) {
        let reader = matches!(need, Need::Claim { .. }).then(|| self.pod.uid().into());
        self.needs.insert((need.file(), reader), need);
    }

    fn config_map(&mut self, name: Option<&String>) {
        let Some(name) = name.filter(|name| !name.is_empty()).cloned() else { return };
        self.add(Need::ConfigMap { namespace: self.pod.namespace().into(), name });
    }

    fn secret(&mut self, name: Option<&String>) {
        let Some(name) = name.filter(|name| !name.is_empty()).cloned() else { return };
        self.add(Need::Secret { namespace: self.pod.namespace().into(), name });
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
        if let Some(name) = claim_name(self.pod, volume) {
            self.add(Need::Claim { namespace: self.pod.namespace().into(), name });
        }
        for source in volume.projected.iter().flat_map(|it| it.sources.iter().flatten()) {
            self.config_map(source.config_map.as_ref().map(|it| &it.name));
            self.secret(source.secret.as_ref().map(|it| &it.name));
            if let Some(token) = &source.service_account_token {
                self.add(Need::Token {
                    namespace: self.pod.namespace().into(),
                    account: text(&self.pod.spec().service_account_name).into(),
                    request: projected_token_request(self.pod, token).into(),
                });
            }
        }
    }
}
