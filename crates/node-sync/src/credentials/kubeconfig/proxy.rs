//! Which proxy leads to the API server, by Go's rules.

use std::{env, net::IpAddr};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use super::error::{Error, Result};

pub(super) fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, |name| env::var(name).ok())
}

/// `setting` names the value in an error.
pub(super) fn parse(setting: &'static str, url: &str) -> Result<Uri> {
    let url = url.trim();
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    // Go takes all up to the last `@` for the user and the password.
    let rest = rest.replacen('@', "%40", rest.matches('@').count().saturating_sub(1));
    let url = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .ok_or(Error::Proxy { setting })
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>> {
    let either_case = |name: &str| {
        let names = [name.to_owned(), name.to_ascii_lowercase()];
        names.iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let (name, port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let (port, no_proxy) = (server.port_u16().unwrap_or(port), either_case("NO_PROXY"));
    either_case(name)
        .filter(|_| !is_exempt(server, port, &no_proxy.unwrap_or_default()))
        .map(|url| parse(name, &url))
        .transpose()
}

/// hyper-util matches domains, addresses and networks. This adds what Go does otherwise: loopback,
/// ports, `*` for addresses too, and a leading `.` or `*.` for subdomains alone.
fn is_exempt(server: &Uri, port: u16, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
    let matches = |entry: &str| {
        let (pattern, own_port) = match entry.rsplit_once(':') {
            Some((name, port)) if name.ends_with(']') || !name.contains(':') => (name, port),
            _ => (entry, ""),
        };
        let pattern = pattern.trim_matches(['[', ']']);
        let parent = pattern.strip_prefix("*.").or(pattern.strip_prefix('.'));
        let matcher = Matcher::builder().all("proxy").no(parent.unwrap_or(pattern)).build();
        (own_port.is_empty() || own_port.parse() == Ok(port))
            && !parent.is_some_and(|parent| parent.eq_ignore_ascii_case(host))
            && matcher.intercept(server).is_none()
    };
    host == "localhost"
        || is_loopback
        || no_proxy.split(',').map(str::trim).any(|entry| entry == "*" || matches(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Result<Option<String>> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        Ok(choose(&server.parse().unwrap(), variable)?.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, exempting, others) in [
            (
                "api.corp.example:6443",
                "corp.example|.corp.example|*.corp.example|API.Corp.Example|a, example ,|\
                 corp.example:6443|.example:6443|a b,,/,*",
                "|,|rp.example|.api.corp.example|*.api.corp.example|corp.example:443|:6443|*example",
            ),
            ("api.example", "api.example:443", "api.example:80"),
            (
                "192.0.2.7:6443",
                "192.0.2.7|192.0.2.0/24|192.0.2.9/24|192.0.2.7:6443|*",
                "192.0.2.70|192.0.3.0/24|192.0.2.7:443|2.7",
            ),
            (
                "[2001:db8::7]:6443",
                "2001:DB8:0::7|2001:db8::/32|[2001:db8::7]:6443",
                "2001:db8::8|[2001:db8::7]:443",
            ),
        ] {
            for (lists, is_exempt) in [(exempting, true), (others, false)] {
                for list in lists.split('|') {
                    let variables = [("HTTPS_PROXY", "p:1"), ("NO_PROXY", ""), ("no_proxy", list)];
                    let proxy = chosen(&format!("https://{server}"), &variables).unwrap();
                    assert_eq!(proxy.is_none(), is_exempt, "{server} with {list:?}");
                }
            }
        }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable_and_loopback_needs_none() {
        let variables = [("https_proxy", "a:b@c@secure:1"), ("HTTP_PROXY", "SOCKS5://plain")];
        for (server, expected) in [
            ("https://api", Some("http://a:b%40c@secure:1/")),
            ("http://api", Some("socks5://plain/")),
            ("https://localhost:6443", None),
            ("https://127.0.0.9", None),
            ("https://[::1]:6443", None),
        ] {
            assert_eq!(chosen(server, &variables).unwrap().as_deref(), expected, "{server}");
        }
        assert_eq!(
            chosen("https://api", &[("HTTP_PROXY", "p"), ("ALL_PROXY", "p")]).unwrap(),
            None
        );
        let error = chosen("https://api", &[("HTTPS_PROXY", "ftp://a:hunter2@p")]).unwrap_err();
        assert_eq!(error.to_string(), "HTTPS_PROXY is not an http://, https:// or socks5:// URL");
    }
}
