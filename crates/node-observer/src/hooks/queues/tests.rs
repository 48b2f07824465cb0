use std::collections::BTreeMap;

use serde_json::{Value, json, value::to_raw_value};

use super::{
    queue::{MAX_BYTES, MAX_LENGTH, MERGE_FROM},
    take::MAX_BATCH_BYTES,
    *,
};
use crate::hooks::{config::Change, context::Cause};

fn queues(hooks: &[&str]) -> Queues {
    let parse = |yaml| Config::parse(format!("{{configVersion: v1, {yaml}}}").as_bytes()).unwrap();
    Queues::new(hooks.iter().map(parse).collect(), &Metrics::default())
}

/// One binding on pods, past its first Synchronization.
fn started(more: &str) -> Queues {
    let mut queues = queues(&[&format!("kubernetes: [{{kind: Pod, {more}}}]")]);
    while !queues.is_listed() {
        queues.listed(0);
    }
    queues.open();
    drain(&mut queues, MAIN);
    queues
}

fn item(name: &str, result: impl serde::Serialize) -> Item {
    let id = Arc::new(Id { namespace: "web".into(), name: name.into(), uid: name.into() });
    Item {
        id,
        object: None,
        filter_result: Some(to_raw_value(&result).unwrap()),
        filter_error: None,
    }
}

fn describe(run: &Run) -> String {
    let show = |item: &Arc<Item>| format!(" {}={}", item.id.name, item.result().unwrap());
    match &run.context.cause {
        None => format!("onStartup {}", run.hook),
        Some(Cause::Event { change, item }) => format!("{change:?}{}", show(item)),
        Some(Cause::Schedule | Cause::Group { .. }) => {
            let snapshots = run.context.snapshots.values().flatten();
            format!("{}{}", run.context, snapshots.map(show).collect::<String>())
        }
        Some(Cause::Synchronization { objects }) => {
            format!("{}:{}", run.context.binding, objects.iter().map(show).collect::<String>())
        }
    }
}

fn drain(queues: &mut Queues, queue: usize) -> Vec<String> {
    let next = || queues.take(queue, |_| true).inspect(|run| queues.finish(&run.task));
    std::iter::from_fn(next).map(|run| describe(&run)).collect()
}

#[test]
fn startup_hooks_run_by_number_and_name_and_then_the_synchronizations_by_name() {
    let mut queues = queues(&[
        "onStartup: 10, kubernetes: [{name: a, kind: Pod, queue: other}]",
        "onStartup: 2, kubernetes: [{name: b, kind: Pod}, {name: late, kind: Node}]",
        "onStartup: 2",
    ]);
    queues.listed(1);
    queues.listed(0);
    queues.open();
    assert_eq!(drain(&mut queues, MAIN), ["onStartup 1", "onStartup 2", "onStartup 0", "a:", "b:"]);
    assert_eq!(queues.starts_left(), 1);
    queues.listed(2);
    assert_eq!(drain(&mut queues, MAIN), ["late:"]);
    assert_eq!(queues.starts_left(), 0);
}

#[test]
fn events_wait_until_the_synchronization_has_succeeded_and_repeat_nothing_of_it() {
    let mut queues = queues(&["kubernetes: [{name: pods, kind: Pod, queue: other}]"]);
    queues.listed(0);
    queues.open();
    queues.put(0, item("a", 1));
    let failed = queues.take(MAIN, |_| true).unwrap();
    queues.put(0, item("b", 1));
    queues.retry(MAIN, failed.task);
    let again = queues.take(MAIN, |_| true).unwrap();
    assert_eq!(describe(&again), "pods: a=1 b=1");
    queues.put(0, item("c", 1));
    assert!(queues.take(1, |_| true).is_none());
    queues.finish(&again.task);
    assert_eq!(drain(&mut queues, 1), ["Added c=1"]);
}

