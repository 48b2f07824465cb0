//! From a pod's JSON to its view. As in `k8s_openapi`, any field may be missing or null.

use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use serde::{Deserialize, de::Error as _};

use super::{Container, ContainerKind, Owner, PodView, Span};

/// serde borrows a `Cow` only where it is a field's whole type.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

type Text<'a> = Option<Borrowed<'a>>;
type List<T> = Option<Vec<T>>;
type Map<'a> = Option<BTreeMap<Borrowed<'a>, Borrowed<'a>>>;

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Object<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec<'a>>,
    status: Option<Status<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Metadata<'a> {
    uid: Text<'a>,
    namespace: Text<'a>,
    name: Text<'a>,
    labels: Map<'a>,
    annotations: Map<'a>,
    owner_references: List<OwnerReference<'a>>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct OwnerReference<'a> {
    api_version: Text<'a>,
    kind: Text<'a>,
    name: Text<'a>,
    uid: Text<'a>,
    controller: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Spec<'a> {
    host_network: Option<bool>,
    init_containers: List<ContainerSpec<'a>>,
    containers: List<ContainerSpec<'a>>,
    ephemeral_containers: List<ContainerSpec<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct ContainerSpec<'a> {
    name: Text<'a>,
    image: Text<'a>,
    restart_policy: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Status<'a> {
    phase: Text<'a>,
    #[serde(rename = "podIP")]
    pod_ip: Text<'a>,
    #[serde(rename = "podIPs")]
    pod_ips: List<Address<'a>>,
    #[serde(rename = "hostIP")]
    host_ip: Text<'a>,
    #[serde(rename = "hostIPs")]
    host_ips: List<Address<'a>>,
    init_container_statuses: List<ContainerStatus<'a>>,
    container_statuses: List<ContainerStatus<'a>>,
    ephemeral_container_statuses: List<ContainerStatus<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Address<'a> {
    ip: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct ContainerStatus<'a> {
    name: Text<'a>,
    image: Text<'a>,
    #[serde(rename = "containerID")]
    id: Text<'a>,
    last_state: Option<State<'a>>,
    restart_count: Option<i32>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct State<'a> {
    terminated: Option<Terminated<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Terminated<'a> {
    #[serde(rename = "containerID")]
    id: Text<'a>,
}

impl PodView {
    /// Decodes the view of a pod from the pod's JSON. The rest of the pod is not checked.
    ///
    /// # Errors
    /// If a field of the view has the wrong type, or `json` is longer than 4 GiB.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        u32::try_from(json.len()).map_err(|_| serde_json::Error::custom("the pod is too large"))?;
        let Object { metadata, spec, status } = podwright_json::from_str(json)?;
        let (metadata, spec) = (metadata.unwrap_or_default(), spec.unwrap_or_default());
        let status = status.unwrap_or_default();
        let mut text = Strings(String::with_capacity(json.len()));
        let mut containers = Vec::new();
        for (kind, specs, statuses) in [
            (ContainerKind::Init, spec.init_containers, status.init_container_statuses),
            (ContainerKind::Regular, spec.containers, status.container_statuses),
            (
                ContainerKind::Ephemeral,
                spec.ephemeral_containers,
                status.ephemeral_container_statuses,
            ),
        ] {
            join(specs, statuses, &mut |spec, status| {
                containers.push(text.container(kind, spec, status));
            });
        }
        let owners = metadata.owner_references.unwrap_or_default();
        Ok(Self {
            uid: text.add(&metadata.uid),
            namespace: text.add(&metadata.namespace),
            name: text.add(&metadata.name),
            phase: text.add(&status.phase),
            labels: text.map(metadata.labels),
            annotations: text.map(metadata.annotations),
            owners: owners.iter().map(|owner| text.owner(owner)).collect(),
            containers: containers.as_slice().into(),
            ips: addresses(&status.pod_ip, &status.pod_ips),
            host_ips: addresses(&status.host_ip, &status.host_ips),
            created: metadata.creation_timestamp.map(|time| time.0),
            deleted: metadata.deletion_timestamp.map(|time| time.0),
            uses_host_network: spec.host_network == Some(true),
            // A copy: shrinking would leave a hole in the heap behind each view.
            text: text.0.as_str().into(),
        })
    }
}

