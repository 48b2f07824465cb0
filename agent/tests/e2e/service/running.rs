use std::{
    fs::{self, File},
    net::TcpListener,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::UnixDatagram,
    process::{Child, Command},
};

use crate::support::{PODWRIGHT, kill, output_of, wait_for, wait_until};

/// An agent whose API server never answers and whose runtime is not there.
///
/// It may run outside a lab, as root. Only for lack of a runtime does it leave the kernel alone.
struct Service {
    folder: TempDir,
    systemd: UnixDatagram,
    agent: Child,
    _api_server: TcpListener,
}

impl Service {
    fn start(keys: &str) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let path = |name| folder.path().join(name);
        let api_server = TcpListener::bind("127.0.0.1:0").expect("a port");
        let server = format!("http://{}", api_server.local_addr().expect("an address"));
        let kubeconfig = json!({
            "current-context": "a",
            "clusters": [{"name": "a", "cluster": {"server": server}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        });
        let config = format!(
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
             evictionHard: {{}}\nfailSwapOn: false\npodLogsDir: logs\n\
             containerRuntimeEndpoint: unix://{}\n{keys}",
            path("absent.sock").display()
        );
        fs::write(path("kubeconfig"), kubeconfig.to_string()).expect("a file");
        fs::write(path("config"), config).expect("a file");
        let systemd = UnixDatagram::bind(path("notify")).expect("a socket");
        // The shell gives the watchdog the agent's own process ID, as systemd does.
        let agent = Command::new("sh")
            .args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh", PODWRIGHT])
            .args(["run", "--config=config", "--kubeconfig=kubeconfig", "--root-dir=root"])
            .args(["--hostname-override=n", "--node-ip=127.0.0.1", "--cert-dir=pki"])
            .current_dir(&folder)
            .env("NOTIFY_SOCKET", path("notify"))
            .env("WATCHDOG_USEC", "300000")
            .stderr(File::create(path("log")).expect("a file"))
            .kill_on_drop(true)
            .spawn()
            .expect("the agent");
        Self { folder, systemd, agent, _api_server: api_server }
    }

    async fn message(&self) -> String {
        wait_for("systemd is told something", async || {
            let mut message = [0; 1024];
            let length = self.systemd.try_recv(&mut message).ok()?;
            Some(String::from_utf8_lossy(&message[..length]).into_owned())
        })
        .await
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).expect("the log")
    }
}

#[tokio::test]
async fn the_watchdog_is_fed_with_no_api_server_and_no_runtime() {
    let mut service = Service::start("enableServer: false\nhealthzPort: 0");
    assert_eq!(service.message().await, "READY=1\n", "{}", service.log());
    for _ in 0..5 {
        assert_eq!(
            service.message().await,
            "STATUS=Node n has 0 pods; waiting for the API server; \
             waiting for the container runtime\nWATCHDOG=1\n"
        );
    }
    kill("TERM", &service.agent.id().unwrap().to_string());
    while service.message().await != "STOPPING=1\n" {}
    assert!(service.agent.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs curl: run scripts/test"]
async fn the_health_port_is_taken_once_it_is_free_and_the_log_is_json() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = squatter.local_addr().unwrap();
    let service = Service::start(&format!(
        "enableServer: false\nhealthzPort: {}\nlogging: {{format: json}}",
        address.port()
    ));
    let complaint = format!("cannot listen on {address}");
    wait_until("the log names the port", async || service.log().contains(&complaint)).await;
    drop(squatter);
    wait_until("the port answers", async || {
        let url = format!("http://{address}/healthz");
        let answer = Command::new("curl").args(["-sf", "--noproxy", "*", &url]).output().await;
        answer.expect("curl").stdout == b"ok"
    })
    .await;

    let log = service.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["msg"].as_str().unwrap().starts_with(&complaint));
    let line = line.unwrap();
    assert_eq!((&line["level"], &line["v"]), (&json!("warn"), &json!(0)));
    assert!(line["ts"].as_f64().unwrap() > 1.7e12, "{line}");
}

#[tokio::test]
#[ignore = "needs openssl: run scripts/test"]
async fn only_the_listed_cipher_suites_are_offered() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let service = Service::start(&format!(
        "healthzPort: 0\naddress: 127.0.0.1\nport: {}\n\
         tlsCipherSuites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305, TLS_RSA_WITH_AES_128_GCM_SHA256]",
        address.port()
    ));
    assert_eq!(service.message().await, "READY=1\n", "{}", service.log());
    for (choice, is_offered) in [
        ("-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305", true),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256", false),
        ("-tls1_3", true),
    ] {
        let mut client = Command::new("openssl");
        client.args(["s_client", "-connect", &address.to_string()]).args(choice.split(' '));
        assert_eq!(output_of(&mut client, b"").await.status.success(), is_offered, "{choice}");
    }
}
