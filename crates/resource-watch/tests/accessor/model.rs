//! Random histories of Jobs and pods, with gaps in both watches, under a handler that is slow and
//! fails at random. In the end, what it has recorded must be the truth.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::Duration,
};

use resource_watch::{Accessor, Change};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{for_seeds, job, key, pod};

#[test]
fn a_slow_and_failing_handler_ends_with_the_truth() {
    for_seeds(0..200, async |mut random| {
        let ((jobs, job_feed), (pods, pod_feed)) =
            (Accessor::<Value>::by_hand(), Accessor::<Value>::by_hand());
        // By UID, each Job's state and number of pods.
        let recorded = Mutex::new(BTreeMap::new());
        let running = Mutex::new(BTreeSet::new());
        let overlaps = Mutex::new(0);

        let handler = jobs.handler("record").unwrap().owns(&pods).workers(3);
        let handler = handler.run(async |key, change| {
            *overlaps.lock().unwrap() += u32::from(!running.lock().unwrap().insert(key.clone()));
            let (job, exists) = match change {
                Change::Present(job) => (job, true),
                Change::Deleted(job) => (job, false),
                Change::Absent => {
                    running.lock().unwrap().remove(&key);
                    return Ok(());
                }
            };
            let metadata = serde_json::from_value(job["metadata"].clone()).unwrap();
            let count = pods.owned_by(&metadata).unwrap().len();
            sleep(Duration::from_millis(fastrand::u64(0..500))).await;
            running.lock().unwrap().remove(&key);
            if fastrand::u8(0..3) == 0 {
                return Err("bad luck");
            }
            let (uid, mut recorded) = (metadata.uid.unwrap(), recorded.lock().unwrap());
            match exists {
                true => recorded.insert(uid, (job["state"].clone(), count)),
                false => recorded.remove(&uid),
            };
            Ok(())
        });
        let history = async {
            // By name, each Job's UID and state, and each pod's owner.
            let (mut true_jobs, mut true_pods) = (BTreeMap::new(), BTreeMap::new());
            for step in 0..200 {
                let (name, owner) = (random.u8(0..5).to_string(), random.u8(0..5).to_string());
                let generation = random.u8(0..2);
                let feed = if random.bool() { &job_feed } else { &pod_feed };
                match random.u8(0..12) {
                    0..3 => {
                        let uid = format!("{name}-{generation}");
                        job_feed.put(&job(&name, &uid, step)).unwrap();
                        true_jobs.insert(name, (uid, step));
                    }
                    3..6 => {
                        let uid = format!("{owner}-{generation}");
                        pod_feed.put(&pod(&name, &owner, &uid)).unwrap();
                        true_pods.insert(name, uid);
                    }
                    6 => {
                        job_feed.delete(&key(&name));
                        true_jobs.remove(&name);
                    }
                    7 => {
                        pod_feed.delete(&key(&name));
                        true_pods.remove(&name);
                    }
                    8 => feed.disconnect(),
                    9 | 10 => feed.sync(),
                    _ => sleep(Duration::from_millis(random.u64(0..3000))).await,
                }
            }
            job_feed.sync();
            pod_feed.sync();
            sleep(Duration::from_secs(24 * 3600)).await;
            jobs.stop();
            let count = |uid: &String| true_pods.values().filter(|owner| *owner == uid).count();
            BTreeMap::from_iter(
                true_jobs.values().map(|(uid, state)| (uid.clone(), (json!(state), count(uid)))),
            )
        };
        let ((), truth) = tokio::join!(handler, history);
        assert_eq!(*recorded.lock().unwrap(), truth);
        assert_eq!(*overlaps.lock().unwrap(), 0);
    });
}
