//! Reads and named handlers.

use std::{
    future::pending,
    sync::{Arc, mpsc},
    time::Duration,
};

use resource_watch::{
    Accessor, Event, HandlerError, Key, ReadError,
    k8s_openapi::api::core::v1::ConfigMap,
    kube::core::{Expression, Selector},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Log, NOTHING, job, key, settle};

#[test]
fn reads_tell_unknown_from_absent_and_select_by_namespace_and_label() {
    let (maps, feed) = Accessor::<ConfigMap>::by_hand();
    for (namespace, name, app) in [("a", "1", "web"), ("a", "2", "db"), ("ab", "3", "web")] {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"app": app}});
        feed.put(&json!({"metadata": metadata})).unwrap();
    }
    feed.put(&json!({"metadata": {"name": "0"}})).unwrap();
    feed.put(&json!({"metadata": {"namespace": "a", "name": "bad"}, "data": 1})).unwrap();
    assert!(feed.put(&json!({"metadata": {}})).unwrap_err().to_string().contains("metadata.name"));
    assert_eq!(maps.get(&Key::new("a", "1")), Err(ReadError::NotSynced));
    assert_eq!(maps.list(None, &Selector::default()), Err(ReadError::NotSynced));

    feed.sync();
    let names = |namespace, selector: &Selector| -> String {
        let found = maps.list(namespace, selector).unwrap();
        found.iter().filter_map(|map| map.metadata.name.clone()).collect()
    };
    let (all, web) = (Selector::default(), Expression::Equal("app".into(), "web".into()).into());
    assert_eq!([names(None, &all), names(Some("a"), &all)], ["0123", "12"]);
    assert_eq!([names(None, &web), names(Some("a"), &web)], ["13", "1"]);
    assert!(maps.get(&Key::new("", "0")).unwrap().is_some());
    assert_eq!(maps.get(&Key::new("a", "3")), Ok(None));
    assert_eq!(maps.get(&Key::new("a", "bad")), Err(ReadError::Unreadable));
    feed.delete(&Key::new("a", "bad"));
    assert_eq!(maps.get(&Key::new("a", "bad")), Ok(None));
}

#[tokio::test(start_paused = true)]
async fn enqueue_reaches_one_handler_or_all_but_not_before_the_sync() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    let [one, two] = ["one", "two"].map(|name| Log::of(jobs.handler(name).unwrap()));
    assert_eq!(jobs.handler("one").unwrap_err(), HandlerError::Duplicate("one".into()));
    drop(jobs.handler("three").unwrap());
    assert_eq!(jobs.enqueue("three", key("a")), Err(HandlerError::Unknown("three".into())));

    jobs.enqueue("one", key("a")).unwrap();
    assert_eq!(one.take().await, NOTHING);
    feed.sync();
    assert_eq!(one.take().await, ["absent ns/a"]);
    jobs.enqueue_all(key("b"));
    assert_eq!([one.take().await, two.take().await], [["absent ns/b"]; 2]);
}

#[tokio::test(start_paused = true)]
async fn changes_merge_and_a_deletion_comes_before_the_successor() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    feed.put(&job("a", "old", 0)).unwrap();
    feed.sync();
    feed.put(&job("a", "old", 1)).unwrap();
    let log = Log::of(jobs.handler("late").unwrap());
    assert_eq!(log.take().await, ["present old 1"]);

    for (uid, state) in [("old", 2), ("brief", 3), ("new", 4), ("new", 5)] {
        feed.put(&job("a", uid, state)).unwrap();
    }
    assert_eq!(log.take().await, ["deleted old 2", "deleted brief 3", "present new 5"]);
    feed.put(&job("a", "new", 5)).unwrap();
    feed.disconnect();
    feed.delete(&key("a"));
    assert_eq!(log.take().await, NOTHING);
    feed.sync();
    assert_eq!(log.take().await, ["deleted new 5"]);
}

