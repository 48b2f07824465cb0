//! Keeps a connection open past the agent's own end.
//!
//! containerd gives up on a start whose caller has gone, and kills the container even if its program
//! has begun. It cannot tell that the caller has gone while another process holds the socket.

use std::{
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Child, Command, Stdio},
    time::Duration,
};

use tokio::{net::UnixStream, task::spawn_blocking};

/// A `sleep` with the socket as its input. If this is dropped, it holds on until its time is up.
pub(crate) struct Holder(Child);

impl Holder {
    pub(crate) async fn of(socket: &UnixStream, longest: Duration) -> io::Result<Self> {
        let mut sleep = Command::new("sleep");
        sleep.arg(longest.as_secs().max(1).to_string()).stdin(socket.as_fd().try_clone_to_owned()?);
        // In a group of its own, so that a signal to the agent's does not reach it.
        sleep.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        spawn_blocking(move || sleep.spawn()).await?.map(Self)
    }

    pub(crate) fn release(mut self) {
        spawn_blocking(move || self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::Interest;

    use super::*;

    #[tokio::test]
    async fn the_peer_sees_the_end_only_once_the_holder_is_released() {
        let (ours, peer) = UnixStream::pair().unwrap();
        let holder = Holder::of(&ours, Duration::from_secs(600)).await.unwrap();
        drop(ours);
        peer.writable().await.unwrap();
        assert_eq!(peer.try_write(b"reply").unwrap(), 5);

        holder.release();
        let ready = tokio::time::timeout(Duration::from_secs(300), peer.ready(Interest::READABLE));
        assert!(ready.await.unwrap().unwrap().is_read_closed());
    }
}
