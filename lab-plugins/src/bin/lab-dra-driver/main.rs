//! A DRA driver with made-up devices, `dev-0` and so on, and a DeviceClass of the driver's name.
//!
//! Files in its folder steer it and tell what it did:
//!
//! - `journal` gains `prepare CLAIM` or `unprepare CLAIM` for each call that succeeds.
//! - While `refuse-prepare` or `refuse-unprepare` exists, that call fails.
//! - While `unhealthy-DEVICE` exists, the device is unhealthy.

mod publish;
mod service;

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::Parser;
use lab_plugins::{listen, register};
use podwright_grpc::serve;
use podwright_plugins::{
    dra::{
        KIND,
        protocol::{HealthVersion, Version},
    },
    registration::PluginInfo,
};
use tokio::signal::unix::{SignalKind, signal};

const DEVICES: [&str; 4] = ["dev-0", "dev-1", "dev-2", "dev-3"];

#[derive(Parser)]
struct Options {
    /// The driver's name
    name: String,
    /// Where its journal and the files that steer it are
    folder: PathBuf,
    /// Tells this plugin's sockets and journal lines from those of another of the driver
    #[arg(long, default_value = "")]
    instance: String,
    /// Speak v1beta1, and not v1
    #[arg(long)]
    beta: bool,
    /// Give CDI devices, each with a variable such as DEV_0, a device file, a mount and a hook
    #[arg(long)]
    cdi: bool,
    /// Offer the devices on all nodes, so that no node deletes the slice
    #[arg(long)]
    all_nodes: bool,
    /// Offer the devices, and exit
    #[arg(long)]
    publish_only: bool,
    #[arg(long, default_value = "lab-node")]
    node: String,
    #[arg(long, default_value = "/var/lib/kubelet")]
    root_dir: PathBuf,
}

impl Options {
    fn version(&self) -> Version {
        if self.beta { Version::V1Beta1 } else { Version::V1 }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, client) = (Options::parse(), kube::Client::try_default().await?);
    let mut terminate = signal(SignalKind::terminate())?;
    fs::create_dir_all(&options.folder)?;
    if options.cdi {
        publish::to_runtime(&options)?;
    }
    if options.publish_only {
        return publish::to_cluster(&options, &client).await;
    }

    let Options { name, instance, root_dir, .. } = &options;
    let endpoint = root_dir.join(format!("plugins/{name}/dra{instance}.sock"));
    let socket = root_dir.join(format!("plugins_registry/{name}{instance}-reg.sock"));
    let services = [options.version().service(), HealthVersion::V1Alpha1.service()];
    let info = PluginInfo {
        r#type: KIND.into(),
        name: name.clone(),
        endpoint: endpoint.display().to_string(),
        supported_versions: services.map(String::from).into(),
    };
    let driver = Arc::new(service::Driver { options, client });
    let server = driver.clone();
    let service = serve(listen(&endpoint)?, move |call| server.clone().answer(call));
    let registration = serve(listen(&socket)?, move |call| register(call, info.clone()));
    tokio::select! {
        never = service => match never {},
        never = registration => match never {},
        Err(error) = publish::to_cluster(&driver.options, &driver.client) => Err(error),
        _ = terminate.recv() => Ok([socket, endpoint].iter().try_for_each(fs::remove_file)?),
    }
}
