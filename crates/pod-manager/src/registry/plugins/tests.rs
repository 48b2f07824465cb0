use std::fs;

use tempfile::TempDir;
use tokio::time::{advance, pause, resume, sleep};

use super::*;
use crate::test_cluster::TestCluster;

const HEAD: &str =
    r#""kind": "CredentialProviderResponse", "apiVersion": "credentialprovider.kubelet.k8s.io/v1""#;

/// A shell script that keeps each request.
struct Plugin {
    provider: CredentialProvider,
    cluster: TestCluster,
    folder: TempDir,
}

impl Plugin {
    fn running(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut provider = CredentialProvider::new("/bin/sh");
        provider.args = vec!["-c".into(), format!("cd \"$FOLDER\"; cat >>requests; {script}")];
        provider.env = vec![("FOLDER".into(), folder.path().to_str().unwrap().into())];
        provider.match_images = vec!["*.example".into()];
        provider.default_cache_duration = Duration::from_secs(3600);
        Self { provider, cluster: TestCluster::default(), folder }
    }

    fn answering(fields: &str) -> Self {
        let auth = r#""auth": {"*.example": {"username": "u", "password": "hunter2"}}"#;
        Self::running(&format!("echo '{{{HEAD}, {auth}, {fields}}}'"))
    }

    /// How many logins the pod with this UID and service account gets.
    async fn ask_as(&self, image: &str, uid: &str, account: &str) -> Result<usize, String> {
        let pod = json!({"metadata": {"uid": uid}, "spec": {"serviceAccountName": account}});
        let (pod, image) = (serde_json::from_value(pod).unwrap(), ImageName::parse(image).unwrap());
        let logins = self.provider.try_logins(&image, &pod, &self.cluster).await;
        logins.map(|logins| logins.len()).map_err(|error| error.to_string())
    }

    async fn ask(&self, image: &str) -> Result<usize, String> {
        self.ask_as(image, "uid", "").await
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }

