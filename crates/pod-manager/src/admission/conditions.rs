//! Whether the node is in a state to take the pod.

use k8s_openapi::api::core::v1::{Pod, Taint};
use podwright_core::{
    pod::{PodExt, items},
    resources::qos_class,
};
use podwright_resources::Rejection;

use super::placement::tolerates;
use crate::eviction::Pressure;

/// For a pod that is not critical. A lack of memory alone turns away only those that request none.
pub(crate) fn check_pressure(pod: &Pod, pressure: Pressure) -> Result<(), Rejection> {
    let key = "node.kubernetes.io/memory-pressure".into();
    let taint = Taint { key, effect: "NoSchedule".into(), ..Taint::default() };
    let bears_memory = qos_class(pod) != "BestEffort"
        || items(&pod.spec().tolerations).iter().any(|it| tolerates(it, &taint));
    if !pressure.disk && !pressure.pids && (!pressure.memory || bears_memory) {
        return Ok(());
    }
    let conditions = Vec::from_iter(pressure.conditions()).join(" ");
    Err(Rejection::new("Evicted", format!("The node had condition: [{conditions}]. ")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::test_cluster::test_pod;

    #[test]
    fn memory_pressure_turns_away_the_best_effort_and_any_other_pressure_all() {
        let asking = json!({"name": "c", "resources": {"requests": {"cpu": "1"}}});
        let pods = [
            json!({"containers": []}),
            json!({"containers": [], "tolerations": [{"operator": "Exists"}]}),
            json!({"containers": [asking]}),
        ]
        .map(test_pod);
        let admitted = |pressure| pods.each_ref().map(|pod| check_pressure(pod, pressure).is_ok());
        let memory = Pressure { memory: true, ..Pressure::default() };
        assert_eq!(admitted(Pressure::default()), [true; 3]);
        assert_eq!(admitted(memory), [false, true, true]);
        assert_eq!(admitted(Pressure { pids: true, ..memory }), [false; 3]);
        assert_eq!(
            check_pressure(&pods[0], Pressure { disk: true, ..memory }).unwrap_err().message,
            "The node had condition: [MemoryPressure DiskPressure]. "
        );
    }
}
