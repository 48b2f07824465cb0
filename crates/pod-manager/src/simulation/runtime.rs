//! A runtime in memory, on tokio's paused clock, that fails on request.
//!
//! A container's command is its behaviour: `["exit", CODE, SECONDS]`, `["ignore-term"]`, or none,
//! to run until it is asked to stop. No program that begins with `login` is found.
//! An exec passes if its command is among the `passing` ones,
//! `slow` passes after 20 s, and `hang` never ends.

use std::{
    future::pending,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use podwright_core::{duration::seconds, pod::PodExt};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    clock,
    runtime_state::{Process, State, collides},
};
use crate::{runtime::*, time::until};

const CALL_TIME: Duration = Duration::from_millis(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct SimRuntime {
    state: Mutex<State>,
    changed: Notify,
}

impl SimRuntime {
    pub(crate) fn new(seed: u64) -> Self {
        let state = State { rng: fastrand::Rng::with_seed(seed), ..State::default() };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// The state, with the exits that are due.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        for process in &mut state.processes {
            if let Some((_, code)) = process.ends.take_if(|(time, _)| *time <= Instant::now()) {
                process.end(code);
            }
        }
        state
    }

    pub(super) fn unless_failing(
        &self,
        about: &str,
    ) -> Result<MutexGuard<'_, State>, RuntimeError> {
        let state = Some(self.state()).filter(|state| !state.failing.contains(&about));
        state.ok_or_else(|| RuntimeError::Failed(format!("{about} failed")))
    }

    pub(super) fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut self.state());
        self.changed.notify_waiters();
        result
    }

    /// The effect comes halfway through the call, so an agent can be killed on either side of it.
    pub(super) async fn call<T>(
        &self,
        effect: impl FnOnce(&mut State) -> Result<T, String>,
    ) -> Result<T, RuntimeError> {
        self.reach().await?;
        let result = self.edit(effect).map_err(RuntimeError::Failed)?;
        sleep(CALL_TIME).await;
        self.state().maybe_fail(RuntimeError::TimedOut).map(|()| result)
    }

    async fn reach(&self) -> Result<(), RuntimeError> {
        sleep(CALL_TIME).await;
        let thaw = async {
            while self.state().is_frozen {
                self.changed.notified().await;
            }
        };
        timeout(CALL_TIMEOUT, thaw).await.map_err(|_| RuntimeError::TimedOut("frozen".into()))?;
        if self.state().is_away {
            return Err(RuntimeError::Unavailable("away".into()));
        }
        self.state().maybe_fail(RuntimeError::Failed)
    }

    async fn hang_if_asked(&self, key: &str) {
        if self.state().hanging.contains(key) {
            pending::<()>().await;
        }
    }
}

/// A pod's name, and what follows a `#` in its UID.
fn label(pod: &Pod) -> String {
    let serial = pod.uid().find('#').map_or("", |index| &pod.uid()[index..]);
    format!("{}{serial}", pod.name())
}

#[async_trait]
impl Runtime for SimRuntime {
    async fn status(&self) -> Result<RuntimeStatus, RuntimeError> {
        let network_fault = self.state().lacks_network.then(|| "no plugin".into());
        let status = RuntimeStatus { name: "sim".into(), network_fault, ..Default::default() };
        self.call(|_| Ok(status)).await
    }

    fn image_collection(&self) -> Option<&dyn ImageCollection> {
        self.state().collects_images.then_some(self)
    }

    fn log_rotation(&self) -> Option<&dyn LogRotation> {
        Some(self)
    }

    fn cpusets(&self) -> Option<&dyn Cpusets> {
        Some(self)
    }

    fn supports(&self, feature: Feature, handler: Option<&str>) -> bool {
        handler != Some("old") && self.state().features.contains(&feature)
    }

    async fn protect_memory(&self, guaranteed: i64, burstable: i64) -> Result<(), RuntimeError> {
        self.reach().await?;
        self.state().note(format!("protect {guaranteed} {burstable}"));
        Ok(())
    }

    fn can_mount(&self) -> bool {
        false
    }

    fn resizing(&self) -> Option<&dyn Resizing> {
        (!self.state().sizes.is_rigid).then_some(self)
    }

    fn stats(&self) -> Option<&dyn Stats> {
        (!self.state().sizes.used.is_empty()).then_some(self)
    }

