//! From a pod's claim to the persistent volume that it is bound to.

use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Pod, Volume,
};
use podwright_core::{
    names::is_file_name,
    pod::{PodExt, items, text},
    selector::term_matches,
};

use crate::{
    error::Error,
    host::VolumeHost,
    json::to_json,
    pod::{by_container, devices},
};

/// The claim of a `persistentVolumeClaim` or an `ephemeral` volume.
pub fn claim_name(pod: &Pod, volume: &Volume) -> Option<String> {
    let named = volume.persistent_volume_claim.as_ref().map(|it| it.claim_name.clone());
    named.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name(), volume.name)))
}

/// A claim and its persistent volume, which has a name and a spec.
pub(crate) struct Bound {
    pub(crate) claim: PersistentVolumeClaim,
    pub(crate) volume: PersistentVolume,
}

/// The claim's objects, if the pod may use them.
pub(crate) async fn resolve(
    host: &dyn VolumeHost,
    pod: &Pod,
    volume: &Volume,
    claim: &str,
) -> Result<Bound, Error> {
    bound_volume(host, pod, volume, claim).await.map_err(|error| {
        let (volume, claim) = (volume.name.clone(), format!("{}/{claim}", pod.namespace()));
        Error::Claim { volume, claim, source: error.into() }
    })
}

async fn bound_volume(
    host: &dyn VolumeHost,
    pod: &Pod,
    volume: &Volume,
    claim_name: &str,
) -> Result<Bound, Error> {
    let namespace = pod.namespace();
    let claim = host.claim(claim_name).await.map_err(Error::fetch("PVC from API server"))?;
    // A claim's protection keeps it for a pod that runs already.
    let phase = pod.status.as_ref().map(|status| text(&status.phase));
    if claim.metadata.deletion_timestamp.is_some() && phase != Some("Running") {
        return Err(Error::invalid("PVC is being deleted"));
    }
    let mut owners = items(&claim.metadata.owner_references).iter();
    if volume.ephemeral.is_some()
        && !owners.any(|owner| owner.controller == Some(true) && owner.uid == pod.uid())
    {
        return Err(Error::Invalid(format!(
            "PVC {namespace}/{claim_name} was not created for pod {namespace}/{} (pod is not owner)",
            pod.name()
        )));
    }
    let name = claim.spec.as_ref().map_or("", |spec| text(&spec.volume_name));
    if claim.status.as_ref().is_none_or(|status| text(&status.phase) != "Bound")
        || !is_file_name(name)
    {
        return Err(Error::invalid("PVC is not bound"));
    }

    let bound = host.volume(name).await.map_err(Error::fetch(format!("PV {name} from API server")));
    let mut bound = bound?;
    bound.metadata.name = Some(name.into());
    let spec = bound.spec.get_or_insert_default();
    let is_block = text(&spec.volume_mode) == "Block";
    let expected = text(&claim.metadata.uid);
    match spec.claim_ref.as_ref().map(|claim| text(&claim.uid)) {
        None => Err(Error::Invalid(format!(
            "found PV object {name} but it has a nil pv.Spec.ClaimRef indicating it is not yet \
             bound to the claim"
        ))),
        Some(uid) if uid != expected => Err(Error::Invalid(format!(
            "found PV object {name} but its pv.Spec.ClaimRef.UID ({uid}) does not point to \
             claim.UID ({expected})"
        ))),
        Some(_) if is_block && by_container(pod).flatten().any(|it| it.name == volume.name) => {
            Err(wrong_mode(volume, "Block", "volumeMounts"))
        }
        Some(_) if !is_block && devices(pod).any(|name| *name == volume.name) => {
            Err(wrong_mode(volume, "Filesystem", "volumeDevices"))
        }
        Some(_) => Ok(Bound { claim, volume: bound }),
    }
}

fn wrong_mode(Volume { name, .. }: &Volume, mode: &str, list: &str) -> Error {
    Error::Invalid(format!("volume {name} has volumeMode {mode}, but is specified in {list}"))
}

/// A pod that names its node has not been past the scheduler, and would get the wrong node's data.
pub(crate) async fn check_affinity(
    host: &dyn VolumeHost,
    spec: &PersistentVolumeSpec,
    alias: impl Fn(&str) -> Option<&'static str>,
) -> Result<(), Error> {
    let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
    let Some(required) = required else { return Ok(()) };
    let node = host.node().await.ok_or_else(|| Error::invalid("error retrieving node"))?;
    let matches = required.node_selector_terms.iter().any(|term| {
        let mut aliased = term.clone();
        for requirement in aliased.match_expressions.iter_mut().flatten() {
            requirement.key = alias(&requirement.key).unwrap_or(&requirement.key).to_owned();
        }
        term_matches(term, &node) || term_matches(&aliased, &node)
    });
    if matches { Ok(()) } else { Err(Error::invalid("no matching NodeSelectorTerms")) }
}

/// The name of the field that holds a volume's source, such as `csi`.
pub(crate) fn kind(spec: &PersistentVolumeSpec) -> String {
    let json = to_json(serde_json::to_vec(spec));
    let mut fields = json.as_object().into_iter().flatten();
    let source = fields.find(|(key, value)| {
        value.is_object() && !matches!(key.as_str(), "capacity" | "claimRef" | "nodeAffinity")
    });
    source.map_or("unknown", |(key, _)| key).to_owned()
}
