//! A CSI driver on a real socket, and its controller. It mounts nothing: a file in the folder
//! stands for the mount and the data behind it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use k8s_openapi::api::{
    authentication::v1::TokenRequestSpec,
    core::v1::{PersistentVolumeClaim, Secret},
};
use podwright_grpc::{Call, Replies, Status, serve, unary};
use podwright_plugins::{csi::*, registration};
use serde_json::{Value, from_value, json};
use tokio::{net::UnixListener, sync::watch, task::JoinHandle, time::sleep};

use crate::{
    HostError, Token,
    csi::{Attachment, CsiApi, DriverSpec},
};

pub(super) const NAME: &str = "disks.example";
pub(super) const PASSWORD: &str = "hunter2";
const DATA: &str = "data";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Refuse,
    Hang,
    /// It takes effect, and the answer is lost.
    HangAfter,
    FailAfter,
    /// It answers that it is done, and does nothing.
    Lie,
}

#[derive(Default)]
pub(super) struct State {
    /// `METHOD VOLUME`, for each call that has begun.
    pub(super) calls: Vec<String>,
    /// Each applies to all calls whose method has this name.
    pub(super) faults: BTreeMap<&'static str, Fault>,
    /// With it, a third of the calls go wrong.
    pub(super) chance: Option<fastrand::Rng>,
    pub(super) staged: BTreeMap<PathBuf, String>,
    pub(super) published: BTreeMap<PathBuf, String>,
    /// The Node's `volumesInUse`.
    pub(super) in_use: BTreeSet<String>,
    pub(super) violations: Vec<String>,
    pub(super) spec: Value,
    pub(super) api_is_away: bool,
    pub(super) last_context: BTreeMap<String, String>,
    busy: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub(super) struct Driver {
    state: Arc<Mutex<State>>,
    pub(super) is_attached: watch::Sender<bool>,
}

pub(super) fn unique_name(volume: &str) -> String {
    format!("kubernetes.io/csi/{NAME}^{volume}")
}

struct Busy<'a>(&'a Driver, &'a str);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.state().busy.remove(self.1);
    }
}

