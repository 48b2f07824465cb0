//! Pods change their size while they run.

mod cgroups;
mod random;

use podwright_core::compute::Compute;

pub(super) use self::cgroups::Cgroups;
use super::*;

/// Thousandths of a core, and as many KiB of memory.
fn resources(size: i64) -> Value {
    let amounts = json!({"cpu": format!("{size}m"), "memory": format!("{size}Ki")});
    json!({"requests": amounts, "limits": amounts})
}

/// Its container exits with 0 when it is asked to stop, which would end the pod.
fn spec(size: i64, policy: &str) -> Value {
    let policy = json!([{"resourceName": "memory", "restartPolicy": policy}]);
    let app = container("app", json!({"resources": resources(size), "resizePolicy": policy}));
    json!({"restartPolicy": "OnFailure", "containers": [app]})
}

fn cpu_of(pod: &Pod) -> i64 {
    Compute::of_pod(pod).cpu_request
}

impl Sim {
    async fn with_sizes(pods: &[(&str, i64)]) -> Self {
        let sim = Self::new(0);
        pods.iter().for_each(|(name, size)| sim.create(name, spec(*size, "NotRequired")));
        wait(1).await;
        sim
    }

    fn resize(&self, name: &str, size: i64) {
        self.api().edit(name, |pod| {
            pod.metadata.generation = Some(pod.metadata.generation.unwrap_or(1) + 1);
            let app = &mut pod.spec.as_mut().unwrap().containers[0];
            app.resources = serde_json::from_value(resources(size)).unwrap();
        });
    }

    fn granted(&self, name: &str) -> i64 {
        let cpu = &self.container(name, "app").allocated_resources.unwrap()["cpu"];
        podwright_core::quantity::millis(&cpu.0).unwrap()
    }

    /// The size that the status, the container and the pod's cgroup agree on, and then the reasons
    /// of the conditions of a resize.
    fn size(&self, name: &str) -> String {
        let (app, status) = (self.container(name, "app"), self.status(name));
        let shown = Compute::of(app.resources.as_ref());
        let id = text(&app.container_id).trim_start_matches("sim://");
        let state = self.runtime.state();
        assert!(app.state.unwrap().running.is_some(), "{name} does not run");
        assert_eq!(state.sizes.limits[id], shown, "{name}'s container");
        assert_eq!(state.sizes.limits[&format!("uid-{name}")], shown, "{name}'s cgroup");
        let conditions = items(&status.conditions).iter().filter(|it| it.type_.contains("Resize"));
        let reasons = conditions.map(|it| format!(" {}", it.reason.as_ref().unwrap_or(&it.type_)));
        format!("{}{}", shown.cpu_limit, String::from_iter(reasons))
    }

    /// An API server would refuse every later status.
    fn assert_never_shown_as_ended(&self) {
        for app in self.api().writes.iter().flat_map(|it| items(&it.container_statuses)) {
            let end = app.state.as_ref().and_then(|state| state.terminated.as_ref());
            assert!(end.is_none_or(|end| end.exit_code != 0), "{app:?}");
        }
    }

