//! The floor: the CRI calls that no agent can do without, and nothing else.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use tokio::{sync::Semaphore, time::sleep};

use super::{
    Lab, PATIENCE,
    cri::{image, v1},
    each,
    manifests::{IMAGE, SCRIPT},
    pace::Pace,
};
use crate::{
    options::Row,
    process::{Process, cores},
    results::{Measure, Recorder},
};

/// What agents ask the runtime to hide or protect in every container. Each is a mount to make.
const MASKED: &str = "/proc/asound /proc/acpi /proc/interrupts /proc/kcore /proc/keys \
    /proc/latency_stats /proc/timer_list /proc/timer_stats /proc/sched_debug /proc/scsi \
    /sys/firmware /sys/devices/virtual/powercap";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

pub(super) struct Floor<'a> {
    lab: &'a Lab<'a>,
    /// The logs, and the files that stand in for those that an agent writes for each pod.
    folder: String,
    cgroup_root: String,
    image_id: String,
    handler: &'a str,
}

struct Running {
    sandbox: String,
    container: String,
    cgroup: String,
}

impl<'a> Floor<'a> {
    /// Pulls the images and runs one pod, so that no column pays for the first use of anything.
    pub(super) async fn prepare(lab: &'a Lab<'a>, handler: &'a str) -> Result<Self> {
        let folder = format!("{}/floor", lab.folder);
        fs::create_dir_all(format!("{folder}/token"))?;
        fs::write(format!("{folder}/hosts"), "")?;
        fs::write(format!("{folder}/termination-log"), "")?;
        let image_id = lab.cri.pull(IMAGE).await?;
        let floor = Self { lab, folder, cgroup_root: env::var("LAB_CGROUP")?, image_id, handler };

        let pod = floor.start("warm-up").await?;
        lab.quiet().await?;
        floor.stop(&pod).await?;
        floor.remove(&pod).await?;
        pod.remove_cgroup()?;
        Ok(floor)
    }

