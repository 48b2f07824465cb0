use std::time::Duration;

use pod_source::{PodSource, Source};
use resource_watch::Feed;
use serde_json::json;

use super::*;
use crate::Status;

const FLAG: u64 = 77;

struct Rig {
    configs: Feed,
    node: Feed,
    settings: watch::Receiver<Settings>,
    levels: Arc<Mutex<Vec<Option<Level>>>>,
    status: Status,
}

impl Rig {
    fn unsynced() -> Self {
        let pods = PodSource::builder().by_hand(Source::Api).0.handle();
        let (context, change) = Context::by_hand(crate::context::silent_client(), pods);
        change.send_modify(|flags| flags.hook_timeout = Duration::from_secs(FLAG));
        let levels = Arc::<Mutex<Vec<_>>>::default();
        let seen = levels.clone();
        let part = NodeConfigs::new(change, Box::new(move |level| lock(&seen).push(level)));
        let ((all, configs), (own, node)) = (Accessor::by_hand(), Accessor::by_hand());
        let (settings, status) = (context.settings.clone(), context.status.clone());
        tokio::spawn(part.follow(all, own, context, status.block(PART)));
        Self { configs, node, settings, levels, status }
    }

    async fn new() -> Self {
        let rig = Self::unsynced();
        rig.configs.sync();
        rig.node.sync();
        rig.status.ready().await;
        rig
    }

    fn put(&self, name: &str, spec: Value) {
        self.configs.put(&json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap();
    }

    fn delete(&self, name: &str) {
        self.configs.delete(&Key::new("", name));
    }

    fn label(&self, labels: Value) {
        self.node
            .put(&json!({"metadata": {"name": "node", "uid": "n", "labels": labels}}))
            .unwrap();
    }

    /// The settings once all work is done: the paused clock moves only then.
    async fn settled(&self) -> Settings {
        tokio::time::sleep(Duration::from_secs(1)).await;
        *self.settings.borrow()
    }

    async fn timeout(&self) -> u64 {
        self.settled().await.hook_timeout.as_secs()
    }
}

#[tokio::test(start_paused = true)]
async fn each_setting_comes_from_the_highest_priority_that_has_it_and_then_the_first_name() {
    let rig = Rig::new().await;
    let flags = rig.settled().await;
    rig.put("low", json!({"priority": -1, "hookTimeout": "1s", "probeConcurrency": 3}));
    rig.put("b", json!({"hookTimeout": "2s", "hooksPaused": true}));
    rig.put("a", json!({"hookTimeout": "3s"}));
    let now = rig.settled().await;
    assert_eq!((now.hook_timeout.as_secs(), now.probe_concurrency.get()), (3, 3));
    assert!(now.hooks_paused);

    rig.put("top", json!({"priority": 1, "hooksPaused": false}));
    rig.delete("a");
    assert_eq!(rig.timeout().await, 2);
    assert!(!rig.settled().await.hooks_paused);
    let series = r#"node_config_setting{setting="hookTimeout",value="2s",node_config="b"} 1"#;
    assert!(rig.status.metrics().contains(series), "{}", rig.status.metrics());

    ["low", "b", "top"].into_iter().for_each(|name| rig.delete(name));
    assert_eq!(rig.settled().await, flags);
    assert!(!rig.status.metrics().contains("node_config_setting{"));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_spec_leaves_the_last_good_one_in_force_and_blocks_no_other() {
    let rig = Rig::new().await;
    rig.put("a", json!({"hookTimeout": "1s"}));
    // No handler has run between these, and the good one still counts.
    rig.put("a", json!({"hookTimeout": "soon", "hooksPaused": true}));
    rig.put("never-good", json!({"priority": 9, "hookTimeout": "2s", "probeConcurrency": 0}));
    rig.put("other", json!({"probeConcurrency": 5}));
    let now = rig.settled().await;
    assert_eq!((now.hook_timeout.as_secs(), now.probe_concurrency.get()), (1, 5));
    assert!(!now.hooks_paused);
    assert!(rig.status.metrics().contains("node_configs_invalid 2\n"));

    rig.delete("a");
    assert_eq!(rig.timeout().await, FLAG);
    rig.put("never-good", json!({"hookTimeout": "2s"}));
    assert_eq!(rig.timeout().await, 2);
    assert!(rig.status.metrics().contains("node_configs_invalid 0\n"));
}

#[tokio::test(start_paused = true)]
async fn the_selector_follows_the_nodes_labels() {
    let rig = Rig::new().await;
    rig.put("a", json!({"nodeSelector": {"matchLabels": {"disk": "slow"}}, "hookTimeout": "1s"}));
    assert_eq!(rig.timeout().await, FLAG);
    rig.label(json!({"disk": "slow"}));
    assert_eq!(rig.timeout().await, 1);
    rig.node.delete(&Key::new("", "node"));
    assert_eq!(rig.timeout().await, 1);
    rig.label(json!({"disk": "fast"}));
    assert_eq!(rig.timeout().await, FLAG);
}

#[tokio::test(start_paused = true)]
async fn the_application_hears_of_the_log_level_only_when_it_changes() {
    let rig = Rig::new().await;
    for spec in
        [json!({"logLevel": "debug"}), json!({"logLevel": "debug", "priority": 1}), json!({})]
    {
        rig.put("a", spec);
        rig.settled().await;
    }
    assert_eq!(*lock(&rig.levels), [Some(Level::DEBUG), None]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_decided_before_the_nodes_labels_are_known() {
    let rig = Rig::unsynced();
    let unlabelled = json!({"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]});
    rig.put("unlabelled", json!({"nodeSelector": unlabelled, "hookTimeout": "1s"}));
    rig.put("all", json!({"hooksPaused": true}));
    rig.configs.sync();
    assert_eq!(rig.timeout().await, FLAG);
    assert_eq!(rig.status.blockers(), [PART]);

    rig.label(json!({"a": "b"}));
    rig.node.sync();
    rig.status.ready().await;
    assert!(rig.settings.borrow().hooks_paused);
    assert_eq!(rig.timeout().await, FLAG);
}
