//! The pod that one check works on.

use std::{fs, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, SecurityContext},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    jiff::Timestamp,
};
use podwright_core::pod::PodExt;

use super::{Contract, Outcome, expect};
use crate::{
    ContainerSpec, Dns, Exit, FoundPod, Image, Observed, Part, Run, Runtime, SandboxSpec, Source,
};

pub(super) const GRACE_SECONDS: u8 = 17;

pub(super) struct Subject<'a> {
    contract: &'a Contract,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) sandbox: SandboxSpec,
    pub(super) sandbox_id: String,
    image: Image,
}

impl<'a> Subject<'a> {
    pub(super) fn new(contract: &'a Contract) -> Self {
        let uid = format!("contract-{}-{}", std::process::id(), Timestamp::now().as_nanosecond());
        let container = Container {
            name: "main".into(),
            image: Some(contract.image.clone()),
            command: Some(vec!["sh".into()]),
            ..Container::default()
        };
        let spec = PodSpec {
            containers: vec![container],
            termination_grace_period_seconds: Some(GRACE_SECONDS.into()),
            ..contract.spec.clone()
        };
        let log_dir = contract.scratch.join(&uid);
        let (namespace, name) = (Some("contract".into()), Some("subject".into()));
        let metadata = ObjectMeta { namespace, name, uid: Some(uid), ..ObjectMeta::default() };
        let sandbox = SandboxSpec {
            unthrottled: Vec::new(),
            user_namespace: None,
            pod: Arc::new(Pod { metadata, spec: Some(spec), status: None }),
            source: Source::Api,
            attempt: 0,
            qos_class: "BestEffort",
            hostname: String::new(),
            dns: Dns::default(),
            log_dir,
            handler: String::new(),
        };
        let runtime = (contract.connect)();
        Self { contract, runtime, sandbox, sandbox_id: String::new(), image: Image::default() }
    }

    pub(super) async fn start(&mut self) -> Outcome {
        let (runtime, image) = (&self.runtime, &self.contract.image);
        expect("the runtime's fault", runtime.status().await?.fault, None)?;
        expect("the refusal", runtime.refusal(&self.sandbox.pod, self.sandbox.source), None)?;
        expect("an unknown pod", self.observe().await?, Observed::default())?;
        fs::create_dir_all(self.sandbox.log_dir.join("main"))?;
        self.image = match runtime.image(image).await? {
            Some(image) => image,
            None => runtime.pull_image(image, None, &self.sandbox).await?,
        };
        runtime.start_sandbox(&self.sandbox).await?;
        self.sandbox_id =
            self.observe().await?.ready_sandbox().ok_or("no sandbox is ready")?.id.clone();
        Ok(())
    }

    /// Leaves the runtime with nothing of the pod.
    pub(super) async fn remove(&self) -> Outcome {
        for sandbox in self.observe().await?.sandboxes {
            self.runtime.stop_sandbox(&sandbox.id).await?;
            self.runtime.remove_sandbox(&sandbox.id).await?;
        }
        self.runtime.release_pod(self.sandbox.pod.uid()).await?;
        expect("a removed pod", self.observe().await?, Observed::default())?;
        expect("a removed pod in the inventory", self.found().await?, None)
    }

    pub(super) fn restart_agent(&mut self) {
        self.runtime = (self.contract.connect)();
    }

    pub(super) async fn observe(&self) -> Outcome<Observed> {
        Ok(self.runtime.observe(self.sandbox.pod.uid(), &Observed::default()).await?)
    }

    pub(super) async fn found(&self) -> Outcome<Option<FoundPod>> {
        let inventory = self.runtime.inventory().await?;
        Ok(inventory.into_iter().find(|pod| pod.uid == self.sandbox.pod.uid()))
    }

    pub(super) fn script(&self, attempt: u32, script: &str) -> ContainerSpec {
        ContainerSpec {
            round: 0,
            container: self.sandbox.pod.spec().containers[0].clone(),
            sandbox_id: self.sandbox_id.clone(),
            attempt,
            crash_streak: 0,
            image: self.image.clone(),
            command: vec!["sh".into(), "-c".into()],
            args: vec![script.into()],
            env: vec![("SCRATCH".into(), self.sandbox.log_dir.display().to_string())],
            mounts: Vec::new(),
            security: SecurityContext::default(),
            log_path: format!("main/{attempt}.log").into(),
            termination_log: None,
            target: None,
            allocation: Default::default(),
        }
    }

    pub(super) async fn create(&self, spec: &ContainerSpec) -> Outcome<String> {
        Ok(self.runtime.create_container(&self.sandbox, spec).await?)
    }

    pub(super) async fn launch(&self, spec: &ContainerSpec) -> Outcome<String> {
        let id = self.create(spec).await?;
        self.runtime.start_container(&id).await?;
        Ok(id)
    }

    /// A container that has run `prologue`, and goes on until it is stopped.
    pub(super) async fn idler(&self, prologue: &str) -> Outcome<String> {
        let script = format!("{prologue}\necho up; while :; do sleep 1 & wait $!; done");
        let id = self.launch(&self.script(0, &script)).await?;
        while self.log(&id, "stdout").await?.is_empty() {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Ok(id)
    }

    pub(super) async fn run(&self, id: &str) -> Outcome<Run> {
        Ok(self.observe().await?.run(id).ok_or("the container is not observed")?.clone())
    }

    /// How a container has ended, which it must have.
    pub(super) async fn exit(&self, id: &str) -> Outcome<Exit> {
        let run = self.run(id).await?;
        Ok(run.exit().ok_or_else(|| format!("the container is {:?}", run.state))?.clone())
    }

    pub(super) async fn await_exit(&self, id: &str) -> Outcome<Exit> {
        self.runtime.exited(Part::Container(id)).await;
        self.exit(id).await
    }

    pub(super) async fn expect_log(&self, id: &str, stream: &str, wanted: &str) -> Outcome {
        let found = self.log(id, stream).await?;
        if found == wanted {
            return Ok(());
        }
        let brief = |text: &str| format!("{:?} ({} bytes)", format!("{text:.80}"), text.len());
        Err(format!("{stream} of container {id:?}: {}, not {}", brief(&found), brief(wanted))
            .into())
    }

    /// What the container wrote to one stream, by the rules of the CRI log format.
    pub(super) async fn log(&self, id: &str, wanted: &str) -> Outcome<String> {
        let log = fs::read_to_string(self.run(id).await?.log_path)?;
        let mut text = String::new();
        for record in log.split_inclusive('\n').filter(|record| record.ends_with('\n')) {
            let [time, stream, tag, content] = Vec::from_iter(record.splitn(4, ' '))[..] else {
                return Err(format!("{record:?} is no log record").into());
            };
            time.parse::<Timestamp>().map_err(|error| error.to_string())?;
            if stream == wanted {
                text += if tag == "P" { &content[..content.len() - 1] } else { content };
            }
        }
        Ok(text)
    }
}

pub(super) fn shell(script: &str) -> [String; 3] {
    ["sh", "-c", script].map(String::from)
}
