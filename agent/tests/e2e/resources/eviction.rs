use podwright_host::Cgroup;

use super::*;
use crate::support::mount_tmpfs;

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn the_pod_that_takes_the_memory_goes_and_the_condition_outlasts_a_restart() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("memory").await;
    create(&namespace, "modest", "", requesting("16Mi"), json!({})).await;
    namespace.wait_for_ready("modest").await;
    let all_pods = Cgroup::new(std::env::var("LAB_CGROUP").unwrap() + "/kubepods");
    let room = all_pods.memory().unwrap().working_set as i64 + (400 << 20);
    let settings = format!(
        "kubeReserved: {{memory: '{}'}}\nevictionHard: {{memory.available: 250Mi}}",
        memory_capacity(&lab).await - room
    );
    let tuned = Tuned::start(&lab, &settings).await;

    let hoard = "dd if=/dev/zero bs=250M count=1 | sleep 600";
    create(&namespace, "hog", hoard, requesting("32Mi"), json!({})).await;
    let hog = failed(&namespace, "hog", "Evicted").await;
    let message = hog["message"].as_str().unwrap();
    assert!(
        message.starts_with("The node was low on resource: memory. Threshold quantity: 250Mi, ")
    );
    assert!(message.ends_with("request is 32Mi, has larger consumption of memory. "), "{message}");
    let disruption = condition(&hog, "DisruptionTarget");
    assert_eq!([&disruption["reason"], &disruption["message"]], ["TerminationByKubelet", message]);
    wait_for_event(&lab, "hog", "Evicted", message).await;
    wait_for_event(&lab, NODE, "EvictionThresholdMet", "Attempting to reclaim memory").await;
    lab.wait_for_condition("MemoryPressure", "True").await;
    let since = async || {
        condition(&node_status(&lab).await, "MemoryPressure")["lastTransitionTime"].clone()
    };
    let before = since().await;

    lab.kill("node").await;
    lab.again("node").await;
    create(&namespace, "asks", "", requesting("16Mi"), json!({})).await;
    namespace.wait_for_ready("asks").await;
    create(&namespace, "asks-nothing", "", json!({}), json!({})).await;
    let rejected = failed(&namespace, "asks-nothing", "Evicted").await;
    assert_eq!(rejected["message"], "Pod was rejected: The node had condition: [MemoryPressure]. ");
    assert_eq!(since().await, before);
    assert_untouched(&namespace, "modest").await;
    tuned.relieve("MemoryPressure").await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_soft_eviction_for_disk_is_finished_by_the_next_agent() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("disk").await;
    let _disk = mount_tmpfs("/var/lib/kubelet", "64m").await;
    let settings = "evictionSoft: {nodefs.available: 50%}
                    evictionSoftGracePeriod: {nodefs.available: 1ms}
                    evictionMaxPodGracePeriod: 10";
    let tuned = Tuned::start(&lab, settings).await;
    let fill = |size: u32| format!("dd if=/dev/zero of=/scratch/file bs=1M count={size}");
    create(&namespace, "modest", &fill(1), json!({}), json!({})).await;
    create(&namespace, "needed", &fill(24), json!({}), critical()).await;
    namespace.wait_for_all_ready(&["modest", "needed"]).await;
    let script =
        format!("trap 'echo asked to stop; rm /scratch/file' TERM; {}; sleep 600 & wait", fill(16));
    create(&namespace, "filler", &script, json!({}), json!({"terminationGracePeriodSeconds": 600}))
        .await;

    // The API server may know nothing yet, and the next agent finds room enough.
    let logs = async || namespace.try_kubectl(&["logs", "filler"]).await.stdout;
    let is_asked = async || String::from_utf8_lossy(&logs().await).contains("asked to stop");
    wait_until("the filler is asked to stop", is_asked).await;
    lab.wait_for_condition("DiskPressure", "True").await;
    lab.kill("node").await;
    lab.again("node").await;
    let filler = failed(&namespace, "filler", "Evicted").await;
    let low = "The node was low on resource: ephemeral-storage. Threshold quantity: 32Mi, ";
    assert!(filler["message"].as_str().unwrap().starts_with(low), "{filler:#}");
    assert_eq!(filler["containerStatuses"][0]["restartCount"], 0);
    for name in ["modest", "needed"] {
        assert_untouched(&namespace, name).await;
    }
    namespace.kubectl(&["delete", "pods", "--all"]).await;
    tuned.relieve("DiskPressure").await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn unused_images_go_when_their_disk_is_short() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("images").await;
    lab.script(&["image", "reclaimed:1", r#"{"User": "4321"}"#]).await;
    let mut user = container("main", "", json!({}));
    user["image"] = "127.0.0.1:5000/reclaimed:1".into();
    create(&namespace, "user", "", json!({}), json!({"containers": [user]})).await;
    create(&namespace, "needed", "", json!({}), critical()).await;
    namespace.wait_for_all_ready(&["user", "needed"]).await;
    let list = ["run", "ctr", "--namespace=k8s.io", "images", "list", "--quiet"];
    let is_listed = async || lab.script(&list).await.contains("/reclaimed:");
    assert!(is_listed().await);
    namespace.kubectl(&["delete", "pod", "user"]).await;

    let tuned =
        Tuned::start(&lab, "evictionHard: {imagefs.available: 99.999%}\nimageMinimumGCAge: 1s")
            .await;
    lab.wait_for_condition("DiskPressure", "True").await;
    wait_until("the image has gone", async || !is_listed().await).await;
    assert_untouched(&namespace, "needed").await;
    tuned.relieve("DiskPressure").await;
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_pod_is_held_to_its_limits_of_ephemeral_storage() {
    let lab = Lab::shared().await;
    let namespace = lab.namespace("storage").await;
    let limit = |size: &str| json!({"limits": {"ephemeral-storage": size}});
    let fill = |file: &str| format!("dd if=/dev/zero of={file} bs=1M count=3");
    create(&namespace, "within", &fill("/scratch/file"), limit("9Mi"), json!({})).await;
    create(&namespace, "needed", &fill("/scratch/file"), limit("2Mi"), critical()).await;
    namespace.wait_for_all_ready(&["within", "needed"]).await;
    create(&namespace, "volume", &fill("/scratch/file"), limit("2Mi"), json!({})).await;
    for (name, file) in [("layer", "/file"), ("message", "/dev/termination-log")] {
        let pair =
            [container("main", &fill(file), limit("2Mi")), container("other", "", limit("9Mi"))];
        create(&namespace, name, "", json!({}), json!({"containers": pair})).await;
    }
    let in_etc = ["hosts", "hostname", "resolv.conf"];
    let in_etc = in_etc.map(|file| fill(&format!("/etc/{file}"))).join("; ");
    create(&namespace, "etc", &in_etc, limit("8Mi"), json!({})).await;

    let of_container = "Container main exceeded its local ephemeral storage limit \"2Mi\". ";
    for (name, message) in [
        ("volume", "Pod ephemeral local storage usage exceeds the total limit of containers 2Mi. "),
        ("layer", of_container),
        ("message", of_container),
        ("etc", "Pod ephemeral local storage usage exceeds the total limit of containers 8Mi. "),
    ] {
        let status = failed(&namespace, name, "Evicted").await;
        assert_eq!(status["message"], message);
        assert_eq!(*condition(&status, "DisruptionTarget"), Value::Null);
    }
    for name in ["within", "needed"] {
        assert_untouched(&namespace, name).await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster: run scripts/test"]
async fn a_critical_pod_takes_the_place_of_another() {
    let lab = Lab::exclusive().await;
    let namespace = lab.namespace("preempt").await;
    let most = requesting(memory_capacity(&lab).await / 10 * 6);
    create(&namespace, "small", "", requesting("16Mi"), json!({})).await;
    create(&namespace, "large", "", most.clone(), json!({})).await;
    namespace.wait_for_all_ready(&["small", "large"]).await;
    create(&namespace, "needed", "", most, critical()).await;
    namespace.wait_for_ready("needed").await;

    let large = failed(&namespace, "large", "Preempting").await;
    assert_eq!(large["message"], "Preempted in order to admit critical pod");
    assert_eq!(
        condition(&large, "DisruptionTarget")["message"],
        "Pod was preempted by Kubelet to accommodate a critical pod."
    );
    wait_for_event(&lab, "large", "Preempting", "Preempted in order").await;
    assert_untouched(&namespace, "small").await;
    namespace.kubectl(&["delete", "pods", "--all"]).await;
}
