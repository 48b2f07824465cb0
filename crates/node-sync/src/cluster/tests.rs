use super::*;
use crate::fake::{Server, refused};

fn start() -> (Server, ApiCluster) {
    let server = Server::new();
    server.answer(|_| refused(403, "Forbidden", "no relationship found"));
    let cluster = ApiCluster::new(server.api().0, "n");
    (server, cluster)
}

#[tokio::test(start_paused = true)]
async fn an_early_403_leaves_a_lookup_pending_and_a_lasting_one_shows() {
    let (server, cluster) = start();
    let secret = cluster.secret("ns", "s");
    assert!(server.seen_after(Duration::from_secs(1)).await.len() >= 3);
    assert!(matches!(*secret.borrow(), Lookup::Pending));
    server.seen().await;
    let Lookup::Failed(error) = &*secret.borrow() else { panic!("it has not failed") };
    assert!(error.to_string().contains("no relationship found"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn subscribers_share_a_watch_that_ends_with_the_last_of_them() {
    let (server, cluster) = start();
    let (first, second) = (cluster.config_map("ns", "c"), cluster.config_map("ns", "c"));
    assert_eq!(server.seen_after(Duration::from_millis(1)).await.len(), 1);
    drop(first);
    assert!(!server.seen().await.is_empty());
    drop(second);
    assert!(server.seen().await.is_empty());
    let _again = cluster.config_map("ns", "c");
    assert!(!server.seen().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_token_is_asked_for_again_while_the_api_server_catches_up() {
    let (server, cluster) = start();
    let error = cluster.token("ns", "sa", TokenRequestSpec::default()).await.unwrap_err();
    assert_eq!(error.to_string(), "no relationship found");

    let mut refusals = 0..3;
    server.answer(move |_| match refusals.next() {
        Some(2) => refused(404, "NotFound", r#"pod "web" not found"#),
        Some(_) => refused(403, "Forbidden", "no relationship found"),
        None => {
            (201, json!({"status": {"token": "t", "expirationTimestamp": "1970-01-01T01:00:00Z"}}))
        }
    });
    let started = Instant::now();
    let token = cluster.token("ns", "sa", TokenRequestSpec::default()).await.unwrap();
    assert!(started.elapsed() < Duration::from_millis(100));
    assert_eq!(token.value, "t");
    assert_eq!(token.expires_at, SystemTime::UNIX_EPOCH + Duration::from_secs(3600));
}

#[test]
fn a_service_keeps_only_what_a_pod_is_told() {
    let service = |cluster_ip: &str, selector: &str| {
        let spec = json!({"clusterIP": cluster_ip, "ports": [{"port": 80}], "selector": {"app": selector}});
        let metadata = json!({"namespace": "ns", "name": "s", "resourceVersion": selector});
        trim::service(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
    };
    assert_eq!(service("10.0.0.1", "1"), service("10.0.0.1", "2"));
    assert_ne!(service("10.0.0.1", "1"), service("10.0.0.2", "1"));
    assert_eq!(service("None", "1"), None);
}
