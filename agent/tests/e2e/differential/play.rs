//! Plays one scenario on the cluster.

use std::{
    cell::Cell,
    error::Error,
    process::Output,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    calls::Calls,
    corpus::Entry,
    manifest::{self, SUBJECT},
    mask::mask,
    objects::Objects,
    scenario::{Condition, Scenario, Step},
    transcript::Transcript,
    view::{self, Parts},
};
use crate::support::{CsiDriver, LAB_SCRIPT, Lab, Namespace, try_output_of, wait_within};

/// A view is recorded once it has not changed for this long.
const SETTLED: Duration = Duration::from_secs(5);
/// A view that is not the recorded one is reported once it has not changed for this long.
const PATIENCE: Duration = Duration::from_secs(30);

const ON_THE_NODE: &str = "on the node";
const NO_DRIVER: &str = "the scenario has no driver";

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// What the scenario showed, or the requirement that this machine does not meet.
pub(super) async fn play(
    lab: &Lab,
    entry: &Entry,
    expected: Option<&Transcript>,
) -> Result<Transcript, String> {
    let namespace = lab.namespace("scenario").await;
    let scratch = lab.path("scratch").join(namespace.name()).display().to_string();
    std::fs::create_dir_all(&scratch).expect("a scratch folder");
    let scenario = entry.instance(namespace.name(), &scratch);
    let mut player = Player {
        lab,
        namespace: &namespace,
        scratch: &scratch,
        scenario: &scenario,
        expected,
        objects: Objects::new(lab.client(), &namespace),
        focus: SUBJECT,
        driver: None,
        calls_shown: Calls::default(),
        seen: Transcript::default(),
    };
    if let Some(requirement) = &scenario.requires {
        match player.shell(requirement).await.map(|output| output.status.code()) {
            Ok(Some(0)) => {}
            Ok(Some(1)) => return Err(requirement.clone()),
            // A slip in it must not skip the scenario on every machine.
            broken => player.seen.break_off(&format!("cannot judge `{requirement}`: {broken:?}")),
        }
    }
    let outcomes = [player.play().await, player.must_succeed(scenario.finally.as_deref()).await];
    for error in outcomes.into_iter().filter_map(Result::err) {
        player.seen.break_off(&error.to_string());
    }
    if !player.objects.remove_all(deadline()).await {
        player.seen.break_off("a deleted pod does not go");
    }
    player.remove_driver().await;
    let seen = std::mem::take(&mut player.seen);
    drop(player);
    // Deleting a namespace costs the API server more than a whole scenario does.
    namespace.leave();
    Ok(seen)
}

struct Player<'a> {
    lab: &'a Lab,
    namespace: &'a Namespace,
    scratch: &'a str,
    scenario: &'a Scenario,
    expected: Option<&'a Transcript>,
    objects: Objects<'a>,
    focus: &'a str,
    driver: Option<CsiDriver>,
    calls_shown: Calls,
    seen: Transcript,
}

impl<'a> Player<'a> {
    async fn play(&mut self) -> Outcome {
        let scenario = self.scenario;
        for (name, config) in &scenario.images {
            let name = format!("{}/{name}:1", self.namespace.name());
            self.lab.script(&["image", &name, &config.to_string()]).await;
        }
        self.must_succeed(scenario.setup.as_deref()).await?;
        self.install_driver().await?;
        for object in scenario.objects.iter().chain(&manifest::subject(scenario)) {
            self.apply(object).await?;
        }
        let Some(steps) = &scenario.steps else {
            return self.see(&Condition::One("phase: Succeeded".to_owned())).await;
        };
        for step in steps {
            self.take(step).await?;
        }
        Ok(())
    }

