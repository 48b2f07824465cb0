use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{advance, pause};

use super::{host::jwt, *};

fn with_token() -> Node {
    let token = json!({"path": "token", "audience": "vault", "expirationSeconds": 1000});
    Node::with_volume(json!({"projected": {"sources": [{"serviceAccountToken": token}]}}))
}

/// Syncs, and tells which token is in the file.
async fn serial(node: &Node) -> String {
    read(node.start().await.join("token")).rsplit('.').next().unwrap().to_owned()
}

#[test]
#[ignore = "needs root"]
fn a_token_is_replaced_at_four_fifths_of_its_life_or_as_soon_as_can_be() {
    with_token().with_own_mounts(async |node| {
        pause();
        node.cluster.refuses_tokens.store(true, Relaxed);
        assert_eq!(node.failure().await, "failed to fetch token: connection refused");
        node.cluster.refuses_tokens.store(false, Relaxed);
        assert_eq!(node.sync().await, Ok(Some(Duration::from_secs(800))));
        let expected = json!([{
            "audiences": ["vault"],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": "uid-1"},
            "expirationSeconds": 1000,
        }]);
        assert_eq!(json!(*node.cluster.token_requests.lock().unwrap()), expected);

        advance(Duration::from_secs(799)).await;
        assert_eq!(serial(&node).await, "1");
        advance(Duration::from_secs(1)).await;
        node.cluster.refuses_tokens.store(true, Relaxed);
        assert_eq!(node.sync().await, Ok(Some(token::RETRY)));
        assert_eq!(serial(&node).await, "1");

        node.cluster.refuses_tokens.store(false, Relaxed);
        advance(token::RETRY).await;
        assert_eq!(serial(&node).await, "2");
    });
}

#[test]
#[ignore = "needs root"]
fn a_restart_keeps_a_token_until_it_is_due() {
    with_token().with_own_mounts(async |mut node| {
        let file = node.start().await.join("token");
        fs::write(&file, jwt(Duration::from_secs(300), 7)).unwrap();
        node.restart();
        assert!(node.sync().await.unwrap().unwrap() <= Duration::from_secs(500));
        assert_eq!(serial(&node).await, "7");

        for (on_disk, next) in [(jwt(Duration::from_secs(801), 7), "2"), ("junk".into(), "3")] {
            fs::write(&file, on_disk).unwrap();
            node.restart();
            assert_eq!(serial(&node).await, next);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_token_is_closed_to_others_where_its_reader_is_known() {
    with_token().with_own_mounts(async |mut node| {
        let cases = [
            (json!({}), "644 0:0"),
            (json!({"runAsUser": 1000}), "600 1000:0"),
            (json!({"fsGroup": 2000}), "640 0:2000"),
        ];
        for (context, expected) in cases {
            node.set("/spec/securityContext", context);
            assert_eq!(access(node.start().await.join("token")), expected);
            node.remove().await.unwrap();
        }
    });
}

/// The paused clock stands for the one that stops while the machine is suspended.
#[test]
#[ignore = "needs root"]
fn a_token_comes_due_by_the_wall_clock_too() {
    with_token().with_own_mounts(async |mut node| {
        pause();
        fs::write(node.start().await.join("token"), jwt(Duration::from_secs(798), 7)).unwrap();
        node.restart();
        let left = node.sync().await.unwrap().unwrap();
        std::thread::sleep(left.min(Duration::from_secs(2)));
        assert_eq!(serial(&node).await, "2");

        let before = node.sync().await.unwrap().unwrap();
        std::thread::sleep(Duration::from_millis(10));
        assert!(node.sync().await.unwrap().unwrap() < before);
    });
}