impl Driver {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        podwright_core::sync::lock(&self.state)
    }

    pub(super) fn serve(&self, socket: &Path) -> JoinHandle<std::convert::Infallible> {
        fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let _absent = fs::remove_file(socket);
        let (listener, driver) = (UnixListener::bind(socket).unwrap(), self.clone());
        tokio::spawn(serve(listener, move |call| driver.clone().answer(call)))
    }

    /// The controller detaches whatever the Node no longer lists.
    pub(super) fn list_in_use(&self, names: BTreeSet<String>) {
        let state = &mut *self.state();
        for volume in state.staged.values().filter(|it| !names.contains(&unique_name(it))) {
            state.violations.push(format!("{volume} is detached while it is staged"));
        }
        state.in_use = names;
    }

    async fn answer(self, call: Call) -> Result<Replies, Status> {
        match call.path().rsplit('/').next().unwrap() {
            "GetInfo" => {
                let (r#type, name, supported_versions) =
                    (KIND.into(), NAME.into(), vec!["1.0.0".into()]);
                let info = registration::PluginInfo {
                    r#type,
                    name,
                    supported_versions,
                    ..Default::default()
                };
                unary(&call, async |()| Ok(info)).await
            }
            "NotifyRegistrationStatus" => unary(&call, async |()| Ok(())).await,
            "NodeGetInfo" => {
                let info = NodeGetInfoResponse { node_id: "i-1".into(), ..Default::default() };
                unary(&call, async |()| Ok(info)).await
            }
            "NodeGetCapabilities" => {
                let rpc = Some(RpcCapability { r#type: Rpc::StageUnstageVolume.into() });
                let capabilities = vec![NodeServiceCapability { rpc }];
                unary(&call, async |()| Ok(NodeGetCapabilitiesResponse { capabilities })).await
            }
            "NodeStageVolume" => {
                let stage = |it: NodeStageVolumeRequest| {
                    self.work("stage", it.volume_id, it.staging_target_path)
                };
                unary(&call, stage).await
            }
            "NodePublishVolume" => {
                let publish = |it: NodePublishVolumeRequest| {
                    self.state().last_context = it.volume_context;
                    self.work("publish", it.volume_id, it.target_path)
                };
                unary(&call, publish).await
            }
            "NodeUnpublishVolume" => {
                let undo = |it: NodeUnpublishVolumeRequest| {
                    self.work("unpublish", it.volume_id, it.target_path)
                };
                unary(&call, undo).await
            }
            "NodeUnstageVolume" => {
                let undo = |it: NodeUnstageVolumeRequest| {
                    self.work("unstage", it.volume_id, it.staging_target_path)
                };
                unary(&call, undo).await
            }
            _ => Err(call.unimplemented()),
        }
    }

    async fn work(&self, method: &'static str, volume: String, path: String) -> Result<(), Status> {
        let fault = self.state().begin(method, &volume);
        let _busy = Busy(self, &volume);
        sleep(Duration::from_millis(50)).await;
        if matches!(fault, None | Some(Fault::HangAfter | Fault::FailAfter)) {
            self.state().carry_out(method, &volume, path.into());
        }
        sleep(Duration::from_millis(50)).await;
        match fault {
            None | Some(Fault::Lie) => Ok(()),
            Some(Fault::Hang | Fault::HangAfter) => std::future::pending().await,
            Some(Fault::Refuse | Fault::FailAfter) => {
                Err(Status::internal(format!("{PASSWORD} is wrong")))
            }
        }
    }

    fn reachable(&self) -> Result<(), HostError> {
        if self.state().api_is_away { Err("connection refused".into()) } else { Ok(()) }
    }
}

impl State {
    fn begin(&mut self, method: &str, volume: &str) -> Option<Fault> {
        self.calls.push(format!("{method} {volume}"));
        if !self.busy.insert(volume.into()) {
            self.violations.push(format!("{method} of {volume} overlaps another call"));
        }
        let faults =
            [Fault::Refuse, Fault::Refuse, Fault::FailAfter, Fault::Hang, Fault::HangAfter];
        let by_chance = self.chance.as_mut().and_then(|rng| faults.get(rng.usize(..15)).copied());
        self.faults.get(method).copied().or(by_chance)
    }

    fn carry_out(&mut self, method: &str, volume: &str, path: PathBuf) {
        let has_it = |all: &BTreeMap<_, String>| all.values().any(|it| it == volume);
        let is_in_order = match method {
            "stage" => self.in_use.contains(&unique_name(volume)) && path.is_dir(),
            "publish" => has_it(&self.staged),
            "unstage" => !has_it(&self.published),
            _ => true,
        };
        let mounts = if method.ends_with("stage") { &mut self.staged } else { &mut self.published };
        let is_whole = mounts.contains_key(&path) == path.join(DATA).exists();
        if !method.starts_with("un") {
            fs::create_dir_all(&path).and_then(|()| fs::write(path.join(DATA), volume)).unwrap();
            mounts.insert(path, volume.into());
        } else if mounts.remove(&path).is_some() {
            let _lost = fs::remove_file(path.join(DATA));
        }
        if !is_in_order || !is_whole {
            self.violations
                .push(format!("{method} of {volume}: in order {is_in_order}, whole {is_whole}"));
        }
    }
}

#[async_trait]
impl CsiApi for Driver {
    fn node_labels(&self) -> Option<BTreeMap<String, String>> {
        None
    }

    async fn attached(&self, _: &str) {
        self.is_attached.subscribe().wait_for(|it| *it).await.unwrap();
    }

    async fn driver(&self, _: &str) -> Result<Option<DriverSpec>, HostError> {
        self.reachable()?;
        Ok(from_value(self.state().spec.clone())?)
    }

    async fn attachment(&self, _: &str) -> Result<Attachment, HostError> {
        self.reachable()?;
        Ok(from_value(json!({"status": {"attached": true}}))?)
    }

    async fn secret(&self, _: &str, _: &str) -> Result<Secret, HostError> {
        let data = [("password".into(), k8s_openapi::ByteString(PASSWORD.into()))];
        self.reachable().map(|()| Secret { data: Some(data.into()), ..Secret::default() })
    }

    async fn token(&self, _: &str, _: &str, _: TokenRequestSpec) -> Result<Token, HostError> {
        self.reachable()
            .map(|()| Token::new("jwt".into(), SystemTime::now() + Duration::from_secs(600)))
    }

    async fn patch_claim_status(
        &self,
        _: &PersistentVolumeClaim,
        _: Value,
    ) -> Result<PersistentVolumeClaim, HostError> {
        Err("this driver expands nothing".into())
    }

    async fn claim_event(&self, _: &PersistentVolumeClaim, _: &str, _: &str) {}
}
