//! A CSI driver that really mounts, writes down each call, and fails when it is told to.

mod driver;
mod faults;
mod ledger;
mod node;
mod options;
mod sidecars;
mod storage;

use std::{fs, sync::Arc};

use anyhow::Result;
use clap::Parser;
use lab_plugins::{listen, register};
use podwright_grpc::{Call, Replies, Status, serve, unary};
use podwright_plugins::{
    csi,
    registration::{NOTIFY, PluginInfo, RegistrationStatus},
};
use tokio::signal::unix::{SignalKind, signal};

use crate::{driver::Driver, ledger::Arguments, options::Options};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let driver = Arc::new(Driver::new(Options::parse())?);
    sidecars::start(&driver).await?;

    let Options { name, root_dir, instance, csi_version, .. } = &driver.options;
    let endpoint = root_dir.join(format!("plugins/{name}/{instance}.sock"));
    let registration = root_dir.join(format!("plugins_registry/{name}-{instance}-reg.sock"));
    let info = PluginInfo {
        r#type: csi::KIND.into(),
        name: name.clone(),
        endpoint: endpoint.display().to_string(),
        supported_versions: vec![csi_version.clone()],
    };
    let (node, registrar) = (driver.clone(), driver.clone());
    let node = serve(listen(&endpoint)?, move |call| node::answer(node.clone(), call));
    let introduce = move |call| introduce(registrar.clone(), call, info.clone());
    tokio::select! {
        never = node => match never {},
        never = serve(listen(&registration)?, introduce) => match never {},
        _ = terminate.recv() => {}
    }
    fs::remove_file(registration)?;
    Ok(fs::remove_file(endpoint)?)
}

async fn introduce(driver: Arc<Driver>, call: Call, info: PluginInfo) -> Result<Replies, Status> {
    if call.path() != NOTIFY.path {
        return register(call, info).await;
    }
    let note = async |status: RegistrationStatus| {
        let outcome = if status.plugin_registered { "registered" } else { "refused" };
        let error = Arguments::default().with("error", status.error);
        driver.ledger.note("NotifyRegistrationStatus", "", outcome, &error);
        Ok(())
    };
    unary(&call, note).await
}
