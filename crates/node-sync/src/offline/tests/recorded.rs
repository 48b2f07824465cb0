//! The copy that the first release wrote in a lab, with another token.

use super::*;

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/offline/tests/recorded-v1");
const UID: &str = "7c1e7850-f85a-4ac1-88a7-b253ecc2f754";

#[tokio::test(start_paused = true)]
async fn what_the_first_release_wrote_is_served_whole() {
    let folder = copy_of(RECORDED);
    let mut rig = Rig::open(&folder, "lab-node").unwrap();
    let (pod, cluster) = (rig.manager.recv().await.unwrap().pods.remove(0), &rig.cluster);
    let claim = cluster.claim("ns", "disk").await.unwrap();
    for (stem, served) in [
        (&*format!("pod_{UID}"), json!(*pod.pod)),
        (&format!("token_{UID}_3607_"), json!(rig.token(&pod).await.value)),
        ("secret_ns_key", shown(&cluster.secret("ns", "key"))),
        ("configmap_ns_settings", shown(&cluster.config_map("ns", "settings"))),
        ("services_default", shown(&cluster.services())),
        ("claim_ns_disk", json!([claim, cluster.volume("pv").await.unwrap()])),
    ] {
        assert_eq!(served, saved(RECORDED, stem), "{stem}");
    }
    for field in ["metadata", "status"] {
        assert_eq!(shown(&cluster.node())[field], saved(RECORDED, "node")[field]);
    }
    assert_eq!(shown(&cluster.config_map("ns", "missing")), "absent");
    assert_eq!(cluster.runtime_class("vm").await.unwrap().handler, "runc");
    assert_eq!(names(&folder), names(RECORDED));
}
