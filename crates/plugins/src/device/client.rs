//! The calls to one plugin, and the checks of its answers.

use std::time::Duration;

use async_trait::async_trait;
use podwright_grpc::Client;
use prost::Message;

use super::api::*;
use crate::cdi::is_cdi_name;

/// A preference is not worth a long wait.
const PREFERENCE_TIME: Duration = Duration::from_secs(10);
const ALLOCATE_TIME: Duration = Duration::from_secs(120);
/// The protocol's own limit.
const PRE_START_TIME: Duration = Duration::from_secs(30);
/// The answer is stored in the checkpoint.
const MAX_ALLOCATION_BYTES: usize = 256 << 10;
/// The runtime lists all its containers, with their annotations, in one answer of at most 16 MiB.
const MAX_ANNOTATION_BYTES: usize = 16 << 10;

/// Why a call to a plugin was of no use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It failed, or took too long.
    #[error(transparent)]
    Call(#[from] podwright_grpc::Error),
    /// No container could be created from the answer.
    #[error("its answer {0}")]
    Nonsense(&'static str),
}

/// What a node asks of a plugin for one container.
#[async_trait]
pub trait DevicePlugin: Send + Sync {
    /// The best `count` of the `available` devices, with all the `required` ones. It is advice, and
    /// may be empty or wrong.
    async fn preferred_allocation(
        &self,
        available: Vec<String>,
        required: Vec<String>,
        count: usize,
    ) -> Result<Vec<String>, Error>;

    /// What the container needs in order to use these devices.
    async fn allocate(&self, ids: Vec<String>) -> Result<ContainerAllocateResponse, Error>;

    /// Whether [`pre_start`](Self::pre_start) must come before each run of a container.
    fn wants_pre_start(&self) -> bool;

    /// Has the devices made ready.
    async fn pre_start(&self, ids: Vec<String>) -> Result<(), Error>;
}

pub(super) struct Remote {
    pub(super) client: Client,
    pub(super) options: DevicePluginOptions,
}

#[async_trait]
impl DevicePlugin for Remote {
    async fn preferred_allocation(
        &self,
        available: Vec<String>,
        required: Vec<String>,
        count: usize,
    ) -> Result<Vec<String>, Error> {
        if !self.options.get_preferred_allocation_available {
            return Ok(Vec::new());
        }
        let container_requests = vec![ContainerPreferredAllocationRequest {
            available_ids: available,
            must_include_ids: required,
            allocation_size: count.try_into().unwrap_or(i32::MAX),
        }];
        let request = PreferredAllocationRequest { container_requests };
        let reply = self.client.call(GET_PREFERRED, &request, PREFERENCE_TIME).await?;
        Ok(reply.container_responses.into_iter().next().unwrap_or_default().ids)
    }

    async fn allocate(&self, ids: Vec<String>) -> Result<ContainerAllocateResponse, Error> {
        let request = AllocateRequest { container_requests: vec![DeviceIds { ids }] };
        let reply = self.client.call(ALLOCATE, &request, ALLOCATE_TIME).await?;
        let first = reply.container_responses.into_iter().next();
        let response = first.ok_or(Error::Nonsense("is for no container"))?;
        flaw(&response).map_or(Ok(response), |flaw| Err(Error::Nonsense(flaw)))
    }

    fn wants_pre_start(&self) -> bool {
        self.options.pre_start_required
    }

    async fn pre_start(&self, ids: Vec<String>) -> Result<(), Error> {
        Ok(self.client.call(PRE_START, &DeviceIds { ids }, PRE_START_TIME).await?)
    }
}

/// An answer is kept for the pod's life, so a bad one must not get as far as the runtime.
fn flaw(response: &ContainerAllocateResponse) -> Option<&'static str> {
    let ContainerAllocateResponse { envs, mounts, devices, cdi_devices, annotations } = response;
    let mounted = mounts.iter().map(|it| (&it.host_path, &it.container_path));
    let mut paths = mounted.chain(devices.iter().map(|it| (&it.host_path, &it.container_path)));
    let is_bad_name = |name: &String| name.is_empty() || name.contains(['=', '\0']);
    let annotated: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
    if response.encoded_len() > MAX_ALLOCATION_BYTES {
        Some("is larger than 256 KiB")
    } else if annotated > MAX_ANNOTATION_BYTES {
        Some("has more than 16 KiB of annotations")
    } else if paths.any(|(host, container)| !host.starts_with('/') || container.is_empty()) {
        Some("has a mount or device that lacks an absolute path")
    } else if envs.iter().any(|(name, value)| is_bad_name(name) || value.contains('\0')) {
        Some("has a variable that no process can be given")
    } else if cdi_devices.iter().any(|it| !is_cdi_name(&it.name)) {
        Some("has a CDI name that is not VENDOR/CLASS=NAME")
    } else {
        None
    }
}