#[test]
fn a_binding_waits_for_its_snapshots_and_gets_them_as_of_the_run() {
    let mut queues = queues(&["kubernetes: [
        {name: a, kind: Pod, executeHookOnSynchronization: false, includeSnapshotsFrom: [a, b]},
        {name: b, kind: Node, executeHookOnSynchronization: false, executeHookOnEvent: []}]"]);
    queues.open();
    queues.put(0, item("old", 0));
    queues.listed(0);
    queues.put(0, item("new", 1));
    assert!(queues.take(MAIN, |_| true).is_none());
    queues.listed(1);
    queues.put(0, item("new", 2));
    queues.put(1, item("node", Value::Null));
    assert_eq!(
        serde_json::to_value(queues.take(MAIN, |_| true).unwrap().context).unwrap(),
        json!({
            "binding": "a", "type": "Event", "watchEvent": "Added", "filterResult": 1,
            "snapshots": {
                "a": [{"filterResult": 2}, {"filterResult": 0}],
                "b": [{"filterResult": null}],
            },
        })
    );
    assert_eq!(drain(&mut queues, MAIN), ["Modified new=2"]);
}

#[test]
fn a_namespace_brings_and_takes_its_objects() {
    let mut queues = started("namespace: {labelSelector: {matchLabels: {a: b}}}");
    queues.put(0, item("a", 1));
    queues.put(0, item("a", 2));
    queues.set_namespace(0, "db", true);
    queues.set_namespace(0, "web", true);
    queues.put(0, item("a", 2));
    queues.set_namespace(0, "web", false);
    queues.remove(0, &item("a", 2).id, None);
    assert_eq!(drain(&mut queues, MAIN), ["Added a=2", "Deleted a=2"]);
}

#[test]
fn only_modified_events_merge_and_only_in_a_backlog() {
    let mut queues = started("");
    (0..MERGE_FROM + 50).for_each(|n| queues.put(0, item("a", n)));
    queues.remove(0, &item("a", 0).id, None);
    (0..4).for_each(|n| queues.put(0, item("a", n)));
    let runs = drain(&mut queues, MAIN);
    let end = ["Modified a=98", "Modified a=149", "Deleted a=149", "Added a=0", "Modified a=3"];
    assert_eq!(runs[MERGE_FROM - 2..], end);
}

#[test]
fn a_full_queue_becomes_one_synchronization() {
    let mut queues = started("executeHookOnSynchronization: false");
    (0..MAX_LENGTH).for_each(|n| queues.put(0, item(&n.to_string(), 0)));
    assert_eq!(drain(&mut queues, MAIN).len(), MAX_LENGTH);

    queues.put(0, item("failing", 0));
    let failed = queues.take(MAIN, |_| true).unwrap();
    (0..MAX_LENGTH).for_each(|n| queues.remove(0, &item(&n.to_string(), 0).id, None));
    (1..5).for_each(|n| queues.put(0, item("failing", n)));
    queues.retry(MAIN, failed.task);
    assert_eq!(drain(&mut queues, MAIN), ["kubernetes: failing=4"]);

    let large = "x".repeat(MAX_BYTES / 2);
    ["a", "b"].into_iter().for_each(|name| queues.put(0, item(name, &large)));
    assert!(matches!(queues.take(MAIN, |_| true).unwrap().task, Task::Synchronization { .. }));
}

#[test]
fn a_group_runs_once_at_the_start_and_once_for_all_that_waits() {
    let mut queues = queues(&["kubernetes: [{name: a, kind: Pod, group: g}, {kind: Node, group: g},
        {kind: Secret, group: g, executeHookOnEvent: []}], schedule: [{crontab: '@daily', group: g}]"]);
    (0..3).for_each(|binding| queues.listed(binding));
    queues.open();
    let failed = queues.take(MAIN, |_| true).unwrap();
    queues.retry(MAIN, failed.task);
    queues.put(0, item("a", 1));
    assert_eq!(drain(&mut queues, MAIN), ["Group \"g\" a=1"]);
    assert_eq!(queues.starts_left(), 0);
    queues.put(2, item("secret", 1));
    assert!(queues.take(MAIN, |_| true).is_none());

    queues.put(1, item("node", 2));
    queues.trigger(3);
    queues.remove(0, &item("a", 0).id, None);
    let running = queues.take(MAIN, |_| true).unwrap();
    let both = json!([{"filterResult": 2}, {"filterResult": 1}]);
    assert_eq!(
        serde_json::to_value(&running.context).unwrap(),
        json!({"binding": "kubernetes", "type": "Group", "groupName": "g", "snapshots": {"a": [], "kubernetes": both}})
    );
    assert!(queues.take(MAIN, |_| true).is_none());
    queues.put(1, item("node", 3));
    assert_eq!(drain(&mut queues, MAIN), ["Group \"g\" node=3 secret=1"]);
}

#[test]
fn a_schedule_waits_for_its_snapshots_and_does_not_pile_up() {
    let mut queues = queues(&["kubernetes: [{name: a, kind: Pod}],
        schedule: [{crontab: '@daily', queue: other, includeSnapshotsFrom: [a]}]"]);
    queues.open();
    (0..5).for_each(|_| queues.trigger(1));
    queues.put(0, item("a", 1));
    assert!(drain(&mut queues, MAIN).is_empty() && drain(&mut queues, 1).is_empty());
    queues.listed(0);
    assert_eq!(drain(&mut queues, MAIN), ["a: a=1"]);
    assert_eq!(drain(&mut queues, 1), ["Schedule \"schedule\" a=1"]);
}

#[test]
fn events_need_not_wait_for_the_synchronization_to_end() {
    let mut queues =
        queues(&["kubernetes: [{kind: Pod, queue: q, waitForSynchronization: false}]"]);
    queues.listed(0);
    queues.open();
    let _running = queues.take(MAIN, |_| true).unwrap();
    queues.put(0, item("a", 1));
    assert_eq!(drain(&mut queues, 1), ["Added a=1"]);
    assert_eq!(queues.starts_left(), 1);
}

#[test]
fn a_batch_ends_at_another_hook_and_at_its_size() {
    let mut queues = queues(&["kubernetes: [{kind: Pod}]"; 2]);
    (0..2).for_each(|binding| queues.listed(binding));
    queues.open();
    drain(&mut queues, MAIN);
    for (binding, name) in [(0, "a"), (0, "b"), (1, "c"), (0, "d"), (0, "e"), (0, "f")] {
        queues
            .put(binding, item(name, "x".repeat(if name < "d" { 1 } else { MAX_BATCH_BYTES / 2 })));
    }
    assert!(queues.take(MAIN, |hook| hook != 0).is_none());
    let next = || queues.take(MAIN, |_| true).map(|first| queues.batch(MAIN, first).len());
    assert_eq!(Vec::from_iter(std::iter::from_fn(next)), [2, 1, 2, 1]);
}

/// A hook that applies each context that it does not fail on.
#[test]
fn whatever_its_pace_a_hook_ends_up_knowing_the_truth() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut queues, pace) = (started(""), [2, 10, 400][seed as usize % 3]);
        let (mut truth, mut known) = (BTreeMap::new(), BTreeMap::new());
        let (mut running, mut changes_left) = (None::<Run>, 4000);
        let pair = |item: &Arc<Item>| (item.id.name.to_string(), item.result().unwrap().to_owned());
        loop {
            if changes_left > 0 && random.u32(..pace) > 0 {
                changes_left -= 1;
                let name = random.u8(..20).to_string();
                if random.u8(..3) == 0 {
                    queues.remove(0, &item(&name, 0).id, None);
                    truth.remove(&name);
                } else {
                    queues.put(0, item(&name, changes_left));
                    truth.insert(name, changes_left.to_string());
                }
            } else if let Some(run) = running.take() {
                if random.u8(..4) == 0 {
                    queues.retry(MAIN, run.task);
                    continue;
                }
                queues.finish(&run.task);
                match run.context.cause.unwrap() {
                    Cause::Synchronization { objects } => {
                        known = objects.iter().map(pair).collect()
                    }
                    Cause::Event { change, item } => {
                        let (name, value) = pair(&item);
                        let was_known = known.remove(&name).is_some();
                        assert_eq!(was_known, change != Change::Added, "seed {seed}");
                        known.extend((change != Change::Deleted).then_some((name, value)));
                    }
                    Cause::Schedule | Cause::Group { .. } => unreachable!(),
                }
            } else {
                running = queues.take(MAIN, |_| true);
                if running.is_none() && changes_left == 0 {
                    break;
                }
            }
        }
        assert_eq!(known, truth, "seed {seed}");
    }
}
