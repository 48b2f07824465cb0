//! Which pods make room for a critical one, as the kubelet chooses them.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use podwright_core::resources::{Amounts, claimed, qos_class};

/// The indices of the `candidates` that cover what is `lacking` once the `leaving` have gone, or
/// `None` if all of them would not. A Guaranteed pod goes only if all lower ones are too little,
/// and a Burstable one likewise.
pub(crate) fn victims(
    lacking: &Amounts,
    leaving: &[Arc<Pod>],
    candidates: &[Arc<Pod>],
) -> Option<Vec<usize>> {
    let mut lacking = leaving.iter().fold(lacking.clone(), |rest, pod| less(rest, &claimed(pod)));
    let claims: Vec<_> = candidates.iter().map(|pod| claimed(pod)).collect();
    let mut lower: Vec<_> = (0..candidates.len()).collect();
    let mut victims = Vec::new();
    for class in ["Guaranteed", "Burstable", "BestEffort"] {
        let mut of_class: Vec<_> =
            lower.extract_if(.., |index| qos_class(&candidates[*index]) == class).collect();
        let mut due = lower.iter().fold(lacking.clone(), |rest, index| less(rest, &claims[*index]));
        while !due.is_empty() {
            let size = |index: usize| ["memory", "cpu"].map(|name| claims[index].get(name));
            let best = of_class.iter().copied().min_by(|&one, &other| {
                let [near, far] = [one, other].map(|index| distance(&due, &claims[index]));
                near.total_cmp(&far).then_with(|| size(one).cmp(&size(other)))
            })?;
            of_class.retain(|index| *index != best);
            (due, lacking) = (less(due, &claims[best]), less(lacking, &claims[best]));
            victims.push(best);
        }
    }
    Some(victims)
}

fn less(mut lacking: Amounts, freed: &Amounts) -> Amounts {
    lacking.retain(|name, amount| {
        *amount -= freed.get(name).unwrap_or(&0);
        *amount > 0
    });
    lacking
}

/// How far a claim is from covering what is due. Each resource weighs the same.
fn distance(due: &Amounts, claim: &Amounts) -> f64 {
    let uncovered = |(name, amount): (&String, &i128)| {
        (amount - claim.get(name).unwrap_or(&0)).max(0) as f64 / *amount as f64
    };
    due.iter().map(uncovered).map(|part| part * part).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_cluster::test_pod;

    #[test]
    fn the_fewest_and_smallest_pods_of_the_lowest_classes_go() {
        let pod = |it| Arc::new(test_pod(json!({"containers": [{"name": "c", "resources": it}]})));
        let burstable = |memory: &str| pod(json!({"requests": {"memory": memory}}));
        let exact = json!({"cpu": "1", "memory": "1000"});
        let pods = [
            pod(json!({"requests": exact, "limits": exact})),
            burstable("500"),
            burstable("300"),
            burstable("100"),
            pod(json!({})),
        ];
        let chosen = |resource: &str, amount, leaving: &[Arc<Pod>]| {
            victims(&[(resource.into(), amount)].into(), leaving, &pods)
        };
        assert_eq!(chosen("pods", 1, &[]), Some(vec![4]));
        assert_eq!(chosen("memory", 200, &[]), Some(vec![2]));
        assert_eq!(chosen("memory", 600, &[]), Some(vec![1, 3]));
        assert_eq!(chosen("memory", 901, &[]), Some(vec![0]));
        assert_eq!(chosen("memory", 1100, &[]), Some(vec![0, 3]));
        assert_eq!(chosen("memory", 1901, &[]), None);
        assert_eq!(chosen("memory", 200, &[burstable("200")]), Some(vec![]));
    }
}
