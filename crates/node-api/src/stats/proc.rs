//! Figures from `/proc`.

use std::{fs, time::Duration};

use k8s_openapi::jiff::Timestamp;
use podwright_host::Cgroup;
use serde_json::{Value, json};

/// Those that the kubelet leaves out, by how their names begin.
pub(super) const IGNORED_INTERFACES: [&str; 4] = ["lo", "veth", "docker", "nerdctl"];

/// The numbers on the line of a file that begins with `key`.
pub(super) fn numbers(file: &str, key: &str) -> Vec<u64> {
    let text = fs::read_to_string(file).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

pub(super) fn boot_time() -> Option<Timestamp> {
    Timestamp::from_second((*numbers("/proc/stat", "btime ").first()?).try_into().ok()?).ok()
}

pub(super) fn node_cpu_time() -> Option<Duration> {
    Cgroup::new("/").cpu_time().or_else(|| match numbers("/proc/stat", "cpu ")[..] {
        [user, nice, system, _idle, _io_wait, irq, soft_irq, ..] => {
            let ticks = user + nice + system + irq + soft_irq;
            Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
        }
        _ => None,
    })
}

/// The first of a pod's processes that is in the pod's network. A runtime's helpers may not be.
pub(super) fn in_own_network(members: &[u32]) -> Option<String> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let host = namespace("self")?;
    members.iter().map(u32::to_string).find(|pid| namespace(pid).is_some_and(|it| it != host))
}

/// The summary's `network`, as a process sees it.
pub(super) fn network(process: &str) -> Option<Value> {
    Some(parse_network(&fs::read_to_string(format!("/proc/{process}/net/dev")).ok()?))
}

fn parse_network(table: &str) -> Value {
    let interfaces = Vec::from_iter(table.lines().filter_map(|line| {
        let (name, counts) = line.trim_start().rsplit_once(':')?;
        let counts =
            Vec::from_iter(counts.split_whitespace().map_while(|it| it.parse::<u64>().ok()));
        let [rx_bytes, _, rx_errors, _, _, _, _, _, tx_bytes, _, tx_errors, ..] = counts[..] else {
            return None;
        };
        (!IGNORED_INTERFACES.iter().any(|prefix| name.starts_with(prefix))).then(|| {
            json!({
                "name": name,
                "rxBytes": rx_bytes,
                "rxErrors": rx_errors,
                "txBytes": tx_bytes,
                "txErrors": tx_errors,
            })
        })
    }));
    let default = interfaces.iter().find(|interface| interface["name"] == "eth0").cloned();
    let mut network = default.unwrap_or_else(|| json!({"name": ""}));
    network["interfaces"] = interfaces.into();
    network
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eth0_is_the_default_interface_and_loopback_is_left_out() {
        let table = "Inter-| Receive\n face |bytes packets\n    lo: 9 9 9 9 9 9 9 9 9 9 9 9\n  \
                     eth0:1 2 3 4 5 6 7 8 9 10 11 12\n short: 1 2\n";
        let eth0 =
            json!({"name": "eth0", "rxBytes": 1, "rxErrors": 3, "txBytes": 9, "txErrors": 11});
        let mut network = parse_network(table);
        let interfaces = network.as_object_mut().unwrap().remove("interfaces");
        assert_eq!((interfaces, network), (Some(json!([eth0])), eth0));
    }
}
