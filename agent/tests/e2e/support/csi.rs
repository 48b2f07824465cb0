//! The lab's CSI driver, `lab-csi-driver`, and claims on its volumes.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::{CSIDriver, CSINode, VolumeAttachment},
};
use kube::{Api, Client, api::Patch};
use serde_json::{Value, json};

use super::{DEADLINE, Lab, NODE, Namespace, PODWRIGHT, try_kill, wait_until, wait_within};

const ROOT_DIR: &str = "/var/lib/kubelet";

/// A driver with its CSIDriver object. Its processes end when it is dropped.
pub(crate) struct CsiDriver {
    client: Client,
    name: String,
    folder: PathBuf,
    options: String,
    /// The oldest first.
    processes: VecDeque<Child>,
    volumes: Vec<String>,
}

/// A line of the driver's ledger.
#[derive(Clone, PartialEq)]
pub(crate) struct CsiCall {
    pub(crate) name: String,
    pub(crate) volume: String,
    pub(crate) outcome: String,
    pub(crate) arguments: Vec<String>,
}

impl CsiDriver {
    /// A running driver that has the name of the namespace.
    pub(crate) async fn running(lab: &Lab, namespace: &Namespace, options: &str) -> Self {
        let (name, folder) = (namespace.name(), lab.path("csi").join(namespace.name()));
        let mut driver = Self::install(lab, name, &folder, options, json!({})).await;
        driver.start("");
        assert!(driver.registers().await, "the node does not list the driver");
        driver
    }

    /// Creates the CSIDriver with this `spec`, and starts no process.
    pub(crate) async fn install(
        lab: &Lab,
        name: &str,
        folder: &Path,
        options: &str,
        mut spec: Value,
    ) -> Self {
        fs::create_dir_all(folder).expect("the driver's folder");
        spec["attachRequired"] = options.contains("--attach").into();
        let object = json!({"metadata": {"name": name}, "spec": spec});
        let object: CSIDriver = serde_json::from_value(object).expect("a CSIDriver");
        Api::all(lab.client()).create(&Default::default(), &object).await.expect("a new driver");
        Self {
            client: lab.client(),
            name: name.to_owned(),
            folder: folder.to_owned(),
            options: options.to_owned(),
            processes: VecDeque::new(),
            volumes: Vec::new(),
        }
    }