    async fn take(&mut self, step: &'a Step) -> Outcome {
        match step {
            Step::Wait(condition) => self.wait(condition).await?,
            Step::See(condition) => self.see(condition).await?,
            Step::Field(pointer) => {
                let lines = self.settle(async || self.field(pointer).await, |_| true).await;
                self.seen.push(&format!("field {pointer}"), lines);
            }
            Step::Exec(script) => {
                let script = manifest::with_prelude(script);
                let args = ["exec", self.focus, "-c", "main", "--", "sh", "-c", &script];
                let output = try_output_of(&mut self.namespace.kubectl_command(&args), b"").await?;
                self.seen.push("exec", self.printed(&output));
            }
            Step::Show(script) => self.seen.push(ON_THE_NODE, self.output(script).await?),
            Step::Look(script) => {
                let look =
                    async || self.output(script).await.unwrap_or_else(|it| vec![it.to_string()]);
                let lines = self.settle(look, |_| true).await;
                self.seen.push(ON_THE_NODE, lines);
            }
            Step::Do(script) => self.must_succeed(Some(script)).await?,
            Step::Until(script) => {
                let attempt = async || self.must_succeed(Some(script)).await.ok();
                wait_within(deadline(), attempt)
                    .await
                    .ok_or(format!("never succeeded: {script}"))?;
            }
            Step::Apply(object) => self.apply(object).await?,
            Step::Patch(patch) => {
                let mut patch = patch.clone();
                if patch.pointer("/spec/ephemeralContainers").is_some() {
                    manifest::complete_containers(&mut patch["spec"]);
                }
                self.objects.patch_pod(self.focus, patch).await?;
            }
            Step::Delete(object) => self.objects.delete(object).await?,
            Step::Focus(pod) => self.focus = pod,
            Step::Calls(condition) => self.see_calls(condition).await?,
            Step::Start(options) => self.driver.as_mut().ok_or(NO_DRIVER)?.start(options),
            Step::Stop => self.driver.as_mut().ok_or(NO_DRIVER)?.stop(),
        }
        Ok(())
    }

    async fn install_driver(&mut self) -> Outcome {
        let Some(wanted) = &self.scenario.driver else { return Ok(()) };
        let name = wanted.name.as_deref().unwrap_or(self.namespace.name());
        let (folder, spec) = (self.scratch.as_ref(), wanted.spec.clone());
        let driver = CsiDriver::install(self.lab, name, folder, &wanted.options, spec).await;
        let driver = self.driver.insert(driver);
        if !wanted.late {
            driver.start("");
            driver.registers().await.then_some(()).ok_or("the driver was not registered")?;
        }
        if let Some(volume) = &self.scenario.claim {
            driver.claim(self.namespace, "disk", volume.clone()).await;
        }
        Ok(())
    }

    async fn see_calls(&mut self, condition: &Condition) -> Outcome {
        let driver = self.driver.as_ref().ok_or(NO_DRIVER)?;
        let latest = Cell::default();
        let look = async || {
            let calls = Calls::fold(driver.calls());
            let lines = calls.lines_since(&self.calls_shown);
            latest.set(calls);
            lines
        };
        let lines = self.settle(look, |lines| condition.is_met_by(lines)).await;
        let is_met = condition.is_met_by(&lines);
        self.calls_shown = latest.take();
        self.seen.push("calls", lines);
        Ok(is_met.then_some(()).ok_or(format!("no call was {:?}", condition.beginnings()))?)
    }

    async fn remove_driver(&mut self) {
        let Some(mut driver) = self.driver.take() else { return };
        let faults = driver.uninstall().await;
        let lines = self.tidy(Calls::fold(driver.calls()).lines_since(&self.calls_shown));
        self.seen.push("remaining calls", lines);
        if !faults.is_empty() {
            self.seen.break_off(&faults.join("\n"));
        }
    }

    async fn apply(&mut self, object: &Value) -> Outcome {
        Ok(self.objects.apply(manifest::complete(object.clone(), self.scratch)).await?)
    }

    async fn wait(&self, condition: &Condition) -> Outcome {
        let parts = Parts::needed_for(condition.beginnings());
        let look = async |parts| view::look(self.namespace, self.focus, parts).await;
        let met = async || condition.is_met_by(&look(parts).await).then_some(());
        if wait_within(deadline(), met).await.is_none() {
            let view = self.tidy(look(Parts::ALL).await).join("\n");
            Err(format!("never saw {:?}, but:\n{view}", condition.beginnings()))?;
        }
        Ok(())
    }

