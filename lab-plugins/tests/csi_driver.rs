//! The CSI driver notices what the other tests rely on it to notice.
//!
//! Cargo builds a package's programs for its integration tests, and so for the end-to-end tests.

use std::{fs, process::Command, time::Duration};

use podwright_grpc::Client;
use podwright_plugins::csi::*;
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(60);

struct Owned(std::process::Child);

impl Drop for Owned {
    fn drop(&mut self) {
        let _ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[tokio::test]
async fn calls_out_of_order_or_at_once_are_violations_and_secrets_stay_out_of_the_ledger() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let mut command = Command::new(env!("CARGO_BIN_EXE_lab-csi-driver"));
    command.args(["--name=a", "--stage", "--folder"]).arg(folder.path());
    let _driver = Owned(command.arg("--root-dir").arg(folder.path()).spawn().unwrap());
    let listens = async {
        while !path("plugins_registry/a-csi-reg.sock").exists() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, listens).await.unwrap();
    let client = Client::new(path("plugins/a/csi.sock"));

    let publish = NodePublishVolumeRequest {
        volume_id: "disk".into(),
        secrets: [("key".into(), "hush".into())].into(),
        ..Default::default()
    };
    assert!(client.call(PUBLISH, &publish, PATIENCE).await.is_err());
    assert!(client.call(EXPAND, &Default::default(), PATIENCE).await.is_err());

    // Whichever comes first hangs, and the other is turned away.
    fs::write(path("faults"), "NodeUnstageVolume hang").unwrap();
    let unstage = async || {
        let request = NodeUnstageVolumeRequest { volume_id: "disk".into(), ..Default::default() };
        let answer = client.call(UNSTAGE, &request, PATIENCE).await;
        fs::write(path("faults"), "").unwrap();
        answer.is_ok()
    };
    let (one, other) = tokio::join!(unstage(), unstage());
    assert_ne!(one, other);

    let ledger = fs::read_to_string(path("ledger")).unwrap();
    let violations = ledger.lines().filter_map(|line| line.strip_prefix("VIOLATION\t"));
    let expected = [
        "disk\tpublished unstaged",
        "-\t/csi.v1.Node/NodeExpandVolume, which the driver does not offer",
        "disk\tNodeUnstageVolume while another call is under way",
    ];
    assert_eq!(violations.collect::<Vec<_>>(), expected);
    assert!(ledger.contains("secret: key=sha256:") && !ledger.contains("hush"), "{ledger}");
}
