//! Probes a container until the result changes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Probe};
use podwright_core::{duration::seconds, pod::items};
use podwright_probe::{ExecSettings, Outcome as Tried, ProbeVariables, Target};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    PodSnapshot,
    context::PodContext,
    env,
    plan::{Outcome, ProbeKind, ProbeWatch},
    runtime::RuntimeError,
};

/// Most programs are up within a moment of their start, but not at its very instant. These extra
/// tries count only if they pass.
const EARLY_TRIES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_secs(1)];

/// How long a try waits for the objects that its variables come from.
const READ_PATIENCE: Duration = Duration::from_secs(5);

/// Why a probe's command is not known.
#[derive(Debug, thiserror::Error)]
enum VariablesError {
    #[error("{0}")]
    RuntimeAway(String),
    #[error("cannot expand the variables in its command: {0}")]
    Environment(#[source] env::Error),
    #[error("cannot expand the variables in its command: the API server has not answered")]
    NoAnswer,
}

#[derive(Debug, PartialEq, Eq)]
struct Schedule {
    early: Vec<Instant>,
    first: Instant,
    period: Duration,
    successes_needed: i32,
    failures_needed: i32,
}

impl Schedule {
    fn new(probe: &Probe, watch: &ProbeWatch, now: Instant) -> Self {
        let or_default =
            |value: Option<i32>, default| value.filter(|value| *value > 0).unwrap_or(default);
        let (delay, period) = (
            seconds(or_default(probe.initial_delay_seconds, 0)),
            seconds(or_default(probe.period_seconds, 10)),
        );
        // A probe that can kill waits a period, as it does on the kubelet's ticker.
        let settling = if watch.kind == ProbeKind::Readiness { seconds(1) } else { period };
        let first = watch
            .last_changed
            .map_or(watch.run_started + delay.max(settling), |changed| changed + period);
        let successes_needed = or_default(probe.success_threshold, 1);
        let is_eager =
            watch.passing != Some(true) && watch.last_changed.is_none() && successes_needed == 1;
        let early = EARLY_TRIES.map(|wait| watch.run_started + delay + wait).into_iter();
        Self {
            early: early.filter(|time| is_eager && (now..first).contains(time)).collect(),
            first,
            period,
            successes_needed,
            failures_needed: or_default(probe.failure_threshold, 3),
        }
    }
}

pub(super) async fn until_changed(context: &PodContext, watch: &ProbeWatch) -> Outcome {
    let schedule = context.snapshot().container_of(&watch.id).and_then(|container| {
        Some(Schedule::new(watch.kind.of(&container)?, watch, Instant::now()))
    });
    let Some(schedule) = schedule else { return Outcome::Abandoned };

    let mut variables = None;
    for time in schedule.early {
        sleep_until(time).await;
        if Box::pin(try_once(context, watch, &mut variables, false)).await == Some(true) {
            return Outcome::Probed { passing: true };
        }
    }
    let (mut due, mut last, mut in_a_row) = (schedule.first, None, 0_i32);
    loop {
        sleep_until(due).await;
        due = Instant::now() + schedule.period;
        let Some(passing) = Box::pin(try_once(context, watch, &mut variables, true)).await else {
            continue;
        };
        in_a_row =
            if last.replace(passing) == Some(passing) { in_a_row.saturating_add(1) } else { 1 };
        let needed = if passing { schedule.successes_needed } else { schedule.failures_needed };
        if watch.passing != Some(passing) && in_a_row >= needed {
            return Outcome::Probed { passing };
        }
    }
}

/// Whether the probe passed, or `None` if it could not be made.
async fn try_once(
    context: &PodContext,
    watch: &ProbeWatch,
    variables: &mut Option<ProbeVariables>,
    counts: bool,
) -> Option<bool> {
    let snapshot = context.snapshot();
    let container = snapshot.container_of(&watch.id)?;
    let pod_ip = snapshot.pod_ips().first().copied();
    let target = Target::new(&context.node.runtime, &watch.id, &container, pod_ip);
    let probe = watch.kind.of(&container)?;
    let began = Instant::now();
    let count =
        |passing| snapshot.probes.record(&container.name, watch.kind.name(), passing, began);
    let attempt = async {
        if let Some(action) = probe.exec.as_ref().filter(|_| variables.is_none()) {
            let read =
                read_variables(context, &snapshot, &watch.id, &container, items(&action.command));
            *variables = Some(Box::pin(read).await?);
        }
        let enforces_timeout = context.node.config.enforces_exec_probe_timeout;
        let settings = ExecSettings { variables: variables.as_ref(), enforces_timeout };
        Ok(podwright_probe::probe_with(probe, &target, settings).await)
    };
    let errored = |why: VariablesError| Tried::Error(why.to_string());
    let (passing, reason, verb, output) = match attempt.await.unwrap_or_else(errored) {
        Tried::Success => {
            count(Some(true));
            return Some(true);
        }
        Tried::Warning(output) => (Some(true), "ProbeWarning", "warning", output),
        Tried::Failure(output) => (Some(false), "Unhealthy", "failed", output),
        Tried::Error(output) => {
            (None, "Unhealthy", "errored and resulted in unknown state", output)
        }
    };
    if counts || passing == Some(true) {
        count(passing);
        let message = format!("{} probe {verb}: {output}", watch.kind.name());
        context.warn(Some(&container.name), reason, message).await;
    }
    passing
}

/// The values that the run was started with or, if the runtime cannot tell, the present ones.
async fn read_variables(
    context: &PodContext,
    snapshot: &PodSnapshot,
    id: &str,
    container: &Container,
    command: &[String],
) -> Result<ProbeVariables, VariablesError> {
    if !ProbeVariables::are_needed_by(command) {
        return Ok(ProbeVariables::default());
    }
    match context.node.runtime.environment(id).await {
        Ok(Some(all)) => return Ok(ProbeVariables::new(command, container, all)),
        Err(RuntimeError::Unavailable(why) | RuntimeError::TimedOut(why)) => {
            return Err(VariablesError::RuntimeAway(why));
        }
        Ok(None) | Err(RuntimeError::Failed(_)) => {}
    }
    let is_literal = items(&container.env_from).is_empty()
        && items(&container.env).iter().all(|var| var.value_from.is_none());
    let (ips, config) = (snapshot.pod_ips(), &context.node.config);
    let resolve = env::resolve(&snapshot.pod, container, &ips, config, &context.references);
    let resolved =
        timeout(READ_PATIENCE, resolve).await.map(|it| it.map_err(VariablesError::Environment));
    match resolved.unwrap_or(Err(VariablesError::NoAnswer)) {
        Ok(environment) => Ok(ProbeVariables::new(command, container, environment.vars)),
        Err(_) if is_literal => Ok(ProbeVariables::literal(command, container)),
        Err(why) => Err(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the early tries and of the first counted one, in milliseconds from the start.
    fn times(kind: ProbeKind, passing: Option<bool>, initial_delay: i32) -> (Vec<u128>, u128) {
        let start = Instant::now();
        let watch =
            ProbeWatch { id: String::new(), kind, passing, run_started: start, last_changed: None };
        let probe = Probe { initial_delay_seconds: Some(initial_delay), ..Probe::default() };
        let Schedule { early, first, .. } = Schedule::new(&probe, &watch, start);
        let millis = |time: Instant| (time - start).as_millis();
        (early.into_iter().map(millis).collect(), millis(first))
    }

    #[test]
    fn only_a_pass_is_looked_for_early() {
        assert_eq!(times(ProbeKind::Readiness, Some(false), 0), (vec![100, 400], 1000));
        assert_eq!(times(ProbeKind::Startup, None, 0), (vec![100, 400, 1000], 10_000));
        assert_eq!(times(ProbeKind::Liveness, Some(true), 0), (vec![], 10_000));
    }

    #[test]
    fn nothing_is_tried_within_the_initial_delay() {
        assert_eq!(times(ProbeKind::Readiness, Some(false), 5), (vec![], 5000));
        assert_eq!(times(ProbeKind::Startup, None, 5), (vec![5100, 5400, 6000], 10_000));
    }
}