    async fn see(&mut self, condition: &Condition) -> Outcome {
        self.wait(condition).await?;
        let look = async || view::look(self.namespace, self.focus, Parts::ALL).await;
        let lines = self.settle(look, |lines| condition.is_met_by(lines)).await;
        self.seen.push(&format!("pod {}", self.focus), lines);
        Ok(())
    }

    /// Status, events and logs each arrive in their own time. So look until the lines are the
    /// recorded ones, or are `eligible` and have stopped changing.
    async fn settle(
        &self,
        look: impl AsyncFn() -> Vec<String>,
        eligible: impl Fn(&[String]) -> bool,
    ) -> Vec<String> {
        let recorded = self.expected.and_then(|expected| expected.next_after(&self.seen));
        let quiet = if recorded.is_some() { patience() } else { SETTLED };
        let (mut latest, mut since) = (Vec::new(), Instant::now());
        wait_within(deadline(), async || {
            let lines = look().await;
            let eligible = eligible(&lines);
            let lines = self.tidy(lines);
            if lines != latest {
                (latest, since) = (lines, Instant::now());
            }
            (recorded == Some(&latest) || (eligible && since.elapsed() >= quiet)).then_some(())
        })
        .await;
        latest
    }

    async fn field(&self, pointer: &str) -> Vec<String> {
        let text = match self.namespace.api::<Pod>().get(self.focus).await {
            Ok(pod) => json!(pod).pointer(pointer).map_or("unset".to_owned(), Value::to_string),
            Err(error) => error.to_string(),
        };
        vec![text]
    }

    async fn shell(&self, script: &str) -> Outcome<Output> {
        let (namespace, lab) = (self.namespace.name(), LAB_SCRIPT);
        let script = format!(
            "exec 2>&1; kubectl() {{ command kubectl -n {namespace} \"$@\"; }}; lab() {{ \"$0\" \"$@\"; }}
             {script}"
        );
        let mut bash = Command::new("bash");
        bash.env("PLUGINS", std::path::Path::new(crate::support::PODWRIGHT).with_file_name(""));
        bash.args(["-ec", &script, lab]).env("LC_ALL", "C").current_dir(self.scratch);
        bash.env("DEVICE_PLUGIN", crate::support::device_plugin());
        Ok(try_output_of(&mut bash, b"").await?)
    }

    async fn output(&self, script: &str) -> Outcome<Vec<String>> {
        Ok(self.printed(&self.shell(script).await?))
    }

    async fn must_succeed(&self, script: Option<&str>) -> Outcome {
        let Some(script) = script else { return Ok(()) };
        let output = self.shell(script).await?;
        if !output.status.success() {
            Err(format!("failed: {script}\n{}", self.printed(&output).join("\n")))?;
        }
        Ok(())
    }

    fn printed(&self, output: &Output) -> Vec<String> {
        let text = [&output.stdout[..], &output.stderr].concat();
        let mut lines: Vec<_> = String::from_utf8_lossy(&text).lines().map(String::from).collect();
        lines.extend((!output.status.success()).then(|| output.status.to_string()));
        self.tidy(lines)
    }

    fn tidy(&self, lines: Vec<String>) -> Vec<String> {
        let kept = |line: &String| !self.scenario.ignore.iter().any(|words| line.contains(words));
        let masked = |line: String| {
            let line = line.replace(self.scratch, "$SCRATCH");
            mask(line.replace(self.namespace.name(), "$NAMESPACE").trim_end())
        };
        lines.into_iter().filter(kept).map(masked).collect()
    }
}

/// For a step, even if the view keeps changing.
fn deadline() -> Duration {
    4 * patience()
}

/// `PATIENCE=10` reports differences sooner on an idle machine.
fn patience() -> Duration {
    std::env::var("PATIENCE").map_or(PATIENCE, |seconds| {
        Duration::from_secs(seconds.parse().expect("PATIENCE is a number of seconds"))
    })
}