#[tokio::test(start_paused = true)]
async fn a_hung_failing_or_panicking_handler_affects_no_other_even_on_one_task() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    let [hung, failing, panicking, eager, good] =
        ["hung", "failing", "panicking", "eager", "good"].map(|name| jobs.handler(name).unwrap());
    let queues = [&failing, &panicking, &eager].map(|handler| handler.queue());
    jobs.on_event(|_| panic!("a listener's bug"));
    let log = Log::default();
    let writing = log.clone();
    let task = tokio::spawn(async move {
        tokio::join!(
            hung.run(|_, _| pending::<Result<(), String>>()),
            failing.run(async |_, _| Err("no")),
            panicking.run(async |_, _| -> Result<(), String> { panic!("a handler's bug") }),
            eager.run(|_, _| -> std::future::Ready<Result<(), String>> { panic!("an early bug") }),
            good.run(async |key, change| {
                writing.note(&key, &change);
                Ok::<_, String>(())
            }),
        )
    });
    feed.sync();
    for state in 0..3 {
        feed.put(&job("a", "a", state)).unwrap();
        assert_eq!(log.take().await, [format!("present a {state}")]);
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(queues.map(|queue| queue.stats().failed), [4; 3], "3 changes and a retry");
    assert_eq!(log.take().await, NOTHING);

    let watch = tokio::spawn(jobs.run());
    jobs.stop();
    settle().await;
    assert!(watch.is_finished() && task.is_finished() && task.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_resync_is_jittered_and_only_for_who_asked() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    feed.put(&job("a", "a", 0)).unwrap();
    feed.sync();
    let quiet = Log::of(jobs.handler("quiet").unwrap());
    let (note, times) = mpsc::channel();
    let handler = jobs.handler("resynced").unwrap().resync(Duration::from_secs(100));
    tokio::spawn(handler.run(move |_, _| std::future::ready(note.send(Instant::now()))));
    sleep(Duration::from_secs(10_000)).await;

    let times: Vec<_> = times.try_iter().collect();
    let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect();
    assert!(gaps.len() >= 79 && gaps.iter().all(|gap| (100..=125).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().any(|gap| *gap != gaps[0]));
    assert_eq!(quiet.take().await, ["present a 0"]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_handlers_backlog_is_bounded_but_keeps_what_it_has_seen() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    feed.put(&job("first", "first", 0)).unwrap();
    feed.sync();
    let handler = jobs.handler("stalled").unwrap();
    for name in (0..3000).map(|number| number.to_string()) {
        feed.put(&job(&name, &name, 0)).unwrap();
        feed.delete(&key(&name));
    }
    feed.delete(&key("first"));
    assert_eq!(handler.queue().stats().waiting, 1001);
    let told = Log::of(handler).take().await;
    assert_eq!((told.len(), &*told[0]), (1001, "deleted first 0"));
}

#[test]
fn a_listener_gets_every_event_and_may_read() {
    let (jobs, feed) = Accessor::<Value>::by_hand();
    feed.put(&job("a", "a", 0)).unwrap();
    feed.sync();
    let ((note, seen), reader) = (mpsc::channel(), jobs.clone());
    jobs.on_event(move |event| {
        let state = |object: &Arc<Value>| object["state"].to_string();
        let event = match event {
            Event::Synced { objects, .. } => format!("synced {}", state(&objects[0])),
            Event::Updated { old, new, .. } => format!("{} to {}", state(old), state(new)),
            Event::Removed { last, .. } => format!("removed {}", state(last)),
            other => format!("{other:?}"),
        };
        let held = reader.get(&key("a")).unwrap().as_ref().map_or("nothing".into(), state);
        note.send(format!("{event}, holding {held}")).unwrap();
    });
    feed.put(&job("a", "a", 1)).unwrap();
    feed.delete(&key("a"));
    assert_eq!(
        Vec::from_iter(seen.try_iter()),
        ["synced 0, holding 0", "0 to 1, holding 1", "removed 1, holding nothing"]
    );
}
