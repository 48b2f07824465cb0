//! A shutdown that does not come.

use super::{static_pods::static_pod, *};
use crate::Shutdown;

/// Ordinary pods have 20 s, and then those of priority 1000 as long.
fn begin(sim: &Sim) -> Shutdown {
    let shutdown = sim.shutdown.clone().unwrap();
    let stopping = shutdown.clone();
    let periods = [(0, seconds(20)), (1000, seconds(20))].into();
    tokio::spawn(async move { stopping.stop_pods(&periods).await });
    shutdown
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_shutdown_stops_no_more_pods_and_fails_none_that_can_run_again() {
    let sim = Sim::new(0);
    sim.create("web", json!({"containers": [stubborn()]}));
    sim.create("job", one_shot(&[stubborn()]));
    sim.create("late", json!({"priority": 1000, "containers": [app()]}));
    wait(1).await;
    let shutdown = begin(&sim);
    wait(5).await;
    shutdown.cancel();
    wait(120).await;

    assert_eq!(sim.journal("term late"), [""; 0]);
    assert_eq!(sim.times("start web/app"), [0, 21]);
    let web = sim.status("web");
    assert!(is_ready(&web) && web.reason.is_none());
    assert!(items(&web.conditions).iter().all(|it| it.type_ != "DisruptionTarget"));
    assert!(!sim.config.pod_dir("uid-web").join("podwright-verdict.json").exists());
    assert_eq!((sim.phase("job"), sim.times("start job/app")), ("Failed".into(), vec![0]));

    begin(&sim);
    wait(60).await;
    assert_eq!(["web", "late"].map(|name| sim.phase(name)), ["Failed"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_that_has_stopped_runs_again() {
    let sim = Sim::with_files(static_pod("a", json!({"containers": [app()]}))).await;
    wait(1).await;
    let shutdown = begin(&sim);
    wait(5).await;
    assert_eq!(text(&sim.last_write().phase), "Failed");
    shutdown.cancel();
    wait(5).await;
    assert!(is_ready(&sim.last_write()) && sim.last_write().reason.is_none());
}
