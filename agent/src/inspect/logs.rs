//! `podwright logs`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use http_body_util::BodyExt;
use podwright_core::text::is_printable;
use serde_json::Value;

use super::{Agent, full_name, items, print, remark, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pod. A static pod's name may be given without the node's.
    pod: String,
    /// Its namespace, if several have such a pod
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The container [default: as for kubectl]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Go on printing until the container ends
    #[arg(short, long)]
    follow: bool,
    /// The log of the container's previous run
    #[arg(short, long)]
    previous: bool,
    /// Only the last lines
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    agent: Agent,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let Args { follow, previous, timestamps, .. } = args;
    let list = args.agent.json("/pods").await?;
    let pod = find_pod(items(&list["items"]), args.namespace.as_deref(), &args.pod)?;
    let container = find_container(pod, args.container.as_deref())?;
    let (namespace, name) = full_name(pod);
    let tail = args.tail.map_or("all".into(), |lines| lines.to_string());
    let path = format!(
        "/containerLogs/{namespace}/{name}/{container}\
         ?follow={follow}&previous={previous}&timestamps={timestamps}&tail={tail}"
    );
    let mut body = args.agent.get(&path).await?;
    let mut guard = io::stdout().is_terminal().then(TerminalGuard::default);
    while let Some(frame) = body.frame().await {
        let frame = frame.context("the agent stopped before the end of the log")?;
        let chunk = frame.into_data().unwrap_or_default();
        let defused = guard.as_mut().map(|guard| guard.defuse(&chunk));
        if !print(defused.as_ref().map_or(&chunk, String::as_bytes))? {
            break;
        }
    }
    Ok(())
}

fn find_pod<'a>(pods: &'a [Value], namespace: Option<&str>, name: &str) -> Result<&'a Value> {
    let named = |suffix: &dyn Fn(&Value) -> String| -> Vec<_> {
        let is_meant = |pod: &&Value| {
            let (its_namespace, its_name) = full_name(pod);
            namespace.is_none_or(|it| it == its_namespace)
                && its_name == name.to_owned() + &suffix(pod)
        };
        pods.iter().filter(is_meant).collect()
    };
    let mut found = named(&|_| String::new());
    if found.is_empty() {
        found = named(&|pod| format!("-{}", text(&pod["spec"]["nodeName"])));
    }
    match found[..] {
        [pod] => Ok(pod),
        [] => bail!("there is no pod {name:?}; `podwright pods` lists them"),
        _ => {
            let namespaces: Vec<_> = found.iter().map(|pod| full_name(pod).0).collect();
            bail!("several pods are named {name:?}; pass -n with one of: {}", namespaces.join(", "))
        }
    }
}

fn find_container<'a>(pod: &'a Value, wanted: Option<&'a str>) -> Result<&'a str> {
    let lists = ["containers", "initContainers", "ephemeralContainers"].iter();
    let names: Vec<_> =
        lists.flat_map(|list| items(&pod["spec"][list])).map(|it| text(&it["name"])).collect();
    let default = text(&pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"]);
    match (wanted, &names[..]) {
        (Some(name), _) if names.contains(&name) => Ok(name),
        (Some(name), _) => {
            bail!("the pod has no container {name:?}; pass -c with one of: {}", names.join(", "))
        }
        (None, _) if names.contains(&default) => Ok(default),
        (None, [only]) => Ok(only),
        (None, _) => {
            let first = names.first().context("the pod has no container")?;
            remark(&format!("Defaulted container {first:?} out of: {}", names.join(", ")));
            Ok(first)
        }
    }
}

/// Keeps a log from steering the terminal.
#[derive(Default)]
struct TerminalGuard {
    /// The start of a character whose end has not come yet.
    unfinished: Vec<u8>,
}

impl TerminalGuard {
    fn defuse(&mut self, chunk: &[u8]) -> String {
        let mut bytes = [&self.unfinished, chunk].concat();
        let tail = bytes.utf8_chunks().last().map_or(&[][..], |last| last.invalid());
        let is_cut = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.unfinished = bytes.split_off(bytes.len() - if is_cut { tail.len() } else { 0 });
        let is_unsafe = |c| !is_printable(c) && !matches!(c, '\n' | '\r' | '\t');
        String::from_utf8_lossy(&bytes).replace(is_unsafe, "?")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_found_by_its_whole_name_before_its_name_in_a_manifest() {
        let pods = [("a", "web-n"), ("b", "web-n"), ("a", "db-n"), ("b", "db")].map(|(namespace, name)| {
            json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"nodeName": "n"}})
        });
        let find = |namespace, name| find_pod(&pods, namespace, name).map(full_name);
        assert_eq!(find(None, "db").unwrap(), ("b", "db"));
        assert_eq!(find(Some("b"), "web").unwrap(), ("b", "web-n"));
        assert!(find(None, "web").unwrap_err().to_string().ends_with("one of: a, b"));
        assert!(find(None, "we").is_err());
    }

    #[test]
    fn the_container_is_chosen_as_by_kubectl() {
        let mut pod = json!({"spec": {"containers": [{"name": "a"}, {"name": "b"}]}});
        assert_eq!(find_container(&pod, None).unwrap(), "a");
        pod["metadata"] = json!({"annotations": {"kubectl.kubernetes.io/default-container": "b"}});
        assert_eq!(find_container(&pod, None).unwrap(), "b");
        assert!(find_container(&pod, Some("../a")).unwrap_err().to_string().ends_with("of: a, b"));
    }

    #[test]
    fn no_control_reaches_a_terminal_wherever_the_chunks_end() {
        let log = ["é\u{1b}[2J\u{9b}2J€\u{202e}\u{e0041}".as_bytes(), b"\x9b\xe2\t\n"].concat();
        for size in 1..=log.len() {
            let mut guard = TerminalGuard::default();
            let shown: String = log.chunks(size).map(|chunk| guard.defuse(chunk)).collect();
            assert_eq!(shown, "é?[2J?2J€??\u{fffd}\u{fffd}\t\n");
        }
    }
}
