//! Random histories of pod changes, faults and consumer speeds. [`Consumer`] checks each message;
//! in the end, what it has replayed must be the server's state.
//!
//! `MODEL_SEEDS=1000..9000` runs other histories.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use fastrand::Rng;
use pod_source::{PodEntry, PodFilter, PodSource, PodView, k8s_openapi::api::core::v1::Pod};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{NODE, Selection, Snapshot, corrupt},
    consumer::{Consumer, SETTLE},
    server::{Fault, Server},
};

const SEEDS: Range<u64> = 0..100;
const STEPS: usize = 200;
const NAMESPACES: [&str; 2] = ["a", "b"];

#[test]
fn replaying_the_updates_gives_the_servers_state() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(SEEDS, |range| {
        let (from, to) = range.split_once("..").expect("MODEL_SEEDS=FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in seeds {
        println!("seed {seed}");
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async { History::new(seed).play().await });
    }
}

struct History {
    rng: Rng,
    server: Server,
    by_label: bool,
    by_namespace: bool,
    consumers: Vec<Consumer>,
    /// Of the consumers' source, or of a compact one.
    viewer: Consumer<PodView>,
    backup: Snapshot,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (server, by_label, by_namespace) = (Server::new(rng.bool()), rng.bool(), rng.bool());
        // The source's own jitter, too.
        fastrand::seed(seed);
        NAMESPACES.iter().for_each(|name| server.namespace(name, "red"));
        let filter = PodFilter::node(NODE)
            .labels(if by_label { "app=web" } else { "" })
            .namespace_labels(if by_namespace { "team=red" } else { "" });
        let source = || PodSource::builder().api(server.client(), filter.clone());
        let builder = source().capacity(rng.usize(1..4));
        let builder = if rng.bool() { builder.keep_decoded() } else { builder };
        let consumers = vec![Consumer::start(builder)];
        let viewer = match rng.u8(..3) {
            0 => Consumer::compact(source().capacity(1)),
            _ => Consumer::join(&consumers[0].handle.views()),
        };
        let backup = server.state().store.now.clone();
        Self { rng, server, by_label, by_namespace, consumers, viewer, backup }
    }

    async fn play(mut self) {
        for step in 0..STEPS {
            match self.rng.u8(..20) {
                0..11 => self.change(step),
                11..14 => self.disturb().await,
                14..17 => sleep(Duration::from_millis(1 << self.rng.u8(..16))).await,
                _ => self.consume().await,
            }
        }
        self.server.heal();
        sleep(SETTLE).await;
        let handle = self.consumers[0].handle.clone();
        self.consumers.push(Consumer::join(&handle));
        let expected = self.expected();
        for consumer in &mut self.consumers {
            while consumer.take(Duration::from_secs(1)).await.is_some() {}
            assert!(consumer.left_alone.iter().all(|uid| expected.contains_key(uid)));
            compare(consumer.pods.values(), &expected);
        }
        compare(handle.reader().list().expect("synced").iter(), &expected);
        while self.viewer.take(Duration::from_secs(1)).await.is_some() {}
        assert!(self.viewer.pods.keys().all(|uid| expected.contains_key(uid)));
        for (uid, pod) in expected.iter().filter_map(|(uid, pod)| Some((uid, pod.as_ref()?))) {
            assert_eq!(*self.viewer.pods[uid], PodView::from(pod));
        }
    }

    fn change(&mut self, step: usize) {
        let (server, rng) = (&self.server, &mut self.rng);
        let namespace = NAMESPACES[rng.usize(..2)];
        let (path, mark) = (format!("{namespace}/p{}", rng.u8(..4)), step.to_string());
        match rng.u8(..12) {
            0..3 => server.create(&path, &mark),
            3 => server.delete(&path),
            4 => {
                server.delete(&path);
                server.create(&path, &mark);
            }
            5 => server.edit(&path, |pod| pod["status"]["message"] = json!(mark)),
            6 => server.edit(&path, |pod| pod["status"]["phase"] = json!(mark)),
            7 | 8 => server.edit(&path, |pod| pod["spec"]["priority"] = json!(step)),
            9 => server.edit(&path, |pod| {
                pod["metadata"]["labels"]["app"] = json!(["web", "db"][rng.usize(..2)])
            }),
            10 => server.edit(&path, corrupt),
            _ => server.namespace(namespace, ["red", "red", "blue"][rng.usize(..3)]),
        }
    }

    async fn disturb(&mut self) {
        let server = &self.server;
        match self.rng.u8(..12) {
            0 | 1 => server.cut(),
            2 => server.close(),
            3 => server.silence(),
            4..7 => server.state().store.compact(),
            7 => server.heal(),
            8 => self.backup = server.state().store.now.clone(),
            9 => {
                // A restore is either bumped, or noticed before its versions have passed ours.
                let bumped = self.rng.bool();
                if bumped {
                    self.backup.version = server.state().store.now.version + 1000;
                }
                server.restore(self.backup.clone());
                if !bumped {
                    server.heal();
                    sleep(SETTLE).await;
                }
            }
            _ => {
                let mut rng = self.rng.fork();
                server.script(move |_| random_fault(&mut rng));
            }
        }
    }

    async fn consume(&mut self) {
        let which = self.rng.usize(..self.consumers.len());
        match self.rng.u8(..10) {
            0 => self.consumers.push(Consumer::join(&self.consumers[0].handle)),
            1 if which > 0 => drop(self.consumers.remove(which)),
            2 => while self.viewer.take(Duration::from_millis(1)).await.is_some() {},
            messages => {
                for _ in 0..messages {
                    self.consumers[which].take(Duration::from_millis(1)).await;
                }
            }
        }
    }

    /// The pods that pass the filter, by UID. Those that cannot be decoded are `None`.
    fn expected(&self) -> BTreeMap<String, Option<Pod>> {
        let now = &self.server.state().store.now;
        let select = |resource, on: bool, label: &str| {
            Selection { resource, node: None, label: on.then(|| label.into()) }.list(now)
        };
        let namespaces = select("namespaces", self.by_namespace, "team=red");
        let admitted = |pod: &Value| {
            namespaces.iter().any(|ns| ns["metadata"]["name"] == pod["metadata"]["namespace"])
        };
        let pods = select("pods", self.by_label, "app=web").into_iter().filter(admitted);
        pods.map(|pod| {
            (
                pod["metadata"]["uid"].as_str().unwrap_or_default().into(),
                serde_json::from_value(pod).ok(),
            )
        })
        .collect()
    }
}

