//! Which claims a pod names, whether it may use them, and which container gets which part.

use k8s_openapi::api::core::v1::{Container, Pod};
use podwright_core::pod::{PodExt, items};
use podwright_plugins::dra::Device;

use super::{api::ResourceClaim, error::ClaimError};

/// A ResourceClaim in the pod's namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PodClaim<'a> {
    pub(super) name: &'a str,
    /// Its name comes from the pod's status, so it must be the pod's own.
    is_generated: bool,
}

/// One container's use of a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Use<'a> {
    pub(super) claim: PodClaim<'a>,
    /// What the pod's spec calls the claim. That of its extended resources has no such name.
    alias: Option<&'a str>,
    /// Without one, the container gets the whole claim.
    request: Option<&'a str>,
}

/// Whether the pod has any ResourceClaim, which is then unprepared before the pod counts as finished.
pub fn has_claims(pod: &Pod) -> bool {
    !items(&pod.spec().resource_claims).is_empty()
        || extended_claim(pod).is_some()
        || pod.all_containers().any(|container| !wanted_by(container).is_empty())
}

fn wanted_by(container: &Container) -> &[k8s_openapi::api::core::v1::ResourceClaim] {
    container.resources.as_ref().map_or(&[], |it| items(&it.claims))
}

/// Each claim once, whether or not a container uses it.
pub(super) fn all(pod: &Pod) -> Result<Vec<PodClaim<'_>>, ClaimError> {
    let named = items(&pod.spec().resource_claims).iter().map(|it| resolve(pod, &it.name));
    let mut claims = named.filter_map(Result::transpose).collect::<Result<Vec<_>, _>>()?;
    claims.extend(extended_claim(pod));
    claims.sort_by_key(|claim| (claim.name, !claim.is_generated));
    claims.dedup_by_key(|claim| claim.name);
    Ok(claims)
}

pub(super) fn used_by<'a>(
    pod: &'a Pod,
    container: &'a Container,
) -> Result<Vec<Use<'a>>, ClaimError> {
    let mut uses = Vec::new();
    for wanted in wanted_by(container) {
        let request = wanted.request.as_deref().filter(|name| !name.is_empty());
        let alias = Some(&*wanted.name);
        uses.extend(resolve(pod, &wanted.name)?.map(|claim| Use { claim, alias, request }));
    }
    if let Some(claim) = extended_claim(pod) {
        let requests = extended_requests(pod, &container.name);
        uses.extend(requests.map(|request| Use { claim, alias: None, request: Some(request) }));
    }
    Ok(uses)
}

/// `None` if the control plane has decided that a template needs no claim.
fn resolve<'a>(pod: &'a Pod, alias: &str) -> Result<Option<PodClaim<'a>>, ClaimError> {
    let in_spec = items(&pod.spec().resource_claims).iter().find(|it| it.name == alias);
    if let Some(name) = in_spec.and_then(|it| it.resource_claim_name.as_deref()) {
        return Ok(Some(PodClaim { name, is_generated: false }));
    }
    let mut generated = pod.status.iter().flat_map(|it| items(&it.resource_claim_statuses));
    let status = generated.find(|it| it.name == alias);
    let status = status.ok_or_else(|| ClaimError::NotCreated(alias.into()))?;
    Ok(status.resource_claim_name.as_deref().map(PodClaim::generated))
}

impl<'a> PodClaim<'a> {
    fn generated(name: &'a str) -> Self {
        Self { name, is_generated: true }
    }

    /// The scheduler has seen to all of this, unless the pod was bound without it.
    pub(super) fn check(self, pod: &Pod, claim: &ResourceClaim) -> Result<(), ClaimError> {
        let group = pod_group(pod);
        let is_owned = claim.controller().is_some_and(|owner| {
            owner.uid == pod.uid() || (owner.kind == "PodGroup" && group == Some(&owner.name))
        });
        let is_reserved = claim.reserved_for().iter().any(|it| {
            let is_group = (&*it.api_group, &*it.resource) == ("scheduling.k8s.io", "podgroups");
            it.uid == pod.uid() || (is_group && group == Some(&it.name))
        });
        let fault = if self.is_generated && !is_owned {
            ClaimError::NotOwned
        } else if !is_reserved {
            ClaimError::NotReserved
        } else if claim.devices().is_none() {
            ClaimError::NotAllocated
        } else {
            return Ok(());
        };
        Err(fault(self.name.into()))
    }
}

impl Use<'_> {
    /// `ALIAS` or `ALIAS/REQUEST`.
    pub(super) fn reference(&self) -> Option<String> {
        let alias = self.alias?;
        Some(self.request.map_or_else(|| alias.into(), |request| format!("{alias}/{request}")))
    }

    /// A device that names no request belongs to all. One may name `REQUEST/SUBREQUEST`.
    pub(super) fn covers(&self, device: &Device) -> bool {
        let Some(request) = self.request.map(main_request) else { return true };
        device.request_names.is_empty()
            || device.request_names.iter().any(|name| main_request(name) == request)
    }
}

fn main_request(name: &str) -> &str {
    name.split_once('/').map_or(name, |(main, _)| main)
}

