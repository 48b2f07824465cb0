//! The folder in which plugins put their sockets, and call the node's.

use std::{
    convert::Infallible,
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use podwright_core::file::at;
use podwright_grpc::{Call, Status, unary};
use tokio::net::{UnixListener, UnixStream};

use super::{
    api::{NODE_SOCKET, REGISTER, RegisterRequest},
    connections::{Connections, Origin, RegistrationError},
};

/// The folder of device plugins, with the node's socket open in it.
#[derive(Debug)]
pub struct Folder {
    path: Arc<Path>,
    listener: UnixListener,
    had_plugins: bool,
}

impl Folder {
    /// Removes all the sockets, which tells their plugins to register again, and opens the node's.
    /// It blocks briefly, so call it at the start.
    ///
    /// # Errors
    /// `AddrInUse`, with nothing changed, if another agent is serving there.
    pub async fn open(path: &Path) -> io::Result<Self> {
        let socket = path.join(NODE_SOCKET);
        if UnixStream::connect(&socket).await.is_ok() {
            let why = "another node agent is listening there";
            return Err(at(&socket)(io::Error::new(io::ErrorKind::AddrInUse, why)));
        }
        let sockets = Vec::from_iter(
            (fs::read_dir(path).into_iter().flatten().flatten())
                .filter(|entry| entry.file_type().is_ok_and(|it| it.is_socket())),
        );
        let had_plugins = sockets.iter().any(|entry| entry.path() != socket);
        // A plugin that cannot be told must not keep the others out.
        sockets.iter().for_each(|entry| drop(fs::remove_file(entry.path())));
        Ok(Self { path: path.into(), listener: podwright_grpc::listen(&socket)?, had_plugins })
    }

    /// Whether there was any plugin's socket to remove.
    pub fn had_plugins(&self) -> bool {
        self.had_plugins
    }

    /// Takes the plugins' registrations.
    pub async fn serve(self, connections: Connections) -> Infallible {
        let answer = move |call: Call| {
            let (folder, connections) = (self.path.clone(), connections.clone());
            async move {
                if call.path() != REGISTER.path {
                    return Err(call.unimplemented());
                }
                let registered = |request| async move {
                    register(&folder, &connections, request).await.map_err(|error| {
                        tracing::warn!("refusing a device plugin: {error}");
                        Status::unknown(error.to_string())
                    })
                };
                unary(&call, registered).await
            }
        };
        podwright_grpc::serve(self.listener, answer).await
    }
}

async fn register(
    folder: &Path,
    connections: &Connections,
    RegisterRequest { version, endpoint, resource_name }: RegisterRequest,
) -> Result<(), RegistrationError> {
    let socket = socket_in(folder, &endpoint)
        .ok_or_else(|| RegistrationError::Endpoint(format!("{endpoint:.108}")))?;
    connections.connect(&resource_name, &[version], &socket, Origin::Call).await
}

/// Even an absolute endpoint starts at the folder.
fn socket_in(folder: &Path, endpoint: &str) -> Option<PathBuf> {
    let relative = Path::new(endpoint.trim_start_matches('/'));
    let climbs = relative.components().any(|it| it == Component::ParentDir);
    (!climbs && relative.file_name().is_some()).then(|| folder.join(relative))
}
