//! A pod never leaves the handler of its RuntimeClass.

use super::*;

#[tokio::test(start_paused = true)]
async fn a_sandbox_is_replaced_under_its_handler_though_the_runtime_does_not_tell_it() {
    let sim = Sim::new(0);
    sim.cluster.runtime_classes.put("vm", json!({"handler": "kata"}));
    sim.create("web", json!({"runtimeClassName": "vm", "containers": [app()]}));
    wait(10).await;
    sim.end_all_processes();
    wait(60).await;
    assert!(sim.is_ready("web"));
    assert_eq!(sim.runtime.state().handlers, ["kata", "kata"]);
}
