//! Starts one run of a container.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Container;
use podwright_core::{
    backoff::Backoff,
    containers,
    pod::{PodExt, items},
};
use podwright_resources::Step;
use tokio_util::sync::CancellationToken;

use super::{
    RETRY_BACKOFF, admit, allocate, image, misconfigured, refuse, sandbox, spec_error::SpecError,
    unless_away,
};
use crate::{
    PodSnapshot, actuated_state,
    context::PodContext,
    env, files, network,
    plan::{Failure, Outcome, Start},
    runtime::{
        Allocation, ContainerSpec, Image, Mount, RunState, RuntimeError, Sandbox, SandboxSpec,
    },
    security,
};

/// A changed ConfigMap or Secret ends the wait early.
const CONFIG_BACKOFF: Backoff = Backoff::from_secs(10, 60);

pub(super) async fn start(
    context: &PodContext,
    start: &Start,
    abandoned: &CancellationToken,
) -> Result<Outcome, Failure> {
    let (snapshot, runtime) = (context.snapshot(), &context.node.runtime);
    let (Some((_, container)), Some(sandbox)) =
        (containers::find(&snapshot.pod, &start.name), snapshot.observed.ready_sandbox())
    else {
        return Err(Failure::quiet(RETRY_BACKOFF));
    };
    let name = container.name.as_str();

    let mut created_with = None;
    // An earlier agent may have ended between creating the container and starting it.
    let id = match snapshot.observed.newest_run(name).filter(|run| run.state == RunState::Created) {
        Some(created) => created.id.clone(),
        None => {
            if let Err(refusal) = admit::require_devices(context).await {
                return Ok(admit::refuse(context, refusal).await);
            }
            let prepare = prepare(context, &snapshot, &container, sandbox, start);
            let Some(specs) = abandoned.run_until_cancelled(prepare).await else {
                return Ok(Outcome::Abandoned);
            };
            let (sandbox_spec, spec) = specs?;
            created_with = Some(spec.allocation.cpuset());
            match runtime.create_container(&sandbox_spec, &spec).await {
                Ok(id) => id,
                Err(error) => {
                    return Err(runtime_failure(context, name, "CreateContainerError", error).await);
                }
            }
        }
    };
    context.inform(Some(name), "Created", format!("Created container: {name}")).await;

    // Puts it on its CPUs, and takes all others off them. This is kept until the runtime has answered.
    let mut starting = None;
    if let Some(pinning) = context.node.allocators.pinning() {
        match Box::pin(pinning.before_start(&context.pod(), name, &id, created_with)).await {
            Ok(pinned) => starting = Some(pinned),
            Err(warning) => {
                context.warn(Some(name), warning.reason, warning.to_string()).await;
                return Err(Failure::quiet(RETRY_BACKOFF));
            }
        }
    }
    let (started, ()) = tokio::join!(runtime.start_container(&id), link_log(context, start, &id));
    if let Err(error) = started {
        return Err(runtime_failure(context, name, "RunContainerError", error).await);
    }
    starting.into_iter().for_each(podwright_resources::Starting::succeeded);
    context.inform(Some(name), "Started", format!("Started container {name}")).await;
    Ok(Outcome::Done)
}

async fn runtime_failure(
    context: &PodContext,
    container: &str,
    reason: &str,
    error: RuntimeError,
) -> Failure {
    match unless_away(error) {
        Ok(error) => {
            let error = error.to_string();
            let why = context.unless_secret(container, &error);
            refuse(context, container, why, reason, why.into(), RETRY_BACKOFF).await
        }
        Err(quiet) => quiet,
    }
}

async fn prepare(
    context: &PodContext,
    snapshot: &PodSnapshot,
    container: &Container,
    sandbox: &Sandbox,
    start: &Start,
) -> Result<(SandboxSpec, ContainerSpec), Failure> {
    let sandbox_spec = sandbox::spec(context, sandbox.attempt, sandbox.handler.clone()).await;
    let sandbox_spec = configured(context, container, sandbox_spec).await?;
    let image = image::ensure(context, container, &sandbox_spec).await?;
    allocate::run(context, Step::Create(&container.name)).await?;
    let spec = spec(context, snapshot, container, sandbox, start, image).await;
    let spec = configured(context, container, spec).await?;
    let spec = super::image_volumes::resolve(context, &sandbox_spec, spec).await?;
    Ok((sandbox_spec, spec))
}

