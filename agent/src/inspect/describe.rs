//! `podwright describe`.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use podwright_core::text::printable;
use serde_json::Value;

use super::{
    Agent,
    changes::Changes,
    items, print, remark,
    selection::{KIND, Selection},
    table, text, yaml,
};

/// Where the values begin.
const COLUMN: usize = 22;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pods, as NAME, pod/NAME or pod NAME. A static pod's name may be given without the node's.
    #[arg(value_name = "POD", required_unless_present = "selector")]
    names: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    agent: Agent,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (_, changes) = Changes::open(&args.agent).await?;
    let all = Vec::from_iter(changes.iter().map(|change| change["pod"].clone()));
    let names = match &args.names[..] {
        [kind, names @ ..] if KIND.contains(&kind.as_str()) => names,
        names => names,
    };
    let mut pages = Vec::new();
    for pod in args.selection.choose(&all, names)? {
        let change = changes.iter().find(|change| change["pod"] == *pod);
        pages.push(describe(pod, change.map_or("", |change| text(&change["lastEvent"])))?);
    }
    if pages.is_empty() {
        remark("No pods.");
    }
    print(pages.join("\n").as_bytes()).map(drop)
}

#[derive(Default)]
pub(super) struct Page(pub(super) String);

impl Page {
    fn title(&mut self, label: &str) {
        self.0 += &format!("{}:\n", printable(label));
    }

    /// A line for each value, and so nothing if there is none. `label` has its indentation.
    fn field(&mut self, label: &str, values: impl IntoIterator<Item = String>) {
        let mut label = format!("{}: ", printable(label));
        for value in values.into_iter().filter(|value| !value.is_empty()) {
            self.0 += &format!("{:COLUMN$}{}\n", std::mem::take(&mut label), printable(&value));
        }
    }

    pub(super) fn values(&mut self, fields: &[(&str, &Value)]) {
        fields.iter().for_each(|(label, value)| self.field(label, lines(value)));
    }
}

fn describe(pod: &Value, last_event: &str) -> Result<String> {
    let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
    let row = table::row(pod, last_event, Timestamp::now())?;
    let mut page = Page::default();
    page.values(&[
        ("Name", &metadata["name"]),
        ("Namespace", &metadata["namespace"]),
        ("UID", &metadata["uid"]),
        ("Priority", &spec["priority"]),
        ("Service Account", &spec["serviceAccountName"]),
        ("Node", &spec["nodeName"]),
        ("Start Time", &status["startTime"]),
        ("Labels", &metadata["labels"]),
        ("Annotations", &metadata["annotations"]),
        ("Status", &status["phase"]),
        ("Terminating Until", &metadata["deletionTimestamp"]),
        ("Reason", &status["reason"]),
    ]);
    page.field("Message", [row[table::MESSAGE].clone()]);
    page.field("IPs", items(&status["podIPs"]).iter().map(|it| word(&it["ip"])));
    let owners = items(&metadata["ownerReferences"]).iter().filter(|it| it["controller"] == true);
    page.field("Controlled By", owners.map(|it| join(it, &["kind", "name"], "/")));
    for (title, specs, statuses) in [
        ("Init Containers", "initContainers", "initContainerStatuses"),
        ("Containers", "containers", "containerStatuses"),
        ("Ephemeral Containers", "ephemeralContainers", "ephemeralContainerStatuses"),
    ] {
        if !items(&spec[specs]).is_empty() {
            page.title(title);
        }
        for spec in items(&spec[specs]) {
            let status = items(&status[statuses]).iter().find(|it| it["name"] == spec["name"]);
            container(&mut page, spec, status.unwrap_or(&Value::Null));
        }
    }
    let condition = |it| {
        format!("{}: {}", join(it, &["type"], ""), join(it, &["status", "reason", "message"], ", "))
    };
    page.field("Conditions", items(&status["conditions"]).iter().map(condition));
    if !items(&spec["volumes"]).is_empty() {
        page.title("Volumes");
    }
    for volume in items(&spec["volumes"]) {
        let mut source = volume.clone();
        source.as_object_mut().and_then(|it| it.remove("name"));
        page.title(&format!("  {}", text(&volume["name"])));
        page.0.extend(yaml::lines(&source).iter().map(|line| format!("    {line}\n")));
    }
    page.values(&[("QoS Class", &status["qosClass"]), ("Node-Selectors", &spec["nodeSelector"])]);
    let toleration =
        |it| join(it, &["key", "operator", "value", "effect", "tolerationSeconds"], " ");
    page.field("Tolerations", items(&spec["tolerations"]).iter().map(toleration));
    page.field("Last Event", [last_event.into()]);
    Ok(page.0)
}

