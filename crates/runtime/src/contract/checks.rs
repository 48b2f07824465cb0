//! One function for each rule.

use std::time::Duration;

use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::time::{Instant, sleep, timeout};

use super::{
    DEADLINE, Outcome, expect,
    subject::{GRACE_SECONDS, Subject, shell},
};
use crate::{Part, RunState, RuntimeError};

type Check = for<'a, 'b> fn(&'a mut Subject<'b>) -> LocalBoxFuture<'a, Outcome>;

macro_rules! named {
    ($($check:ident),* $(,)?) => {
        &[$((stringify!($check), |pod| $check(pod).boxed_local())),*]
    };
}

pub(super) const ALL: &[(&str, Check)] = named![
    a_run_is_reported_as_it_was_created,
    a_command_gets_its_words_variables_and_folder,
    the_log_is_whole_at_the_exit,
    a_missing_program_fails_the_start,
    a_stop_asks_first,
    a_stop_kills_after_the_grace_period,
    exec_runs_in_the_containers_environment,
    exec_is_killed_at_its_time_limit,
    a_new_agent_finds_what_runs,
    a_stopped_sandbox_runs_nothing,
    stopping_and_removing_can_be_repeated,
];

const SECOND: Duration = Duration::from_secs(1);

async fn a_run_is_reported_as_it_was_created(pod: &mut Subject<'_>) -> Outcome {
    for (attempt, code, reason) in [(3, 0, "Completed"), (4, 7, "Error")] {
        let mut spec = pod.script(attempt, &format!("exit {code}"));
        spec.crash_streak = 2;
        let id = pod.create(&spec).await?;
        expect("the state", pod.run(&id).await?.state, RunState::Created)?;
        pod.runtime.start_container(&id).await?;
        let (exit, run) = (pod.await_exit(&id).await?, pod.run(&id).await?);
        expect("the exit", (exit.code, &*exit.reason), (code, reason))?;
        expect("the run", (&*run.name, run.attempt, run.crash_streak), ("main", attempt, 2))?;
        expect("its sandbox", &run.sandbox_id, &pod.sandbox_id)?;
        expect("its image", run.spec_image, spec.container.image)?;
        expect("its log", run.log_path, pod.sandbox.log_dir.join(spec.log_path))?;
        expect("it has times", run.started_at.and(exit.finished_at).is_some(), true)?;
    }
    expect("the number of runs", pod.observe().await?.runs.len(), 2)
}