async fn configured<T>(
    context: &PodContext,
    container: &Container,
    spec: Result<T, SpecError>,
) -> Result<T, Failure> {
    match spec {
        Ok(spec) => Ok(spec),
        Err(why) => {
            Err(misconfigured(context, &container.name, why.to_string(), CONFIG_BACKOFF).await)
        }
    }
}

async fn spec(
    context: &PodContext,
    snapshot: &PodSnapshot,
    container: &Container,
    sandbox: &Sandbox,
    start: &Start,
    image: Image,
) -> Result<ContainerSpec, SpecError> {
    let (pod, config, ips) = (&snapshot.pod, context.node.config.clone(), snapshot.pod_ips());
    let environment = env::resolve(pod, container, &ips, &config, &context.references).await?;
    let mounts = context.volumes.mounts(pod, container, &environment.vars).await?;
    let devices = context.volumes.devices(container)?;
    let mut spec = ContainerSpec {
        security: security::effective(pod, container, &image)?,
        container: container.clone(),
        sandbox_id: sandbox.id.clone(),
        attempt: start.attempt,
        crash_streak: start.crash_streak,
        round: start.round,
        image,
        command: items(&container.command).to_vec(),
        args: items(&container.args).to_vec(),
        env: environment.vars.into_iter().collect(),
        mounts,
        log_path: log_path(start),
        termination_log: None,
        target: target(snapshot, &container.name)?,
        allocation: Allocation { devices, ..Allocation::default() },
    };
    context.node.allocators.configure(pod, &mut spec);
    // This comes last, since the command may refer to a device plugin's variables.
    env::expand_command(&mut spec)?;

    let (pod, source) = (pod.clone(), context.source);
    let add_files = move || {
        let name = &spec.container.name;
        files::create_dir(&config.pod_log_dir(&pod).join(name), 0o755)?;
        spec.mounts.extend(network::hosts_mount(&pod, &spec.container, &ips, &config)?);
        if let Some(container_path) =
            spec.container.termination_message_path.clone().filter(|path| !path.is_empty())
        {
            let host_path =
                config.termination_logs_dir(pod.uid()).join(name).join(spec.attempt.to_string());
            files::create_termination_log(&host_path)?;
            spec.termination_log = Some(host_path.clone());
            spec.mounts.push(Mount {
                host_path,
                container_path,
                selinux_relabel: true,
                ..Mount::default()
            });
        }
        actuated_state::record(&pod, source, &spec.container, &config);
        Ok(spec)
    };
    Ok(files::blocking(add_files).await?)
}

fn log_path(start: &Start) -> PathBuf {
    PathBuf::from(&start.name).join(format!("{}.log", start.attempt))
}

/// The ID of the container that an ephemeral container is to debug.
fn target(snapshot: &PodSnapshot, name: &str) -> Result<Option<String>, SpecError> {
    let ephemeral =
        items(&snapshot.pod.spec().ephemeral_containers).iter().find(|it| it.name == name);
    let Some(target) = ephemeral.and_then(|it| it.target_container_name.as_ref()) else {
        return Ok(None);
    };
    let run =
        snapshot.observed.newest_run(target).ok_or_else(|| SpecError::NoTarget(target.clone()))?;
    Ok(Some(run.id.clone()))
}

async fn link_log(context: &PodContext, start: &Start, id: &str) {
    let (pod, config) = (context.pod(), &context.node.config);
    let (log, link) = (
        config.pod_log_dir(&pod).join(log_path(start)),
        config.container_log_link(&pod, &start.name, id),
    );
    if let Err(error) = files::blocking(move || files::link_log(&log, &link)).await {
        tracing::warn!(pod = pod.describe(), %error, "cannot link a container's log for log shippers");
    }
}
