//! The port of the HTTPS API.

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

const BACKLOG: i32 = 1024;

/// Takes the port. As for the kubelet, a wildcard address of either family means both, where the
/// host has both.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let open = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // The address may not be up yet. The option holds for both families.
        socket.set_freebind_v4(true)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    if address.ip().is_unspecified()
        && let Ok(both) = open((Ipv6Addr::UNSPECIFIED, address.port()).into())
    {
        return Ok(both);
    }
    open(address)
}
