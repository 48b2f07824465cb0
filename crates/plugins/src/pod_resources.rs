//! The service at which exporters and network plugins ask what each container has been given.

use podwright_grpc::Method;

pub use self::messages::*;

#[allow(missing_docs, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/podresources.rs"));
}

/// Where it is served, in a node's root folder.
pub const SOCKET: &str = "pod-resources/kubelet.sock";

/// All the pods that have not finished.
pub const LIST: Method<(), ListPodResourcesResponse> = Method::new("/v1.PodResourcesLister/List");
/// One pod.
pub const GET: Method<GetPodResourcesRequest, GetPodResourcesResponse> =
    Method::new("/v1.PodResourcesLister/Get");
/// What the node has to give, whether or not it is free.
pub const GET_ALLOCATABLE: Method<(), AllocatableResourcesResponse> =
    Method::new("/v1.PodResourcesLister/GetAllocatableResources");
