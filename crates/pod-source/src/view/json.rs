//! A view as JSON, for programs in other languages.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{ContainerKind, PodView, Span};

impl Serialize for PodView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("uid", self.uid())?;
        map.serialize_entry("namespace", self.namespace())?;
        map.serialize_entry("name", self.name())?;
        map.serialize_entry("labels", &Pairs(self, &self.labels))?;
        map.serialize_entry("annotations", &Pairs(self, &self.annotations))?;
        map.serialize_entry("owners", &Vec::from_iter(self.owners()))?;
        for (key, time) in
            [("creationTimestamp", self.created), ("deletionTimestamp", self.deleted)]
        {
            time.map(|time| map.serialize_entry(key, &Time(time))).transpose()?;
        }
        self.phase().map(|phase| map.serialize_entry("phase", phase)).transpose()?;
        map.serialize_entry("hostNetwork", &self.uses_host_network)?;
        map.serialize_entry("ips", &self.ips)?;
        map.serialize_entry("hostIPs", &self.host_ips)?;
        map.serialize_entry("containers", &Vec::from_iter(self.containers()))?;
        map.end()
    }
}

struct Pairs<'a>(&'a PodView, &'a [[Span; 2]]);

impl Serialize for Pairs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.pairs(self.1))
    }
}

pub(super) fn kind<S: Serializer>(kind: &ContainerKind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match kind {
        ContainerKind::Init => "init",
        ContainerKind::Sidecar => "sidecar",
        ContainerKind::Regular => "regular",
        ContainerKind::Ephemeral => "ephemeral",
    })
}
