//! From a pod's claim to the persistent volume that it is bound to.

use k8s_openapi::api::core::v1::{PersistentVolumeSpec, Pod, Volume};
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items, text},
};

use super::{
    local::Local,
    plan::{Plan, Source, failed},
    refusal::to_json,
};
use crate::{Cluster, Lookup, admission::term_matches};

/// Plans a `persistentVolumeClaim` or an `ephemeral` volume. The error is a `FailedMount` message.
pub(super) async fn plan(
    cluster: &dyn Cluster,
    pod: &Pod,
    volume: &Volume,
) -> Result<Plan, String> {
    let (claim, read_only) = match &volume.persistent_volume_claim {
        Some(source) => (source.claim_name.clone(), source.read_only == Some(true)),
        None => (format!("{}-{}", pod.name(), volume.name), false),
    };
    let (name, spec) = bound_volume(cluster, pod, volume, &claim).await.map_err(|error| {
        format!(
            "Unable to attach or mount volumes: unmounted volumes=[{0}], unattached volumes=[], \
             failed to process volumes=[{0}]: error processing PVC {1}/{claim}: {error}",
            volume.name,
            pod.namespace(),
        )
    })?;
    check_affinity(cluster, &spec).await.map_err(|why| failed("NodeAffinity check", &name, why))?;
    let options = items(&spec.mount_options).to_vec();
    let source = if let Some(local) = &spec.local {
        Source::Local(Local { path: local.path.clone().into(), options })
    } else if let Some(nfs) = &spec.nfs {
        Source::Nfs(nfs.clone(), options)
    } else if let Some(host_path) = &spec.host_path {
        Source::HostPath(host_path.clone())
    } else {
        let why = format!("persistent volumes of kind {} are not supported", kind(&spec));
        return Err(failed("SetUp", &name, &why));
    };
    Ok(Plan { name, source, read_only })
}

async fn bound_volume(
    cluster: &dyn Cluster,
    pod: &Pod,
    volume: &Volume,
    claim_name: &str,
) -> Result<(String, PersistentVolumeSpec), String> {
    let namespace = pod.namespace();
    let claim = cluster.claim(namespace, claim_name).await;
    let claim = claim.map_err(|error| format!("failed to fetch PVC from API server: {error}"))?;
    // A claim's protection keeps it for a pod that runs already.
    let phase = pod.status.as_ref().map(|status| text(&status.phase));
    if claim.metadata.deletion_timestamp.is_some() && phase != Some("Running") {
        return Err("PVC is being deleted".to_owned());
    }
    let mut owners = items(&claim.metadata.owner_references).iter();
    if volume.ephemeral.is_some()
        && !owners.any(|owner| owner.controller == Some(true) && owner.uid == pod.uid())
    {
        return Err(format!(
            "PVC {namespace}/{claim_name} was not created for pod {namespace}/{} (pod is not owner)",
            pod.name()
        ));
    }
    let name = claim.spec.and_then(|spec| spec.volume_name).unwrap_or_default();
    if claim.status.is_none_or(|status| text(&status.phase) != "Bound") || !is_file_name(&name) {
        return Err("PVC is not bound".to_owned());
    }

    let bound = cluster.volume(&name).await;
    let bound =
        bound.map_err(|error| format!("failed to fetch PV {name} from API server: {error}"));
    let spec = bound?.spec.unwrap_or_default();
    let expected = text(&claim.metadata.uid);
    match spec.claim_ref.as_ref().map(|claim| text(&claim.uid)) {
        None => Err(format!(
            "found PV object {name} but it has a nil pv.Spec.ClaimRef indicating it is not yet \
             bound to the claim"
        )),
        Some(uid) if uid != expected => Err(format!(
            "found PV object {name} but its pv.Spec.ClaimRef.UID ({uid}) does not point to \
             claim.UID ({expected})"
        )),
        Some(_) if text(&spec.volume_mode) == "Block" => Err(format!(
            "volume {} has volumeMode Block, but is specified in volumeMounts",
            volume.name
        )),
        Some(_) => Ok((name, spec)),
    }
}

/// A pod that names its node has not been past the scheduler, and would get the wrong node's data.
async fn check_affinity(
    cluster: &dyn Cluster,
    spec: &PersistentVolumeSpec,
) -> Result<(), &'static str> {
    let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    let Some(required) = required else { return Ok(()) };
    let mut node = cluster.node();
    let node = node.wait_for(|lookup| !matches!(lookup, Lookup::Pending)).await;
    let Ok(Lookup::Present(node)) = node.as_deref() else { return Err("error retrieving node") };
    let matches = required.node_selector_terms.iter().any(|term| term_matches(term, node));
    if matches { Ok(()) } else { Err("no matching NodeSelectorTerms") }
}

/// The name of the field that holds a volume's source, such as `csi`.
fn kind(spec: &PersistentVolumeSpec) -> String {
    let json = to_json(serde_json::to_vec(spec));
    let mut fields = json.as_object().into_iter().flatten();
    let source = fields.find(|(key, value)| {
        value.is_object() && !matches!(key.as_str(), "capacity" | "claimRef" | "nodeAffinity")
    });
    source.map_or("unknown", |(key, _)| key).to_owned()
}
