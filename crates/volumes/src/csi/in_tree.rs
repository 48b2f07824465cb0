//! The kinds of volume that were once built into Kubernetes, as the CSI volumes that stand for them.
//!
//! The names and handles must be those that the attach-detach controller derives.

use k8s_openapi::api::core::v1::{
    AWSElasticBlockStoreVolumeSource, AzureDiskVolumeSource, CSIPersistentVolumeSource as Csi,
    GCEPersistentDiskVolumeSource, PersistentVolume, PersistentVolumeSpec, SecretReference, Volume,
    VsphereVirtualDiskVolumeSource,
};
use podwright_core::pod::text;

use crate::error::Error;

/// Their keys in a pod's `volumes`.
pub(crate) const KINDS: &str = "csi awsElasticBlockStore azureDisk azureFile cinder gcePersistentDisk portworxVolume vsphereVolume";

/// Their plugins, as a CSINode's annotation lists them.
pub const MIGRATED_PLUGINS: &str = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,\
    kubernetes.io/azure-file,kubernetes.io/cinder,kubernetes.io/gce-pd,\
    kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume";

const ONCE: &str = "ReadWriteOnce";
const READERS: &str = "ReadOnlyMany";
const WRITERS: &str = "ReadWriteMany";

/// A volume that a pod names itself, as a persistent volume.
pub(super) struct Inline {
    pub(super) name: String,
    pub(super) csi: Csi,
    pub(super) access_mode: &'static str,
}

pub(super) fn inline(volume: &Volume, namespace: &str) -> Option<Result<Inline, Error>> {
    let named = |id: &str, csi: Csi, access_mode| Inline {
        name: format!("{}-{id}", csi.driver),
        csi,
        access_mode,
    };
    let by_handle =
        |csi: Csi, access_mode| Inline { name: csi.volume_handle.clone(), csi, access_mode };
    let mode = |read_only| if read_only == Some(true) { READERS } else { ONCE };
    Some(if let Some(disk) = &volume.aws_elastic_block_store {
        ebs(disk).map(|csi| named(&csi.volume_handle.clone(), csi, ONCE))
    } else if let Some(disk) = &volume.azure_disk {
        azure_disk(disk).map(|csi| by_handle(csi, ONCE))
    } else if let Some(it) = &volume.azure_file {
        let csi = azure_file(["", &it.secret_name, &it.share_name, &volume.name, namespace]);
        Ok(by_handle(Csi { read_only: it.read_only, ..csi }, WRITERS))
    } else if let Some(it) = &volume.cinder {
        Ok(named(&it.volume_id, cinder(&it.volume_id, &it.fs_type, it.read_only), ONCE))
    } else if let Some(disk) = &volume.gce_persistent_disk {
        gce(disk, "").map(|csi| named(&disk.pd_name, csi, mode(disk.read_only)))
    } else if let Some(it) = &volume.portworx_volume {
        Ok(named(&it.volume_id, portworx(&it.volume_id, &it.fs_type), mode(it.read_only)))
    } else {
        let disk = volume.vsphere_volume.as_ref()?;
        Ok(named(&disk.volume_path, vsphere(disk), ONCE))
    })
}

pub(super) fn persistent(volume: &PersistentVolume) -> Option<Result<Csi, Error>> {
    let (spec, meta) = (volume.spec.as_ref()?, &volume.metadata);
    let label = |key| meta.labels.as_ref()?.get(key).filter(|value| !value.is_empty());
    let annotation = |key| meta.annotations.as_ref()?.get(key).cloned();
    Some(if let Some(disk) = &spec.aws_elastic_block_store {
        ebs(disk)
    } else if let Some(disk) = &spec.azure_disk {
        azure_disk(disk)
    } else if let Some(it) = &spec.azure_file {
        let group = annotation("kubernetes.io/azure-file-resource-group").unwrap_or_default();
        let of_claim = spec.claim_ref.as_ref().map_or("", |claim| text(&claim.namespace));
        let namespace = it.secret_namespace.as_deref().unwrap_or(of_claim);
        let csi =
            azure_file([&group, &it.secret_name, &it.share_name, text(&meta.name), namespace]);
        Ok(Csi { read_only: it.read_only, ..csi })
    } else if let Some(it) = &spec.cinder {
        Ok(cinder(&it.volume_id, &it.fs_type, it.read_only))
    } else if let Some(disk) = &spec.gce_persistent_disk {
        let zones = label("failure-domain.beta.kubernetes.io/zone");
        gce(disk, zones.or(label("topology.kubernetes.io/zone")).map_or("", String::as_str))
    } else if let Some(it) = &spec.portworx_volume {
        let secret = annotation("openstorage.io/auth-secret-name")
            .zip(annotation("openstorage.io/auth-secret-namespace"))
            .map(|(name, namespace)| secret(&name, &namespace));
        Ok(Csi {
            node_stage_secret_ref: secret.clone(),
            node_publish_secret_ref: secret.clone(),
            node_expand_secret_ref: secret,
            ..portworx(&it.volume_id, &it.fs_type)
        })
    } else {
        Ok(vsphere(spec.vsphere_volume.as_ref()?))
    })
}