k8s_openapi::k8s_if_ge_1_34! {
    /// The claim that the scheduler makes for extended resources which a DRA driver provides.
    fn extended_claim(pod: &Pod) -> Option<PodClaim<'_>> {
        let status = pod.status.as_ref()?.extended_resource_claim_status.as_ref()?;
        Some(PodClaim::generated(&status.resource_claim_name))
    }

    fn extended_requests<'a>(pod: &'a Pod, container: &str) -> impl Iterator<Item = &'a str> {
        let status = pod.status.iter().flat_map(|it| &it.extended_resource_claim_status);
        let mappings = status.flat_map(|it| &it.request_mappings);
        mappings.filter(move |it| it.container_name == container).map(|it| &*it.request_name)
    }

    /// Whether the scheduler has met the pod's requests for this extended resource with a claim, so
    /// that the node's own count of it does not apply.
    pub fn is_met_by_claim(pod: &Pod, resource: &str) -> bool {
        let status = pod.status.iter().flat_map(|it| &it.extended_resource_claim_status);
        status.flat_map(|it| &it.request_mappings).any(|it| it.resource_name == resource)
    }
}

k8s_openapi::k8s_if_le_1_33! {
    fn extended_claim(_: &Pod) -> Option<PodClaim<'_>> {
        None
    }

    fn extended_requests<'a>(_: &'a Pod, _: &str) -> impl Iterator<Item = &'a str> {
        std::iter::empty()
    }

    /// Always false: this version of the API has no claims for extended resources.
    pub fn is_met_by_claim(_: &Pod, _: &str) -> bool {
        false
    }
}

k8s_openapi::k8s_if_ge_1_36! {
    fn pod_group(pod: &Pod) -> Option<&String> {
        pod.spec().scheduling_group.as_ref()?.pod_group_name.as_ref()
    }
}

k8s_openapi::k8s_if_le_1_35! {
    fn pod_group(_: &Pod) -> Option<&String> {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod() -> Pod {
        let template = |name| json!({"name": name, "resourceClaimTemplateName": "t"});
        let named = |name| json!({"name": name, "resourceClaimName": "shared"});
        let wanted =
            json!([{"name": "a", "request": "big"}, {"name": "own"}, {"name": "needless"}]);
        let mapping =
            json!({"containerName": "c", "resourceName": "x.io/gpu", "requestName": "r0"});
        serde_json::from_value(json!({
            "metadata": {"uid": "me"},
            "spec": {
                "containers": [{"name": "c", "resources": {"claims": wanted}}, {"name": "other"}],
                "resourceClaims": [named("a"), named("b"), template("own"), template("needless")],
                "schedulingGroup": {"podGroupName": "gang"},
            },
            "status": {
                "resourceClaimStatuses": [{"name": "own", "resourceClaimName": "own-1"}, {"name": "needless"}],
                "extendedResourceClaimStatus": {"resourceClaimName": "extended-1", "requestMappings": [mapping]},
            },
        }))
        .unwrap()
    }

    #[test]
    fn names_come_from_the_spec_and_the_status() {
        let mut pod = pod();
        let names = Vec::from_iter(all(&pod).unwrap().iter().map(|it| it.name));
        assert_eq!(names, ["extended-1", "own-1", "shared"]);
        let uses = used_by(&pod, &pod.spec().containers[0]).unwrap();
        assert_eq!(
            Vec::from_iter(uses.iter().map(|it| (it.claim.name, it.request, it.reference()))),
            [
                ("shared", Some("big"), Some("a/big".into())),
                ("own-1", None, Some("own".into())),
                ("extended-1", Some("r0"), None)
            ]
        );
        assert_eq!(used_by(&pod, &pod.spec().containers[1]).unwrap(), []);
        assert!(is_met_by_claim(&pod, "x.io/gpu") && !is_met_by_claim(&pod, "x.io/nic"));

        let covers = |names: &[&str]| {
            let request_names = names.iter().map(|it| it.to_string()).collect();
            uses[0].covers(&Device { request_names, ..Device::default() })
        };
        assert!(covers(&[]) && covers(&["small", "big"]) && covers(&["big/first-choice"]));
        assert!(!covers(&["bigger"]));

        pod.status = None;
        assert!(matches!(all(&pod), Err(ClaimError::NotCreated(name)) if name == "own"));
    }

    #[test]
    fn a_claim_must_be_allocated_and_reserved_and_a_generated_one_the_pods_own() {
        let verdict = |is_generated, owner: &Value, consumer: &Value, allocation: &Value| {
            let claim = json!({
                "metadata": {"uid": "claim", "ownerReferences": [owner]},
                "status": {"reservedFor": [consumer], "allocation": allocation},
            });
            let claim = serde_json::from_value(claim).unwrap();
            let checked = PodClaim { name: "c", is_generated }.check(&pod(), &claim);
            checked.err().map(|error| format!("{error:?}")).unwrap_or_default()
        };
        let (me, other) = (json!({"uid": "me", "controller": true}), json!({"uid": "other"}));
        let gang = json!({"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "kind": "PodGroup", "name": "gang", "controller": true});
        let allocated = json!({});
        assert_eq!(verdict(true, &me, &me, &allocated), "");
        assert_eq!(verdict(true, &gang, &gang, &allocated), "");
        assert_eq!(verdict(false, &other, &me, &allocated), "");
        assert_eq!(verdict(true, &json!({"uid": "me"}), &me, &allocated), "NotOwned(\"c\")");
        assert_eq!(verdict(false, &me, &other, &allocated), "NotReserved(\"c\")");
        assert_eq!(verdict(false, &me, &json!({"name": "gang"}), &allocated), "NotReserved(\"c\")");
        assert_eq!(verdict(false, &me, &me, &Value::Null), "NotAllocated(\"c\")");
    }
}
