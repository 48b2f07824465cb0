//! `podwright observe`.

mod daemon_set;
mod hooks;
mod markers;
mod node_config;
mod pods_service;
mod serving;

use std::{
    fs,
    process::{ExitStatus, Stdio},
};

use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
    time::timeout,
};

use crate::support::{
    DEADLINE, Lab, NODE, Namespace, PAUSE, PODWRIGHT, kill, pod_with, wait_for, wait_until,
};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// Installs the project's CRDs. Tests share them, so they stay.
async fn install_crds(lab: &Lab) {
    let folder = format!("{DEPLOY}/base/crds");
    // Two tests may both find a CRD missing, and only one can create it.
    wait_until("the CRDs are installed", async || {
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", &folder];
        let wait = ["wait", "--for=condition=Established", "-f", &folder];
        for args in [&apply[..], &wait] {
            let output = lab.try_kubectl(args).await;
            if !output.status.success() {
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                return false;
            }
        }
        true
    })
    .await;
}

async fn add_pod(namespace: &Namespace, name: &str, node: &str) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": PAUSE}]});
    namespace.apply(&pod_with(name, spec).to_string()).await;
}

/// The messages of the events that have these fields, once there is one.
async fn messages(events: Api<Event>, fields: &str) -> Vec<String> {
    wait_for(&format!("an event with {fields}"), async || {
        let events = events.list(&ListParams::default().fields(fields)).await.ok()?;
        let messages: Vec<_> = events.into_iter().filter_map(|event| event.message).collect();
        (!messages.is_empty()).then_some(messages)
    })
    .await
}

/// A process of `podwright observe`, as the lab's administrator. It is killed when dropped.
struct Observer {
    process: Child,
    log: NamedTempFile,
}

impl Observer {
    /// Starts it, and waits until it is ready.
    async fn start(lab: &Lab, args: &[&str]) -> Self {
        let mut observer = Self::spawn(lab, args);
        wait_until("the observer is ready", async || {
            assert_eq!(
                observer.process.try_wait().expect("a child"),
                None,
                "the observer has exited"
            );
            match observer.address() {
                Some(address) => get(&address, "/readyz").await.is_some_and(|got| got.0 == 200),
                None => false,
            }
        })
        .await;
        observer
    }

    /// Its node is the lab's and it logs at `debug`, unless `args` say otherwise.
    fn spawn(lab: &Lab, args: &[&str]) -> Self {
        let log = NamedTempFile::new().expect("a file for the log");
        let process = Command::new(PODWRIGHT)
            .args(["observe", "--listen=127.0.0.1:0"])
            .args(args)
            .env("KUBECONFIG", lab.path("admin.kubeconfig"))
            .env("NODE_NAME", NODE)
            .env("PODWRIGHT_LOG_LEVEL", "debug")
            .stdin(Stdio::null())
            .stderr(log.reopen().expect("the log"))
            .kill_on_drop(true)
            .spawn()
            .expect("podwright starts");
        Self { process, log }
    }

    fn pid(&self) -> u32 {
        self.process.id().expect("the observer has exited")
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), async || self.log().contains(text)).await;
    }

    fn address(&self) -> Option<String> {
        let log = self.log();
        Some(log.split_once("serving health and metrics on ")?.1.split_once('\n')?.0.into())
    }

    /// The status and the body.
    async fn get(&self, path: &str) -> (u16, String) {
        wait_for(path, async || get(&self.address()?, path).await).await
    }

    /// The value of a series, which is named with its labels.
    async fn metric(&self, series: &str) -> Option<f64> {
        value_in(&self.get("/metrics").await.1, series)
    }

    async fn wait_for_metric(&self, series: &str, value: Option<f64>) {
        let what = format!("{series} is {value:?}");
        wait_until(&what, async || self.metric(series).await == value).await;
    }

    /// Sends SIGTERM, and expects a clean exit.
    async fn stop(&mut self) {
        kill("TERM", &self.pid().to_string());
        let status = self.exit().await;
        assert!(status.success(), "{status}");
    }

    async fn kill(&mut self) {
        self.process.kill().await.expect("a child");
    }

    async fn exit(&mut self) -> ExitStatus {
        timeout(DEADLINE, self.process.wait())
            .await
            .expect("the observer goes on")
            .expect("a child")
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the observer's log:\n{}", self.log());
        }
    }
}

async fn get(address: &str, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).await.ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

fn value_in(metrics: &str, series: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