    /// For a run without the agent whose samples these otherwise alternate with.
    pub(super) async fn measure_alone(&self, out: &mut Recorder<'_>) -> Result<()> {
        if self.lab.options.wants(Row::Latency) {
            out.announce("one pod at a time");
            let mut pace = Pace::new(self.lab.scale);
            while pace.wants_more() {
                self.one_pod(&mut pace, out).await?;
            }
        }
        if self.lab.options.wants(Row::Kill) {
            out.announce("killing containers");
            let mut pace = Pace::new(self.lab.scale);
            for _ in 0..self.lab.scale.least_samples {
                self.kill(&mut pace, out).await?;
            }
        }
        if self.lab.options.wants(Row::Burst) {
            for _ in 0..self.lab.options.bursts.get() {
                self.burst(out).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn one_pod(&self, pace: &mut Pace<'_>, out: &mut Recorder<'_>) -> Result<()> {
        let begun = Instant::now();
        let pod = self.start(&self.lab.names(1)[0]).await?;
        pace.record(out, Measure::Create, begun.elapsed().as_secs_f64()).await;

        let begun = Instant::now();
        self.stop(&pod).await?;
        let stopped = begun.elapsed().as_secs_f64();
        self.remove(&pod).await?;
        out.add(Measure::DeleteAndRemove, 1, begun.elapsed().as_secs_f64());
        pod.remove_cgroup()?;
        pace.record(out, Measure::Delete, stopped).await;
        Ok(())
    }

    /// Until the runtime has the exit code, which an agent's status must carry.
    pub(super) async fn kill(&self, pace: &mut Pace<'_>, out: &mut Recorder<'_>) -> Result<()> {
        let pod = self.start(&self.lab.names(1)[0]).await?;
        self.lab.quiet().await?;
        let (process, begun) = (Process::of_container(&pod.container)?, Instant::now());
        kill(process.id(), Signal::SIGKILL)?;
        while !self.lab.cri.has_exited(&pod.container).await? {
            ensure!(begun.elapsed() < PATIENCE, "the runtime missed an exit");
            sleep(Duration::from_millis(2)).await;
        }
        let noticed = begun.elapsed().as_secs_f64();
        self.stop(&pod).await?;
        self.remove(&pod).await?;
        pod.remove_cgroup()?;
        pace.record(out, Measure::Kill, noticed).await;
        Ok(())
    }

    pub(super) async fn burst(&self, out: &mut Recorder<'_>) -> Result<()> {
        out.announce("filling and emptying the node");
        let count = self.lab.scale.pods;
        let parallel = self.lab.options.floor_parallel.map_or(4 * cores(), usize::from);
        let (names, begun) = (self.lab.names(count), Instant::now());
        let pods = each(&names, parallel, |name| self.start(name)).await?;
        out.add(Measure::BurstStart, count, begun.elapsed().as_secs_f64());
        self.lab.quiet().await?;

        // As under an agent, a pod is gone once it has stopped, and its removal competes with the
        // stops of the others.
        let (slots, begun) = (Semaphore::new(parallel), Instant::now());
        let stops = each(&pods, count, async |pod| {
            let slot = slots.acquire().await?;
            self.stop(pod).await?;
            let stopped = begun.elapsed().as_secs_f64();
            drop(slot);
            self.remove(pod).await.map(|()| stopped)
        });
        out.add(Measure::BurstDelete, count, stops.await?.into_iter().fold(0.0, f64::max));
        out.add(Measure::BurstDeleteAndRemove, count, begun.elapsed().as_secs_f64());
        pods.iter().try_for_each(Running::remove_cgroup)?;
        self.lab.quiet().await
    }

    async fn start(&self, name: &str) -> Result<Running> {
        let cri = &self.lab.cri;
        let cgroup = format!("{}/kubepods/besteffort/pod{name}", self.cgroup_root);
        let config = Some(self.sandbox_config(name, &cgroup));
        let run = v1::RunPodSandboxRequest {
            config: config.clone(),
            runtime_handler: self.handler.into(),
        };
        let v1::Id { id: sandbox } = cri.call("RunPodSandbox", run).await?;
        let create = v1::CreateContainerRequest {
            pod_sandbox_id: sandbox.clone(),
            config: Some(self.container_config(name)),
            sandbox_config: config,
        };
        let v1::Id { id: container } = cri.call("CreateContainer", create).await?;
        cri.on_id("StartContainer", &container).await?;
        Ok(Running { sandbox, container, cgroup })
    }

    async fn stop(&self, pod: &Running) -> Result<()> {
        let stop = v1::StopContainerRequest { container_id: pod.container.clone(), timeout: 30 };
        let v1::Empty {} = self.lab.cri.call("StopContainer", stop).await?;
        self.lab.cri.on_id("StopPodSandbox", &pod.sandbox).await
    }

    async fn remove(&self, pod: &Running) -> Result<()> {
        self.lab.cri.on_id("RemoveContainer", &pod.container).await?;
        self.lab.cri.on_id("RemovePodSandbox", &pod.sandbox).await
    }

    fn sandbox_config(&self, name: &str, cgroup: &str) -> v1::PodSandboxConfig {
        v1::PodSandboxConfig {
            metadata: Some(v1::PodSandboxMetadata {
                name: name.into(),
                uid: name.into(),
                namespace: "default".into(),
                attempt: 0,
            }),
            hostname: name.into(),
            log_directory: self.folder.clone(),
            dns_config: Some(v1::DnsConfig {
                servers: vec!["10.202.0.10".into()],
                ..Default::default()
            }),
            linux: Some(v1::LinuxPodSandboxConfig {
                cgroup_parent: cgroup.into(),
                security_context: Some(v1::LinuxSandboxSecurityContext {
                    namespace_options: Some(namespaces()),
                    seccomp: Some(v1::SecurityProfile::default()),
                    ..Default::default()
                }),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn container_config(&self, name: &str) -> v1::ContainerConfig {
        let mount = |file: &str, container_path: &str, readonly| v1::Mount {
            container_path: container_path.into(),
            host_path: format!("{}/{file}", self.folder),
            readonly,
            ..Default::default()
        };
        let paths = |list: &str| list.split(' ').map(String::from).collect();
        v1::ContainerConfig {
            metadata: Some(v1::ContainerMetadata { name: "main".into(), attempt: 0 }),
            image: image(&self.image_id),
            command: ["sh", "-c", SCRIPT].map(String::from).into(),
            mounts: vec![
                mount("token", "/var/run/secrets/kubernetes.io/serviceaccount", true),
                mount("hosts", "/etc/hosts", false),
                mount("termination-log", "/dev/termination-log", false),
            ],
            log_path: format!("{name}.log"),
            linux: Some(v1::LinuxContainerConfig {
                resources: Some(v1::LinuxContainerResources {
                    cpu_period: 100_000,
                    cpu_shares: 2,
                    oom_score_adj: 1000,
                    ..Default::default()
                }),
                security_context: Some(v1::LinuxContainerSecurityContext {
                    namespace_options: Some(namespaces()),
                    run_as_user: Some(v1::Int64Value { value: 0 }),
                    masked_paths: paths(MASKED),
                    readonly_paths: paths(READ_ONLY),
                    ..Default::default()
                }),
            }),
            ..Default::default()
        }
    }
}

fn namespaces() -> v1::NamespaceOption {
    v1::NamespaceOption { pid: v1::NamespaceMode::Container.into(), ..Default::default() }
}

impl Running {
    /// The runtime leaves it behind, for the next column's agent to find.
    fn remove_cgroup(&self) -> Result<()> {
        let root = "/sys/fs/cgroup";
        let version_1 = fs::read_dir(root)?.flatten().map(|entry| entry.path());
        for hierarchy in version_1.chain([root.into()]) {
            let _not_in_this_one =
                fs::remove_dir(hierarchy.join(self.cgroup.trim_start_matches('/')));
        }
        Ok(())
    }
}
