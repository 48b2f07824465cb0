//! Faults of the node, which say nothing about a container.

use crate::tests::*;

/// The server shares the agent's thread, and so can stop it.
#[tokio::test]
async fn an_agent_that_stands_still_fails_no_probe() {
    let (listener, port) = listen().await;
    tokio::spawn(async move {
        let (_hung_up_on, _) = listener.accept().await.unwrap();
        std::thread::sleep(Duration::from_millis(1100));
        drop(_hung_up_on);
        answer(listener.accept().await.unwrap().0, Requests::default()).await;
    });
    let get = json!({"httpGet": {"port": "web", "path": "/ok"}, "timeoutSeconds": 1});
    assert_eq!(run_probe(port, get).await, Outcome::Success);
}

#[tokio::test(start_paused = true)]
async fn the_time_for_which_the_agent_stood_still_is_not_counted() {
    let mut timer = Timer::new(Duration::from_secs(1));
    let work = async {
        tokio::time::advance(Duration::from_secs(60)).await;
        sleep(Duration::from_millis(800)).await;
    };
    assert_eq!(timer.within(work).await, Some(()));
    assert_eq!(timer.within(sleep(Duration::from_millis(250))).await, None);
}

/// It runs again as a process of its own, since the limit would hold for all tests.
#[tokio::test]
async fn a_lack_of_descriptors_says_nothing_about_a_container() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    if std::env::var_os("ALONE").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_lack_of_descriptors").env("ALONE", "1").output().unwrap();
        let output = String::from_utf8_lossy(&output.stdout);
        return assert!(output.contains("ok. 1 passed"), "{output}");
    }
    let (_listener, port) = listen().await;
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    for kind in ["httpGet", "tcpSocket", "grpc"] {
        let outcome = run_probe(port, json!({kind: {"port": port}, "timeoutSeconds": 5})).await;
        assert!(
            matches!(&outcome, Outcome::Error(it) if it.ends_with("open files")),
            "{outcome:?}"
        );
    }
    let hook = run_hook(port, json!({"httpGet": {"port": port}})).await;
    assert!(matches!(hook, Err(HandlerError::Unavailable(_))));
}

#[tokio::test]
async fn a_hook_whose_runtime_is_away_has_not_failed() {
    let run = |program: &str| run_hook(1, json!({"exec": {"command": [program]}}));
    assert_eq!(run("away").await, Err(HandlerError::Unavailable("away".into())));
    assert!(matches!(run("missing").await, Err(HandlerError::Failed(_))));
}
