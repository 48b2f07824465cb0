//! The messages and methods of `DRAPlugin` and `DRAResourceHealth`.

use podwright_grpc::Method;

pub use self::messages::*;

#[allow(missing_docs, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/k8s.io.kubelet.pkg.apis.dra.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/v1alpha1.rs"));
}

/// A version of `DRAPlugin`. All have the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Since Kubernetes 1.34.
    V1,
    /// Since Kubernetes 1.32.
    V1Beta1,
}

impl Version {
    /// The newest first.
    pub const ALL: [Self; 2] = [Self::V1, Self::V1Beta1];

    /// What a plugin lists when it registers.
    pub const fn service(self) -> &'static str {
        match self {
            Self::V1 => "v1.DRAPlugin",
            Self::V1Beta1 => "v1beta1.DRAPlugin",
        }
    }

    /// Makes the devices of claims ready.
    pub const fn prepare(
        self,
    ) -> Method<NodePrepareResourcesRequest, NodePrepareResourcesResponse> {
        Method::new(match self {
            Self::V1 => "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources",
            Self::V1Beta1 => "/k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin/NodePrepareResources",
        })
    }

    /// Undoes [`prepare`](Self::prepare).
    pub const fn unprepare(
        self,
    ) -> Method<NodeUnprepareResourcesRequest, NodeUnprepareResourcesResponse> {
        Method::new(match self {
            Self::V1 => "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources",
            Self::V1Beta1 => {
                "/k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin/NodeUnprepareResources"
            }
        })
    }
}

/// A version of `DRAResourceHealth`. All have the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthVersion {
    /// The stable one.
    V1,
    /// Since Kubernetes 1.34.
    V1Alpha1,
}

impl HealthVersion {
    /// What a plugin lists when it registers.
    pub const fn service(self) -> &'static str {
        match self {
            Self::V1 => "v1.DRAResourceHealth",
            Self::V1Alpha1 => "v1alpha1.DRAResourceHealth",
        }
    }

    /// Streams the health of the driver's devices.
    pub const fn watch(self) -> Method<NodeWatchResourcesRequest, NodeWatchResourcesResponse> {
        Method::new(match self {
            Self::V1 => "/v1.DRAResourceHealth/NodeWatchResources",
            Self::V1Alpha1 => "/v1alpha1.DRAResourceHealth/NodeWatchResources",
        })
    }
}
