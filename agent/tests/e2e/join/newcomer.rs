//! A further node in the lab, with files of its own and the process runtime.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

use k8s_openapi::{
    api::coordination::v1::Lease,
    jiff::{SignedDuration, Timestamp},
};
use kube::Api;
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Lab, NODE_IP, PODWRIGHT, wait_for, wait_until};

const ROLES: &str = "system:certificates.k8s.io:certificatesigningrequests";

/// Takes its objects out of the cluster when dropped.
pub(crate) struct Newcomer<'a> {
    lab: &'a Lab,
    pub(super) name: &'static str,
    folder: TempDir,
    agent: Option<Child>,
}

impl<'a> Newcomer<'a> {
    /// The name has six letters, since it is the ID of its bootstrap token too.
    pub(crate) fn new(lab: &'a Lab, name: &'static str) -> Self {
        Self { lab, name, folder: tempfile::tempdir().expect("a folder"), agent: None }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub(super) fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub(super) fn token(&self) -> String {
        format!("{}.0123456789abcdef", self.name)
    }

    /// Makes the token valid, with the rights that kubeadm gives.
    pub(super) async fn admit(&self) {
        let name = self.name;
        let secret = format!(
            "create secret generic bootstrap-token-{name} --namespace=kube-system \
             --type=bootstrap.kubernetes.io/token --from-literal=token-id={name} \
             --from-literal=token-secret=0123456789abcdef \
             --from-literal=usage-bootstrap-authentication=true"
        );
        let bind = |suffix, role: &str, user| {
            format!(
                "create clusterrolebinding {name}-{suffix} --clusterrole={role} --user={user}:{name}"
            )
        };
        for command in [
            bind("ask", "system:node-bootstrapper", "system:bootstrap"),
            bind("join", &format!("{ROLES}:nodeclient"), "system:bootstrap"),
            bind("renew", &format!("{ROLES}:selfnodeclient"), "system:node"),
            secret,
        ] {
            self.lab.kubectl(&Vec::from_iter(command.split_whitespace())).await;
        }
    }

    pub(super) fn write_kubeconfig(&self, file: &str, user: Value) {
        let kubeconfig = self.lab.kubeconfig(user);
        fs::write(self.path(file), kubeconfig.to_string()).expect("a writable file");
    }

    /// Writes `kubelet.conf`, with a certificate that is valid between these seconds from now.
    pub(super) fn write_certificate(&self, from: i64, until: i64) {
        let named = |parts: &[(DnType, &str)]| {
            let mut params = CertificateParams::default();
            params.distinguished_name = DistinguishedName::new();
            for (kind, text) in parts {
                params.distinguished_name.push(kind.clone(), *text);
            }
            params
        };
        let signer = fs::read_to_string(self.lab.path("pki/ca.key")).expect("the lab's key");
        let signer = KeyPair::from_pem(&signer).expect("a key");
        let issuer = Issuer::new(named(&[(DnType::CommonName, "lab-ca")]), signer);

        let user = format!("system:node:{}", self.name);
        let mut params =
            named(&[(DnType::OrganizationName, "system:nodes"), (DnType::CommonName, &user)]);
        [params.not_before, params.not_after] = [from, until].map(|seconds| {
            let time = Timestamp::now() + SignedDuration::from_secs(seconds);
            std::time::SystemTime::from(time).into()
        });
        let key = KeyPair::generate().expect("a key");
        let pair =
            params.signed_by(&key, &issuer).expect("a certificate").pem() + &key.serialize_pem();
        fs::write(self.path("first.pem"), pair).expect("a writable file");
        let user = json!({"client-certificate": "first.pem", "client-key": "first.pem"});
        self.write_kubeconfig("kubelet.conf", user);
    }

    /// `podwright VERB` with the flags of this node.
    pub(super) fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(PODWRIGHT);
        command.args([verb, "--runtime=process", "--root-dir=root", "--cert-dir=pki"]);
        command.args(["--kubeconfig=kubelet.conf", "--port=10253", "--healthz-port=0"]);
        command.args(["--hostname-override", self.name, "--node-ip", NODE_IP]);
        command.current_dir(&self.folder);
        command
    }

    /// Starts the agent afresh, with a new log.
    pub(crate) fn start(&mut self, more: &[&str]) {
        self.stop();
        let log = File::create(self.path("log")).expect("a log");
        let mut run = self.command("run");
        run.arg("--log-level=debug").args(more).stderr(log);
        self.agent = Some(run.spawn().expect("podwright runs"));
    }

    pub(super) fn stop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            let _ended = agent.kill().and_then(|()| agent.wait());
        }
    }

    pub(super) async fn await_log(&self, text: &str) {
        wait_until(&format!("the log says {text:?}"), async || self.read("log").contains(text))
            .await;
    }

    /// The time of a heartbeat that the API server has taken, once one was sent after this time.
    pub(crate) async fn await_heartbeat_after(&self, time: Timestamp) -> Timestamp {
        let leases = Api::<Lease>::namespaced(self.lab.client(), "kube-node-lease");
        wait_for("the Lease is renewed", async || {
            Some(leases.get(self.name).await.ok()?.spec?.renew_time?.0).filter(|at| *at > time)
        })
        .await
    }

    /// The CertificateSigningRequests that this node's token or certificate has made.
    pub(super) async fn requests(&self) -> Vec<Value> {
        self.own_requests(self.lab.kubectl(&["get", "csr", "-o=json"]).await.as_bytes())
    }

    fn own_requests(&self, list: &[u8]) -> Vec<Value> {
        let list: Value = serde_json::from_slice(list).unwrap_or_default();
        let is_own =
            |it: &&Value| it["spec"]["username"].as_str().is_some_and(|it| it.ends_with(self.name));
        list["items"].as_array().into_iter().flatten().filter(is_own).cloned().collect()
    }
}

impl Drop for Newcomer<'_> {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("{}", self.read("log"));
        }
        let name = self.name;
        let mut objects = vec![format!("node/{name}"), format!("secret/bootstrap-token-{name}")];
        objects
            .extend(["ask", "join", "renew"].map(|it| format!("clusterrolebinding/{name}-{it}")));
        let list = Command::new("kubectl").args(["get", "csr", "-o=json"]).output();
        for request in self.own_requests(&list.map(|it| it.stdout).unwrap_or_default()) {
            objects.extend(request["metadata"]["name"].as_str().map(|name| format!("csr/{name}")));
        }
        let mut delete = Command::new("kubectl");
        let _gone =
            delete.args(["delete", "-n=kube-system", "--ignore-not-found"]).args(objects).output();
    }
}
