//! The pod's `resolv.conf`.

use std::{
    collections::{HashMap, HashSet},
    io,
    net::IpAddr,
    path::PathBuf,
};

use k8s_openapi::api::core::v1::{Pod, PodDNSConfig};
use podwright_core::pod::{PodExt, items, text};

use crate::{Config, runtime::Dns, text_file};

const MAX_SERVERS: usize = 3;
const MAX_SEARCHES: usize = 32;
const MAX_DOMAIN: usize = 253;
const MAX_SEARCH_LINE: usize = 2048;

/// The reason and the message of a warning event.
type Warning = (&'static str, String);

/// The node's resolver file cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("open {}: {source}", path.display())]
pub(crate) struct Unreadable {
    path: PathBuf,
    source: io::Error,
}

/// The pod's resolver settings, and what it should be warned of.
pub(crate) async fn dns(pod: &Pod, config: &Config) -> Result<(Dns, Vec<Warning>), Unreadable> {
    let host = match &config.resolv_conf {
        Some(path) if text(&pod.spec().dns_policy) != "None" => {
            let content = text_file::read(path).await;
            parse(&content.map_err(|source| Unreadable { path: path.clone(), source })?)
        }
        _ => Dns::default(),
    };
    Ok(compose(pod, config, host))
}

fn parse(resolv_conf: &str) -> Dns {
    let mut dns = Dns::default();
    for line in resolv_conf.lines() {
        let words = line.split_whitespace().take_while(|word| !word.starts_with(['#', ';']));
        let mut words = words.peekable();
        match words.next() {
            Some("nameserver") => dns.servers.extend(words.next().map(String::from)),
            // As for glibc, the last of the two counts, unless it is bare.
            Some(keyword @ ("search" | "domain")) if words.peek().is_some() => {
                let most = if keyword == "domain" { 1 } else { usize::MAX };
                let domains = words.take(most).map(|domain| domain.trim_end_matches('.'));
                dns.searches = domains.filter(|d| !d.is_empty()).map(String::from).collect();
            }
            Some("options") => dns.options.extend(words.map(String::from)),
            _ => {}
        }
    }
    dns
}

fn compose(pod: &Pod, config: &Config, host: Dns) -> (Dns, Vec<Warning>) {
    let mut warnings = Vec::new();
    let mut dns = match text(&pod.spec().dns_policy) {
        "None" => Dns::default(),
        "Default" => inherited(config, host),
        "" | "ClusterFirst" if pod.uses_host_network() => inherited(config, host),
        _ if config.cluster_dns.is_empty() => {
            let message = format!(
                "pod: {:?}. kubelet does not have ClusterDNS IP configured and cannot create Pod \
                 using \"ClusterFirst\" policy. Falling back to \"Default\" policy.",
                pod.describe()
            );
            warnings.push(("MissingClusterDNS", message));
            inherited(config, host)
        }
        _ => cluster_first(pod, config, host),
    };
    if let Some(own) = &pod.spec().dns_config {
        add_own(&mut dns, own);
    }
    dns.options = last_of_each(dns.options);
    fit_limits(&mut dns, &mut warnings);
    (dns, warnings)
}

fn inherited(config: &Config, host: Dns) -> Dns {
    if config.resolv_conf.is_some() {
        return host;
    }
    // With no settings at all, the runtime would give the pod the host's file after all.
    let loopback = |ip: &IpAddr| if ip.is_ipv6() { "::1" } else { "127.0.0.1" }.to_owned();
    let mut servers: Vec<_> = config.node_ips.borrow().iter().map(loopback).collect();
    if servers.is_empty() {
        servers.push("127.0.0.1".into());
    }
    Dns { servers, searches: vec![".".into()], options: Vec::new() }
}

fn cluster_first(pod: &Pod, config: &Config, host: Dns) -> Dns {
    let mut searches = match config.cluster_domain.as_str() {
        "" => Vec::new(),
        domain => {
            let services = format!("svc.{domain}");
            vec![format!("{}.{services}", pod.namespace()), services, domain.to_owned()]
        }
    };
    add_missing(&mut searches, &host.searches);
    let servers = config.cluster_dns.iter().map(IpAddr::to_string).collect();
    Dns { servers, searches, options: vec!["ndots:5".into()] }
}

fn add_own(dns: &mut Dns, own: &PodDNSConfig) {
    add_missing(&mut dns.servers, items(&own.nameservers));
    add_missing(&mut dns.searches, items(&own.searches));
    for option in items(&own.options) {
        dns.options.push(match (text(&option.name), text(&option.value)) {
            (name, "") => name.to_owned(),
            (name, value) => format!("{name}:{value}"),
        });
    }
}

fn add_missing(list: &mut Vec<String>, more: &[String]) {
    let mut known: HashSet<_> = list.iter().cloned().collect();
    list.extend(more.iter().filter(|item| known.insert((*item).clone())).cloned());
}

/// Each option with its last value, where it first stood.
fn last_of_each(options: Vec<String>) -> Vec<String> {
    let (mut merged, mut places) = (Vec::new(), HashMap::new());
    for option in options {
        let name = option.split(':').next().unwrap_or_default().to_owned();
        let place = *places.entry(name).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(known) => *known = option,
            None => merged.push(option),
        }
    }
    merged
}

