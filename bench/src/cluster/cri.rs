//! A bare CRI client, which shares no code with the agent that it is a yardstick for.

use anyhow::{Context, Result};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::{net::UnixStream, time::timeout};
use tonic::{
    Request,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::PATIENCE;

#[allow(dead_code, unreachable_pub, clippy::enum_variant_names, reason = "generated code")]
pub(super) mod v1 {
    include!(concat!(env!("OUT_DIR"), "/runtime.v1.rs"));
}

pub(super) const SOCKET: &str = "/run/containerd/containerd.sock";

pub(super) fn image(name: &str) -> Option<v1::ImageSpec> {
    Some(v1::ImageSpec { image: name.into(), ..Default::default() })
}

pub(super) struct Cri(Channel);

impl Cri {
    pub(super) async fn connect() -> Result<Self> {
        let dial =
            tower::service_fn(|_| async { UnixStream::connect(SOCKET).await.map(TokioIo::new) });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(dial).await;
        Ok(Self(channel.context(SOCKET)?))
    }

    pub(super) async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R> {
        let service = if method.contains("Image") { "ImageService" } else { "RuntimeService" };
        let path = format!("/runtime.v1.{service}/{method}").try_into()?;
        let mut grpc = Grpc::new(self.0.clone());
        grpc.ready().await?;
        let reply =
            timeout(PATIENCE, grpc.unary(Request::new(request), path, ProstCodec::default()));
        let what = || method.to_owned();
        Ok(reply.await.with_context(what)?.with_context(what)?.into_inner())
    }

    pub(super) async fn on_id(&self, method: &str, id: &str) -> Result<()> {
        self.call(method, v1::Id { id: id.into() }).await.map(|v1::Empty {}| ())
    }

    /// Returns its ID.
    pub(super) async fn pull(&self, name: &str) -> Result<String> {
        let pull = v1::PullImageRequest { image: image(name), ..Default::default() };
        self.call("PullImage", pull).await.map(|v1::Id { id }| id)
    }

    pub(super) async fn version(&self) -> Result<String> {
        let reply: v1::VersionResponse = self.call("Version", v1::Empty {}).await?;
        Ok(format!("{} {}", reply.runtime_name, reply.runtime_version))
    }

    pub(super) async fn has_exited(&self, container: &str) -> Result<bool> {
        let query = v1::StatusQuery { id: container.into(), verbose: false };
        let reply: v1::ContainerStatusResponse = self.call("ContainerStatus", query).await?;
        Ok(reply.status.is_some_and(|it| it.state() == v1::ContainerState::ContainerExited))
    }

    pub(super) async fn sandboxes(&self) -> Result<Vec<String>> {
        let reply: v1::ListPodSandboxResponse = self.call("ListPodSandbox", v1::Empty {}).await?;
        Ok(reply.items.into_iter().map(|sandbox| sandbox.id).collect())
    }
}
