//! The loopback interface of the calling thread's network namespace. It all blocks.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    os::fd::AsRawFd,
    time::Duration,
};

use nix::{errno::Errno, libc};
use podwright_core::file::about;

/// A listener whose queue is full answers nothing.
const PATIENCE: Duration = Duration::from_secs(30);

/// Connects to a port by IPv4, or else by IPv6. The socket that it returns does not block.
pub fn connect(port: u16) -> io::Result<TcpStream> {
    let connect = |address: SocketAddr| TcpStream::connect_timeout(&address, PATIENCE);
    let stream = connect((Ipv4Addr::LOCALHOST, port).into())
        .or_else(|error| connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))
        .map_err(about(format_args!("cannot connect to localhost:{port}")))?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

/// Brings it up, in a namespace that is new.
pub fn bring_up() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ },
    };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    #[expect(unsafe_code, reason = "this ioctl has no safe wrapper")]
    // SAFETY: it takes an `ifreq`, of which it reads the name and the flags.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
    Ok(Errno::result(result).map(drop)?)
}