/// A GCE disk was never more than these two, whatever its volume said.
pub(super) fn access_modes(spec: &PersistentVolumeSpec) -> Vec<String> {
    let modes = spec.access_modes.clone().unwrap_or_default();
    if spec.gce_persistent_disk.is_none() || modes.is_empty() {
        return modes;
    }
    vec![if modes.iter().all(|mode| mode == READERS) { READERS } else { ONCE }.into()]
}

/// The driver's own label for what an in-tree volume's affinity calls `key`.
pub(crate) fn topology_key(spec: &PersistentVolumeSpec, key: &str) -> Option<&'static str> {
    let level = key.strip_prefix("topology.kubernetes.io/");
    match level.or(key.strip_prefix("failure-domain.beta.kubernetes.io/"))? {
        "zone" if spec.aws_elastic_block_store.is_some() => Some("topology.ebs.csi.aws.com/zone"),
        "zone" if spec.cinder.is_some() => Some("topology.cinder.csi.openstack.org/zone"),
        "zone" if spec.gce_persistent_disk.is_some() => Some("topology.gke.io/zone"),
        "zone" if spec.vsphere_volume.is_some() => Some("topology.csi.vmware.com/zone"),
        "region" if spec.vsphere_volume.is_some() => Some("topology.csi.vmware.com/region"),
        _ => None,
    }
}

fn csi(
    driver: &str,
    handle: &str,
    fs_type: &Option<String>,
    attributes: &[(&str, Option<&str>)],
) -> Csi {
    let given =
        attributes.iter().filter_map(|(key, value)| Some(((*key).into(), (*value)?.into())));
    Csi {
        driver: driver.into(),
        volume_handle: handle.into(),
        fs_type: fs_type.clone(),
        volume_attributes: Some(given.collect()),
        ..Csi::default()
    }
}

fn secret(name: &str, namespace: &str) -> SecretReference {
    SecretReference { name: Some(name.into()), namespace: Some(namespace.into()) }
}

fn ebs(disk: &AWSElasticBlockStoreVolumeSource) -> Result<Csi, Error> {
    let written = &disk.volume_id;
    let id = match written.strip_prefix("aws://") {
        None => written,
        Some(rest) => (rest.split_once('/').map(|(_zone, id)| id.trim_matches('/')))
            .filter(|id| id.starts_with("vol-") && !id.contains('/'))
            .ok_or_else(|| Error::Invalid(format!("invalid format for AWS volume {written:?}")))?,
    };
    let partition = disk.partition.unwrap_or(0).to_string();
    let csi = csi("ebs.csi.aws.com", id, &disk.fs_type, &[("partition", Some(&partition))]);
    Ok(Csi { read_only: disk.read_only, ..csi })
}

fn azure_disk(disk: &AzureDiskVolumeSource) -> Result<Csi, Error> {
    if let Some(kind) = disk.kind.as_ref().filter(|kind| !kind.eq_ignore_ascii_case("Managed")) {
        return Err(Error::Invalid(format!("an Azure disk of kind {kind:?} has no CSI driver")));
    }
    let attributes = [
        ("kind", Some("Managed")),
        ("cachingmode", disk.caching_mode.as_deref()),
        ("fstype", disk.fs_type.as_deref()),
    ];
    let csi = csi("disk.csi.azure.com", &disk.disk_uri, &disk.fs_type, &attributes);
    Ok(Csi { read_only: disk.read_only, ..csi })
}

fn azure_file([group, secret_name, share, name, namespace]: [&str; 5]) -> Csi {
    let account = secret_name.split_once("azure-storage-account-");
    let account = account.and_then(|(_, rest)| Some(rest.rsplit_once("-secret")?.0));
    let account = account.filter(|it| !it.is_empty()).unwrap_or(secret_name);
    let handle = [group, account, share, name, namespace].join("#");
    let csi = csi("file.csi.azure.com", &handle, &None, &[("sharename", Some(share))]);
    Csi { node_stage_secret_ref: Some(secret(secret_name, namespace)), ..csi }
}

