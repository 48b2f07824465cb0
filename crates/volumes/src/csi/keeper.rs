//! Keeps one volume of one pod mounted: gathers what the calls need, and tries until they succeed.
//!
//! It stops only between calls, so no call is cut short because its pod has gone.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Volume};
use podwright_plugins::csi::Rpc;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    api::DriverSpec,
    credentials::{Tokens, secrets},
    drivers::Driver,
    expansion::Expansion,
    layout::Target,
    mounting::{Mount, steps},
    node::Node,
    source::Source,
    table::Turn,
};
use crate::{
    claim::{self, claim_name},
    error::Error,
    host::VolumeHost,
    live::Mounted,
};

/// A node cannot watch a claim, and the kubelet too looks and republishes about once a minute.
const PERIOD: Duration = Duration::from_secs(60);
/// While a claim is being resized, this node's turn is about to come.
const RESIZE_PERIOD: Duration = Duration::from_secs(5);
/// How often a long wait is told of.
const REMINDER: Duration = Duration::from_secs(120);
const EXPANDING: &str = "NodeExpandVolume";

pub(super) struct Keeper {
    pub(super) node: Arc<Node>,
    pub(super) target: Target,
    pub(super) host: Arc<dyn VolumeHost>,
    pub(super) pod: watch::Receiver<Arc<Pod>>,
    pub(super) volume: Volume,
    pub(super) mounted: watch::Sender<Option<Mounted>>,
    pub(super) stop: CancellationToken,
    /// The CSIDriver's, as last read.
    pub(super) spec: Option<DriverSpec>,
    pub(super) tokens: Tokens,
}