    fn resize_events(&self) -> Vec<String> {
        self.api().events.iter().filter(|it| it.contains("Resize")).cloned().collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_resize_takes_one_call_and_one_write_and_restarts_nothing() {
    let sim = Sim::with_sizes(&[("web", 500)]).await;
    assert!(!sim.config.root_dir.join("allocated_pods_state").exists());
    for size in [900, 200] {
        let writes = sim.api().writes.len();
        sim.resize("web", size);
        wait_millis(50).await;
        assert_eq!((sim.size("web"), sim.granted("web")), (size.to_string(), size));
        assert_eq!(sim.api().writes.len(), writes + 1);
    }
    assert_eq!((sim.journal("resize").len(), sim.journal("start").len()), (2, 1));
    assert_eq!(sim.resize_events(), ["web ResizeCompleted"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_of_restarts_brings_no_back_off() {
    let sim = Sim::running(spec(500, "RestartContainer")).await;
    for size in [900, 200, 300] {
        sim.resize("web", size);
        wait(1).await;
        assert_eq!(sim.size("web"), size.to_string());
    }
    assert_eq!((sim.journal("resize").len(), sim.journal("start").len()), (0, 4));
    sim.assert_never_shown_as_ended();
}

#[tokio::test(start_paused = true)]
async fn a_deferred_resize_is_granted_the_moment_that_there_is_room() {
    type MakeRoom = fn(&Sim);
    let ways: [MakeRoom; 3] = [
        |sim| sim.delete("other", 1),
        |sim| sim.resize("other", 100),
        |sim| sim.config.capacity.update(|node| node.allocatable.cpu_millis = 4000),
    ];
    for make_room in ways {
        let sim = Sim::with_sizes(&[("web", 500), ("other", 1000)]).await;
        sim.resize("web", 1500);
        wait(100).await;
        assert_eq!((sim.size("web"), sim.granted("web")), ("500 Deferred".into(), 500));
        make_room(&sim);
        wait_millis(150).await;
        assert_eq!(sim.size("web"), "1500");
        assert_eq!(sim.resize_events()[0], "web ResizeDeferred");
    }
}

#[tokio::test(start_paused = true)]
async fn room_goes_to_the_highest_priority_then_the_longest_wait_and_last_to_new_pods() {
    let sim = Sim::with_sizes(&[("late", 100), ("early", 100), ("other", 1600)]).await;
    let mut important = spec(100, "NotRequired");
    important["priority"] = 5.into();
    sim.create("important", important);
    for name in ["early", "late", "important"] {
        wait(2).await;
        sim.resize(name, 600);
    }
    wait(2).await;
    sim.create("new", spec(500, "NotRequired"));
    sim.resize("other", 600);
    wait(5).await;
    let sizes = ["important", "early", "late"].map(|name| sim.size(name));
    assert_eq!(sizes, ["600", "600", "100 Deferred"]);
    assert_eq!(sim.status("new").reason.unwrap(), "OutOfcpu");
}

#[tokio::test(start_paused = true)]
async fn an_infeasible_size_takes_no_room_under_this_agent_or_the_next() {
    for loses_its_record in [false, true] {
        let mut sim = Sim::with_sizes(&[("web", 500)]).await;
        sim.resize("web", 5000);
        wait(1).await;
        let shown = sim.status("web");
        sim.kill_agent().await;
        if loses_its_record {
            std::fs::write(sim.config.root_dir.join("allocated_pods_state"), "{").unwrap();
        }
        sim.start_agent();
        sim.create("new", spec(1500, "NotRequired"));
        wait(5).await;
        assert_eq!((sim.status("web"), sim.size("new")), (shown, "1500".into()));
        sim.crash("web/app");
        wait(1).await;
        assert_eq!(sim.size("web"), "500 Infeasible");
        sim.resize("web", 500);
        wait(1).await;
        assert_eq!(sim.size("web"), "500");
        assert_eq!(sim.resize_events(), ["web ResizeInfeasible"]);
    }
}

#[tokio::test(start_paused = true)]
async fn memory_is_not_limited_to_less_than_is_in_use() {
    let sim = Sim::with_sizes(&[("web", 500)]).await;
    let set_used = |kib: u64| sim.runtime.state().sizes.used.insert("web/app".into(), kib << 10);
    set_used(300);
    sim.resize("web", 200);
    wait(1).await;
    let writes = sim.api().writes.len();
    set_used(250);
    wait(100).await;
    assert_eq!((sim.size("web"), sim.api().writes.len()), ("500 Error".into(), writes));
    set_used(150);
    wait(11).await;
    assert_eq!(sim.size("web"), "200");
    assert_eq!(sim.resize_events(), ["web ResizeError", "web ResizeCompleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_size_that_cannot_be_written_down_waits() {
    let sim = Sim::with_sizes(&[("web", 500)]).await;
    let file = sim.config.root_dir.join("allocated_pods_state");
    std::fs::create_dir(&file).unwrap();
    sim.resize("web", 900);
    wait(20).await;
    assert_eq!(sim.size("web"), "500 Deferred");
    std::fs::remove_dir(&file).unwrap();
    wait(6).await;
    assert_eq!(sim.size("web"), "900");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_resize_shows_no_sizes_and_keeps_the_old() {
    for is_the_runtime in [true, false] {
        let sim = Sim::with(0, |sim| sim.config.resizes_pods = is_the_runtime);
        sim.runtime.state().sizes.is_rigid = is_the_runtime;
        sim.create("web", spec(500, "NotRequired"));
        wait(1).await;
        sim.resize("web", 900);
        wait(1).await;
        assert_eq!(sim.container("web", "app").resources, None);
        assert_eq!(sim.resize_events(), ["web ResizeInfeasible"]);
        assert_eq!(sim.journal("resize"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_pods_own_resources_are_not_resized() {
    let mut spec = spec(500, "NotRequired");
    spec["resources"] = resources(500);
    let mut sim = Sim::running(spec).await;
    sim.edit_spec("web", |spec| spec.resources = serde_json::from_value(resources(900)).unwrap());
    for _ in 0..2 {
        wait(1).await;
        assert_eq!(sim.size("web"), "500 Infeasible");
        sim.restart_agent().await;
    }
}

#[tokio::test(start_paused = true)]
async fn huge_pages_are_admitted_by_their_size() {
    let sim = Sim::new(0);
    sim.config.capacity.update(|node| node.huge_pages = [("hugepages-2Mi".into(), 6 << 20)].into());
    for (name, resource, reason) in [
        ("a", "hugepages-2Mi", None),
        ("b", "hugepages-2Mi", Some("OutOfhugepages-2Mi")),
        ("c", "hugepages-64Ki", Some("OutOfhugepages-64Ki")),
    ] {
        sim.create(name, json!({"containers": [asking(app(), json!({resource: "4Mi"}))]}));
        wait(3).await;
        assert_eq!(sim.status(name).reason.as_deref(), reason);
        assert_eq!(sim.is_ready(name), reason.is_none());
    }
}

/// A call takes 10 ms, and has its effect halfway.
#[tokio::test(start_paused = true)]
async fn the_agent_may_be_killed_at_any_step_and_the_resize_then_taken_back() {
    for (policy, longest) in [("NotRequired", 40), ("RestartContainer", 100)] {
        for (first, second) in [(900, 900), (900, 500), (200, 500), (200, 5000)] {
            for millis in (2..longest).step_by(5) {
                let mut sim = Sim::running(spec(500, policy)).await;
                sim.resize("web", first);
                wait_millis(millis).await;
                sim.kill_agent().await;
                sim.resize("web", second);
                sim.start_agent();
                wait(30).await;
                let expected =
                    if second > 2000 { format!("{first} Infeasible") } else { second.to_string() };
                let case = format!("{policy} to {first}, killed at {millis} ms");
                assert_eq!(sim.size("web"), expected, "{case}");
                let resizes = if second == 500 { 2 } else { 1 };
                let restarts = if policy == "NotRequired" { 0..=0 } else { 1..=resizes };
                let count = sim.container("web", "app").restart_count;
                assert!(restarts.contains(&count), "{case}: {count}");
                sim.kill_agent().await;
            }
        }
    }
}