fn fit_limits(dns: &mut Dns, warnings: &mut Vec<Warning>) {
    if dns.servers.len() > MAX_SERVERS {
        dns.servers.truncate(MAX_SERVERS);
        let message = format!(
            "Nameserver limits were exceeded, some nameservers have been omitted, \
             the applied nameserver line is: {}",
            dns.servers.join(" ")
        );
        warnings.push(("DNSConfigForming", message));
    }
    let wanted = dns.searches.len();
    dns.searches.truncate(MAX_SEARCHES);
    dns.searches.retain(|domain| domain.len() <= MAX_DOMAIN);
    while dns.searches.join(" ").len() > MAX_SEARCH_LINE {
        dns.searches.pop();
    }
    if dns.searches.len() < wanted {
        let message = format!(
            "Search Line limits were exceeded, some search paths have been omitted, \
             the applied search line is: {}",
            dns.searches.join(" ")
        );
        warnings.push(("DNSConfigForming", message));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Allocatable, test_cluster::test_pod};

    const HOST: &str = "# a comment\r\nnameserver 192.0.2.1\r\nsearch old\r\n\
        search corp. . cluster.local # why\r\noptions ndots:1 edns0\r\noptions ndots:2\r\n";
    const INHERITED: &str = "192.0.2.1 | corp cluster.local | ndots:2 edns0";
    const CLUSTER: &str =
        "10.96.0.10 | default.svc.cluster.local svc.cluster.local cluster.local corp | ndots:5";

    fn config() -> Config {
        let mut config = Config::new("node", Allocatable::default());
        config.cluster_dns = vec!["10.96.0.10".parse().unwrap()];
        config.cluster_domain = "cluster.local".into();
        config
    }

    /// The three lines of the file, then the warnings' reasons.
    fn resolve(mut spec: Value, config: &Config) -> String {
        spec["containers"] = json!([]);
        let (dns, warnings) = compose(&test_pod(spec), config, parse(HOST));
        let lines = [dns.servers, dns.searches, dns.options].map(|words| words.join(" "));
        warnings.iter().fold(lines.join(" | "), |all, (reason, _)| format!("{all} !{reason}"))
    }

    #[test]
    fn follows_the_policy() {
        let cases = [
            ("ClusterFirst", false, CLUSTER),
            ("ClusterFirst", true, INHERITED),
            ("ClusterFirstWithHostNet", true, CLUSTER),
            ("Default", false, INHERITED),
            ("None", false, " |  | "),
        ];
        for (policy, host, expected) in cases {
            let spec = json!({"dnsPolicy": policy, "hostNetwork": host});
            assert_eq!(resolve(spec, &config()), expected, "{policy}");
        }
    }

    #[test]
    fn falls_back_without_cluster_dns() {
        let mut config = Config { cluster_dns: Vec::new(), ..config() };
        assert_eq!(resolve(json!({}), &config), format!("{INHERITED} !MissingClusterDNS"));
        config.resolv_conf = None;
        assert_eq!(resolve(json!({}), &config), "127.0.0.1 | . |  !MissingClusterDNS");
    }

    #[test]
    fn merges_the_pods_own_settings_within_the_limits() {
        let own = json!({
            "nameservers": ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"],
            "searches": ["corp", "x".repeat(254), "mine"],
            "options": [{"name": "ndots", "value": "3"}, {"name": "rotate"}],
        });
        assert_eq!(
            resolve(json!({"dnsPolicy": "Default", "dnsConfig": own}), &config()),
            "192.0.2.1 192.0.2.2 192.0.2.3 | corp cluster.local mine | ndots:3 edns0 rotate \
             !DNSConfigForming !DNSConfigForming"
        );
    }

    #[tokio::test]
    async fn names_an_unreadable_file() {
        let config = Config { resolv_conf: Some("/no/such/file".into()), ..config() };
        let error =
            dns(&test_pod(json!({"containers": []})), &config).await.unwrap_err().to_string();
        assert!(error.starts_with("open /no/such/file: "), "{error}");
    }

    #[test]
    fn the_last_of_domain_and_search_wins() {
        for (lines, expected) in [
            ("domain plant.example.", "plant.example"),
            ("search a b\ndomain c ignored", "c"),
            ("domain c\nsearch a b", "a b"),
            ("search a\ndomain\nsearch", "a"),
            ("search a\ndomain .", ""),
        ] {
            assert_eq!(parse(lines).searches.join(" "), expected, "{lines}");
        }
    }
}
