//! The pulls that image volumes need.

use super::*;
use crate::runtime::Feature;

async fn with_volume(image: Value) -> Sim {
    let sim = Sim::new(0);
    sim.runtime.state().features = vec![Feature::ImageVolumes];
    let mounts = ["/a", "/b"].map(|path| json!({"name": "data", "mountPath": path}));
    let volumes =
        json!([{"name": "data", "image": image}, {"name": "unused", "image": {"reference": "x"}}]);
    let app = container("app", json!({"volumeMounts": mounts}));
    sim.create("web", json!({"volumes": volumes, "containers": [app]}));
    wait(60).await;
    sim
}

#[tokio::test(start_paused = true)]
async fn a_mounted_image_is_pulled_once_and_as_its_policy_says() {
    for (image, pulls) in [
        (json!({"reference": "present:1"}), 0),
        (json!({"reference": "present"}), 1),
        (json!({"reference": "present:1", "pullPolicy": "Always"}), 1),
        (json!({"reference": "model:1", "pullPolicy": "IfNotPresent"}), 1),
    ] {
        let sim = with_volume(image.clone()).await;
        assert_eq!((sim.journal("pull").len(), sim.is_ready("web")), (pulls, true), "{image}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_image_that_cannot_be_had_holds_its_container_back_and_names_the_volume() {
    for (policy, reason) in [("Never", "ErrImageNeverPull"), ("Always", "ImagePullBackOff")] {
        let sim = with_volume(json!({"reference": "missing:1", "pullPolicy": policy})).await;
        let waiting = sim.container("web", "app").state.unwrap().waiting.unwrap();
        assert_eq!((text(&waiting.reason), sim.journal("start").len()), (reason, 0));
        assert!(text(&waiting.message).contains("image volume \"data\": "), "{waiting:?}");
    }
}
