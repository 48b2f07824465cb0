//! The protocol's messages and methods.

use podwright_grpc::Method;

pub use self::messages::*;

#[allow(missing_docs, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/deviceplugin.rs"));
}

/// The kind under which a device plugin shows in the registry.
pub const KIND: &str = "DevicePlugin";
/// The one version of the protocol.
pub const VERSION: &str = "v1beta1";
/// The health of a device that can be handed out. Any other word means that it cannot.
pub const HEALTHY: &str = "Healthy";
/// Where plugins look for the node. They know no root folder, so the kubelet's has no effect on it.
pub const FOLDER: &str = "/var/lib/kubelet/device-plugins";
/// The node's socket in that folder.
pub const NODE_SOCKET: &str = "kubelet.sock";

/// Served by the node: a plugin has come.
pub const REGISTER: Method<RegisterRequest, ()> = Method::new("/v1beta1.Registration/Register");
/// Which of the optional calls a plugin wants.
pub const GET_OPTIONS: Method<(), DevicePluginOptions> =
    Method::new("/v1beta1.DevicePlugin/GetDevicePluginOptions");
/// A stream with all the devices, at first and after each change.
pub const LIST_AND_WATCH: Method<(), ListAndWatchResponse> =
    Method::new("/v1beta1.DevicePlugin/ListAndWatch");
/// Which of the free devices go well together.
pub const GET_PREFERRED: Method<PreferredAllocationRequest, PreferredAllocationResponse> =
    Method::new("/v1beta1.DevicePlugin/GetPreferredAllocation");
/// What a container needs in order to use some devices.
pub const ALLOCATE: Method<AllocateRequest, AllocateResponse> =
    Method::new("/v1beta1.DevicePlugin/Allocate");
/// Comes before each run of a container.
pub const PRE_START: Method<DeviceIds, ()> = Method::new("/v1beta1.DevicePlugin/PreStartContainer");
