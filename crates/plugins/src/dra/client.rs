//! Calls one plugin, and checks what it answers.

use std::time::Duration;

use async_trait::async_trait;
use podwright_core::text::printable;
use podwright_grpc::Client;

use super::{
    protocol::{self, NodePrepareResourcesRequest, NodeUnprepareResourcesRequest, Version},
    service::{ClaimRef, Device, DriverError, Service},
};
use crate::cdi::is_cdi_name;

/// As in the kubelet.
const TIME_LIMIT: Duration = Duration::from_secs(45);
/// The most that the API takes in a device's health, and about all that an event holds.
const MAX_MESSAGE_BYTES: usize = 1024;

pub(super) struct DraClient {
    pub(super) client: Client,
    pub(super) version: Version,
}

#[async_trait]
impl Service for DraClient {
    async fn prepare(&self, claim: &ClaimRef) -> Result<Vec<Device>, DriverError> {
        let request = NodePrepareResourcesRequest { claims: vec![claim.into()] };
        let mut reply = self.client.call(self.version.prepare(), &request, TIME_LIMIT).await?;
        let answer = reply.claims.remove(&claim.uid).ok_or(DriverError::Skipped)?;
        unless_refused(&answer.error)?;
        answer.devices.into_iter().map(checked).collect()
    }

    async fn unprepare(&self, claim: &ClaimRef) -> Result<(), DriverError> {
        let request = NodeUnprepareResourcesRequest { claims: vec![claim.into()] };
        let reply = self.client.call(self.version.unprepare(), &request, TIME_LIMIT).await?;
        unless_refused(&reply.claims.get(&claim.uid).ok_or(DriverError::Skipped)?.error)
    }
}

impl From<&ClaimRef> for protocol::Claim {
    fn from(claim: &ClaimRef) -> Self {
        let ClaimRef { namespace, name, uid } = claim.clone();
        Self { namespace, uid, name }
    }
}

fn unless_refused(error: &str) -> Result<(), DriverError> {
    if error.is_empty() { Ok(()) } else { Err(DriverError::Refused(excerpt(error))) }
}

fn checked(device: protocol::Device) -> Result<Device, DriverError> {
    let protocol::Device { request_names, pool_name, device_name, cdi_device_ids, share_id } =
        device;
    match cdi_device_ids.iter().find(|name| !is_cdi_name(name)) {
        Some(name) => Err(DriverError::BadCdiName(excerpt(name))),
        None => Ok(Device { pool_name, device_name, share_id, request_names, cdi_device_ids }),
    }
}

/// A driver's words, made fit for an event or a status.
pub(super) fn excerpt(text: &str) -> String {
    let mut text = printable(&text[..text.floor_char_boundary(2 * MAX_MESSAGE_BYTES)]);
    if text.len() > MAX_MESSAGE_BYTES {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE_BYTES - 3).., "...");
    }
    text
}
