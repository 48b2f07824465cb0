//! `podwright lookup`.

use std::{
    io::ErrorKind,
    net::IpAddr,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use podwright_core::text::printable_json;
use serde_json::Value;

use super::{TIMEOUT, describe::Page, print, request, text};
use crate::socket;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The socket that `run` or `observe` serves with --pods-socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    #[command(flatten)]
    key: Key,
    /// How long to wait for a pod that is not known yet, up to 60s
    #[arg(long, value_name = "DURATION", value_parser = crate::observe::duration)]
    wait: Option<Duration>,
    /// What else to find out, from the API server
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    #[arg(value_parser = ["owner", "namespaceLabels", "nodeLabels"])]
    with: Vec<String>,
    /// How to print
    #[arg(short, long, default_value = "text", value_name = "FORMAT", value_parser = ["text", "json"])]
    output: String,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Key {
    /// A process, as the server's /proc numbers it
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// A cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// The ID of a container or a sandbox, or its beginning
    #[arg(long, value_name = "ID")]
    container: Option<String>,
    /// A pod's address
    #[arg(long, value_name = "ADDRESS")]
    ip: Option<IpAddr>,
    /// A container's log
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

pub(crate) async fn run(Args { socket, key, wait, with, output }: Args) -> Result<()> {
    let log = key.log.map(path::absolute).transpose().context("--log")?;
    let parameters = [
        ("pid", key.pid.map(|pid| pid.to_string())),
        ("cgroup", key.cgroup),
        ("container", key.container),
        ("ip", key.ip.map(|ip| ip.to_string())),
        ("log", log.map(|log| log.to_string_lossy().into())),
        ("wait", wait.map(podwright_core::duration::go_format)),
        ("with", (!with.is_empty()).then(|| with.join(","))),
    ];
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    let stream = socket::connect(&socket).await.map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::PermissionDenied => "try sudo",
            _ => "`podwright run` and `observe` serve it with --pods-socket",
        };
        anyhow!("cannot connect to {}: {error}; {advice}", socket.display())
    })?;
    let patience = TIMEOUT.saturating_add(wait.unwrap_or_default());
    let response = request(stream, &format!("/v1/lookup?{query}"), patience).await?;
    let (status, body) = (response.status(), response.collect().await?.to_bytes());
    let answer: Value = serde_json::from_slice(&body).with_context(|| {
        format!("{} answered {status}, but not as a pods socket", socket.display())
    })?;
    ensure!(status.is_success(), "{}", text(&answer["error"]));
    let shown =
        if output == "json" { printable_json(&format!("{answer:#}\n")) } else { page(&answer) };
    print(shown.as_bytes()).map(drop)
}

fn page(answer: &Value) -> String {
    let mut page = Page::default();
    page.values(&[
        ("Namespace", &answer["namespace"]),
        ("Name", &answer["name"]),
        ("UID", &answer["uid"]),
        ("Container", &answer["container"]),
        ("Container ID", &answer["containerID"]),
        ("Sandbox ID", &answer["sandboxID"]),
        ("Image", &answer["image"]),
        ("Removed", &answer["removed"]),
        ("Labels", &answer["labels"]),
        ("Owner", &answer["owner"]),
        ("Namespace Labels", &answer["namespaceLabels"]),
        ("Node Labels", &answer["nodeLabels"]),
    ]);
    page.0
}
