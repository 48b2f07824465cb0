//! What a node serves to strangers, if its configuration asks for that.

use super::{neighbour::Neighbour, *};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_read_only_port_has_few_pages_and_an_anonymous_caller_is_reviewed() {
    let lab = Lab::shared().await;
    let mut node = Neighbour::new(&lab, "open");
    let ports = ["--address=127.0.0.1", "--port=10271", "--read-only-port=10272"];
    let flags = ["--enable-server", "--anonymous-auth", "--cert-dir=pki"];
    node.start(&["env"], &[&ports[..], &flags].concat());
    node.wait_for_node("it is registered", |it| it["status"].is_object()).await;
    let get = async |url: &str| sh(&format!("curl -sk -w ' %{{http_code}}' '{url}'")).await;
    let read_only = async |path| get(&format!("http://127.0.0.1:10272/{path}")).await;

    wait_until("the pod is listed", async || read_only("pods").await.contains("idle-open")).await;
    for path in ["healthz/syncloop", "stats/summary", "metrics", "metrics/cadvisor"] {
        assert!(read_only(path).await.ends_with(" 200"), "{path}");
    }
    let of_pod = ["containerLogs/default/idle-open/main", "exec/default/idle-open/main?output=1"];
    for path in ["configz", "runningpods", "logs/"].into_iter().chain(of_pod) {
        assert_eq!(read_only(path).await, "404 page not found 404", "{path}");
    }

    let refusal = get("https://127.0.0.1:10271/pods").await;
    assert!(refusal.contains("user=system:anonymous") && refusal.ends_with(" 403"), "{refusal}");
    node.remove().await;
}
