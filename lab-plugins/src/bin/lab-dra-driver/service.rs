//! Answers the node.

use std::{fs::File, io::Write, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures_util::stream;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::{Api, Client};
use podwright_grpc::{Call, Replies, Status, streaming, unary};
use podwright_plugins::dra::protocol::*;
use tokio::time::interval;

use crate::{DEVICES, Options, publish::cdi_kind};

const HEALTH_PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Driver {
    pub(crate) options: Options,
    pub(crate) client: Client,
}

impl Driver {
    pub(crate) async fn answer(self: Arc<Self>, call: Call) -> Result<Replies, Status> {
        let (version, path) = (self.options.version(), call.path());
        if path == version.prepare().path {
            unary(&call, |request| self.prepare_all(request)).await
        } else if path == version.unprepare().path {
            unary(&call, async |request| Ok(self.unprepare_all(request))).await
        } else if path == HealthVersion::V1Alpha1.watch().path {
            let next = async |(driver, mut ticks): (Arc<Self>, tokio::time::Interval)| {
                ticks.tick().await;
                Some((driver.health(), (driver, ticks)))
            };
            streaming(&call, |()| stream::unfold((self, interval(HEALTH_PERIOD)), next))
        } else {
            Err(call.unimplemented())
        }
    }

    async fn prepare_all(
        &self,
        request: NodePrepareResourcesRequest,
    ) -> Result<NodePrepareResourcesResponse, Status> {
        let mut reply = NodePrepareResourcesResponse::default();
        for claim in request.claims {
            let answer = match self.prepare(&claim).await {
                Ok(devices) => NodePrepareResourceResponse { devices, error: String::new() },
                Err(error) => {
                    NodePrepareResourceResponse { devices: vec![], error: error.to_string() }
                }
            };
            reply.claims.insert(claim.uid, answer);
        }
        Ok(reply)
    }

    /// Like a real driver, it learns from the API server what was allocated.
    async fn prepare(&self, claim: &Claim) -> Result<Vec<Device>> {
        let claims = Api::<ResourceClaim>::namespaced(self.client.clone(), &claim.namespace);
        let object = claims.get(&claim.name).await?;
        ensure!(object.metadata.uid.as_ref() == Some(&claim.uid), "the claim has another UID");
        let results = object.status.and_then(|it| it.allocation?.devices?.results);
        let own = results.into_iter().flatten().filter(|it| it.driver == self.options.name);
        let devices = own.map(|it| Device {
            cdi_device_ids: Vec::from_iter(
                self.options.cdi.then(|| format!("{}={}", cdi_kind(&self.options), it.device)),
            ),
            request_names: vec![it.request],
            pool_name: it.pool,
            device_name: it.device,
            share_id: it.share_id,
        });
        self.note("prepare", claim)?;
        Ok(devices.collect())
    }

    fn unprepare_all(
        &self,
        request: NodeUnprepareResourcesRequest,
    ) -> NodeUnprepareResourcesResponse {
        let answer = |claim: Claim| {
            let error = self.note("unprepare", &claim).err().map(|it| it.to_string());
            (claim.uid, NodeUnprepareResourceResponse { error: error.unwrap_or_default() })
        };
        NodeUnprepareResourcesResponse { claims: request.claims.into_iter().map(answer).collect() }
    }

    fn note(&self, call: &str, claim: &Claim) -> Result<()> {
        let Options { folder, instance, .. } = &self.options;
        if folder.join(format!("refuse-{call}")).exists() {
            println!("refused {call} {}", claim.name);
            bail!("told to refuse");
        }
        let line = format!("{call} {} {instance}", claim.name);
        let mut journal = File::options().create(true).append(true).open(folder.join("journal"))?;
        Ok(journal.write_all([line.trim_end(), "\n"].concat().as_bytes())?)
    }

    fn health(&self) -> NodeWatchResourcesResponse {
        let device = |name: &str| {
            let is_unhealthy = self.options.folder.join(format!("unhealthy-{name}")).exists();
            let health = if is_unhealthy { HealthStatus::Unhealthy } else { HealthStatus::Healthy };
            let id = DeviceIdentifier { pool_name: "pool".into(), device_name: name.into() };
            DeviceHealth { device: Some(id), health: health.into(), ..DeviceHealth::default() }
        };
        NodeWatchResourcesResponse { devices: DEVICES.map(device).into() }
    }
}
