//! What the external attacher and the external resizer do for a driver.

use std::{fmt::Debug, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    driver::{Call, Driver},
    ledger::Arguments,
};

/// The key of the publish context that tells one attachment of a volume from the next.
pub(crate) const ATTACHMENT: &str = "attachment";
/// On a VolumeAttachment, since the PersistentVolume may go first.
const VOLUME: &str = "lab.test/volume";

pub(crate) struct Sidecars {
    driver: Arc<Driver>,
    client: Client,
}

pub(crate) async fn start(driver: &Arc<Driver>) -> Result<()> {
    let options = &driver.options;
    if !options.attach && !options.expand {
        return Ok(());
    }
    let client = Client::try_default().await?;
    let sidecars = Arc::new(Sidecars { driver: driver.clone(), client });
    if options.attach {
        tokio::spawn(control(sidecars.clone(), Sidecars::attach_or_detach));
    }
    if options.expand {
        tokio::spawn(control(sidecars, Sidecars::resize));
    }
    Ok(())
}

async fn control<K, F>(sidecars: Arc<Sidecars>, reconcile: fn(Arc<Sidecars>, Arc<K>) -> F)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let attempt = |object, sidecars| {
        let outcome = reconcile(sidecars, object);
        async { outcome.await.map(|()| Action::await_change()).map_err(std::io::Error::other) }
    };
    let retry = |object: Arc<K>, error: &std::io::Error, _| {
        eprintln!("{}: {error}", object.name_any());
        Action::requeue(Duration::from_millis(300))
    };
    let all = Api::all(sidecars.client.clone());
    let controller = Controller::new(all, watcher::Config::default().any_semantic());
    controller.run(attempt, retry, sidecars).for_each(async |_| ()).await;
}

impl Sidecars {
    async fn attach_or_detach(self: Arc<Self>, cached: Arc<VolumeAttachment>) -> Result<()> {
        if cached.spec.attacher != self.driver.options.name {
            return Ok(());
        }
        // The cache may not have our own last write, and the ledger would show a call twice.
        let api = Api::<VolumeAttachment>::all(self.client.clone());
        let (name, params) = (cached.name_any(), PatchParams::default());
        let Some(attachment) = api.get_opt(&name).await? else { return Ok(()) };
        let (uid, version) = (attachment.uid().unwrap_or_default(), attachment.resource_version());
        if attachment.metadata.deletion_timestamp.is_some() {
            if let Some(volume) = attachment.annotations().get(VOLUME) {
                self.detach(volume).await?;
            }
            let release = json!({"metadata": {"uid": uid, "finalizers": null}});
            api.patch(&name, &params, &Patch::Merge(release)).await?;
        } else if !attachment.status.as_ref().is_some_and(|status| status.attached) {
            let volume = &self.volume_of(&attachment).await?;
            let hold = json!({"metadata": {
                "resourceVersion": version,
                "finalizers": ["lab.test/attacher"],
                "annotations": {VOLUME: volume},
            }});
            api.patch(&name, &params, &Patch::Merge(hold)).await?;
            let attach = || Ok(self.driver.storage.attach(volume, &uid)?);
            self.driver.perform(call("ControllerPublishVolume", volume), attach).await?;
            let status = json!({"attached": true, "attachmentMetadata": {ATTACHMENT: uid}});
            api.patch_status(&name, &params, &Patch::Merge(json!({"status": status}))).await?;
        }
        Ok(())
    }

    /// Like a cloud, it does not refuse to pull a disk from under its users.
    async fn detach(&self, volume: &str) -> Result<()> {
        let Driver { storage, ledger, .. } = &*self.driver;
        let detach = || {
            if let Some(point) = storage.mount_points_anywhere(volume)?.first() {
                ledger.violation(volume, &format!("detached while mounted at {}", point.display()));
            }
            Ok(storage.detach(volume)?)
        };
        Ok(self.driver.perform(call("ControllerUnpublishVolume", volume), detach).await?)
    }

    async fn volume_of(&self, attachment: &VolumeAttachment) -> Result<String> {
        let source = &attachment.spec.source;
        let spec = match &source.persistent_volume_name {
            Some(name) => self.volumes().get(name).await?.spec,
            None => source.inline_volume_spec.clone(),
        };
        let spec = spec.unwrap_or_default();
        let in_tree = spec.aws_elastic_block_store.map(|disk| disk.volume_id);
        spec.csi.map(|csi| csi.volume_handle).or(in_tree).context("neither a CSI volume nor EBS")
    }

    async fn resize(self: Arc<Self>, claim: Arc<PersistentVolumeClaim>) -> Result<()> {
        let (name, params, fields) = (claim.name_any(), PatchParams::default(), json!(*claim));
        let (wanted, status) = (&fields["spec"]["resources"]["requests"], &fields["status"]);
        let Some(volume) = fields["spec"]["volumeName"].as_str() else { return Ok(()) };
        let has_begun = status["allocatedResources"] == *wanted;
        let is_ours =
            status["allocatedResourceStatuses"]["storage"] == "ControllerResizeInProgress";
        if status["phase"] != "Bound" || status["capacity"] == *wanted || (has_begun && !is_ours) {
            return Ok(());
        }
        let csi = self.volumes().get(volume).await?.spec.and_then(|spec| spec.csi);
        if csi.is_none_or(|csi| csi.driver != self.driver.options.name) {
            return Ok(());
        }
        let step = |state: &str, condition: &str| -> Patch<Value> {
            let status = json!({
                "allocatedResources": wanted,
                "allocatedResourceStatuses": {"storage": state},
                "conditions": [{"type": condition, "status": "True"}],
            });
            let version = json!({"resourceVersion": claim.resource_version()});
            Patch::Merge(json!({"metadata": version, "status": status}))
        };
        let next = if has_begun {
            let grow = Patch::Merge(json!({"spec": {"capacity": wanted}}));
            self.volumes().patch(volume, &params, &grow).await?;
            step("NodeResizePending", "FileSystemResizePending")
        } else {
            step("ControllerResizeInProgress", "Resizing")
        };
        let namespace = claim.namespace().unwrap_or_default();
        let claims = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &namespace);
        claims.patch_status(&name, &params, &next).await?;
        Ok(())
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }
}

fn call<'a>(name: &'static str, volume: &'a str) -> Call<'a> {
    Call::concurrent(name, volume, Arguments::default())
}
