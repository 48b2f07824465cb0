//! The URL source, against a server on loopback.

use std::sync::Mutex;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    sync::watch,
};

use super::{fetch::FetchError, *};
use crate::{
    Manifests, PodSource,
    file::tests::{Watcher, pod},
    lock,
};

/// Sends the same bytes for each request, and closes the connection.
struct Server {
    url: String,
    answer: Arc<Mutex<String>>,
    requests: watch::Receiver<Vec<String>>,
}

impl Server {
    async fn start(answer: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, requests) = watch::channel(Vec::new());
        let server = Self { url, answer: Arc::new(Mutex::new(answer)), requests };
        let answer = server.answer.clone();
        tokio::spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap_or(0) > "\r\n".len() {}
                seen.send_modify(|seen| seen.push(head));
                let answer = lock(&answer).clone();
                let _client_left = stream.write_all(answer.as_bytes()).await;
            }
        });
        server
    }

    fn say(&self, answer: String) {
        *lock(&self.answer) = answer;
    }

    fn source(&self) -> ManifestUrl {
        let mut url = ManifestUrl::new(&self.url, "n").unwrap();
        url.period = Duration::from_millis(10);
        url
    }

    fn last_request(&self) -> String {
        self.requests.borrow().last().unwrap().clone()
    }
}

fn answer(status_and_headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status_and_headers}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

fn ok(body: &str) -> String {
    answer("200 OK", body)
}

/// A list with a pod for each image, as Talos and k0s serve it.
fn list(images: &[&str]) -> String {
    let item = |image| {
        let containers = json!([{"name": "app", "image": image}]);
        json!({"metadata": {"name": image}, "spec": {"containers": containers}, "status": {}})
    };
    let items: Value = images.iter().map(item).collect();
    json!({"apiVersion": "v1", "kind": "PodList", "items": items}).to_string()
}

fn watch(url: ManifestUrl) -> Watcher {
    Watcher::of(PodSource::builder().url(url))
}

async fn fetch(url: ManifestUrl) -> Result<String, FetchError> {
    let answer = Fetcher::new(url.location, url.headers).get().await?;
    Ok(String::from_utf8(answer.body).unwrap())
}

#[tokio::test]
async fn the_pods_follow_the_answer_down_to_an_empty_list() {
    let server = Server::start(ok(&list(&["a", "b"]))).await;
    let mut watcher = watch(server.source());
    watcher.expect(&["ADD a b"]).await;
    for empty in [&list(&[]), "kind: PodList\nitems: null", "kind: PodList\nitems: []"] {
        server.say(ok(&list(&["a"])));
        watcher.next().await;
        server.say(ok(empty));
        watcher.expect(&["REMOVE a"]).await;
    }
}

#[tokio::test]
async fn a_pod_is_not_that_of_a_file_with_the_same_manifest() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("web.yaml"), pod("web", "one")).unwrap();
    let files = PodSource::builder().files(Manifests::new(folder.path(), "n"));
    let of_file = Watcher::of(files).next().await.pods[0].pod.clone();
    let server = Server::start(ok(&pod("web", "one"))).await;
    let of_url = watch(server.source()).next().await.pods[0].pod.clone();

    assert_ne!(of_url.metadata.uid, of_file.metadata.uid);
    let annotations = of_url.metadata.annotations.as_ref().unwrap();
    assert_eq!(annotations["kubernetes.io/config.source"], "http");
    assert_eq!(annotations.get("kubernetes.io/config.hash"), of_url.metadata.uid.as_ref());
    let mut expected = of_file.spec.clone().unwrap();
    assert!(expected.tolerations.take().is_some());
    assert_eq!(of_url.spec, Some(expected));
}

