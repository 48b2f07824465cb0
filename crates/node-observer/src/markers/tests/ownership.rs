//! Whose a mark is.

use super::*;

const MANAGED_V1: &str = r#"{"version":1,"pod":"p1","entries":[{"marker":"idle","probe":"idle","state":"Succeeded","container":"c1","marks":{"labels":{"idle":"yes"},"annotations":{"cost":"-1"},"conditions":{"Idle":"True"}}}]}"#;

fn another(name: &str, selector: Value, labels: Value) -> Value {
    let mut marker = idle();
    marker["metadata"] = json!({"namespace": "games", "name": name});
    marker["spec"]["selector"] = json!({"matchExpressions": [selector]});
    let probe = &mut marker["spec"]["probes"][0];
    probe["podConditionType"] = "".into();
    probe["markerPolicy"] = json!([{"state": "Succeeded", "labels": labels}]);
    marker
}

#[tokio::test(start_paused = true)]
async fn the_ledger_keeps_its_format() {
    let world = World::new();
    let _agent = world.start(&[idle()]).await;
    assert_eq!(world.cluster().pod["metadata"]["annotations"][managed::ANNOTATION], MANAGED_V1);
}

#[tokio::test(start_paused = true)]
async fn a_ledger_of_another_pod_or_version_removes_nothing() {
    let copied = MANAGED_V1.replace("p1", "p0");
    let newer = MANAGED_V1.replace(":1,", ":2,");
    for (text, expected) in
        [(MANAGED_V1, ""), (&copied, "+ idle=yes"), (&newer, "+ idle=yes"), ("{", "+ idle=yes")]
    {
        let world = World::new();
        world.edit(|pod| {
            pod["metadata"]["labels"]["idle"] = "yes".into();
            pod["metadata"]["annotations"][managed::ANNOTATION] = text.into();
        });
        let _agent = world.start(&[]).await;
        assert_eq!(world.marks(), expected, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_ledger_cannot_claim_a_condition_that_no_marker_wrote() {
    for status in ["True", ""] {
        let world = World::new();
        let text = MANAGED_V1.replace(r#""Idle":"True""#, &format!(r#""Initialized":"{status}""#));
        world.edit(|pod| pod["metadata"]["annotations"][managed::ANNOTATION] = text.into());
        let _agent = world.start(&[]).await;
        assert_eq!(world.marks(), "");
        assert_eq!(world.cluster().pod["status"]["conditions"][0]["type"], "Initialized");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_that_the_stream_has_not_brought_is_not_overwritten() {
    let world = World::new();
    let _agent = world.start(&[idle()]).await;
    let _silent = world.cluster().stream.take();
    world.edit(|pod| pod["metadata"]["labels"]["idle"] = "mine".into());
    world.cluster().exit_code = Ok(1);
    assert_eq!(world.settled_marks().await, "+ Idle=False idle=mine");
}

#[tokio::test(start_paused = true)]
async fn a_new_pod_of_the_same_name_does_not_get_the_old_ones_marks() {
    let world = World::new();
    let agent = world.start(&[]).await;
    let _silent = world.cluster().stream.take();
    world.edit(|pod| pod["metadata"]["uid"] = "p2".into());
    agent.markers.put(&idle()).unwrap();
    assert_eq!(world.settled_marks().await, "");
    assert_ne!(world.cluster().execs.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn of_two_markers_the_first_by_name_has_a_key_and_hands_it_on() {
    let world = World::new();
    let second =
        another("idler", json!({"key": "app", "operator": "Exists"}), json!({"idle": "2"}));
    let agent = world.start(&[second, idle()]).await;
    assert_eq!(world.marks(), SUCCEEDED);
    agent.markers.delete(&Key::new("games", "idle"));
    assert_eq!(world.settled_marks().await, "+ idle=2");
}

#[tokio::test(start_paused = true)]
async fn a_marker_sees_other_markers_labels_but_not_its_own() {
    let world = World::new();
    let a = another("a", json!({"key": "a", "operator": "DoesNotExist"}), json!({"a": "1"}));
    let b = another("b", json!({"key": "a", "operator": "Exists"}), json!({"b": "1"}));
    let _agent = world.start(&[a, b]).await;
    assert_eq!(world.settled_marks().await, "+ a=1 b=1");
    assert_eq!(world.cluster().writes, 2);
}

#[tokio::test(start_paused = true)]
async fn a_removed_mark_returns_at_most_once_a_second() {
    let world = World::new();
    let _agent = world.start(&[idle()]).await;
    for _ in 0..100 {
        world.edit(|pod| pod["metadata"]["labels"] = json!({"app": "game"}));
        sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(world.settled_marks().await, SUCCEEDED);
    assert!((6..=7).contains(&world.cluster().writes));
}

#[tokio::test(start_paused = true)]
async fn in_any_history_a_users_label_stays_and_all_else_goes() {
    for seed in 0..100 {
        fastrand::seed(seed);
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let (mut agent, mut own) = (world.start(&[]).await, None);
        for _ in 0..30 {
            let label = world.cluster().pod["metadata"]["labels"].get("idle").cloned();
            let record = world.cluster().pod["metadata"]["annotations"].to_string();
            match random.u8(..8) {
                0 | 1 => agent.markers.put(&idle()).unwrap(),
                2 => agent.markers.delete(&Key::new("games", "idle")),
                3 => world.cluster().exit_code = Ok(random.i32(0..2)),
                4 => {
                    // The value that a marker would write is the user's too, if it came first.
                    let is_first = label.is_none() && !record.contains("labels");
                    own = Some(if is_first { "yes" } else { "mine" });
                    world.edit(|pod| pod["metadata"]["labels"]["idle"] = own.into());
                }
                5 => {
                    own = None;
                    let labels = json!({"app": random.choice(["game", "other"])});
                    world.edit(|pod| pod["metadata"]["labels"] = labels);
                }
                6 => world.edit(|pod| {
                    pod["status"]["containerStatuses"] = running(&random.u8(..).to_string())
                }),
                _ => {
                    drop(agent);
                    agent = world.boot();
                    agent.markers.sync();
                }
            }
            sleep(Duration::from_millis(random.u64(..1 << 11) >> random.u8(..8))).await;
            if let Some(own) = own {
                assert_eq!(world.cluster().pod["metadata"]["labels"]["idle"], own, "seed {seed}");
            }
        }
        agent.markers.delete(&Key::new("games", "idle"));
        let expected = own.map(|own| format!("idle={own}")).unwrap_or_default();
        assert_eq!(world.settled_marks().await, expected, "seed {seed}");
    }
}