async fn a_command_gets_its_words_variables_and_folder(pod: &mut Subject<'_>) -> Outcome {
    let mut spec = pod.script(0, r#"printf '%s|' "$0" "$1" "$VALUE" "$(pwd)"; echo"#);
    spec.args.extend(["two words".into(), "$(true); *".into()]);
    spec.env.push(("VALUE".into(), "a=b\nc".into()));
    spec.container.working_dir = Some("/etc".into());
    let id = pod.launch(&spec).await?;
    pod.await_exit(&id).await?;
    pod.expect_log(&id, "stdout", "two words|$(true); *|a=b\nc|/etc|\n").await
}

async fn the_log_is_whole_at_the_exit(pod: &mut Subject<'_>) -> Outcome {
    let script = r"i=0; while [ $i -lt 3000 ]; do echo $i; i=$((i+1)); done
        echo oops >&2; printf '%040000d\n' 0";
    let id = pod.launch(&pod.script(0, script)).await?;
    pod.await_exit(&id).await?;
    let mut wanted: String = (0..3000).map(|line| format!("{line}\n")).collect();
    wanted += &format!("{}\n", "0".repeat(40_000));
    pod.expect_log(&id, "stdout", &wanted).await?;
    pod.expect_log(&id, "stderr", "oops\n").await
}

async fn a_missing_program_fails_the_start(pod: &mut Subject<'_>) -> Outcome {
    let mut spec = pod.script(0, "");
    spec.command = vec!["no-such-program".into()];
    match pod.launch(&spec).await {
        Err(error) if error.to_string().contains("no-such-program") => {}
        other => return Err(format!("no error names the program: {other:?}").into()),
    }
    let runs = pod.observe().await?.runs;
    expect("a run is left running", runs.iter().any(|run| run.is_alive()), false)
}

async fn a_stop_asks_first(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler("trap 'echo bye; exit 3' TERM").await?;
    expect("the state", pod.run(&id).await?.state, RunState::Running)?;
    let early = timeout(SECOND / 4, pod.runtime.exited(Part::Container(&id))).await;
    expect("`exited` resolved early", early.is_ok(), false)?;
    pod.runtime.stop_container(&id, DEADLINE * 2).await?;
    expect("the exit code", pod.exit(&id).await?.code, 3)?;
    pod.expect_log(&id, "stdout", "up\nbye\n").await
}

async fn a_stop_kills_after_the_grace_period(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler("trap '' TERM").await?;
    // A stop may be dropped, and a later one may be shorter.
    let _dropped = timeout(SECOND / 4, pod.runtime.stop_container(&id, DEADLINE * 2)).await;
    let began = Instant::now();
    pod.runtime.stop_container(&id, SECOND).await?;
    expect("the grace period was kept", began.elapsed() >= SECOND, true)?;
    expect("the exit code", pod.exit(&id).await?.code, 137)
}

async fn exec_runs_in_the_containers_environment(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler("").await?;
    let result = pod.runtime.exec(&id, &shell("echo err >&2; echo $SCRATCH; exit 5"), None).await?;
    let wanted = format!("{}\nerr\n", pod.sandbox.log_dir.display());
    expect("the result", (result.exit_code, String::from_utf8(result.output)?), (5, wanted))?;
    pod.expect_log(&id, "stdout", "up\n").await?;
    pod.runtime.stop_container(&id, Duration::ZERO).await?;
    let late = pod.runtime.exec(&id, &shell("true"), None).await;
    expect("exec in an ended container fails", late.is_err(), true)
}

async fn exec_is_killed_at_its_time_limit(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler(r#"mkdir -p "$SCRATCH""#).await?;
    let hang = shell(r#"echo $$ >"$SCRATCH/pid"; exec sleep 600"#);
    match pod.runtime.exec(&id, &hang, Some(SECOND * 2)).await {
        Err(RuntimeError::TimedOut(_)) => {}
        other => return Err(format!("it did not time out: {other:?}").into()),
    }
    let is_alive = shell(r#"kill -0 "$(cat "$SCRATCH/pid")""#);
    while pod.runtime.exec(&id, &is_alive, None).await?.exit_code == 0 {
        sleep(SECOND / 10).await;
    }
    expect("the container's state", pod.run(&id).await?.state, RunState::Running)
}

async fn a_new_agent_finds_what_runs(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler("trap 'exit 9' TERM").await?;
    let before = pod.observe().await?;
    pod.restart_agent();
    expect("the pod", pod.observe().await?, before)?;
    let mut found = pod.found().await?.ok_or("the inventory lacks the pod")?;
    expect("its name", (&*found.namespace, &*found.name), ("contract", "subject"))?;
    expect("its source", found.source.as_deref(), Some("api"))?;
    expect("its grace period", found.grace, Some(SECOND * GRACE_SECONDS.into()))?;
    let mut live = vec![id.clone(), pod.sandbox_id.clone()];
    live.sort();
    found.live.sort();
    expect("its live parts", found.live, live)?;
    let (exit, stopped) =
        tokio::join!(pod.await_exit(&id), pod.runtime.stop_container(&id, DEADLINE));
    stopped?;
    expect("the exit code", exit?.code, 9)
}

async fn a_stopped_sandbox_runs_nothing(pod: &mut Subject<'_>) -> Outcome {
    let id = pod.idler("trap '' TERM").await?;
    let mut exited = pod.runtime.exited(Part::Sandbox(&pod.sandbox_id));
    expect("`exited` resolved early", timeout(SECOND / 4, &mut exited).await.is_ok(), false)?;
    pod.runtime.stop_sandbox(&pod.sandbox_id).await?;
    exited.await;
    expect("the exit code", pod.exit(&id).await?.code, 137)?;
    expect("the live parts", pod.found().await?.map(|found| found.live), Some(Vec::new()))?;

    pod.sandbox.attempt = 1;
    pod.runtime.start_sandbox(&pod.sandbox).await?;
    let ready = pod.observe().await?.ready_sandbox().map(|sandbox| sandbox.attempt);
    expect("the ready sandbox's attempt", ready, Some(1))
}

async fn stopping_and_removing_can_be_repeated(pod: &mut Subject<'_>) -> Outcome {
    let (id, runtime) = (pod.idler("").await?, &pod.runtime);
    for _ in 0..2 {
        runtime.stop_container(&id, Duration::ZERO).await?;
        runtime.remove_container(&id).await?;
        expect("the runs", pod.observe().await?.runs, Vec::new())?;
        runtime.exited(Part::Container(&id)).await;
    }
    for _ in 0..2 {
        runtime.stop_sandbox(&pod.sandbox_id).await?;
        runtime.remove_sandbox(&pod.sandbox_id).await?;
        runtime.exited(Part::Sandbox(&pod.sandbox_id)).await;
    }
    Ok(())
}
