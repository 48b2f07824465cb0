//! An etcd and an API server for one test, which it may restart and restore without holding up
//! the others. No controller runs, so none collects the pods of a missing node during a long test.

use std::{net::TcpListener, path::PathBuf, process::Stdio};

use kube::{Client, Config};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Pods, config};
use crate::support::{Lab, NODE_IP, stdout_of, wait_until};

pub(super) const NODE: &str = "node-1";

pub(super) struct Plane {
    pub(super) config: Config,
    pki: PathBuf,
    /// etcd's client and peer ports, and the API server's.
    ports: [u16; 3],
    processes: Vec<Child>,
    folder: TempDir,
}

impl Plane {
    pub(super) async fn start(lab: &Lab) -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let ports =
            listeners.each_ref().map(|listener| listener.local_addr().expect("an address").port());
        drop(listeners);
        let mut config = config(&lab.path("admin.kubeconfig"));
        config.cluster_url = format!("https://127.0.0.1:{}", ports[2]).parse().expect("a URL");
        config.default_retry = false;
        let folder = TempDir::new_in(lab.path("run")).expect("a folder");
        let mut plane = Self { config, pki: lab.path("pki"), ports, processes: Vec::new(), folder };
        plane.launch().await;
        plane
    }

    /// On a connection of its own, since a restart breaks the earlier ones.
    pub(super) fn client(&self) -> Client {
        Client::try_from(self.config.clone()).expect("a client")
    }

    pub(super) fn pods(&self) -> Pods {
        Pods::new(self.client(), "default", NODE)
    }

    /// Restarts both, with etcd's data copied from one folder over another in between.
    /// The live one is `data`. A restarted API server has no history to resume a watch from.
    pub(super) async fn restart(&mut self, copy: Option<(&str, &str)>) {
        while let Some(mut process) = self.processes.pop() {
            process.kill().await.expect("the process ends");
        }
        if let Some((from, to)) = copy {
            let _ = std::fs::remove_dir_all(self.folder.path().join(to));
            stdout_of(Command::new("cp").args(["-a", from, to]).current_dir(&self.folder), b"")
                .await;
        }
        self.launch().await;
    }

    async fn launch(&mut self) {
        let [etcd, peer, api] = self.ports;
        let etcd = format!("http://127.0.0.1:{etcd}");
        let commands = [
            format!(
                "etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} \
                 --listen-peer-urls http://127.0.0.1:{peer} --data-dir"
            ),
            format!(
                "kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {api} \
                 --advertise-address {NODE_IP} --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
                 --disable-admission-plugins ServiceAccount --client-ca-file ca.crt --tls-cert-file apiserver.crt \
                 --tls-private-key-file apiserver.key --service-account-issuer https://kubernetes.default.svc \
                 --service-account-key-file sa.key --service-account-signing-key-file sa.key \
                 --feature-gates WatchList=true --cert-dir"
            ),
        ];
        for (line, folder) in commands.iter().zip(["data", "certs"]) {
            let mut words = line.split(' ');
            let mut command = Command::new(words.next().expect("a program"));
            command.args(words).arg(self.folder.path().join(folder)).current_dir(&self.pki);
            // With the feature gate, this gives even Kubernetes 1.30 streaming lists.
            command.env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "500ms");
            command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
            self.processes.push(command.spawn().expect("the lab's programs are on PATH"));
        }
        let client = self.client();
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            wait_until("the test's own API server is ready", async || {
                let request = http::Request::get(path).body(Vec::new()).expect("a valid request");
                client.request_text(request).await.is_ok()
            })
            .await;
        }
    }
}
