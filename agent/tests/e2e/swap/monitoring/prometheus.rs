//! A real Prometheus that scrapes the node's pages as kube-prometheus does.

use std::{collections::BTreeMap, fs, process::Stdio};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::{Lab, NODE_IP, output_of, wait_until};

const ADDRESS: &str = "127.0.0.1:9090";
const PAGES: [&str; 4] = ["/metrics", "/metrics/cadvisor", "/metrics/probes", "/metrics/slis"];
const RULES: [&str; 2] =
    ["tests/e2e/swap/monitoring/rules.yaml", "../deploy/monitoring/rules.yaml"];

/// A series's labels, with its name as `__name__`.
pub(super) type Labels = BTreeMap<String, String>;
pub(super) type Samples = BTreeMap<Labels, f64>;

/// It runs until this is dropped.
pub(super) struct Prometheus {
    _server: Child,
    _folder: TempDir,
}

impl Prometheus {
    pub(super) fn start(lab: &Lab) -> Self {
        let folder = tempfile::tempdir_in(lab.path("run")).expect("a folder");
        let [ca, certificate, key] =
            ["ca.crt", "admin.crt", "admin.key"].map(|name| lab.path("pki").join(name));
        let job = |page| {
            let labels = json!({"job": "kubelet", "metrics_path": page});
            json!({
                "job_name": page, "metrics_path": page, "scheme": "https",
                "honor_labels": true, "honor_timestamps": false,
                "tls_config": {"ca_file": ca, "cert_file": certificate, "key_file": key},
                "static_configs": [{"targets": [format!("{NODE_IP}:10250")], "labels": labels}],
            })
        };
        let config = json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
            "rule_files": RULES.map(|file| format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))),
            "scrape_configs": PAGES.map(job),
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).expect("a config");
        let server = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .args(["--web.listen-address", ADDRESS])
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(fs::File::create(lab.path("log/prometheus.log")).expect("a log"))
            .kill_on_drop(true)
            .spawn();
        Self { _server: server.expect("prometheus: run scripts/lab install"), _folder: folder }
    }

    /// The result of a query now. It is empty while the server is starting.
    pub(super) async fn query(&self, query: &str) -> Samples {
        let mut curl = Command::new("curl");
        curl.args(["-s", "--data-urlencode", "query@-", &format!("http://{ADDRESS}/api/v1/query")]);
        let output = output_of(&mut curl, query.as_bytes()).await.stdout;
        let answer: Value = serde_json::from_slice(&output).unwrap_or_default();
        assert!(answer["error"].is_null(), "{query}: {answer}");
        let sample = |it: &Value| {
            let value = it["value"][1].as_str().and_then(|text| text.parse().ok());
            (serde_json::from_value(it["metric"].clone()).expect("labels"), value.expect("a value"))
        };
        answer["data"]["result"].as_array().into_iter().flatten().map(sample).collect()
    }

    pub(super) async fn wait_for_data(&self, query: &str) {
        wait_until(query, async || !self.query(query).await.is_empty()).await;
    }

    /// Waits until each page has been scraped anew, so that nothing older shows in a query.
    pub(super) async fn wait_for_scrapes(&self) {
        let now = Timestamp::now().as_duration().as_secs_f64();
        let pages = PAGES.len();
        self.wait_for_data(&format!("count(up == 1 and timestamp(up) > {now}) == {pages}")).await;
    }
}
