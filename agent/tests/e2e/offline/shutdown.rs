//! A graceful shutdown, and then a boot with neither API server nor registry.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::*;
use crate::{
    private_images::{pod_of, push, set_login},
    resources::logind::Logind,
    support::{NODE, container_id, has_restarted, main_status},
};

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_pods_that_a_shutdown_stopped_run_their_own_images_again() {
    let lab = Lab::exclusive().await;
    let namespace = &lab.namespace("reboot").await;
    let (ns, settings) = (namespace.name(), tempfile::tempdir().unwrap());
    let periods = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n\
                   shutdownGracePeriod: 200s\nshutdownGracePeriodCriticalPods: 100s";
    fs::write(settings.path().join("shutdown.conf"), periods).unwrap();
    let logind = Logind::start(&lab).await;
    let _agent = start_agent(&lab, &[&format!("--config-dir={}", settings.path().display())]).await;

    let image = push(&lab, namespace, "old").await;
    set_login(namespace, "lab-password").await;
    let runs = |name: &str, image: &str, on_term: &str| {
        let mut pod = pod_of(name, image, "Always");
        pod["metadata"]["namespace"] = ns.into();
        pod["spec"]["terminationGracePeriodSeconds"] = 600.into();
        pod["spec"]["containers"][0]["command"][2] =
            format!("echo $VERSION; trap '{on_term} exit' TERM; sleep 3600 & wait").into();
        pod
    };
    // The API server hears of the end of `told`, and is gone before that of `untold`.
    let mut untold = runs("untold", &image, "");
    untold["spec"]["priorityClassName"] = "system-cluster-critical".into();
    namespace.apply(&format!("{}\n{untold}", runs("told", &image, ""))).await;
    let mut of_file = runs("static", &image.replace(":5001", ":5000"), "");
    of_file["spec"]["imagePullSecrets"].take();
    let manifest = tempfile::Builder::new().prefix("reboot").tempfile_in(lab.path("manifests"));
    let manifest = manifest.unwrap();
    fs::write(&manifest, of_file.to_string()).unwrap();
    let names = ["told", "untold", &format!("static-{NODE}")];
    namespace.wait_for_all_ready(&names).await;
    // Another pod moves the tag. It also holds up the shutdown until the test lets it go.
    push(&lab, namespace, "new").await;
    let mut mover = runs("mover", &image, "until [ -e /go ]; do sleep 0.1; done;");
    mover["spec"]["restartPolicy"] = "Never".into();
    let mover = namespace.start(&mover).await;

    wait_until("the agent holds a lock", async || logind.is_inhibited()).await;
    logind.prepare_for_shutdown(true).await;
    namespace.wait_for_phase("told", "Failed").await;
    lab.kill("apiserver").await;
    let id = container_id(&mover);
    sh(&format!("ctr -n k8s.io tasks exec --exec-id go {id} touch /go || true")).await;
    wait_until("the agent lets go", async || !logind.is_inhibited()).await;

    for process in ["node", "registry", "private-registry"] {
        lab.kill(process).await;
    }
    logind.prepare_for_shutdown(false).await;
    lab.again("node").await;
    wait_until("they run again", async || ask(ns, &["pods"]).await.matches("1/1").count() == 3)
        .await;
    for name in names {
        wait_until("it is the old image", async || ask(ns, &["logs", name]).await == "old\n").await;
    }

    lab.again("apiserver").await;
    let has_ended_again =
        |pod: &Pod| has_restarted(pod) && main_status(pod)["state"]["terminated"].is_object();
    let told = json!(namespace.wait_for_pod("told", has_ended_again).await.status);
    assert_eq!([&told["phase"], &told["reason"]], ["Failed", "Terminated"]);
    let untold = json!(namespace.wait_for_pod("untold", has_restarted).await.status);
    assert_eq!(json!([untold["phase"], untold["reason"]]), json!(["Running", null]));
    let mover = json!(namespace.wait_for_phase("mover", "Failed").await.status);
    assert_eq!(mover["containerStatuses"][0]["restartCount"], 0);
}
