//! The node's ports, each of which one pod may hold on each address.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::{
    pod::{PodExt, is_sidecar, items, text},
    resources::Amounts,
};

use crate::{Allocator, Rejection, Request, ReservationId};

const ANY_ADDRESS: &str = "0.0.0.0";

/// A protocol and a number.
type Port = (String, i32);

/// Who holds each port, and on which address.
#[derive(Default)]
pub(crate) struct HostPorts(BTreeMap<Port, Vec<(ReservationId, String)>>);

impl Allocator for HostPorts {
    fn check(&self, request: &Request) -> Result<Amounts, Rejection> {
        let is_taken = |(port, wanted): (Port, String)| {
            let mut holders = self.0.get(&port).into_iter().flatten();
            holders.any(|(_, held)| *held == wanted || held == ANY_ADDRESS || wanted == ANY_ADDRESS)
        };
        if wanted(request.pod).any(is_taken) {
            let problem = "node(s) didn't have free ports for the requested pod ports";
            return Err(Rejection::predicate("NodePorts", problem));
        }
        Ok(Amounts::new())
    }

    fn reserve(&mut self, id: ReservationId, pod: &Pod) {
        for (port, address) in wanted(pod) {
            self.0.entry(port).or_default().push((id, address));
        }
    }

    fn release(&mut self, id: ReservationId) {
        self.0.retain(|_, holders| {
            holders.retain(|(holder, _)| *holder != id);
            !holders.is_empty()
        });
    }
}

/// Each port with its address.
fn wanted(pod: &Pod) -> impl Iterator<Item = (Port, String)> {
    let or = |value: &Option<String>, default: &str| match text(value) {
        "" => default.to_owned(),
        value => value.to_owned(),
    };
    let sidecars = pod.init_containers().iter().filter(|container| is_sidecar(container));
    let ports =
        sidecars.chain(&pod.spec().containers).flat_map(|container| items(&container.ports));
    ports.filter_map(move |port| {
        let number = port.host_port.filter(|number| *number > 0)?;
        Some(((or(&port.protocol, "TCP"), number), or(&port.host_ip, ANY_ADDRESS)))
    })
}
