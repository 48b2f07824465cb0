//! The node service of a CSI driver.

use podwright_grpc::Method;

pub use self::messages::*;

#[allow(missing_docs, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
}

/// The kind under which a CSI driver registers.
pub const KIND: &str = "CSIPlugin";

/// The node's ID, topology and limit of volumes, as the driver sees them.
pub const GET_INFO: Method<(), NodeGetInfoResponse> = Method::new("/csi.v1.Node/NodeGetInfo");
/// Which of the optional calls the driver has.
pub const GET_CAPABILITIES: Method<(), NodeGetCapabilitiesResponse> =
    Method::new("/csi.v1.Node/NodeGetCapabilities");
/// Mounts a volume once for the node.
pub const STAGE: Method<NodeStageVolumeRequest, ()> = Method::new("/csi.v1.Node/NodeStageVolume");
/// Undoes [`STAGE`].
pub const UNSTAGE: Method<NodeUnstageVolumeRequest, ()> =
    Method::new("/csi.v1.Node/NodeUnstageVolume");
/// Mounts a volume for one pod.
pub const PUBLISH: Method<NodePublishVolumeRequest, ()> =
    Method::new("/csi.v1.Node/NodePublishVolume");
/// Undoes [`PUBLISH`].
pub const UNPUBLISH: Method<NodeUnpublishVolumeRequest, ()> =
    Method::new("/csi.v1.Node/NodeUnpublishVolume");
/// Grows a volume's file system.
pub const EXPAND: Method<NodeExpandVolumeRequest, NodeExpandVolumeResponse> =
    Method::new("/csi.v1.Node/NodeExpandVolume");
/// A volume's usage and health.
pub const GET_STATS: Method<NodeGetVolumeStatsRequest, NodeGetVolumeStatsResponse> =
    Method::new("/csi.v1.Node/NodeGetVolumeStats");
