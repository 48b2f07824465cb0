//! Seeded histories of pods on made-up machines.

use fastrand::Rng;
use podwright_core::pod::is_sidecar;

use super::*;

struct Tenant {
    pod: Pod,
    id: Option<ReservationId>,
    nodes: Option<IdSet>,
    is_prepared: bool,
}

fn random_pod(rng: &mut Rng, uid: usize) -> Pod {
    let mut roles = Vec::from_iter((0..rng.usize(..4)).map(|_| if rng.bool() { 'i' } else { 's' }));
    roles.extend(vec!['c'; rng.usize(1..3)]);
    let words = roles.into_iter().map(|role| format!("{role}{}", rng.usize(..3)));
    pod(&format!("p{uid}"), &Vec::from_iter(words).join(" "))
}

fn need(pod: &Pod) -> usize {
    peak(pod, &|container| listed(limits(container), GPU)).try_into().unwrap()
}

/// One node that could serve the whole pod, as the policy `single-numa-node` would find it.
fn place(node: &Fixture, pod: &Pod, rng: &mut Rng) -> Option<IdSet> {
    let supply = node.devices.supplies(pod, None).pop()?;
    let free = |id| supply.devices.iter().filter(|(on, free)| *free && on.contains(id)).count();
    let all = Vec::from_iter(0..8);
    rng.choice(Vec::from_iter(all.iter().filter(|id| free(id) >= supply.wanted)))
        .map(|id| [*id].into())
}

fn check(node: &Fixture, tenants: &[Tenant]) {
    let mut all = BTreeSet::new();
    for Tenant { pod, nodes, .. } in tenants.iter().filter(|it| it.is_prepared) {
        let (held, containers) = (node.held(pod), Vec::from_iter(pod.all_containers()));
        for (index, (ids, container)) in held.iter().zip(&containers).enumerate() {
            assert_eq!(ids.len() as i128, listed(limits(container), GPU));
            if is_sidecar(container) || index >= pod.init_containers().len() {
                assert!(held[index + 1..].iter().all(|later| later.is_disjoint(ids)), "{held:?}");
            }
        }
        let own = BTreeSet::from_iter(held.into_iter().flatten());
        assert_eq!(own.len(), need(pod), "no more than its peak");
        for id in own {
            assert!(nodes.as_ref().is_none_or(|it| !it.is_disjoint(&nodes_of(&id))), "{id} is far");
            assert!(id.starts_with('h'), "{id} is unhealthy");
            assert!(all.insert(id), "two pods have one device");
        }
    }
}

async fn play(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let numa_nodes = rng.u32(1..=8);
    let devices = Vec::from_iter(('a'..='x').take(rng.usize(1..=24)).map(|letter| {
        let nodes = (0..rng.usize(..3)).map(|_| rng.u32(..numa_nodes).to_string());
        let nodes = String::from_iter(Vec::from_iter(nodes));
        if rng.u8(..8) == 0 { format!("u{letter}{nodes}!") } else { format!("h{letter}{nodes}") }
    }));
    let healthy = devices.iter().filter(|it| it.starts_with('h')).count();
    let (mut node, mut tenants) = (Fixture::with(&devices.join(" ")), Vec::<Tenant>::new());
    for uid in 0..50 {
        let index = rng.usize(..tenants.len().max(1));
        let is_any_leaving = tenants.iter().any(|it| it.id.is_none());
        match (rng.u8(..8), tenants.get_mut(index)) {
            (0..3, Some(Tenant { pod, id: Some(_), is_prepared, .. })) => {
                match node.step(pod, Step::Prepare).await {
                    Ok(()) => *is_prepared = true,
                    Err(why) => assert!(is_any_leaving && why.contains("still has"), "{why}"),
                }
            }
            (3, Some(Tenant { id: id @ Some(_), .. })) => node.devices.release(id.take().unwrap()),
            (0..5, Some(Tenant { id: None, .. })) => {
                node.step(&tenants.swap_remove(index).pod, Step::Release).await.unwrap();
            }
            _ => {
                let pod = random_pod(rng, uid);
                let nodes = place(&node, &pod, rng).filter(|_| rng.bool());
                let promised: usize =
                    tenants.iter().filter(|it| it.id.is_some()).map(|it| need(&it.pod)).sum();
                let id = node.admit(&pod, nodes.as_ref()).ok();
                assert_eq!(id.is_some(), promised + need(&pod) <= healthy, "admitted if it fits");
                tenants.push(Tenant { pod, id, nodes, is_prepared: false });
            }
        }
        check(&node, &tenants);
    }
}

#[tokio::test(start_paused = true)]
async fn each_promise_is_kept_on_its_nodes_and_no_device_is_shared_or_wasted() {
    for seed in 0..150 {
        let played = tokio::spawn(play(seed)).await;
        assert!(played.is_ok(), "seed {seed}");
    }
}
