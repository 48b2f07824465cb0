//! Credential plugins and token files.

use std::{fs, path::Path};

use futures_util::future::join_all;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

async fn client(user: Value) -> Result<Client, Error> {
    let mut config = server(None).await;
    config.auth_info = serde_json::from_value(user).unwrap();
    http2_client(config)
}

/// A plugin that notes each run, waits for the file `answer`, and takes it as a script.
struct Plugin(TempDir);

impl Plugin {
    async fn new() -> (Self, Client) {
        let folder = TempDir::new().unwrap();
        let script = "cd $FOLDER; echo $$ >>runs; until mv answer taken 2>&-; do sleep 0.02; done; \
            . ./taken";
        let exec = json!({
            "command": "sh",
            "args": ["-c", script, "secret-argument"],
            "env": [{"name": "FOLDER", "value": folder.path()}],
            "interactiveMode": "Never",
        });
        let client = client(json!({"exec": exec})).await.unwrap();
        (Self(folder), client)
    }

    fn answer(&self, script: &str) {
        fs::write(self.0.path().join("draft"), script).unwrap();
        fs::rename(self.0.path().join("draft"), self.0.path().join("answer")).unwrap();
    }

    fn give(&self, token: &str, seconds: Option<i64>) {
        let expiry =
            seconds.map(|it| (Timestamp::now() + SignedDuration::from_secs(it)).to_string());
        let output = json!({"status": {"token": token, "expirationTimestamp": expiry}});
        self.answer(&format!("echo '{output}'"));
    }

    /// Their process IDs.
    fn runs(&self) -> Vec<String> {
        let runs = fs::read_to_string(self.0.path().join("runs")).unwrap_or_default();
        runs.lines().map(String::from).collect()
    }
}

async fn await_answer(client: &Client, expected: &str) {
    wait_until(async || {
        let answer = ask(client).await;
        assert!(!answer.contains("secret"), "{answer}");
        answer.contains(expected)
    })
    .await;
}

#[tokio::test]
async fn a_slow_or_failing_refresh_is_one_run_beside_requests_with_the_old_token() {
    let (plugin, client) = Plugin::new().await;
    plugin.give("old", Some(4));
    await_answer(&client, "Bearer old").await;
    wait_until(async || {
        assert_eq!(ask(&client).await, "Bearer old");
        plugin.runs().len() == 2
    })
    .await;
    assert_eq!(join_all([(); 20].map(|()| ask(&client))).await, ["Bearer old"; 20]);
    assert_eq!(plugin.runs().len(), 2);

    plugin.answer("exit 1");
    wait_until(async || plugin.runs().len() == 3).await;
    assert_eq!(ask(&client).await, "Bearer old");
    plugin.give("new", Some(3600));
    await_answer(&client, "Bearer new").await;
    assert_eq!(plugin.runs().len(), 3);
}

#[tokio::test]
async fn a_token_that_is_rejected_before_its_expiry_is_replaced() {
    let (plugin, client) = Plugin::new().await;
    plugin.give("revoked", Some(3600));
    wait_until(async || ask(&client).await != "none" && plugin.runs().len() == 2).await;
    plugin.give("new", None);
    await_answer(&client, "Bearer new").await;
}

#[tokio::test]
async fn each_failure_has_its_cause_and_no_secret_and_is_tried_again() {
    let cases = [
        ("echo secret; echo no role >&2; exit 3", "plugin sh failed (exit status: 3)"),
        ("echo '{\"status\": {\"token\": \"secret'", "is not JSON"),
        ("echo '[\"secret\"]'", "no status with a token"),
        ("echo '{\"status\": {\"clientKeyData\": \"secret\"}}'", "only one of"),
        ("yes secret", "more than 1 MiB"),
    ];
    join_all(cases.map(async |(script, expected)| {
        let (plugin, client) = Plugin::new().await;
        plugin.answer(script);
        await_answer(&client, expected).await;
        plugin.give("good", None);
        await_answer(&client, "Bearer good").await;
    }))
    .await;

    let exec = json!({"command": "/nonexistent", "installHint": "install it"});
    await_answer(&client(json!({"exec": exec})).await.unwrap(), "(os error 2); install it").await;
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_and_run_again() {
    let (plugin, client) = Plugin::new().await;
    tokio::select! {
        () = await_answer(&client, "never") => {}
        () = wait_until(async || plugin.runs().len() == 1) => {}
    }
    tokio::time::pause();
    assert_eq!(ask(&client).await, "the credential plugin sh has not answered yet");
    tokio::time::advance(Duration::from_secs(600)).await;
    tokio::time::resume();
    await_answer(&client, "gave no answer within").await;
    wait_until(async || !Path::new("/proc").join(&plugin.runs()[0]).join("cwd").exists()).await;
    plugin.give("good", None);
    await_answer(&client, "Bearer good").await;
}

#[tokio::test]
async fn a_token_file_may_come_after_the_start() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("token");
    let client = client(json!({"tokenFile": path})).await.unwrap();
    assert!(ask(&client).await.starts_with("cannot read the token file"));
    fs::write(path, "late\n").unwrap();
    assert_eq!(ask(&client).await, "Bearer late");
}

#[tokio::test]
async fn credentials_in_the_kubeconfig_win_over_a_plugin_and_no_auth_provider_runs_one() {
    let exec = json!({"command": "false"});
    for (user, expected) in [
        (json!({"token": "own", "exec": exec}), "Bearer own"),
        (json!({"username": "a", "password": "b", "exec": exec}), "Basic YTpi"),
        (json!({"auth-provider": {"name": "oidc", "config": {"id-token": "id"}}}), "Bearer id"),
    ] {
        assert_eq!(ask(&client(user).await.unwrap()).await, expected);
    }
    let gcp = json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "true"}}});
    assert!(root_cause(&client(gcp).await.err().unwrap()).ends_with("use an exec plugin"));
}
