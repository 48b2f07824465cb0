//! `podwright logs`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use http_body_util::BodyExt;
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
        let mut chunk = Vec::from(frame.into_data().unwrap_or_default());
        guard.iter_mut().for_each(|guard| guard.defuse(&mut chunk));
        if !print(&chunk)? {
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
    last_byte: u8,
}

impl TerminalGuard {
    fn defuse(&mut self, chunk: &mut [u8]) {
        for byte in chunk {
            *byte = match (std::mem::replace(&mut self.last_byte, *byte), *byte) {
                // The second byte of a C1 control, which this turns into "¿".
                (0xC2, 0x80..=0x9F) => 0xBF,
                (_, b'\n' | b'\r' | b'\t') => *byte,
                (_, byte) if byte.is_ascii_control() => b'?',
                (_, byte) => byte,
            };
        }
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
        let mut log = "é\u{1b}[2J\u{9b}2J€\t\n".as_bytes().to_vec();
        let mut guard = TerminalGuard::default();
        log.chunks_mut(1).for_each(|chunk| guard.defuse(chunk));
        assert_eq!(String::from_utf8(log).unwrap(), "é?[2J¿2J€\t\n");
    }
}
