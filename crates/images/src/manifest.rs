//! The documents that describe an image, in OCI's form and in Docker's.

use std::collections::BTreeMap;

use podwright_core::json::or_default;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{Error, digest::Digest, error::excerpt};

/// For a manifest, an index or a config.
pub(crate) const MAX_DOCUMENT: u64 = 4 << 20;
/// The names of more would not fit in a mount's options.
const MAX_LAYERS: usize = 128;

pub(crate) const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub(crate) fn decode<T: DeserializeOwned>(what: &'static str, json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::invalid(what, error))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub(crate) media_type: String,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) annotations: BTreeMap<String, String>,
}

/// An image's manifest, or an index of those.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub(crate) schema_version: u32,
    pub(crate) config: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) layers: Vec<Descriptor>,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) manifests: Vec<Descriptor>,
}

impl Manifest {
    /// Refuses what cannot be run, before any of it is fetched.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let unsupported =
            |what, found: &str| Err(Error::Unsupported { what, found: excerpt(found) });
        let is_config = |kind: &str| {
            matches!(kind, "" | "application/octet-stream")
                || kind.ends_with("image.config.v1+json")
                || kind.ends_with("container.image.v1+json")
        };
        let is_layer = |kind: &str| {
            let is_known = kind.contains(".image.layer.") || kind.contains(".image.rootfs.");
            kind.is_empty() || (is_known && !kind.ends_with("+encrypted"))
        };
        if self.schema_version != 2 {
            return unsupported("schema version", &self.schema_version.to_string());
        }
        if let Some(config) = self.config.as_ref().filter(|it| !is_config(&it.media_type)) {
            return unsupported("config's type", &config.media_type);
        }
        if let Some(layer) = self.layers.iter().find(|it| !is_layer(&it.media_type)) {
            return unsupported("layer's type", &layer.media_type);
        }
        if self.layers.len() > MAX_LAYERS {
            return Err(Error::TooManyLayers { count: self.layers.len(), limit: MAX_LAYERS });
        }
        Ok(())
    }
}

/// The entry of an index that suits this machine best.
pub(crate) fn choose(entries: &[Descriptor]) -> Result<&Descriptor, Error> {
    choose_for(&rustix::system::uname().machine().to_string_lossy(), entries)
}

/// An entry that names no platform is the last resort.
fn choose_for<'a>(machine: &str, entries: &'a [Descriptor]) -> Result<&'a Descriptor, Error> {
    let platforms = platforms(machine);
    let rank = |entry: &Descriptor| match entry.platform.as_ref().map(Platform::normalized) {
        Some(offered) => platforms.iter().position(|it| *it == offered),
        None => Some(platforms.len()),
    };
    let fit = entries.iter().filter_map(|entry| Some((rank(entry)?, entry)));
    fit.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry).ok_or_else(|| {
        let offered = entries.iter().filter_map(|it| it.platform.as_ref());
        let offered = offered.filter(|it| it.os != "unknown").take(16);
        let offered = offered.map(|it| excerpt(&it.normalized())).collect();
        Error::Platform { wanted: platforms.first().cloned().unwrap_or_default(), offered }
    })
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Platform {
    fn normalized(&self) -> String {
        let variant = self.variant.trim_start_matches('v');
        let cpu = match (&*self.architecture, variant) {
            ("amd64" | "x86_64", "" | "1") => "amd64".into(),
            ("arm64" | "aarch64", "" | "8" | "8.0") => "arm64".into(),
            ("arm", "") => "arm/v7".into(),
            (other, "") => other.into(),
            (other, _) => format!("{other}/v{variant}"),
        };
        format!("{}/{cpu}", self.os)
    }
}

/// What a machine runs, best first, by its name in `uname -m`.
fn platforms(machine: &str) -> Vec<String> {
    const ARM: &[&str] = &["arm64", "arm/v8", "arm/v7", "arm/v6", "arm/v5"];
    let cpus = match machine {
        "x86_64" => &["amd64", "386"],
        "i386" | "i586" | "i686" => &["386"][..],
        "aarch64" => ARM,
        "armv8l" => &ARM[1..],
        "armv7l" => &ARM[2..],
        "armv6l" => &ARM[3..],
        "armv5tel" | "armv5tejl" => &ARM[4..],
        "loongarch64" => &["loong64"],
        _ => &[machine],
    };
    cpus.iter().map(|cpu| format!("linux/{cpu}")).collect()
}

/// The blob whose digest is the image's ID.
#[derive(Deserialize)]
pub(crate) struct ConfigFile {
    #[serde(default)]
    pub(crate) os: String,
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) config: ImageConfig,
    pub(crate) rootfs: RootFs,
}

#[derive(Deserialize)]
pub(crate) struct RootFs {
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) diff_ids: Vec<Digest>,
}

/// How an image asks to be run. What it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ImageConfig {
    /// `USER` or `USER:GROUP`, by name or number.
    #[serde(deserialize_with = "or_default")]
    pub user: String,
    /// Each as `NAME=VALUE`.
    #[serde(deserialize_with = "or_default")]
    pub env: Vec<String>,
    /// What a container's `command` replaces.
    #[serde(deserialize_with = "or_default")]
    pub entrypoint: Vec<String>,
    /// What a container's `args` replace.
    #[serde(deserialize_with = "or_default")]
    pub cmd: Vec<String>,
    /// The folder in which it starts.
    #[serde(deserialize_with = "or_default")]
    pub working_dir: String,
    /// By name or number.
    #[serde(deserialize_with = "or_default")]
    pub stop_signal: String,
    /// The paths of its `VOLUME`s, in order.
    #[serde(deserialize_with = "keys", serialize_with = "as_keys")]
    pub volumes: Vec<String>,
}

fn keys<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    or_default(from).map(|map: BTreeMap<String, IgnoredAny>| map.into_keys().collect())
}

fn as_keys<S: serde::Serializer>(keys: &[String], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(keys.iter().map(|key| (key, ())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machine_gets_the_best_variant_that_it_can_run() {
        let offered = ["arm/v6", "arm/", "arm64/v8", "386/", "amd64/v3", "amd64/", "s390x/"];
        let entries = Vec::from_iter(offered.iter().enumerate().map(|(size, cpu)| {
            let (cpu, variant) = cpu.split_once('/').unwrap();
            let platform = json!({"os": "linux", "architecture": cpu, "variant": variant});
            let entry = json!({"digest": Digest::of(b""), "size": size, "platform": platform});
            Descriptor::deserialize(entry).unwrap()
        }));
        for (machine, among, expected) in [
            ("x86_64", 7, Some("amd64/")),
            ("x86_64", 5, Some("386/")),
            ("aarch64", 7, Some("arm64/v8")),
            ("aarch64", 2, Some("arm/")),
            ("armv6l", 7, Some("arm/v6")),
            ("s390x", 7, Some("s390x/")),
            ("armv5tel", 7, None),
        ] {
            let chosen = choose_for(machine, &entries[..among]).ok();
            assert_eq!(chosen.map(|it| offered[it.size as usize]), expected, "{machine}");
        }
    }
}