fn cinder(id: &str, fs_type: &Option<String>, read_only: Option<bool>) -> Csi {
    Csi { read_only, ..csi("cinder.csi.openstack.org", id, fs_type, &[]) }
}

/// `zones` are parted by `__`. A disk in several is regional.
fn gce(disk: &GCEPersistentDiskVolumeSource, zones: &str) -> Result<Csi, Error> {
    let place = match zones.split_once("__") {
        None if zones.is_empty() => "zones/UNSPECIFIED".to_owned(),
        None => format!("zones/{zones}"),
        Some((first, _)) => {
            let region = |zone: &str| zone.rsplit_once('-').map(|(region, _)| region.to_owned());
            let shared = region(first)
                .filter(|it| zones.split("__").all(|zone| region(zone).as_ref() == Some(it)));
            let unfit = || Error::Invalid(format!("the zones {zones:?} are not of one region"));
            format!("regions/{}", shared.ok_or_else(unfit)?)
        }
    };
    let handle = format!("projects/UNSPECIFIED/{place}/disks/{}", disk.pd_name);
    let partition =
        disk.partition.filter(|it| *it != 0).map(|it| it.to_string()).unwrap_or_default();
    let csi =
        csi("pd.csi.storage.gke.io", &handle, &disk.fs_type, &[("partition", Some(&partition))]);
    Ok(Csi { read_only: disk.read_only, ..csi })
}

fn portworx(id: &str, fs_type: &Option<String>) -> Csi {
    csi("pxd.portworx.com", id, fs_type, &[])
}

fn vsphere(disk: &VsphereVirtualDiskVolumeSource) -> Csi {
    let policy = disk.storage_policy_name.as_deref().filter(|name| !name.is_empty());
    csi(
        "csi.vsphere.vmware.com",
        &disk.volume_path,
        &disk.fs_type,
        &[("storagepolicyname", policy)],
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_kind_gets_the_handle_that_the_controller_gives_it() {
        let regional = json!({"topology.kubernetes.io/zone": "us-east1-b__us-east1-c"});
        let file = json!({"secretName": "azure-storage-account-acme-secret", "shareName": "s"});
        for (source, labels, of_claim, of_pod) in [
            (
                json!({"awsElasticBlockStore": {"volumeID": "aws://eu-west-1a/vol-1"}}),
                json!({}),
                "ebs.csi.aws.com^vol-1",
                "ebs.csi.aws.com-vol-1",
            ),
            (
                json!({"gcePersistentDisk": {"pdName": "d"}}),
                regional,
                "pd.csi.storage.gke.io^projects/UNSPECIFIED/regions/us-east1/disks/d",
                "pd.csi.storage.gke.io-d",
            ),
            (
                json!({"azureDisk": {"diskName": "d", "diskURI": "/subscriptions/d"}}),
                json!({}),
                "disk.csi.azure.com^/subscriptions/d",
                "/subscriptions/d",
            ),
            (
                json!({"azureFile": file}),
                json!({}),
                "file.csi.azure.com^#acme#s#pv#ns",
                "#acme#s#data#ns",
            ),
            (
                json!({"cinder": {"volumeID": "c"}}),
                json!({}),
                "cinder.csi.openstack.org^c",
                "cinder.csi.openstack.org-c",
            ),
            (
                json!({"portworxVolume": {"volumeID": "p"}}),
                json!({}),
                "pxd.portworx.com^p",
                "pxd.portworx.com-p",
            ),
            (
                json!({"vsphereVolume": {"volumePath": "[ds] v.vmdk"}}),
                json!({}),
                "csi.vsphere.vmware.com^[ds] v.vmdk",
                "csi.vsphere.vmware.com-[ds] v.vmdk",
            ),
        ] {
            let (mut spec, mut volume) = (source.clone(), source);
            (spec["claimRef"], volume["name"]) = (json!({"namespace": "ns"}), json!("data"));
            let bound = json!({"metadata": {"name": "pv", "labels": labels}, "spec": spec});
            let csi = persistent(&from_value(bound).unwrap()).unwrap().unwrap();
            assert_eq!(format!("{}^{}", csi.driver, csi.volume_handle), of_claim);
            assert_eq!(inline(&from_value(volume).unwrap(), "ns").unwrap().unwrap().name, of_pod);
        }
    }

    #[test]
    fn what_no_driver_can_stand_for_is_an_error() {
        for source in [
            json!({"name": "v", "awsElasticBlockStore": {"volumeID": "aws://zone/disk"}}),
            json!({"name": "v", "azureDisk": {"diskName": "d", "diskURI": "u", "kind": "Shared"}}),
        ] {
            assert!(inline(&from_value(source).unwrap(), "ns").unwrap().is_err());
        }
    }
}
