//! Whether a pod may run on this node, decided as the kubelet decides it.

pub(crate) mod conditions;
pub(crate) mod devices;
mod placement;
pub(crate) mod preemption;
mod security;
#[cfg(test)]
mod tests;

use podwright_core::resources::Amounts;
pub(crate) use podwright_resources::Reservation;
use podwright_resources::{Allocators, Rejection, Request};

/// Reserves the pod's share, or gives the reason that the kubelet would find first. The amounts
/// are what a request that overbooks is lacking.
pub(crate) fn admit(
    allocators: &Allocators,
    request: &Request,
    allowed_unsafe_sysctls: &[String],
) -> Result<(Reservation, Amounts), Rejection> {
    let Request { pod, node, .. } = *request;
    security::check_sysctls(pod, allowed_unsafe_sysctls, security::kernel_release)?;
    placement::check_os(pod)?;
    // The kubelet tests affinity after the counted resources, but before the ports.
    let room = allocators.check(request);
    if !room.as_ref().is_err_and(Rejection::is_shortage) {
        placement::check_affinity(pod, node)?;
    }
    room?;
    placement::check_taints(pod, node)?;
    security::check_app_armor(pod, security::host_has_app_armor)?;
    allocators.reserve(request)
}
