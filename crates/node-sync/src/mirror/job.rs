//! Creates or deletes one mirror pod.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::PodExt;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{MIRROR, Name};
use crate::{
    api::{Api, ApiError},
    path,
    retry::Retries,
};

/// A mirror that is deleted at once may never show in the pod stream.
const LONGEST_ECHO: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub(super) enum Job {
    Create { pod: Arc<Pod>, node_uid: String },
    Delete { uid: String },
}

/// A job goes on until the pod stream shows that it is no longer needed, and this is dropped.
pub(super) struct Running {
    pub(super) job: Job,
    _task: AbortOnDropHandle<()>,
}

impl Job {
    pub(super) fn start(self, api: Api, name: Name) -> Running {
        let task = tokio::spawn(self.clone().run(api, name));
        Running { job: self, _task: AbortOnDropHandle::new(task) }
    }

    async fn run(self, api: Api, (namespace, name): Name) {
        let (mut retries, mut last_error) = (Retries::default(), None);
        loop {
            let Err(error) = self.attempt(&api, &namespace, &name).await else {
                sleep(LONGEST_ECHO).await;
                continue;
            };
            if last_error.replace(error.code) != Some(error.code) {
                warn!(
                    "cannot mirror the static pod {namespace}/{name}, and will keep trying: {error}"
                );
            }
            retries.pause().await;
        }
    }

    async fn attempt(&self, api: &Api, namespace: &str, name: &str) -> Result<(), ApiError> {
        match self {
            Self::Create { pod, node_uid } => {
                let pods = path::collection::<Pod>(Some(namespace));
                api.create(&pods, &mirror_of(pod, node_uid)).await.map(drop)
            }
            Self::Delete { uid } => {
                let pod = path::object::<Pod>(Some(namespace), name);
                match api.delete(&pod, uid).await {
                    Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
                    outcome => outcome.map(drop),
                }
            }
        }
    }
}

fn mirror_of(pod: &Pod, node_uid: &str) -> Value {
    let mut mirror = pod.clone();
    (mirror.metadata.uid, mirror.status) = (None, None);
    mirror.metadata.annotations.get_or_insert_default().insert(MIRROR.into(), pod.uid().into());
    // Going through text shares the serializer that the agent has anyway.
    let json = serde_json::to_vec(&mirror).and_then(|json| serde_json::from_slice(&json));
    let mut mirror: Value = json.unwrap_or_default();
    let node = mirror["spec"]["nodeName"].clone();
    mirror["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid, "controller": true}
    ]);
    mirror
}