fn random_fault(rng: &mut Rng) -> Option<Fault> {
    let faults = [
        Fault::Refuse,
        Fault::Hang,
        Fault::Status([401, 403, 404, 410, 500][rng.usize(..5)]),
        Fault::RetryAfter(3),
        Fault::ErrorEvent([410, 429, 500][rng.usize(..3)]),
        Fault::Body(["", "{}\n"][rng.usize(..2)]),
        Fault::Truncate(rng.usize(..2000)),
    ];
    faults.get(rng.usize(..faults.len() * 3)).copied()
}

fn compare<'a>(held: impl Iterator<Item = &'a PodEntry>, expected: &BTreeMap<String, Option<Pod>>) {
    let held: BTreeMap<_, _> = held.map(|pod| (pod.uid(), pod)).collect();
    for uid in held.keys() {
        assert!(expected.contains_key(*uid), "pod {uid} was never removed");
    }
    for (uid, pod) in expected.iter().filter_map(|(uid, pod)| Some((uid, pod.as_ref()?))) {
        let held = held.get(&**uid).unwrap_or_else(|| panic!("pod {uid} is missing"));
        assert!(held.spec == pod.spec && held.status == pod.status, "pod {uid} is out of date");
        assert_eq!(held.metadata.labels, pod.metadata.labels);
    }
}
