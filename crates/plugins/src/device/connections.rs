//! Follows the devices of each plugin that has registered.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::StreamExt;
use podwright_core::{backoff::Backoff, names::is_qualified_name, sync::lock};
use podwright_grpc::{Client, Code};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{info, warn};

use super::{
    api::*,
    client::{DevicePlugin, Remote},
};
use crate::{Handler, HandlerError, Plugin};

const MAX_PLUGINS: usize = 1024;
/// Some plugins register a moment before they listen.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), max: Duration::from_secs(60) };

/// A plugin, with the devices that it listed last.
#[derive(Clone)]
pub struct Listing {
    /// The plugin.
    pub plugin: Arc<dyn DevicePlugin>,
    /// Its devices.
    pub devices: Arc<[Device]>,
}

/// Hears of each resource's devices. It must not block.
pub trait Observer: Send + Sync {
    /// The resource has these devices now, or for `None`, no plugin that serves.
    fn changed(&self, resource: &str, listing: Option<&Listing>);
}

/// Why a plugin is not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistrationError {
    /// It does not speak [`VERSION`].
    #[error("the plugin does not speak {VERSION}, the one version that this node does")]
    Version,
    /// See [`is_extended_resource`].
    #[error("the ResourceName {0:?} is invalid")]
    Name(String),
    /// Its socket is not in the [`Folder`](super::Folder).
    #[error("the endpoint {0:?} is not a path in the folder of device plugins")]
    Endpoint(String),
    /// There are too many.
    #[error("the node already has {MAX_PLUGINS} device plugins")]
    Full,
    /// It does not answer.
    #[error("failed to get device plugin options: {0}")]
    Options(#[from] podwright_grpc::Error),
}

/// Whether a plugin may provide a resource of this name.
pub fn is_extended_resource(name: &str) -> bool {
    name.contains('/')
        && !name.contains("kubernetes.io/")
        && !name.starts_with("requests.")
        && is_qualified_name(&format!("requests.{name}"))
}

/// The plugins that have registered. Of several for one resource, as during an upgrade, the newest
/// serves once it has listed its devices. Clones share them, and dropping the last disconnects all.
#[derive(Clone)]
pub struct Connections(Arc<Mutex<State>>);

struct State {
    observer: Arc<dyn Observer>,
    /// The oldest comes first.
    connections: BTreeMap<u64, Connection>,
    last_id: u64,
}

struct Connection {
    resource: String,
    socket: PathBuf,
    origin: Origin,
    listing: Option<Listing>,
    _task: DropGuard,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// It has left once its stream ends.
    Call,
    /// It stays for as long as its socket in the registry, which has this ID.
    Registry(u64),
}

impl Connections {
    /// With no plugins yet.
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self(Arc::new(Mutex::new(State { observer, connections: BTreeMap::new(), last_id: 0 })))
    }

    pub(super) async fn connect(
        &self,
        resource: &str,
        versions: &[String],
        socket: &Path,
        origin: Origin,
    ) -> Result<(), RegistrationError> {
        if !versions.iter().any(|it| it == VERSION) {
            return Err(RegistrationError::Version);
        }
        if !is_extended_resource(resource) {
            return Err(RegistrationError::Name(format!("{resource:.320}")));
        }
        let plugin = greet(Client::new(socket.into())).await?;

        let mut state = lock(&self.0);
        state.connections.retain(|_, it| it.resource != resource || it.socket != socket);
        if state.connections.len() >= MAX_PLUGINS {
            return Err(RegistrationError::Full);
        }
        state.last_id += 1;
        let (id, stop) = (state.last_id, CancellationToken::new());
        let follower = Follower { state: Arc::downgrade(&self.0), id, resource: resource.into() };
        tokio::spawn(stop.clone().run_until_cancelled_owned(follower.run(plugin, origin)));
        let connection = Connection {
            resource: resource.into(),
            socket: socket.into(),
            origin,
            listing: None,
            _task: stop.drop_guard(),
        };
        state.connections.insert(id, connection);
        state.announce(resource);
        Ok(())
    }
}

#[async_trait]
impl Handler for Connections {
    async fn register(&self, plugin: &Plugin) -> Result<(), HandlerError> {
        let Plugin { id, name, endpoint, versions } = plugin;
        Ok(self.connect(name, versions, endpoint, Origin::Registry(*id)).await?)
    }

    async fn deregister(&self, plugin: &Plugin) {
        let mut state = lock(&self.0);
        let before = state.connections.len();
        state.connections.retain(|_, it| it.origin != Origin::Registry(plugin.id));
        if state.connections.len() < before {
            state.announce(&plugin.name);
        }
    }
}

impl State {
    fn announce(&self, resource: &str) {
        let newest_first = self.connections.values().rev().filter(|it| it.resource == resource);
        self.observer.changed(resource, newest_first.flat_map(|it| &it.listing).next());
    }
}

async fn greet(client: Client) -> Result<Remote, podwright_grpc::Error> {
    let (deadline, mut failures) = (Instant::now() + CONNECT_TIME, 0);
    loop {
        failures += 1;
        let retry_at = Instant::now() + BACKOFF.after(failures);
        match client.call(GET_OPTIONS, &(), CONNECT_TIME).await {
            Err(error) if error.code == Code::Unavailable && retry_at < deadline => {}
            options => return Ok(Remote { client, options: options? }),
        }
        sleep_until(retry_at).await;
    }
}

/// The task of one [`Connection`].
struct Follower {
    state: Weak<Mutex<State>>,
    id: u64,
    resource: String,
}

impl Follower {
    async fn run(self, plugin: Remote, origin: Origin) {
        let (resource, client) = (&self.resource, plugin.client.clone());
        let (mut plugin, mut failures) = (Ok(plugin), 0_u32);
        loop {
            let began = Instant::now();
            let Err(error) = async { self.follow(plugin?).await }.await;
            failures = if began.elapsed() > BACKOFF.max { 1 } else { failures.saturating_add(1) };
            if failures == 1 {
                warn!(resource, "a device plugin has stopped listing its devices: {error}");
            }
            if origin == Origin::Call {
                return self.edit(|connections| drop(connections.remove(&self.id)));
            }
            self.set(None);
            sleep(BACKOFF.after(failures)).await;
            let options = client.call(GET_OPTIONS, &(), CONNECT_TIME).await;
            plugin = options.map(|options| Remote { client: client.clone(), options });
        }
    }

    async fn follow(&self, plugin: Remote) -> Result<Infallible, podwright_grpc::Error> {
        let mut lists = plugin.client.stream(LIST_AND_WATCH, &()).await?;
        let (plugin, mut counted) = (Arc::new(plugin), None);
        while let Some(list) = lists.next().await {
            let devices = list?.devices;
            let (all, healthy) =
                (devices.len(), devices.iter().filter(|it| it.health == HEALTHY).count());
            if counted.replace((all, healthy)) != Some((all, healthy)) {
                info!(resource = self.resource, all, healthy, "a plugin has listed its devices");
            }
            self.set(Some(Listing { plugin: plugin.clone(), devices: devices.into() }));
        }
        Err(podwright_grpc::Status::unavailable("the stream has ended").into())
    }

    fn set(&self, listing: Option<Listing>) {
        self.edit(|all| {
            all.get_mut(&self.id).into_iter().for_each(|it| it.listing = listing.clone())
        });
    }

    fn edit(&self, change: impl FnOnce(&mut BTreeMap<u64, Connection>)) {
        let Some(state) = self.state.upgrade() else { return };
        let mut state = lock(&state);
        change(&mut state.connections);
        state.announce(&self.resource);
    }
}
