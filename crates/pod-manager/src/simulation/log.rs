//! What an operator finds in the node's log.

use super::*;

/// The lines of a pod's first five minutes, each with its name and UID.
async fn lines(spec: Value, disturb: impl FnOnce(&Sim)) -> Vec<String> {
    let log = Log::capture();
    let mut sim = Sim::running(spec).await;
    disturb(&sim);
    wait(300).await;
    sim.kill_agent().await;
    let text = log.text();
    let names_pod = |line: &str| line.contains("/web\"") && line.contains("uid=\"uid-web\"");
    assert!(text.lines().all(names_pod) && !text.contains("a secret"), "{text}");
    text.lines().map(String::from).collect()
}

#[track_caller]
fn assert_says(lines: &[String], after_the_start: &[&str]) {
    let expected = [&["starting a pod"], after_the_start].concat();
    let each_is_there = lines.iter().zip(&expected).all(|(line, words)| line.contains(words));
    assert!(lines.len() == expected.len() && each_is_there, "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_start_and_an_end_are_a_line_each() {
    let deleted = lines(app_with(json!({})), |sim| sim.delete("web", 30)).await;
    assert_says(&deleted, &["it was deleted"]);
    let job = |code| one_shot(&[exits("app", code, 5)]);
    assert_says(&lines(job(0), |_| {}).await, &["phase=\"Succeeded\""]);
    assert_says(&lines(job(3), |_| {}).await, &["exited with code 3", "app exited with code 3"]);
}

#[tokio::test(start_paused = true)]
async fn each_trouble_is_logged_once_with_its_cause() {
    let from_map = json!({"envFrom": [{"configMapRef": {"name": "settings"}}]});
    for (fields, expected) in [
        (json!({"command": ["exit", "1", "2"]}), &["exited with code 1", "Back-off"][..]),
        (json!({"image": "missing"}), &["Failed to pull image \"missing\": not found"]),
        (json!({"lifecycle": {"postStart": exec("hang")}}), &["a postStart hook has taken 60s"]),
        (
            json!({"livenessProbe": exec("down")}),
            &["Liveness probe failed", "failed liveness probe, will be restarted", "Back-off"],
        ),
    ] {
        assert_says(&lines(app_with(fields), |_| {}).await, expected);
    }
    let absent = |sim: &Sim| sim.cluster.config_maps.set("settings", crate::Lookup::Absent);
    assert_says(&lines(app_with(from_map), absent).await, &["not found"]);
    let oom_kill = |sim: &Sim| sim.run_out_of_memory("web/app", 137);
    assert_says(&lines(app_with(json!({})), oom_kill).await, &["OOMKilled"]);
}

#[tokio::test(start_paused = true)]
async fn a_runtimes_complaint_is_withheld_if_it_may_quote_a_secret() {
    let variable =
        json!({"name": "PW", "valueFrom": {"secretKeyRef": {"name": "db", "key": "pw"}}});
    for (program, expected) in [("login$(PW)", "withheld"), ("login", "not found")] {
        let log = Log::capture();
        let mut sim = Sim::new(0);
        sim.cluster.secrets.put("db", json!({"data": {"pw": "aHVudGVyMg=="}}));
        sim.create("web", app_with(json!({"command": [program], "env": [variable]})));
        wait(5).await;
        sim.kill_agent().await;
        assert!(log.count(expected) > 0 && log.count("hunter2") == 0, "{}", log.text());
    }
}

#[tokio::test(start_paused = true)]
async fn a_trouble_that_lasts_is_brought_up_every_ten_minutes() {
    let log = Log::capture();
    let _sim = Sim::running(app_with(json!({"readinessProbe": exec("down")}))).await;
    wait(3500).await;
    assert_eq!(log.count("Readiness probe failed"), 6);
}