    fn requests(&self) -> Vec<Value> {
        self.read("requests").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The clock is paused only for this, since it would run ahead of a real process.
async fn skip(seconds: u64) {
    pause();
    advance(Duration::from_secs(seconds)).await;
    resume();
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn an_answer_is_used_as_widely_as_it_says() {
    for (fields, runs) in [
        (r#""cacheKeyType": "Image", "cacheDuration": "0s""#, 4),
        (r#""cacheKeyType": "Image""#, 3),
        (r#""cacheKeyType": "Registry""#, 2),
        (r#""cacheKeyType": "Global""#, 1),
    ] {
        let plugin = Plugin::answering(fields);
        for image in ["a.example/x:1", "a.example/x:2", "a.example/y", "b.example/x"] {
            assert_eq!(plugin.ask(image).await, Ok(1));
        }
        assert_eq!(plugin.ask("a.example.net/x").await, Ok(0));
        assert_eq!(plugin.requests().len(), runs, "{fields}");
        assert_eq!(plugin.requests()[0]["image"], "a.example/x");
    }
}

#[tokio::test]
async fn pods_share_a_run_and_its_answer_expires() {
    let plugin = Plugin::answering(r#""cacheKeyType": "Image", "cacheDuration": "10m0s""#);
    for (minutes, runs) in [(0, 1), (5, 1), (6, 2)] {
        skip(60 * minutes).await;
        let logins = tokio::join!(plugin.ask("a.example/x"), plugin.ask("a.example/x"));
        assert_eq!((logins, plugin.requests().len()), ((Ok(1), Ok(1)), runs));
    }
}

#[tokio::test]
async fn a_failure_says_why_quotes_nothing_and_is_not_kept() {
    for (plugin, expected) in [
        (Plugin::running("echo hunter2; echo hunter2 >&2; exit 3"), "exit status: 3"),
        (Plugin::running("echo '{\"password\": hunter2'"), "no CredentialProviderResponse"),
        (Plugin::running("yes hunter2"), "more than 1 MiB"),
        (Plugin::answering(r#""cacheKeyType": "hunter2""#), "cacheKeyType"),
        (
            Plugin::answering(r#""cacheKeyType": "Image", "cacheDuration": "hunter2""#),
            "cacheDuration",
        ),
    ] {
        for _ in 0..2 {
            let error = plugin.ask("a.example/x").await.unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
        assert_eq!(plugin.requests().len(), 2);
    }
}

#[tokio::test]
async fn a_plugin_that_hangs_is_killed_with_its_children() {
    let plugin = Plugin::running("sleep 600 & echo $! >child; wait");
    let a_minute_passes = async {
        until(|| plugin.read("child").ends_with('\n')).await;
        skip(61).await;
    };
    let (outcome, ()) = tokio::join!(plugin.ask("a.example/x"), a_minute_passes);
    assert_eq!(outcome, Err("it was killed after 60s".into()));
    let stat = format!("/proc/{}/stat", plugin.read("child").trim());
    let dies = until(|| !fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")));
    tokio::time::timeout(Duration::from_secs(60), dies).await.unwrap();
}

#[tokio::test]
async fn a_later_pod_does_not_wait_out_a_run_that_hangs() {
    let mut plugin = Plugin::answering(r#""cacheKeyType": "Image""#);
    plugin.provider.args[1]
        .insert_str(0, "cd \"$FOLDER\"; [ -e hung ] || { echo >hung; sleep 600; }; ");
    let later = async {
        until(|| !plugin.read("hung").is_empty()).await;
        skip(11).await;
        plugin.ask("a.example/x").await
    };
    assert_eq!(tokio::join!(plugin.ask("a.example/x"), later), (Ok(1), Ok(1)));
}

#[tokio::test]
async fn a_login_belongs_to_the_account_whose_token_got_it() {
    let mut plugin = Plugin::answering(r#""cacheKeyType": "Global""#);
    plugin.provider.token =
        Some(TokenAttributes { requires_account: false, ..TokenAttributes::new("r") });
    plugin.cluster.accounts.put("a", json!({"metadata": {"uid": "7"}}));
    let account = json!({"uid": "7", "namespace": "default", "name": "a"});
    let account = Holder::ServiceAccount(serde_json::from_value(account).unwrap());
    for (name, holder) in [("a", account), ("", Holder::Node)] {
        let pod =
            crate::test_cluster::test_pod(json!({"serviceAccountName": name, "containers": []}));
        let image = ImageName::parse("a.example/x").unwrap();
        assert_eq!(plugin.provider.logins(&image, &pod, &plugin.cluster).await[0].holder, holder);
    }
}

#[tokio::test]
async fn an_answer_to_a_token_goes_to_no_other_account() {
    for (is_cached_per_token, runs) in [(false, 2), (true, 3)] {
        let mut plugin = Plugin::answering(r#""cacheKeyType": "Global""#);
        plugin.provider.token = Some(TokenAttributes {
            is_cached_per_token,
            required_annotations: vec!["role".into()],
            ..TokenAttributes::new("registry")
        });
        let annotated = json!({"metadata": {"annotations": {"role": "r", "other": "o"}}});
        plugin.cluster.accounts.put("a", annotated.clone());
        plugin.cluster.accounts.put("b", annotated);
        plugin.cluster.accounts.put("plain", json!({"metadata": {}}));
        for (uid, account, logins) in [
            ("1", "a", 1),
            ("1", "a", 1),
            ("2", "a", 1),
            ("3", "b", 1),
            ("4", "plain", 0),
            ("5", "", 0),
        ] {
            assert_eq!(plugin.ask_as("a.example/x", uid, account).await, Ok(logins));
        }
        let requests = plugin.requests();
        assert_eq!(requests.len(), runs);
        assert_eq!(requests[0]["serviceAccountAnnotations"], json!({"role": "r"}));
        let audiences = json!(plugin.cluster.token_requests.lock().unwrap()[0].audiences);
        assert_eq!(audiences, json!(["registry"]));
    }
}

#[tokio::test]
async fn a_token_is_a_password_only_for_its_own_pod() {
    let auth = r#""auth": {"*.example": {"username": "u", "password": "\1"}}"#;
    let answer = format!(r#"{{{HEAD}, "cacheKeyType": "Global", {auth}}}"#);
    for is_cached_per_token in [false, true] {
        let script = format!(r#"sed -E 's|.*Token":"([^"]*).*|{answer}|' requests"#);
        let mut plugin = Plugin::running(&script);
        plugin.provider.token =
            Some(TokenAttributes { is_cached_per_token, ..TokenAttributes::new("r") });
        plugin.cluster.accounts.put("a", json!({"metadata": {}}));
        let outcome = plugin.ask_as("a.example/x", "1", "a").await;
        let expected = if is_cached_per_token { Ok(1) } else { Err(true) };
        assert_eq!(outcome.map_err(|why| why.contains("cacheType: Token")), expected);
    }
}
