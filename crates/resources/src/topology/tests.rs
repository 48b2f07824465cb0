use fastrand::Rng;
use podwright_host::topology::Topology;

use super::{search::narrowest, *};

fn mask<const N: usize>(nodes: [u32; N]) -> NumaMask {
    nodes.into_iter().collect()
}

/// Of each node's `total`, `free` are left.
fn demand(amount: u64, total: u64, free: &[u64]) -> Demand {
    let pool = |(node, free): (u32, &u64)| Pool { nodes: NumaMask::of(node), total, free: *free };
    let need = Need { amount, pools: (0..).zip(free).map(pool).collect() };
    Demand { needs: vec![need], ..Demand::default() }
}

fn manager(policy: TopologyPolicy, nodes: u32, prefers_closest: bool) -> TopologyManager {
    let config = TopologyConfig { policy, prefers_closest, ..TopologyConfig::default() };
    TopologyManager::new(config, &Topology::uniform(nodes.min(2), nodes, 1, 1, 1))
}

#[test]
fn each_policy_admits_what_the_kubelets_does() {
    use TopologyPolicy::{BestEffort, Restricted, SingleNumaNode};
    let (first, second, both) = (Some(mask([0])), Some(mask([1])), Some(mask([0, 1])));
    for (demands, expected) in [
        (vec![demand(2, 4, &[4, 4])], [first, first, first]),
        (vec![demand(2, 4, &[4, 4]), demand(1, 1, &[0, 1])], [second, second, second]),
        // Too large for one node, and then merely too late.
        (vec![demand(6, 4, &[4, 4])], [both, both, None]),
        (vec![demand(4, 4, &[2, 2])], [both, None, None]),
        (vec![demand(6, 4, &[4, 4]), demand(1, 1, &[1, 1])], [both, None, None]),
        (vec![demand(2, 4, &[4, 0]), demand(1, 1, &[0, 1])], [both, None, None]),
    ] {
        let outcome = |policy| manager(policy, 2, false).align(&demands).ok().map(Option::unwrap);
        assert_eq!([BestEffort, Restricted, SingleNumaNode].map(outcome), expected, "{demands:?}");
    }
    assert_eq!(manager(SingleNumaNode, 2, false).align(&[]), Ok(None));
    assert_eq!(manager(BestEffort, 2, false).align(&[demand(9, 4, &[4, 4])]), Ok(None));
}

#[test]
fn a_device_counts_on_each_of_its_nodes_and_a_reused_one_decides() {
    let devices = [(&[0][..], true), (&[0, 1], true), (&[1], true), (&[], true), (&[0], false)];
    let devices = devices.map(|(nodes, is_free)| (nodes.iter().copied().collect(), is_free));
    let manager = manager(TopologyPolicy::SingleNumaNode, 2, false);
    let align =
        |wanted, reused: &[_]| manager.align(&[Demand::of_devices(wanted, reused, &devices)]).ok();
    assert_eq!(align(2, &[]), Some(Some(mask([0]))));
    assert_eq!(align(3, &[]), None);
    assert_eq!(align(2, &[[1].into()]), Some(Some(mask([1]))));
}

#[test]
fn the_closest_nodes_are_those_of_one_socket() {
    let demands = [demand(8, 4, &[0, 4, 4, 4])];
    let chosen = |closest| manager(TopologyPolicy::Restricted, 4, closest).align(&demands);
    assert_eq!([false, true].map(chosen), [Ok(Some(mask([1, 2]))), Ok(Some(mask([2, 3])))]);
}

fn random_demand(rng: &mut Rng, nodes: u32, has_groups: bool) -> Demand {
    let some = |rng: &mut Rng, one_in| (0..nodes).filter(|_| rng.u32(..one_in) == 0).collect();
    let pool =
        |node| Pool { nodes: NumaMask::of(node) | some(rng, 20), total: 8, free: rng.u64(..=8) };
    let pools = (0..nodes).map(pool).collect();
    let need = Need { amount: rng.u64(1..=u64::from(nodes) * 3), pools };
    let (one, other): (NumaMask, NumaMask) = (some(rng, 4), some(rng, 4));
    let groups = [one, other - one].into_iter().filter(|it| has_groups && !it.is_empty()).collect();
    Demand { needs: vec![need], required: some(rng, 20), groups }
}

#[test]
fn the_search_finds_what_trying_every_set_finds() {
    let mut solved = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let nodes = rng.u32(1..=8);
        let demand = |index| random_demand(rng, nodes, index == 1 && seed % 2 == 0);
        let demands = Vec::from_iter((0..=seed % 3).map(demand));
        let row = |_| Vec::from_iter((0..nodes).map(|_| rng.u32(10..14)));
        let distances = Some(Vec::from_iter((0..nodes).map(row))).filter(|_| seed % 5 < 2);
        let spread = |set: NumaMask| -> u32 {
            let rows = distances.iter().flat_map(|all| set.iter().map(|from| &all[from as usize]));
            rows.flat_map(|row| set.iter().map(|to| row[to as usize])).sum()
        };
        let sets =
            (1..1_u32 << nodes).map(|bits| (0..nodes).filter(|it| bits >> it & 1 == 1).collect());
        let fitting = sets.filter(|set| demands.iter().all(|it| it.is_met_by(*set)));
        let expected = fitting.min_by_key(|set: &NumaMask| (set.len(), spread(*set), *set));
        let found =
            narrowest((0..nodes).collect(), &Vec::from_iter(&demands), distances.as_deref());
        assert_eq!(found, expected, "seed {seed}");
        solved += usize::from(found.is_some());
    }
    assert!(solved > 750, "{solved}");
}

/// Trying every set would never end.
#[test]
fn sixty_four_nodes_get_an_answer_when_nothing_can_be_pruned() {
    let on =
        |parity| demand(10, 1, &Vec::from_iter((0..64).map(|node| u64::from(node % 2 == parity))));
    let demands = [on(0), on(1)];
    let found = manager(TopologyPolicy::BestEffort, 64, true).align(&demands).unwrap().unwrap();
    assert!(demands.iter().all(|demand| demand.is_met_by(found)));
    assert_eq!(found.len(), 20);
}
