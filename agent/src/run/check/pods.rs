//! The runtime, its cgroups, the manifests and the pods that run already.

use std::time::Duration;

use anyhow::{Result, anyhow};
use kube::Client;
use pod_manager::{runtime::Runtime, takeover::refusal};
use pod_source::{Builder, PodSource};
use podwright_config::{Flags, RuntimeKind, Settings};
use runtime_cri::CriRuntime;
use runtime_oci::{OciRuntime, runtime_linux::cgroup_problems};
use runtime_process::ProcessRuntime;

use super::report::Section;
use crate::run::{first_list::first_list, oci, takeover};

const TIME_LIMIT: Duration = Duration::from_secs(15);

pub(super) async fn check(
    flags: &Flags,
    settings: &Settings,
    client: Option<&Client>,
) -> Vec<Section> {
    if flags.runtime == RuntimeKind::Process {
        let folder = crate::records::of_processes(&settings.pods.root_dir);
        let runtime = ProcessRuntime::new(runtime_process::Config::new(folder));
        return vec![manifests(settings, &runtime).await];
    }
    if flags.runtime == RuntimeKind::Oci {
        return check_built_in(flags, settings).await;
    }
    let mut config = settings.runtime.clone();
    config.request_timeout = config.request_timeout.min(TIME_LIMIT);
    let runtime = CriRuntime::new(config);
    let mut section = Section::new("runtime");
    let status = check_status(&mut section, &runtime).await;
    let answers = status.is_ok();
    section.unless_ok(status);

    let cgroups = cgroups(&runtime.cgroup_problems().await);
    let mut running = Section::new("pods");
    if answers {
        let outcome = check_running(&mut running, settings, client).await;
        running.unless_ok(outcome);
    } else {
        running.warn("those that run cannot be checked until the runtime answers");
    }
    vec![section, cgroups, manifests(settings, &runtime).await, running]
}

fn cgroups(problems: &[String]) -> Section {
    let mut section = Section::new("cgroups");
    problems.iter().for_each(|line| section.problem(line));
    section.fine("the controllers are there, and the driver can be used");
    section
}

async fn check_built_in(flags: &Flags, settings: &Settings) -> Vec<Section> {
    let (mut section, mut others) = (Section::new("runtime"), Vec::new());
    if !flags.is_rootless {
        let linux = &settings.runtime.linux;
        others.push(cgroups(&cgroup_problems(linux, linux.cgroup_driver).await));
    }
    let inspect = async {
        let config = oci::config(flags, settings)?;
        runtime_oci::limitations(&config).iter().for_each(|line| section.warn(line));
        let runtime = OciRuntime::inspect(config)?;
        section.fine(&format!("the built-in runtime {} can run", runtime.status().await?.version));
        others.push(manifests(settings, &runtime).await);
        Ok(())
    };
    let outcome = inspect.await;
    section.unless_ok(outcome);
    [section].into_iter().chain(others).collect()
}

/// Fails if the runtime does not answer.
async fn check_status(section: &mut Section, runtime: &CriRuntime) -> Result<()> {
    let status = runtime.status().await?;
    if let Some(fault) = &status.fault {
        section.problem(&format!("{fault}; the log of {} gives the cause", status.name));
    }
    // Usual on a new node: the plugin's own pod, on the host's network, brings the configuration.
    if let Some(fault) = &status.network_fault {
        section.warn(&format!("{fault}; the Node is NotReady until a CNI plugin is set up"));
    }
    if let Err(error) = <dyn Runtime>::image_store(runtime).await {
        section.problem(&format!("the image service (see imageServiceEndpoint): {error}"));
    }
    section.fine(&format!("{} {} answers", status.name, status.version));
    Ok(())
}

async fn manifests(settings: &Settings, runtime: &dyn Runtime) -> Section {
    let mut section = Section::new("manifests");
    let files = settings.manifests.clone().map(|it| PodSource::builder().files(it.dry_run()));
    let url = settings.manifest_url.clone().map(|it| PodSource::builder().url(it.dry_run()));
    let mut count = None;
    for (source, key) in [(files, "staticPodPath"), (url, "staticPodURL")] {
        let Some(source) = source else { continue };
        let outcome = check_source(&mut section, source, key, runtime).await;
        section.unless_ok(outcome.map(|pods| *count.get_or_insert(0) += pods));
    }
    if let Some(count) = count {
        section.fine(&format!("static pods that can run: {count}"));
    }
    section
}

/// Returns the number of its pods.
async fn check_source(
    section: &mut Section,
    source: Builder,
    key: &str,
    runtime: &dyn Runtime,
) -> Result<usize> {
    let (update, health) = first_list(source.build()?, TIME_LIMIT).await;
    for problem in health.manifests.iter() {
        if problem.is_rejection {
            section.problem(&format!("{problem}; correct it, or take it away"));
        } else {
            section.warn(&problem.to_string());
        }
    }
    let update = update.ok_or_else(|| anyhow!("they cannot be read; check {key}"))?;
    for pod in update.pods.iter() {
        if let Some(why) = refusal(pod, update.source, runtime) {
            let (namespace, name) = pod.full_name();
            section.problem(&format!("{namespace}/{name} would not start: {why}"));
        }
    }
    Ok(update.pods.len())
}

async fn check_running(
    section: &mut Section,
    settings: &Settings,
    client: Option<&Client>,
) -> Result<()> {
    let preflight = takeover::preflight(settings, client).await?;
    preflight.obstacles.iter().for_each(|line| section.problem(line));
    preflight.warnings.iter().for_each(|line| section.warn(line));
    section.fine("none that runs stands in the way of a takeover");
    Ok(())
}
