//! The cluster that the tests run in, and taking turns on it.

use std::fs::File;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Output;
use std::sync::Mutex;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::process::Command;

use super::{LAB_SCRIPT, Namespace, output_of, stdout_of, wait_until};

/// A test's turn on the cluster. Take one per test, and keep it to the end.
pub(crate) struct Lab {
    folder: PathBuf,
    admin: Client,
    _turn: File,
}

impl Lab {
    /// A turn beside other tests.
    pub(crate) async fn shared() -> Self {
        Self::enter(File::lock_shared).await
    }

    /// A turn alone, for a test that stops a process or changes the Node.
    pub(crate) async fn exclusive() -> ExclusiveLab {
        ExclusiveLab { lab: Self::enter(File::lock).await, disturbed: Mutex::default() }
    }

    async fn enter(lock: fn(&File) -> std::io::Result<()>) -> Self {
        // Only `lab run` sets LAB_CGROUP, so no test can reach a cluster that someone relies on.
        let folder = std::env::var_os("LAB_CGROUP").and(std::env::var_os("LAB"));
        let folder = PathBuf::from(folder.expect("not in a lab: run scripts/test or scripts/e2e"));
        // A lock on a file also holds between test processes.
        let turn = File::create(folder.join("run/e2e.lock")).expect("the lock file");
        lock(&turn).expect("a turn on the lab");
        let admin = connect(folder.join("admin.kubeconfig")).await;
        let lab = Self { folder, admin, _turn: turn };
        lab.wait_for_api().await;
        lab
    }

    /// A path in the lab's folder: `admin.kubeconfig`, `node.kubeconfig`, `kubelet.yaml`,
    /// `manifests`, `pki/ca.crt`, `log/node.log` and so on.
    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.folder.join(relative)
    }

    /// A client that may do anything.
    pub(crate) fn client(&self) -> Client {
        self.admin.clone()
    }

    /// A client with the node's own, narrow credentials.
    pub(crate) async fn node_client(&self) -> Client {
        connect(self.path("node.kubeconfig")).await
    }

    /// A fresh namespace whose name begins with `prefix`, ready for pods.
    pub(crate) async fn namespace(&self, prefix: &str) -> Namespace {
        Namespace::create(self.client(), prefix).await
    }

    /// What kubectl prints. Fails the test if kubectl fails.
    pub(crate) async fn kubectl(&self, args: &[&str]) -> String {
        stdout_of(Command::new("kubectl").args(args), b"").await
    }

    /// Runs kubectl, which may fail.
    pub(crate) async fn try_kubectl(&self, args: &[&str]) -> Output {
        output_of(Command::new("kubectl").args(args), b"").await
    }

    /// What `scripts/lab` prints, for verbs such as `pid` and `image`.
    pub(crate) async fn script(&self, args: &[&str]) -> String {
        stdout_of(Command::new(LAB_SCRIPT).args(args), b"").await
    }

    async fn wait_for_api(&self) {
        wait_until("the API server is ready", async || {
            let request = http::Request::get("/readyz").body(Vec::new()).expect("a valid request");
            self.admin.request_text(request).await.is_ok()
        })
        .await;
    }
}

async fn connect(kubeconfig: PathBuf) -> Client {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).expect("the lab's kubeconfig");
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    Client::try_from(config.expect("a valid kubeconfig")).expect("a client")
}

/// A [`Lab`] that no other test is using. What it stopped runs again when it is dropped.
///
/// The processes are `node`, `apiserver`, `etcd`, `scheduler`, `controller-manager`, `containerd`,
/// `registry` and `private-registry`.
pub(crate) struct ExclusiveLab {
    lab: Lab,
    disturbed: Mutex<Vec<String>>,
}

impl ExclusiveLab {
    /// Ends a process with SIGTERM, and waits until it has gone.
    pub(crate) async fn stop(&self, process: &str) {
        self.disturb("stop", process, "TERM").await;
    }

    /// Ends a process with SIGKILL, and waits until it has gone.
    pub(crate) async fn kill(&self, process: &str) {
        self.disturb("stop", process, "KILL").await;
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub(crate) async fn signal(&self, process: &str, signal: &str) {
        self.disturb("signal", process, signal).await;
    }

    /// Starts a stopped process again. Only the API server is waited for.
    pub(crate) async fn again(&self, process: &str) {
        self.script(&["again", process]).await;
        if process == "apiserver" {
            self.wait_for_api().await;
        }
    }

    async fn disturb(&self, verb: &str, process: &str, signal: &str) {
        self.disturbed.lock().expect("not poisoned").push(process.to_owned());
        self.script(&[verb, process, signal]).await;
    }
}

impl Deref for ExclusiveLab {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Drop for ExclusiveLab {
    fn drop(&mut self) {
        for process in self.disturbed.get_mut().expect("not poisoned").iter() {
            for args in [&["again", process][..], &["signal", process, "CONT"]] {
                let status = std::process::Command::new(LAB_SCRIPT).args(args).status();
                if !status.is_ok_and(|status| status.success()) {
                    eprintln!("could not restore {process}: later tests may fail");
                }
            }
        }
    }
}