    /// Starts one more process, with further options.
    pub(crate) fn start(&mut self, options: &str) {
        let log = fs::File::options().create(true).append(true).open(self.folder.join("log"));
        let mut command = Command::new(Path::new(PODWRIGHT).with_file_name("lab-csi-driver"));
        command.args(["--latency=20", "--name", &self.name, "--folder"]).arg(&self.folder);
        command.args(self.options.split_whitespace().chain(options.split_whitespace()));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.expect("the driver's log"));
        self.processes.push_back(command.spawn().expect("lab-csi-driver, built beside podwright"));
    }

    /// Ends the oldest process, which removes its sockets.
    pub(crate) fn stop(&mut self) {
        if let Some(mut process) = self.processes.pop_front() {
            try_kill("TERM", &process.id().to_string());
            process.wait().expect("our own child");
        }
    }

    /// Waits until the CSINode lists the driver.
    pub(crate) async fn registers(&self) -> bool {
        let is_listed = async || {
            let node = Api::<CSINode>::all(self.client.clone()).get(NODE).await.ok()?;
            let drivers = json!(node.spec)["drivers"].take();
            drivers.as_array()?.iter().any(|it| it["name"] == self.name.as_str()).then_some(())
        };
        wait_within(DEADLINE, is_listed).await.is_some()
    }

    /// Binds the claim `name` to a volume whose handle is `name` too. `spec` is the
    /// PersistentVolume's, and what it lacks is filled in.
    pub(crate) async fn claim(&mut self, namespace: &Namespace, name: &str, mut spec: Value) {
        if spec.get("awsElasticBlockStore").is_none() {
            spec["csi"]["driver"] = self.name.as_str().into();
            spec["csi"]["volumeHandle"] = name.into();
        }
        if spec["accessModes"].is_null() {
            spec["accessModes"] = json!(["ReadWriteOnce"]);
        }
        spec["capacity"] = json!({"storage": "1Gi"});
        spec["claimRef"] = json!({"namespace": namespace.name(), "name": name});
        let volume_name = format!("{}-{name}", namespace.name());
        let claim = json!({"metadata": {"name": name}, "spec": {
            "volumeName": volume_name,
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec["storageClassName"],
            "resources": {"requests": spec["capacity"]},
        }});
        let volume = json!({"metadata": {"name": volume_name}, "spec": spec});
        let volume: PersistentVolume = serde_json::from_value(volume).expect("a volume");
        let (volumes, claims) = (Api::all(self.client.clone()), namespace.api());
        volumes.create(&Default::default(), &volume).await.expect("a new volume");
        self.volumes.push(volume_name.clone());
        let claim: PersistentVolumeClaim = serde_json::from_value(claim).expect("a claim");
        claims.create(&Default::default(), &claim).await.expect("a new claim");
        // After a conflict, the controller waits 15 s unless the claim changes.
        let mut looks = 0..;
        wait_until("the claim is bound", async || {
            let look = looks.next().unwrap_or(0).to_string();
            let nudge = Patch::Merge(json!({"metadata": {"annotations": {"look": look}}}));
            let claim = claims.patch(name, &Default::default(), &nudge).await;
            claim.is_ok_and(|it| json!(it.status)["phase"] == "Bound")
        })
        .await;
    }

    /// A path in the driver's folder: `volumes/HANDLE`, `faults`, `abnormal` and so on.
    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.folder.join(relative)
    }

    /// Lines of `CALL ACTION [PERCENT]`.
    pub(crate) fn set_faults(&self, faults: &str) {
        fs::write(self.path("faults"), faults).expect("a writable folder");
    }

    /// The calls that change a volume, and the violations, in order.
    pub(crate) fn calls(&self) -> Vec<CsiCall> {
        let text = fs::read_to_string(self.path("ledger")).unwrap_or_default();
        let parse = |line: &str| {
            let mut fields = line.strip_suffix('\n')?.split('\t').map(String::from);
            let (name, volume, outcome) = (fields.next()?, fields.next()?, fields.next()?);
            Some(CsiCall { name, volume, outcome, arguments: fields.collect() })
        };
        let changes = |call: &CsiCall| !call.volume.is_empty() && !call.name.starts_with("NodeGet");
        text.split_inclusive('\n').filter_map(parse).filter(changes).collect()
    }

    /// Where the driver's volumes are mounted on the node.
    pub(crate) fn mounts(&self) -> Vec<String> {
        let own = format!("{}/volumes/", self.folder.file_name().expect("a name").display());
        let table = fs::read_to_string("/proc/self/mountinfo").expect("the mount table");
        let lines = table.lines().filter(|line| line.contains(&own));
        let points = lines.filter_map(|line| line.split(' ').nth(4));
        points.filter(|point| point.starts_with(ROOT_DIR)).map(String::from).collect()
    }

    /// The driver's volumes in the Node's `volumesInUse`.
    pub(crate) async fn in_use(&self) -> Vec<String> {
        let node = Api::<Node>::all(self.client.clone()).get(NODE).await.expect("the Node");
        let all = node.status.and_then(|status| status.volumes_in_use).into_iter().flatten();
        all.filter(|name| name.starts_with(&format!("kubernetes.io/csi/{}^", self.name))).collect()
    }

    /// All that the node and the cluster still hold of the driver's volumes.
    async fn holdings(&self) -> Vec<String> {
        let mut found = self.mounts();
        found.extend(self.in_use().await);
        let staging = format!("{ROOT_DIR}/plugins/kubernetes.io/csi/{}", self.name);
        // For a driver that does not stage, the kubelet makes such a folder and never removes it.
        if self.options.contains("--stage") {
            let staged = fs::read_dir(staging).into_iter().flatten().flatten();
            found.extend(staged.map(|it| it.path().display().to_string()));
        }
        let attachments = Api::<VolumeAttachment>::all(self.client.clone());
        let attachments = attachments.list(&Default::default()).await.expect("the attachments");
        let own = attachments.into_iter().filter(|it| it.spec.attacher == self.name);
        found.extend(own.map(|it| format!("an attachment of {:?}", it.spec.source)));
        found
    }

    /// Once the pods have been deleted, waits until the volumes are released, and removes the
    /// driver. Returns what was left behind, and the violations of the protocol.
    pub(crate) async fn uninstall(&mut self) -> Vec<String> {
        wait_within(DEADLINE, async || self.holdings().await.is_empty().then_some(())).await;
        let left = self.holdings().await.into_iter().map(|it| format!("left behind: {it}"));
        let violations = self.calls().into_iter().filter(|call| call.name == "VIOLATION");
        let faults = left.chain(violations.map(|it| format!("{}: {}", it.volume, it.outcome)));
        let (client, params) = (self.client.clone(), Default::default());
        // A scenario may have deleted them itself.
        for volume in &self.volumes {
            let _ = Api::<PersistentVolume>::all(client.clone()).delete(volume, &params).await;
        }
        let _ = Api::<CSIDriver>::all(client).delete(&self.name, &params).await;
        faults.collect()
    }

    /// Like [`Self::uninstall`], and fails the test on what that finds.
    pub(crate) async fn assert_released(&mut self) {
        assert_eq!(self.uninstall().await, Vec::<String>::new());
    }
}

impl Drop for CsiDriver {
    fn drop(&mut self) {
        while !self.processes.is_empty() {
            self.stop();
        }
    }
}
