//! `podwright images` as its users run it, against real registries.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, process::Command};

use crate::support::{BUSYBOX, Lab, PODWRIGHT, output_of, stdout_of, wait_until};

/// A root folder and registry settings, in which shell commands can call `images`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let dir = tempfile::tempdir().expect("a folder");
        let script = format!(
            "#!/bin/sh\nexec '{PODWRIGHT}' images \"$@\" --root-dir root --registry-config-dir hosts\n"
        );
        let site = Self(dir);
        site.write("images.sh", &script);
        site
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("its folder");
        fs::write(path, content).expect("a file");
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        let script =
            format!("images() {{ sh images.sh \"$@\"; }}; STORE=root/oci/images\n{script}");
        command.args(["-euc", &script]).current_dir(&self.0).env("HOME", self.0.path());
        command
    }

    async fn run(&self, script: &str) -> String {
        stdout_of(&mut self.shell(script), b"").await
    }

    async fn fails(&self, script: &str, words: &str) {
        let output = output_of(&mut self.shell(script), b"").await;
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && stderr.contains(words), "{script}: {stderr}");
    }

    async fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(script).await).expect("JSON")
    }
}

/// Prints what is in the store's folders.
const CONTENT: &str = "find $STORE -mindepth 2 -maxdepth 2";

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn an_image_is_pulled_listed_and_removed() {
    let (_lab, site) = (Lab::shared().await, Site::new());
    assert_eq!(site.run("images; test ! -e root").await, "");
    let image = &site.json(&format!("images pull {BUSYBOX} -o json 2>&1")).await[0];
    let raw = format!("skopeo inspect --raw --tls-verify=false docker://{BUSYBOX}");
    assert_eq!(image["id"], site.json(&raw).await["config"]["digest"]);
    let digest = site.run(&format!("{raw} | sha256sum")).await;
    let by_digest = format!("127.0.0.1:5000/busybox@sha256:{}", &digest[..64]);
    assert_eq!(image["names"], json!([by_digest, BUSYBOX]));
    assert_eq!(site.run("$STORE/layers/*/bin/sh -c 'echo runs'").await, "runs\n");

    let table = site.run("images").await;
    let id = table.lines().nth(1).and_then(|it| it.split_whitespace().nth(1)).expect("a row");
    let digits = &image["id"].as_str().expect("an ID")[7..];
    site.run(&format!("mkdir container; ln -s $PWD/container $STORE/leases/{digits}.0")).await;
    site.fails(&format!("images remove {BUSYBOX}"), &format!("{BUSYBOX:?} is in use")).await;
    let removed = site.run(&format!("rmdir container; images remove {id}; {CONTENT}")).await;
    assert_eq!(removed, format!("removed {BUSYBOX}\n"));
    site.fails(&format!("images remove {id}"), "there is no image").await;
    site.fails("images pull 127.0.0.1:5000/absent", "404 Not Found: manifest unknown").await;

    let on_terminal = format!("script -qec 'sh images.sh pull {BUSYBOX}' /dev/null");
    assert!(site.run(&on_terminal).await.starts_with("\rasking the registry"));
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_logins_of_the_users_docker_config_are_tried_in_turn() {
    let (_lab, site) = (Lab::shared().await, Site::new());
    let pull = "images pull 127.0.0.1:5001/busybox:1";
    site.fails(pull, "401 Unauthorized").await;
    let login = |password| json!({"username": "lab", "password": password});
    let auths =
        json!({"127.0.0.1:5001/busybox": login("old"), "127.0.0.1:5001": login("lab-password")});
    site.write(".docker/config.json", &json!({"auths": auths}).to_string());
    site.run(pull).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_mirror_is_trusted_by_its_authority_and_shown_a_certificate() {
    let (lab, site) = (Lab::shared().await, Site::new());
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let address = listener.local_addr().expect("its address");
    drop(listener);
    let settings = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": lab.path("registry")}},
        "http": {"addr": address, "tls": {"certificate": "a.crt", "key": "a.key", "clientcas": ["a.crt"]}},
    });
    site.write("registry.yaml", &settings.to_string());
    let key = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).expect("a certificate");
    site.write("a.crt", &key.cert.pem());
    site.write("a.key", &key.signing_key.serialize_pem());
    let mut registry = site.shell("exec docker-registry serve registry.yaml >/dev/null 2>&1");
    let _registry = registry.kill_on_drop(true).spawn().expect("the registry");
    wait_until("the registry", async || tokio::net::TcpStream::connect(address).await.is_ok())
        .await;

    let (ca, client) = ("ca = '../../a.crt'", "client = [['../../a.crt', '../../a.key']]");
    let (pull, hosts) = ("images pull 127.0.0.1:1/busybox:1", "hosts/127.0.0.1:1/hosts.toml");
    for (settings, words) in [(client, "certificate"), (ca, "failed to do request")] {
        site.write(hosts, &format!("server = '{address}'\n{settings}"));
        site.fails(pull, words).await;
    }
    for trust in [ca, "skip_verify = true"] {
        site.write(hosts, &format!("[host.'https://{address}']\n{trust}\n{client}"));
        site.run(pull).await;
    }
    // Docker's layout.
    let dir = format!("hosts/{address}");
    site.run(&format!("mkdir {dir}; cp a.crt a.key {dir}; cp a.crt {dir}/a.cert")).await;
    site.run(&format!("images pull {address}/busybox:2")).await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_archives_of_other_tools_are_imported() {
    let (_lab, site) = (Lab::shared().await, Site::new());
    let copy =
        format!("skopeo --insecure-policy copy -q --src-tls-verify=false docker://{BUSYBOX}");
    site.run(&format!("{copy} docker-archive:docker.tar:app:1; {copy} oci-archive:oci.tar:1"))
        .await;
    for (import, name) in [
        ("images import docker.tar", "docker.io/library/app:1"),
        ("cat oci.tar | images import - --name r.example/app", "r.example/app:latest"),
    ] {
        let images = site.json(&format!("rm -rf root; {import} -o json")).await;
        assert_eq!(images[0]["names"].as_array().and_then(|it| it.last()), Some(&json!(name)));
        assert_eq!(site.run("$STORE/layers/*/bin/sh -c 'echo runs'").await, "runs\n");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_full_disk_leaves_nothing_of_a_pull_and_does_not_stop_a_removal() {
    let (_lab, site) = (Lab::shared().await, Site::new());
    let script = format!(
        "mount -t tmpfs -o size=8m none root
        images pull {BUSYBOX} >/dev/null
        cat /dev/zero >root/filler 2>/dev/null || images remove {BUSYBOX}
        cat /dev/zero >>root/filler 2>/dev/null || true
        # With each try, the disk fills at a later step.
        for more in 0 4K 4K 1M; do
          truncate -s -$more root/filler
          images pull {BUSYBOX} 2>&1 | grep -o 'No space left on device'
          {CONTENT}
        done"
    );
    site.write("full.sh", &script);
    let run = "mkdir root; export -f images; export STORE; unshare --mount bash -eu full.sh";
    let expected = format!("removed {BUSYBOX}\n{}", "No space left on device\n".repeat(4));
    assert_eq!(site.run(run).await, expected);
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pull_that_is_killed_leaves_a_whole_image_or_nothing() {
    let (_lab, site) = (Lab::shared().await, Site::new());
    let sum = "(cd $STORE/layers/*/ && find . -printf '%p %m %s %l\\n' | sort | cksum)";
    let whole = site.run(&format!("images pull {BUSYBOX} >/dev/null; {sum}")).await;
    let store = site.0.path().join("root/oci/images");
    // Each is the first sign of a step.
    for (folder, count) in [("work", 1), ("work", 2), ("layers", 1), ("images", 1)] {
        site.run("rm -r root").await;
        let mut pull = site.shell(&format!("exec sh images.sh pull {BUSYBOX} >/dev/null"));
        let mut pull = pull.spawn().expect("a pull");
        let has = |dir: &Path| fs::read_dir(dir).is_ok_and(|it| it.count() >= count);
        while !has(&store.join(folder)) && pull.try_wait().is_ok_and(|it| it.is_none()) {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        let _ended = pull.kill().await;
        match site.json("images -o json").await == json!([]) {
            true => assert_eq!(site.run(CONTENT).await, "", "{folder}"),
            false => assert_eq!(site.run(&format!("ls $STORE/work; {sum}")).await, whole),
        }
    }
}
