//! Waits for the kernel to say that an address or a route has changed.

use std::{io, os::fd::AsRawFd};

use nix::{
    libc::{RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE},
    sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket},
};
use tokio::net::UnixDatagram;

/// tokio has no type for a netlink socket, which is read like any other of datagrams.
pub(super) struct Changes(UnixDatagram);

impl Changes {
    pub(super) fn subscribe() -> io::Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let fd = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
        let groups =
            RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;
        bind(fd.as_raw_fd(), &NetlinkAddr::new(0, groups.unsigned_abs()))?;
        UnixDatagram::from_std(fd.into()).map(Self)
    }

    /// Returns once there has been a change since the last call.
    pub(super) async fn next(&self) {
        // What a message says is not needed, and an overflow says no less.
        let _any = self.0.recv(&mut [0]).await;
        while self.0.try_recv(&mut [0]).is_ok() {
            tokio::task::consume_budget().await;
        }
    }
}
