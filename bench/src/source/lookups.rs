//! Lookups in memory, of pods in a scattered order.

use std::{
    hash::{BuildHasher, RandomState},
    hint::black_box,
    net::{IpAddr, Ipv4Addr},
    path::Path,
    time::Instant,
};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use pod_source::{Lookup, PodSource, Source};
use serde_json::json;

use crate::{
    options::Scale,
    results::{Measure, POD_SOURCE, Recorder, Results},
};

/// A prime, so that it leads to every pod.
const STRIDE: usize = 7_919;

/// What other programs know of a pod and its container.
struct Keys {
    name: String,
    uid: String,
    id: String,
    cgroup: String,
    log: String,
    ip: IpAddr,
}

type Ask = fn(&Keys) -> Lookup<'_>;

const LOOKUPS: [(Measure, Ask); 5] = [
    (Measure::LookupId, |it| Lookup::Container(&it.id)),
    (Measure::LookupPrefix, |it| Lookup::Container(&it.id[..12])),
    (Measure::LookupCgroup, |it| Lookup::Cgroup(&it.cgroup)),
    (Measure::LookupLog, |it| Lookup::Log(Path::new(&it.log))),
    (Measure::LookupIp, |it| Lookup::Ip(it.ip)),
];

pub(super) fn measure(scale: &Scale, results: &mut Results) {
    let mut out = results.column(POD_SOURCE);
    out.announce("lookups");
    for &pods in scale.source_pods {
        let outcome = measure_among(pods, scale, &mut out);
        out.check("lookups", outcome);
    }
}

fn measure_among(pods: usize, scale: &Scale, out: &mut Recorder<'_>) -> Result<()> {
    let (source, feed) = PodSource::builder().by_hand(Source::Api);
    let keys: Vec<_> = (0..pods).map(Keys::new).collect();
    let scattered = (0..pods).map(|at| keys[at * STRIDE % pods].pod());
    feed.replace(scattered.collect::<Result<Vec<_>, _>>()?);
    let reader = source.handle().reader();

    for (measure, ask) in LOOKUPS {
        for key in &keys {
            let found = reader.blocking_lookup(ask(key))?;
            ensure!(found.is_some_and(|it| it.uid() == key.uid), "{:?} is not found", ask(key));
        }
        for _ in 0..scale.rounds {
            let (count, begun) = (scale.flood_events * 10, Instant::now());
            for key in keys.iter().cycle().take(count) {
                black_box(reader.blocking_lookup(ask(key))?);
            }
            out.add(measure, pods, begun.elapsed().as_secs_f64() / count as f64);
        }
    }
    Ok(())
}

impl Keys {
    /// IDs are random from their first digit on, as real ones are.
    fn new(number: usize) -> Self {
        let random = || format!("{:016x}", RandomState::new().hash_one(number));
        let (id, (head, tail)) = ([(); 4].map(|()| random()).concat(), (random(), random()));
        let uid = [&head[..8], &head[8..12], &head[12..], &tail[..4], &tail[4..]].join("-");
        let pod =
            format!("kubepods-burstable.slice/kubepods-burstable-pod{}", uid.replace('-', "_"));
        let name = format!("storefront-5d9c7b6f4-{number:05}");
        Self {
            cgroup: format!("/kubepods.slice/{pod}.slice/cri-containerd-{id}.scope"),
            log: format!("/var/log/pods/shop_{name}_{uid}/web/0.log"),
            ip: Ipv4Addr::from_bits(0x0a01_0000 + number as u32).into(),
            name,
            uid,
            id,
        }
    }

    fn pod(&self) -> serde_json::Result<Pod> {
        let container = json!({"name": "web", "containerID": format!("containerd://{}", self.id)});
        serde_json::from_value(json!({
            "metadata": {"namespace": "shop", "name": self.name, "uid": self.uid, "labels": {"app": "web"}},
            "spec": {"containers": [{"name": "web", "image": "registry.example/shop/storefront:2"}]},
            "status": {"phase": "Running", "podIP": self.ip, "containerStatuses": [container]},
        }))
    }
}
