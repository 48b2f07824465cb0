//! `/healthz` and its checks.

use std::time::Duration;

use futures_util::future::OptionFuture;
use pod_manager::Heartbeat;
use tokio::time::timeout;

use crate::reply::Problem;

/// The agent never waits for its log, so the first two pass whenever it answers.
const CHECKS: [&str; 3] = ["ping", "log", SYNC_LOOP];
const SYNC_LOOP: &str = "syncloop";
/// The manager's loop waits for nothing outside the agent.
const LOOP_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn loop_turns(heartbeat: &Heartbeat) -> bool {
    timeout(LOOP_PATIENCE, heartbeat.check()).await == Ok(true)
}

/// The answer for one check, or else for all that the query does not `exclude`.
pub(crate) async fn check(
    loop_turns: Option<impl Future<Output = bool>>,
    only: Option<&str>,
    query: &str,
    record: impl Fn(&str, bool),
) -> Result<String, Problem> {
    let checks = if loop_turns.is_some() { &CHECKS[..] } else { &CHECKS[..2] };
    if only.is_some_and(|name| !checks.contains(&name)) {
        return Err(Problem::no_page());
    }
    let pairs = form_urlencoded::parse(query.as_bytes());
    let is_excluded = |name: &str| match only {
        Some(only) => only != name,
        None => { pairs }.any(|(key, value)| key == "exclude" && value == name),
    };
    let has_failed = !is_excluded(SYNC_LOOP) && OptionFuture::from(loop_turns).await == Some(false);
    let made = checks.iter().filter(|name| !is_excluded(name));
    made.for_each(|&name| record(name, name != SYNC_LOOP || !has_failed));
    let lines = String::from_iter(checks.iter().map(|&name| match name {
        _ if is_excluded(name) => format!("[+]{name} excluded: ok\n"),
        SYNC_LOOP if has_failed => format!("[-]{name} failed: the pod manager does not answer\n"),
        _ => format!("[+]{name} ok\n"),
    }));
    if has_failed {
        return Err(Problem::internal(lines + "healthz check failed\n"));
    }
    let is_verbose = only.is_none() && { pairs }.any(|(key, _)| key == "verbose");
    Ok(if is_verbose { lines + "healthz check passed\n" } else { "ok".into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_those_who_ask_about_the_loop_hear_that_it_stands() {
        let all = "[+]ping ok\n[+]log excluded: ok\n[+]syncloop ok\nhealthz check passed\n";
        for (turns, only, query, expected) in [
            (true, None, "", Ok("ok")),
            (true, None, "verbose&exclude=log", Ok(all)),
            (true, Some("syncloop"), "verbose", Ok("ok")),
            (true, Some("other"), "", Err(404)),
            (false, None, "", Err(500)),
            (false, Some("syncloop"), "exclude=syncloop", Err(500)),
            (false, None, "exclude=syncloop", Ok("ok")),
            (false, Some("ping"), "", Ok("ok")),
        ] {
            let answer = check(Some(async { turns }), only, query, |_, _| ()).await;
            let answer = answer.as_deref().map_err(|Problem(status, _)| status.as_u16());
            assert_eq!(answer, expected, "{turns} {only:?} {query}");
        }
    }
}
