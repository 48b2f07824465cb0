//! What the lab's plugins share.

use std::{fs, io, path::Path};

use podwright_grpc::{Call, Replies, Status, unary};
use podwright_plugins::registration::{GET_INFO, NOTIFY, PluginInfo, RegistrationStatus};
use tokio::net::UnixListener;

/// Listens at `socket`, in the place of any earlier run.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    socket.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _absent = fs::remove_file(socket);
    UnixListener::bind(socket)
}

/// Answers the calls by which a node registers a plugin, and refuses all others.
pub async fn register(call: Call, info: PluginInfo) -> Result<Replies, Status> {
    let report = async |status: RegistrationStatus| {
        println!("registered: {} {}", status.plugin_registered, status.error);
        Ok(())
    };
    match call.path() {
        path if path == GET_INFO.path => unary(&call, async |()| Ok(info)).await,
        path if path == NOTIFY.path => unary(&call, report).await,
        _ => Err(call.unimplemented()),
    }
}