/// Why an attempt has ended early.
enum Halt {
    Stopped,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Keeper {
    /// Keeps the volume mounted until it is told to stop.
    pub(super) async fn keep(mut self, fresh: Option<(Source, Option<PersistentVolumeClaim>)>) {
        let (mut source, mut claim) = fresh.unzip();
        let mut failures = 0_u32;
        loop {
            let node = self.node.clone();
            let name = |source: &Option<Source>| source.as_ref().map(|it| it.csi.driver.clone());
            let mut seen = name(&source).and_then(|name| node.drivers.registered.get(&name));
            self.pod.mark_unchanged();
            let attempt = Box::pin(self.attempt(&mut source, claim.take().flatten(), &mut seen));
            let (outcome, driver) = (attempt.await, name(&source).unwrap_or_default());
            let next = match outcome {
                Ok(next) => {
                    failures = 0;
                    next
                }
                Err(Halt::Stopped) => return,
                Err(Halt::Failed(error)) => {
                    failures = failures.saturating_add(1);
                    self.report(error).await;
                    // Its objects may be mended meanwhile.
                    source.take_if(|_| !self.is_mounted());
                    None
                }
            };
            tokio::select! {
                () = self.stop.cancelled() => return,
                () = node.back_off(failures, &driver, seen.clone()), if failures > 0 => {}
                () = node.drivers.changed(&driver, seen) => {}
                Some(()) = OptionFuture::from(next.map(sleep_until)) => {}
                Ok(()) = self.pod.changed() => {}
            }
        }
    }

    fn is_mounted(&self) -> bool {
        self.mounted.borrow().is_some()
    }

    fn pod(&self) -> Arc<Pod> {
        self.pod.borrow().clone()
    }

    /// That the objects of a volume in use cannot be read is no news of the volume.
    async fn report(&self, error: Error) {
        match error {
            Error::Mount { step: EXPANDING, .. } => {
                self.host.warn("VolumeResizeFailed", error.to_string()).await;
            }
            Error::Claim { .. } | Error::Fetch { .. } if self.is_mounted() => {
                tracing::debug!(volume = self.target.name, "{error}");
            }
            _ if self.target.is_block => self.host.warn("FailedMapVolume", error.to_string()).await,
            _ => self.host.warn("FailedMount", error.to_string()).await,
        }
    }

    async fn unless_stopped<T>(
        &self,
        wait: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Halt> {
        Ok(self.stop.run_until_cancelled(wait).await.ok_or(Halt::Stopped)??)
    }

    /// Waits for something, and says why after `patience` and then now and again.
    async fn patiently<T>(
        &self,
        mut patience: Duration,
        why: Error,
        wait: impl Future<Output = T>,
    ) -> T {
        let mut wait = pin!(wait);
        loop {
            match timeout(patience, &mut wait).await {
                Ok(result) => return result,
                Err(_) => self.report(why.clone()).await,
            }
            patience = REMINDER;
        }
    }

    /// Does all that is due, and returns when to look again.
    async fn attempt(
        &mut self,
        source: &mut Option<Source>,
        mut claim: Option<PersistentVolumeClaim>,
        seen: &mut Option<Arc<Driver>>,
    ) -> Result<Option<Instant>, Halt> {
        let source = match source {
            Some(source) => source,
            None => {
                let described;
                (described, claim) = self.unless_stopped(self.describe()).await?;
                source.insert(described)
            }
        };
        let spec = match self.spec.take() {
            Some(spec) if self.is_mounted() && !spec.requires_republish => spec,
            _ => self.unless_stopped(self.driver_spec(source)).await?,
        };
        let spec = self.spec.insert(spec).clone();
        let turn = self.unless_stopped(self.join(source, &spec)).await?;
        let republishes = spec.requires_republish && !source.is_block;
        let mut mounted = *self.mounted.borrow();
        if mounted.is_none() || republishes {
            let mut tokens = std::mem::take(&mut self.tokens);
            let result = self.mount(source, &spec, &turn, &mut tokens, seen).await;
            self.tokens = tokens;
            mounted = result?.or(mounted);
        }

        *seen = self.node.drivers.registered.get(&source.csi.driver);
        let grower = seen.as_deref().filter(|it| it.has(Rpc::ExpandVolume) && !source.read_only);
        let grower = grower.zip(source.claim.as_ref());
        let grown = match grower {
            Some((driver, name)) => self.expand(source, driver, name, claim, &turn).await,
            None => Ok(false),
        };
        // A volume that cannot grow is of use all the same.
        if self.mounted.send_if_modified(|was| std::mem::replace(was, mounted) != mounted) {
            self.announce(source).await;
        }
        let period = if grown? { RESIZE_PERIOD } else { PERIOD };
        Ok((republishes || grower.is_some()).then(|| self.node.next_tick(period)))
    }

    async fn describe(&self) -> Result<(Source, Option<PersistentVolumeClaim>), Error> {
        let pod = self.pod();
        let bound = match claim_name(&pod, &self.volume) {
            Some(name) => Some(claim::resolve(&*self.host, &pod, &self.volume, &name).await?),
            None => None,
        };
        let source = Source::new(&pod, &self.volume, bound.as_ref().map(|it| &it.volume));
        let source = source.map_err(|error| error.during("SetUp", &self.target.name))?;
        Ok((source, bound.map(|it| it.claim)))
    }

    async fn driver_spec(&self, source: &Source) -> Result<DriverSpec, Error> {
        let (driver, mode) = (&source.csi.driver, source.lifecycle());
        let spec = self.node.api.driver(driver).await;
        let why = match spec.map_err(Error::fetch(format!("CSIDriver {driver}"))) {
            Err(error) if self.is_mounted() => return Err(error),
            Err(error) => error,
            Ok(None) if !source.is_ephemeral => return Ok(DriverSpec::default()),
            Ok(Some(spec)) if spec.volume_lifecycle_modes.iter().any(|it| it == mode) => {
                return Ok(spec);
            }
            Ok(spec) => Error::Invalid(format!(
                "volume mode {mode:?} not supported by driver {driver} ({})",
                spec.map_or("no CSIDriver object".into(), |it| {
                    format!("only supports {:?}", it.volume_lifecycle_modes)
                })
            )),
        };
        Err(why.during("SetUp", &source.name))
    }

    async fn join(&self, source: &Source, spec: &DriverSpec) -> Result<Turn, Error> {
        let (table, id) = (&self.node.table, source.id());
        let is_same =
            source.folder_name() == self.target.name && source.is_block == self.target.is_block;
        if !is_same || table.volume_of(&self.target).is_some_and(|(known, _)| known != id) {
            let why = Error::invalid("its claim has come to stand for another volume");
            return Err(why.during("SetUp", &self.target.name));
        }
        loop {
            let joined =
                table.join(&id, &self.target, needs_attach(source, spec), source.is_exclusive());
            if let Some(turn) = joined {
                return Ok(turn);
            }
            let why =
                "volume uses the ReadWriteOncePod access mode and is already in use by another pod";
            let why = Error::invalid(why).during("SetUp", &source.name);
            self.patiently(Duration::ZERO, why, table.free(&id)).await;
        }
    }

    /// The attachment is read after the volume is listed as in use, so no detach can come between.
    async fn publish_context(&self, source: &Source) -> Result<BTreeMap<String, String>, Error> {
        let (node, id) = (&self.node, source.id());
        let failed = |why: Error| why.during("WaitForAttach", &source.name);
        let attach = async {
            let why = |what| failed(Error::Invalid(format!("{} {what}", id.unique_name())));
            let (unlisted, name) =
                (why("is not yet listed in the Node's volumesInUse"), id.unique_name());
            self.patiently(REMINDER, unlisted, node.table.reported(&id)).await;
            self.patiently(REMINDER, why("is not yet attached"), node.api.attached(&name)).await;
            let name = id.attachment_name(&node.name);
            let attachment = node.api.attachment(&name).await;
            let attachment = attachment.map_err(Error::fetch(format!("VolumeAttachment {name}")));
            match attachment.map_err(failed)? {
                it if self.is_mounted() => Ok(it.status.attachment_metadata),
                it if it.metadata.deletion_timestamp.is_some() => Err(why("is being detached")),
                it if !it.status.attached => Err(why("is not yet attached")),
                it => Ok(it.status.attachment_metadata),
            }
        };
        node.operations.timed("verify_controller_attached_volume", source.labels(), attach).await
    }

    /// Returns nothing new for a volume that was only published again.
    async fn mount(
        &self,
        source: &Source,
        spec: &DriverSpec,
        turn: &Turn,
        tokens: &mut Tokens,
        seen: &mut Option<Arc<Driver>>,
    ) -> Result<Option<Mounted>, Halt> {
        let (node, pod, name) = (&*self.node, self.pod(), &source.csi.driver);
        let [staging, publishing] = steps(source.is_block);
        let first = if source.is_ephemeral || self.is_mounted() { publishing } else { staging };
        let gather = async {
            let publish_context = match needs_attach(source, spec) {
                true => self.publish_context(source).await?,
                false => BTreeMap::new(),
            };
            let driver = match node.drivers.get(name).await {
                Ok(driver) => driver,
                Err(why) => {
                    let registered = node.drivers.registered.wait_for(name);
                    self.patiently(Duration::ZERO, why.in_step(first, &source.name), registered)
                        .await
                }
            };
            *seen = Some(driver.clone());
            let stages = driver.has(Rpc::StageUnstageVolume) && !self.is_mounted();
            let (api, csi) = (&*node.api, &source.csi);
            let wants_tokens = !spec.token_requests.is_empty() && !source.is_block;
            let (stage_secrets, publish_secrets, encoded) = tokio::join!(
                secrets(api, csi.node_stage_secret_ref.as_ref().filter(|_| stages)),
                secrets(api, csi.node_publish_secret_ref.as_ref()),
                tokens.get(api, &pod, if wants_tokens { &spec.token_requests } else { &[] }),
            );
            let selinux_label = match spec.se_linux_mount && !source.is_block {
                true => node.selinux.label(&pod, &source.names_in_pod, source.is_exclusive()),
                false => Ok(None),
            };
            let during = |step| move |error: Error| error.in_step(step, &source.name);
            let mount = Mount {
                node,
                pod: pod.clone(),
                target: &self.target,
                source,
                spec,
                driver,
                publish_context,
                stage_secrets: stage_secrets.map_err(during(staging))?,
                publish_secrets: publish_secrets.map_err(during(publishing))?,
                tokens: Some((encoded.map_err(during(publishing))?, &*tokens))
                    .filter(|_| wants_tokens),
                selinux_label: selinux_label.map_err(during(publishing))?,
            };
            Ok((mount, turn.lock().await))
        };
        let (mount, mut state) = self.unless_stopped(gather).await?;
        let calls = async {
            match self.is_mounted() {
                true => mount.republish(&mut state).await.map(|()| None),
                false => mount.run(&mut state).await.map(Some),
            }
        };
        let name = if source.is_block { "map_volume" } else { "volume_mount" };
        Ok(node.operations.timed(name, source.labels(), calls).await?)
    }

    async fn expand(
        &self,
        source: &Source,
        driver: &Driver,
        name: &str,
        claim: Option<PersistentVolumeClaim>,
        turn: &Turn,
    ) -> Result<bool, Halt> {
        let read =
            async { self.host.claim(name).await.map_err(Error::fetch(format!("PVC {name}"))) };
        let claim = match claim {
            Some(claim) => claim,
            None => self.unless_stopped(read).await?,
        };
        let expansion =
            Expansion { node: &self.node, host: &*self.host, target: &self.target, source, driver };
        Ok(expansion
            .check(&claim, turn)
            .await
            .map_err(|error| error.during(EXPANDING, &source.name))?)
    }

    async fn announce(&self, source: &Source) {
        self.host.wake();
        if self.target.is_block {
            let map = self.target.map_path(&self.node.plugin_dir);
            for (what, path) in [("globalMapPath", map), ("volumeMapPath", self.target.entry())] {
                let (volume, dir) = (&source.name, path.parent().unwrap_or(&path));
                let message = format!(
                    "MapVolume.MapPodDevice succeeded for volume {volume:?} {what} {dir:?}"
                );
                self.host.event("SuccessfulMountVolume", message).await;
            }
        }
    }
}

fn needs_attach(source: &Source, spec: &DriverSpec) -> bool {
    !source.is_ephemeral && spec.attach_required != Some(false)
}
