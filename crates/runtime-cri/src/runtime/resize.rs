//! The `Resizing` trait. The runtime changes a container's cgroup, and the agent the pod's.

use k8s_openapi::api::core::v1::Container;
use podwright_runtime::{Resized, Resizing, RuntimeError, async_trait};
use runtime_linux::PodResources;
use tonic::Code;

use super::{CriRuntime, failed};
use crate::{cri, features::Features};

impl CriRuntime {
    fn resources<'a>(&'a self, features: &'a Features, of: &Resized<'a>) -> PodResources<'a> {
        PodResources::new(&self.config.linux, &features.kernel, of.pod, of.source)
    }
}

#[async_trait]
impl Resizing for CriRuntime {
    async fn grow_pod(&self, resized: &Resized<'_>) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        self.cgroups(features).grow_pod(resized.pod).await.map_err(failed)
    }

    async fn resize_container(
        &self,
        resized: &Resized<'_>,
        id: &str,
        container: &Container,
    ) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        let linux = Some(self.resources(features, resized).of_container(container).into());
        let request = cri::UpdateContainerResourcesRequest { container_id: id.into(), linux };
        self.client.update_container_resources(request).await?;
        Ok(())
    }

    async fn fit_pod(&self, resized: &Resized<'_>) -> Result<(), RuntimeError> {
        let features = &self.features().await?;
        self.cgroups(features).fit_pod(resized.pod).await.map_err(failed)?;
        let resources = self.resources(features, resized);
        let request = cri::UpdatePodSandboxResourcesRequest {
            pod_sandbox_id: resized.sandbox_id.into(),
            overhead: Some(resources.overhead().into()),
            resources: Some(resources.of_containers().into()),
        };
        // It only tells the runtime's plugins what has been done.
        if let Err(error) = self.client.update_sandbox_resources(request).await
            && error.code != Code::Unimplemented
        {
            tracing::warn!("cannot tell the runtime a pod's size: {}", RuntimeError::from(error));
        }
        Ok(())
    }
}