impl From<&Pod> for PodView {
    /// Goes through JSON, so that there is one definition of the view.
    fn from(pod: &Pod) -> Self {
        serde_json::to_string(pod).and_then(|json| Self::from_json(&json)).unwrap_or_default()
    }
}

/// Pairs specs with their statuses. A status counts alone too, as a transform may drop the spec.
fn join<'a>(
    specs: List<ContainerSpec<'a>>,
    statuses: List<ContainerStatus<'a>>,
    each: &mut dyn FnMut(Option<&ContainerSpec<'a>>, &ContainerStatus<'a>),
) {
    let statuses = statuses.unwrap_or_default();
    let mut unpaired = BTreeMap::new();
    unpaired.extend(statuses.iter().enumerate().map(|(at, it)| ((str_of(&it.name), at), it)));
    for spec in specs.iter().flatten() {
        let name = str_of(&spec.name);
        let found = unpaired.extract_if((name, 0)..(name, usize::MAX), |_, _| true).next();
        each(Some(spec), found.map_or(&ContainerStatus::default(), |(_, status)| status));
    }
    unpaired.into_values().for_each(|status| each(None, status));
}

/// The API server makes the primary address the first of the list, but a hand-made pod may not.
fn addresses(primary: &Text<'_>, all: &List<Address<'_>>) -> Box<[IpAddr]> {
    let primary = str_of(primary);
    let others = all.iter().flatten().map(|it| str_of(&it.ip)).filter(|ip| *ip != primary);
    [primary].into_iter().chain(others).filter_map(|ip| ip.parse().ok()).collect()
}

fn str_of<'a>(text: &'a Text<'_>) -> &'a str {
    text.as_ref().map_or("", |text| &text.0)
}

/// The text of a view. It is no longer than the JSON, so a span cannot overflow.
struct Strings(String);

impl Strings {
    fn push(&mut self, text: &str) -> Span {
        let start = self.0.len() as u32;
        self.0.push_str(text);
        Span(start, self.0.len() as u32)
    }

    fn add(&mut self, text: &Text<'_>) -> Span {
        self.push(str_of(text))
    }

    fn map(&mut self, map: Map<'_>) -> Box<[[Span; 2]]> {
        let map = map.unwrap_or_default();
        map.iter().map(|(key, value)| [self.push(&key.0), self.push(&value.0)]).collect()
    }

    fn owner(&mut self, owner: &OwnerReference<'_>) -> Owner {
        Owner {
            api_version: self.add(&owner.api_version),
            kind: self.add(&owner.kind),
            name: self.add(&owner.name),
            uid: self.add(&owner.uid),
            controller: owner.controller == Some(true),
        }
    }

    fn container(
        &mut self,
        kind: ContainerKind,
        spec: Option<&ContainerSpec<'_>>,
        status: &ContainerStatus<'_>,
    ) -> Container {
        let is_sidecar = kind == ContainerKind::Init
            && spec.is_some_and(|spec| str_of(&spec.restart_policy) == "Always");
        let previous = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        Container {
            name: self.add(spec.map_or(&status.name, |spec| &spec.name)),
            kind: if is_sidecar { ContainerKind::Sidecar } else { kind },
            image: self.add(spec.map_or(&status.image, |spec| &spec.image)),
            id: self.add(&status.id),
            previous_id: self.push(previous.map_or("", |run| str_of(&run.id))),
            restart_count: status.restart_count.unwrap_or(0).try_into().unwrap_or(0),
        }
    }
}