#[tokio::test]
async fn a_failed_or_partial_answer_removes_nothing() {
    let server = Server::start(ok(&list(&["a", "b"]))).await;
    let mut watcher = watch(server.source());
    watcher.expect(&["ADD a b"]).await;
    let only_a = pod("a", "a");
    let chunked = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    let cases = [
        (answer("500 Internal Server Error", &list(&[])), "the answer is 500"),
        (ok(&format!("{only_a}---\nmore")).replace("---\nmore", ""), "cannot fetch it"),
        (answer("206 Partial Content", &only_a), "the answer is 206"),
        (format!("{chunked}{:x}\r\n{only_a}\r\n", only_a.len()), "cannot fetch it"),
        (format!("HTTP/1.0 200 OK\r\n\r\n{only_a}"), "may have been cut short"),
        (ok(""), "describes no pod"),
        (ok("kind: PodList"), "kind: must be Pod"),
        (ok(&format!("{only_a}#{}", "x".repeat(1 << 20))), "larger than 1 MiB"),
        (ok(&list(&["a", "B"])), "items[1].metadata.name"),
        (answer("302 Found\r\nlocation: /again", ""), "more than 10 times"),
    ];
    let mut images = vec!["a", "b"];
    let markers: Vec<_> = (0..cases.len()).map(|n| format!("marker-{n}")).collect();
    for ((bad, why), marker) in cases.into_iter().zip(&markers) {
        server.say(bad);
        let problem = watcher.problem(why).await;
        assert!(
            problem.starts_with(&server.url) && problem.ends_with("stays in force"),
            "{problem}"
        );
        images.push(marker);
        server.say(ok(&list(&images)));
        watcher.expect(&[&format!("ADD {marker}")]).await;
        assert_eq!(watcher.handle.health().manifests, []);
    }
}

#[tokio::test]
async fn the_last_good_pods_outlast_a_restart_and_a_new_port() {
    let state = tempfile::tempdir().unwrap();
    let first = Server::start(ok(&list(&["a"]))).await;
    let mut watcher = watch(first.source().state_dir(state.path()));
    let before = watcher.next().await.pods[0].pod.clone();
    watcher.handle.stop();

    let second = Server::start(ok("<html>")).await;
    let mut watcher = watch(second.source().state_dir(state.path()));
    assert_eq!(watcher.next().await.pods[0].pod, before);
    second.say(ok(&list(&["a", "b"])));
    watcher.expect(&["ADD b"]).await;
}

#[tokio::test]
async fn a_url_that_has_never_answered_well_has_not_synced() {
    let server = Server::start(answer("503 Service Unavailable", "")).await;
    let mut watcher = watch(server.source());
    watcher.problem("503").await;
    server.say(ok("{}"));
    watcher.problem("must be Pod").await;
    server.say(ok(&list(&["a"])));
    watcher.expect(&["ADD a"]).await;
}

#[tokio::test]
async fn an_existing_pod_is_adopted_unless_the_answer_is_known_to_be_newer() {
    let since = httpdate::parse_http_date("Tue, 02 Jan 2024 00:00:00 GMT").unwrap();
    for (header, is_adopted) in [
        ("", true),
        ("\r\nlast-modified: Mon, 01 Jan 2024 00:00:00 GMT", true),
        ("\r\nlast-modified: Wed, 03 Jan 2024 00:00:00 GMT", false),
    ] {
        let server = Server::start(answer(&format!("200 OK{header}"), &list(&["a"]))).await;
        let existing = vec![ExistingPod::new("default", "a-n", "theirs", since)];
        let update = watch(server.source().adopt(async { existing })).next().await;
        assert_eq!(update.pods[0].uid() == "theirs", is_adopted, "{header}");
    }
}

#[tokio::test]
async fn secrets_go_only_to_the_urls_own_server() {
    let other = Server::start(ok("found")).await;
    let own = Server::start(answer(&format!("307 Moved\r\nlocation: {}/b", other.url), "")).await;
    let url = own.url.replace("//", "//me:p%40ss@") + "/a?token=secret";
    let url = ManifestUrl::new(&url, "n").unwrap();
    let url = url.header("X-Key", "secret").unwrap().header("x-key", "too").unwrap();
    assert_eq!(format!("{url} {url:?}"), format!("{0}/a ManifestUrl(\"{0}/a\")", own.url));

    assert_eq!(fetch(url).await.unwrap(), "found");
    let request = own.last_request();
    for part in ["GET /a?token=secret ", "x-key: secret", "x-key: too", "Basic bWU6cEBzcw=="] {
        assert!(request.contains(part), "{part} is not in {request}");
    }
    let host = other.url.trim_start_matches("http://");
    assert_eq!(other.last_request(), format!("GET /b HTTP/1.1\r\nhost: {host}\r\n\r\n"));
    assert_eq!(own.source().header("a", "b\r\nc: d").unwrap_err(), InvalidRequest::Header);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_hangs_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let began = tokio::time::Instant::now();
    fetch(ManifestUrl::new(&url, "n").unwrap()).await.unwrap_err();
    assert_eq!(began.elapsed().as_secs(), 10);
}
