//! The folders, files and ports that the agent needs.

use std::{fs::File, io, net::SocketAddr, path::Path};

use anyhow::{Result, anyhow, bail};
use nix::unistd::{AccessFlags, access, geteuid};
use podwright_config::{Flags, RuntimeKind, Settings};
use socket2::{Domain, Socket, Type};

use super::report::Section;
use crate::{
    run::{serve::NodeApi, takeover},
    socket,
};

fn serves_api(settings: &Settings) -> bool {
    settings.server.enabled && settings.credentials.kubeconfig.is_some()
}

pub(super) fn files(flags: &Flags, settings: &Settings) -> Section {
    let mut section = Section::new("files");
    let (pods, own) = (&settings.pods, &settings.credentials);
    let mut folders = vec![(&*pods.root_dir, "--root-dir"), (&*pods.pod_logs_dir, "podLogsDir")];
    let makes_certificate = serves_api(settings) && settings.server.tls_files.is_none();
    let bootstraps = own.bootstrap_kubeconfig.as_ref().is_some_and(|path| path.exists());
    if makes_certificate || bootstraps || own.rotates_client || own.requests_serving {
        folders.push((&own.cert_dir, "--cert-dir"));
    }
    let kubeconfig_dir = own.kubeconfig.as_deref().and_then(Path::parent);
    folders.extend(kubeconfig_dir.filter(|_| bootstraps).map(|it| (it, "--kubeconfig")));
    for (folder, setting) in folders {
        section.unless_ok(check_writable(folder).map_err(|why| {
            anyhow!("cannot write in {}: {why}; mend that, or change {setting}", folder.display())
        }));
    }

    section.unless_ok(crate::records::require_only(&pods.root_dir, flags.runtime));
    if flags.runtime != RuntimeKind::Process {
        if !geteuid().is_root() {
            section.problem(
                "mounting volumes takes root; run as root, or use --runtime oci or process",
            );
        }
        if let Some(path) = &pods.resolv_conf
            && let Err(error) = File::open(path)
        {
            section.problem(&format!("cannot read {}: {error}; set resolvConf", path.display()));
        }
    }
    if serves_api(settings) {
        NodeApi::check_files(settings).into_iter().for_each(|outcome| section.unless_ok(outcome));
    }
    section.fine("the folders can be written and the files read");
    section
}

/// The folder, or the nearest one above it from which it would be created.
fn check_writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        bail!("{} is not a folder", nearest.display());
    }
    Ok(access(nearest, AccessFlags::W_OK).map_err(io::Error::from)?)
}

pub(super) async fn ports(settings: &Settings) -> Section {
    let mut section = Section::new("ports");
    let root_dir = &settings.pods.root_dir;
    // Both serve the socket by which a kubelet is known.
    let agent = match socket::connect(root_dir).await {
        Ok(_) => Some("podwright"),
        Err(_) => takeover::kubelet_runs(root_dir).then_some("the kubelet"),
    };
    let wanted = [
        (Some(settings.server.listen).filter(|_| serves_api(settings)), "address and port"),
        (settings.server.read_only, "address and readOnlyPort"),
        (settings.service.healthz, "healthzBindAddress and healthzPort"),
    ];
    for (address, keys) in wanted {
        let Some(address) = address else { continue };
        match (try_bind(address), agent) {
            (Ok(()), _) => section.fine(&format!("{address} is free")),
            (Err(error), Some(agent)) if error.kind() == io::ErrorKind::AddrInUse => {
                section.fine(&format!("{address} is in use while {agent} runs"));
            }
            (Err(error), _) => section.problem(&format!(
                "cannot listen on {address}: {error}; `ss -ltnp` shows what does, or set {keys}"
            )),
        }
    }
    section
}

/// It does not listen, so it takes no connection and keeps no other program out.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}
