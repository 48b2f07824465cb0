//! A device plugin whose devices are made up, and that is steered through files in its folder.
//!
//! - `devices` has a line `ID HEALTH [NUMA-NODE...]` for each device. SIGHUP has it read again.
//! - While `METHOD.fail` or `METHOD.hang` exists, calls such as `Allocate` do so.
//! - `calls` gets a line for each call about devices.
//!
//! A container gets `$LAB_DEVICES`, the node's `/dev/zero` as `/dev/lab-ID`, and the folder at
//! `/lab-plugin`. The plugin prefers the devices that sort last.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use clap::Parser;
use futures_util::stream;
use podwright_grpc::{Call, Client, Replies, Status, serve, streaming, unary};
use podwright_plugins::{device::*, registration::PluginInfo};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

const POLL: Duration = Duration::from_millis(100);

#[derive(Parser)]
struct Options {
    /// The extended resource
    resource: String,
    /// The folder with its files
    folder: PathBuf,
    /// Register through plugins_registry, and not through kubelet.sock
    #[arg(long)]
    registry: bool,
    /// Ask for PreStartContainer
    #[arg(long)]
    pre_start: bool,
}

struct Plugin {
    options: Options,
    devices: watch::Sender<Vec<Device>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let plugin = Arc::new(Plugin { options: Options::parse(), devices: watch::Sender::default() });
    let (mut hangup, mut terminate) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let follow_file = async {
        loop {
            let lines = fs::read_to_string(plugin.options.folder.join("devices"))?;
            plugin.devices.send_replace(lines.lines().filter_map(device).collect());
            hangup.recv().await;
        }
    };
    tokio::select! {
        biased;
        failed = follow_file => failed,
        failed = plugin.clone().stay_registered() => match failed? {},
        _ = terminate.recv() => Ok(fs::remove_file(plugin.socket())?),
    }
}

fn device(line: &str) -> Option<Device> {
    let mut words = line.split_whitespace();
    let (id, health) = (words.next()?.into(), words.next()?.into());
    let nodes = Vec::from_iter(words.flat_map(str::parse).map(|id| NumaNode { id }));
    Some(Device { id, health, topology: (!nodes.is_empty()).then_some(TopologyInfo { nodes }) })
}

impl Plugin {
    fn endpoint(&self) -> String {
        format!("{}.sock", self.options.resource.replace('/', "-"))
    }

    fn socket(&self) -> PathBuf {
        let folder =
            if self.options.registry { "/var/lib/kubelet/plugins_registry" } else { FOLDER };
        Path::new(folder).join(self.endpoint())
    }

    /// A node agent that starts removes the socket, which asks for a new registration.
    async fn stay_registered(self: Arc<Self>) -> Result<Infallible> {
        let (socket, node) = (self.socket(), Path::new(FOLDER).join(NODE_SOCKET));
        let request = RegisterRequest {
            version: VERSION.into(),
            endpoint: self.endpoint(),
            resource_name: self.options.resource.clone(),
        };
        loop {
            let (listener, plugin) = (lab_plugins::listen(&socket)?, self.clone());
            let register = async {
                let mut is_registered = self.options.registry;
                while socket.exists() {
                    if !is_registered {
                        let client = Client::new(node.clone());
                        is_registered = client.call(REGISTER, &request, 300 * POLL).await.is_ok();
                    }
                    sleep(POLL).await;
                }
            };
            tokio::select! {
                never = serve(listener, move |call| plugin.clone().answer(call)) => match never {},
                () = register => {}
            }
        }
    }

    async fn answer(self: Arc<Self>, call: Call) -> Result<Replies, Status> {
        let options = DevicePluginOptions {
            pre_start_required: self.options.pre_start,
            get_preferred_allocation_available: true,
        };
        let pre_start =
            async |request: DeviceIds| self.note("PreStartContainer", request.ids).await;
        match call.path() {
            path if path == GET_OPTIONS.path => unary(&call, async |()| Ok(options)).await,
            path if path == LIST_AND_WATCH.path => {
                let mut changes = self.devices.subscribe();
                changes.mark_changed();
                let lists = stream::unfold(changes, async |mut changes| {
                    changes.changed().await.ok()?;
                    let devices = changes.borrow_and_update().clone();
                    Some((ListAndWatchResponse { devices }, changes))
                });
                streaming(&call, |()| lists)
            }
            path if path == GET_PREFERRED.path => unary(&call, |it| self.prefer(it)).await,
            path if path == ALLOCATE.path => unary(&call, |it| self.allocate(it)).await,
            path if path == PRE_START.path => unary(&call, pre_start).await,
            _ => {
                let info = PluginInfo {
                    r#type: KIND.into(),
                    name: self.options.resource.clone(),
                    endpoint: self.socket().display().to_string(),
                    supported_versions: vec![VERSION.into()],
                };
                lab_plugins::register(call, info).await
            }
        }
    }

    async fn prefer(
        &self,
        mut request: PreferredAllocationRequest,
    ) -> Result<PreferredAllocationResponse, Status> {
        let ContainerPreferredAllocationRequest {
            mut available_ids,
            must_include_ids,
            allocation_size,
        } = request.container_requests.pop().unwrap_or_default();
        self.note("GetPreferredAllocation", available_ids.clone()).await?;
        available_ids.sort_by_key(|id| (must_include_ids.contains(id), id.clone()));
        let ids = available_ids.into_iter().rev().take(allocation_size as usize).collect();
        Ok(PreferredAllocationResponse { container_responses: vec![DeviceIds { ids }] })
    }

    async fn allocate(&self, mut request: AllocateRequest) -> Result<AllocateResponse, Status> {
        let mut ids = request.container_requests.pop().unwrap_or_default().ids;
        ids.sort();
        self.note("Allocate", ids.clone()).await?;
        let device = |id| DeviceSpec {
            container_path: format!("/dev/lab-{id}"),
            host_path: "/dev/zero".into(),
            permissions: "rw".into(),
        };
        let host_path = self.options.folder.display().to_string();
        let response = ContainerAllocateResponse {
            envs: ["LAB_DEVICES", "LAB_SHADOWED"].map(|name| (name.into(), ids.join(","))).into(),
            mounts: vec![Mount {
                container_path: "/lab-plugin".into(),
                host_path,
                read_only: true,
            }],
            devices: ids.iter().map(device).collect(),
            annotations: [("lab.test/devices".into(), ids.join(","))].into(),
            cdi_devices: Vec::new(),
        };
        Ok(AllocateResponse { container_responses: vec![response] })
    }

    /// Writes a call down, and lets it fail or hang if that is asked for.
    async fn note(&self, method: &str, mut ids: Vec<String>) -> Result<(), Status> {
        let path = |name: &str| self.options.folder.join(name);
        ids.sort();
        let mut calls = File::options().create(true).append(true).open(path("calls"))?;
        calls.write_all(format!("{method} {}\n", ids.join(",")).as_bytes())?;
        while path(&format!("{method}.hang")).exists() {
            sleep(POLL).await;
        }
        match path(&format!("{method}.fail")).exists() {
            true => Err(Status::unknown("it was told to fail")),
            false => Ok(()),
        }
    }
}