fn container(page: &mut Page, spec: &Value, status: &Value) {
    page.title(&format!("  {}", text(&spec["name"])));
    page.values(&[
        ("    Container ID", &status["containerID"]),
        ("    Image", &spec["image"]),
        ("    Image ID", &status["imageID"]),
        ("    Command", &spec["command"]),
        ("    Args", &spec["args"]),
    ]);
    let port = |it| join(it, &["containerPort", "protocol"], "/");
    page.field("    Ports", items(&spec["ports"]).iter().map(port));
    for (label, state) in
        [("    State", &status["state"]), ("    Last State", &status["lastState"])]
    {
        for name in ["Waiting", "Running", "Terminated"] {
            let Some(state) = state.get(name.to_lowercase()) else { continue };
            page.field(label, [name.into()]);
            page.values(&[
                ("      Reason", &state["reason"]),
                ("      Message", &state["message"]),
                ("      Exit Code", &state["exitCode"]),
                ("      Started", &state["startedAt"]),
                ("      Finished", &state["finishedAt"]),
            ]);
        }
    }
    page.values(&[
        ("    Ready", &status["ready"]),
        ("    Restart Count", &status["restartCount"]),
        ("    Limits", &spec["resources"]["limits"]),
        ("    Requests", &spec["resources"]["requests"]),
        ("    Liveness", &spec["livenessProbe"]),
        ("    Readiness", &spec["readinessProbe"]),
        ("    Startup", &spec["startupProbe"]),
        ("    Environment From", &spec["envFrom"]),
    ]);
    let variable = |it| join(it, &["name", "value", "valueFrom"], ": ");
    page.field("    Environment", items(&spec["env"]).iter().map(variable));
    let mount = |it: &Value| {
        let mode = if it["readOnly"] == true { "ro" } else { "rw" };
        format!("{} from {} ({mode})", word(&it["mountPath"]), join(it, &["name", "subPath"], "/"))
    };
    page.field("    Mounts", items(&spec["volumeMounts"]).iter().map(mount));
}

/// A list's items, a map's entries, or the one value.
fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().map(word).collect(),
        Value::Object(map) => map.iter().map(|(key, it)| format!("{key}={}", word(it))).collect(),
        _ => vec![word(value)],
    }
}

fn word(value: &Value) -> String {
    match value {
        Value::Null | Value::String(_) => text(value).into(),
        _ => value.to_string(),
    }
}

/// Those of the fields that are set.
fn join(object: &Value, fields: &[&str], separator: &str) -> String {
    let words = fields.iter().map(|field| word(&object[field]));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(separator)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_page_has_what_is_set_and_cannot_steer_the_terminal() {
        let pod = json!({
            "metadata": {"name": "web", "labels": {"a": "1", "b": "2"}},
            "spec": {
                "containers": [{
                    "name": "app", "args": ["a\u{1b}[2J\nb"], "ports": [{"containerPort": 80}],
                    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
                    "volumeMounts": [{"name": "data", "mountPath": "/d", "readOnly": true}],
                }],
                "volumes": [{"name": "data", "hostPath": {"path": "/srv"}}],
            },
            "status": {
                "phase": "Failed",
                "conditions": [{"type": "Ready", "status": "False", "reason": "PodFailed"}],
                "containerStatuses": [{"name": "app", "state": {"terminated": {"exitCode": 3}}}],
            },
        });
        let expected = r#"Name:                 web
Labels:               a=1
                      b=2
Status:               Failed
Message:              app ended with exit code 3
Containers:
  app:
    Args:             a [2J b
    Ports:            80
    State:            Terminated
      Exit Code:      3
    Environment:      A: {"secretKeyRef":{"key":"k","name":"s"}}
    Mounts:           /d from data (ro)
Conditions:           Ready: False, PodFailed
Volumes:
  data:
    hostPath:
      path: /srv
Last Event:           Started
"#;
        assert_eq!(describe(&pod, "Started").unwrap(), expected);
    }
}
