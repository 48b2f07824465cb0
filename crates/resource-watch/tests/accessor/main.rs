//! Accessors and work queues on a paused clock.

mod absence;
mod handlers;
mod model;
mod queue;
mod routing;

use std::{
    mem,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use resource_watch::{Change, Handler, Key};
use serde_json::{Value, json};

/// Lets everything that is due happen.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Plays a history for each seed, on a clock of its own. `MODEL_SEEDS=1000..9000` runs others.
fn for_seeds(seeds: Range<u64>, play: impl AsyncFn(fastrand::Rng)) {
    let seeds = std::env::var("MODEL_SEEDS").map_or(seeds, |range| {
        let (from, to) = range.split_once("..").expect("MODEL_SEEDS=FROM..TO");
        from.parse().expect("a number")..to.parse().expect("a number")
    });
    for seed in seeds {
        println!("seed {seed}");
        fastrand::seed(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime").block_on(play(fastrand::Rng::with_seed(seed)));
    }
}

fn key(name: &str) -> Key {
    Key::new("ns", name)
}

fn job(name: &str, uid: &str, state: u32) -> Value {
    let metadata = json!({"namespace": "ns", "name": name, "uid": uid, "resourceVersion": "1"});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "state": state})
}

fn pod(name: &str, job: &str, job_uid: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job_uid, "controller": true});
    json!({"metadata": {"namespace": "ns", "name": name, "uid": name, "ownerReferences": [owner]}})
}

/// What a handler was told, as lines of `present UID STATE`, `deleted UID STATE` or `absent KEY`.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// Runs `handler`, which always succeeds.
    fn of(handler: Handler<Value>) -> Self {
        let log = Self::default();
        let writing = log.clone();
        tokio::spawn(handler.run(move |key, change| {
            writing.note(&key, &change);
            async { Ok::<_, String>(()) }
        }));
        log
    }

    fn note(&self, key: &Key, change: &Change<Value>) {
        let describe = |word, object: &Value| {
            let uid = object["metadata"]["uid"].as_str().expect("a UID");
            format!("{word} {uid} {}", object["state"])
        };
        self.0.lock().expect("not poisoned").push(match change {
            Change::Present(object) => describe("present", object),
            Change::Deleted(last) => describe("deleted", last),
            Change::Absent => format!("absent {key}"),
        });
    }

    async fn take(&self) -> Vec<String> {
        settle().await;
        mem::take(&mut self.0.lock().expect("not poisoned"))
    }
}

const NOTHING: [&str; 0] = [];