    async fn inventory(&self) -> Result<Vec<FoundPod>, RuntimeError> {
        drop(self.unless_failing("inventory")?);
        let with_live = |state: &State, pod: &FoundPod| FoundPod {
            live: state.observed(&pod.uid).live().cloned().collect(),
            containers: (state.processes.iter().filter(|it| it.uid == pod.uid))
                .map(Process::found)
                .collect(),
            ..pod.clone()
        };
        self.call(|state| {
            Ok(state.sandboxes.iter().map(|(pod, _)| with_live(state, pod)).collect())
        })
        .await
    }

    async fn observe(&self, uid: &str, _: &Observed) -> Result<Observed, RuntimeError> {
        self.hang_if_asked(uid).await;
        self.call(|state| Ok(state.observed(uid))).await
    }

    async fn exited(&self, part: Part<'_>) {
        loop {
            let changed = self.changed.notified();
            let (is_live, ends) = match part {
                Part::Sandbox(id) => {
                    (self.state().sandboxes.iter().any(|(_, it)| it.id == id && it.ready), None)
                }
                Part::Container(id) => self
                    .state()
                    .process(id)
                    .map_or((false, None), |it| (it.run.is_alive(), it.ends)),
            };
            if !is_live {
                return;
            }
            tokio::select! {
                () = changed => {}
                () = until(ends.map(|(time, _)| time)) => {}
            }
        }
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result<(), RuntimeError> {
        let pod = FoundPod {
            uid: spec.pod.uid().into(),
            namespace: spec.pod.namespace().into(),
            name: spec.pod.name().into(),
            source: Some(spec.source.as_str().into()),
            grace: spec.pod.spec().termination_grace_period_seconds.map(seconds),
            ..FoundPod::default()
        };
        self.state().cgroups.insert(pod.uid.clone());
        self.state().handlers.push(spec.handler.clone());
        let sandbox_time = self.state().sandbox_time;
        sleep(sandbox_time).await;
        self.call(|state| {
            let has_one = state.observed(&pod.uid).sandboxes.iter().any(|it| it.ready);
            state.forbid(has_one, "a second sandbox");
            let sandbox = Sandbox {
                id: state.new_id(),
                attempt: spec.attempt,
                ready: true,
                created_at: clock::wall(),
                ips: vec![[10, 0, 0, 1].into()],
                handler: String::new(),
                user_namespace: spec.user_namespace,
            };
            let shares_ids =
                |(_, it): &(_, Sandbox)| it.ready && it.user_namespace == spec.user_namespace;
            let is_shared = spec.user_namespace.is_some() && state.sandboxes.iter().any(shares_ids);
            state.forbid(is_shared, "two pods have one range of IDs");
            state.note(format!("sandbox {}", label(&spec.pod)));
            state.sandboxes.push((pod, sandbox));
            state.size_pod(&spec.pod);
            Ok(())
        })
        .await
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        self.call(|state| {
            let is_in_use =
                state.processes.iter().any(|it| it.run.sandbox_id == id && it.run.is_alive());
            state.forbid(is_in_use, "a sandbox was stopped under a running container");
            state.sandboxes.iter_mut().for_each(|(_, it)| it.ready &= it.id != id);
            Ok(())
        })
        .await
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), RuntimeError> {
        self.call(|state| {
            state.sandboxes.retain(|(_, it)| it.id != id);
            Ok(())
        })
        .await
    }

    async fn release_pod(&self, uid: &str) -> Result<(), RuntimeError> {
        self.state().cgroups.remove(uid);
        Ok(())
    }

    async fn image(&self, name: &str) -> Result<Option<Image>, RuntimeError> {
        let listed =
            self.unless_failing("image")?.images.iter().find(|it| it.names == [name]).cloned();
        self.call(|_| Ok(listed.or(name.starts_with("present").then(Image::default)))).await
    }

    async fn pull_image(
        &self,
        name: &str,
        _: Option<&Credentials>,
        _: &SandboxSpec,
    ) -> Result<Image, RuntimeError> {
        self.state().note(format!("pull {name}"));
        self.hang_if_asked(name).await;
        sleep(seconds(1)).await;
        self.call(|_| {
            if name.starts_with("missing") { Err("not found".into()) } else { Ok(Image::default()) }
        })
        .await
    }

    async fn create_container(
        &self,
        sandbox: &SandboxSpec,
        spec: &ContainerSpec,
    ) -> Result<String, RuntimeError> {
        let (uid, name) = (sandbox.pod.uid(), &spec.container.name);
        self.call(|state| {
            let has_the_name = |run: &Run| run.name == *name && run.attempt == spec.attempt;
            if state.observed(uid).runs.iter().any(has_the_name) {
                return Err("the name is taken".into());
            }
            let mut sandboxes = state.sandboxes.iter().filter(|it| it.1.id == spec.sandbox_id);
            let has_other_ids = sandboxes.any(|it| it.1.user_namespace != sandbox.user_namespace);
            state.forbid(has_other_ids, "a container has other IDs than its sandbox");
            let run = Run {
                id: state.new_id(),
                sandbox_id: spec.sandbox_id.clone(),
                name: name.clone(),
                attempt: spec.attempt,
                crash_streak: spec.crash_streak,
                round: spec.round,
                spec_image: spec.container.image.clone(),
                state: RunState::Created,
                ..Run::default()
            };
            let (id, label) = (run.id.clone(), format!("{}/{name}", label(&sandbox.pod)));
            state.processes.push(Process {
                uid: uid.into(),
                cpuset: spec.allocation.cpuset(),
                label,
                run,
                command: spec.command.clone(),
                devices: spec.allocation.annotations.get(FoundContainer::DEVICES).cloned(),
                ends: None,
            });
            state.size_container(&id, &spec.container);
            Ok(id)
        })
        .await
    }

    async fn start_container(&self, id: &str) -> Result<(), RuntimeError> {
        self.call(|state| {
            let process = state
                .process(id)
                .filter(|it| it.run.state == RunState::Created)
                .ok_or("not created")?;
            if let Some(program) = process.command.first().filter(|it| it.starts_with("login")) {
                let message = format!("exec: {program:?}: not found");
                let exit = Exit { code: 128, message: message.clone(), ..Exit::default() };
                process.run.state = RunState::Exited(exit);
                return Err(message);
            }
            (process.run.state, process.run.started_at) = (RunState::Running, Some(clock::wall()));
            if let [_exit, code, after] = &process.command[..] {
                let time = Instant::now() + seconds(after.parse::<i64>().unwrap());
                process.ends = Some((time, code.parse().unwrap()));
            }
            let Process { uid, label, run, .. } = process.clone();
            let is_twin = |it: &Run| it.name == run.name && it.id != id && it.is_alive();
            let runs_twice = state.observed(&uid).runs.iter().any(is_twin);
            state.forbid(runs_twice, "a container runs twice at once");
            state.forbid(collides(state, id), "an exclusive CPU is shared");
            state.note(format!("start {label}"));
            state.check_sizes(&uid);
            Ok(())
        })
        .await
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), RuntimeError> {
        let signal = |state: &mut State, verb: &str| {
            let Some(process) = state.process(id).filter(|it| it.run.is_alive()) else {
                return Ok(false);
            };
            let survives = verb == "term" && process.command == ["ignore-term"];
            if !survives {
                process.end(if verb == "term" { 0 } else { 137 });
            }
            let entry = format!("{verb} {}", process.label);
            state.note(entry);
            Ok(survives)
        };
        if self.call(|state| signal(state, "term")).await? {
            sleep(grace).await;
            self.call(|state| signal(state, "kill")).await?;
        }
        Ok(())
    }

    async fn remove_container(&self, id: &str) -> Result<(), RuntimeError> {
        self.call(|state| {
            let is_alive = state.process(id).is_some_and(|it| it.run.is_alive());
            state.forbid(is_alive, "a running container was removed");
            state.processes.retain(|it| it.run.id != id);
            state.removed.push(id.into());
            Ok(())
        })
        .await
    }

    async fn exec(
        &self,
        _: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        self.state().note(format!("exec {}", command[0]));
        if command[0] == "hang" {
            until(timeout.map(|timeout| Instant::now() + timeout)).await;
            return Err(RuntimeError::TimedOut("timed out".into()));
        }
        if command[0] == "slow" {
            sleep(seconds(20)).await;
            self.state().note("finished slow".into());
            return Ok(ExecOutput::default());
        }
        // A time-out after this would be taken for the command's own.
        self.reach().await.map_err(|error| match error {
            RuntimeError::TimedOut(why) => RuntimeError::Unavailable(why),
            error => error,
        })?;
        let exit_code = (!self.state().passing.contains(&command[0])).into();
        Ok(ExecOutput { exit_code, output: b"a secret".into() })
    }
}
