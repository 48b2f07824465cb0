//! As much of URLs as a GET and its redirects need.

use std::fmt;

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use podwright_core::redirect::resolve;

use crate::dial::Address;

const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Url {
    pub(super) tls: bool,
    pub(super) address: Address,
    /// The path and the query, fit for a request line.
    pub(super) path: String,
}

impl Url {
    pub(super) fn new(tls: bool, address: Address, path: &str) -> Self {
        let slash = if path.starts_with('/') { "" } else { "/" };
        Self { tls, address, path: format!("{slash}{}", escape(path)) }
    }

    /// Where a `Location` header leads from here, if that is a URL for HTTP.
    pub(super) fn join(&self, location: &str) -> Option<Self> {
        let (authority, location) = (self.address.to_string(), escape(location));
        let uri: Uri = resolve(self.scheme(), &authority, &self.path, &location).parse().ok()?;
        let (tls, default_port) = match uri.scheme_str()? {
            "http" => (false, 80),
            "https" => (true, 443),
            _ => return None,
        };
        let host = uri.host()?.trim_matches(['[', ']']).to_owned();
        let address = Address { host, port: uri.port_u16().unwrap_or(default_port) };
        Some(Self::new(tls, address, uri.path_and_query()?.as_str()))
    }

    fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme(), self.address, self.path)
    }
}

fn escape(reference: &str) -> String {
    let without_fragment = reference.split('#').next().unwrap_or_default();
    utf8_percent_encode(without_fragment, NOT_IN_URLS).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_a_probe_is_not_normalized() {
        for path in ["/a/../b", "/a/%2e%2e/b", "/x?q='a'"] {
            let url = Url::new(false, Address { host: "web".into(), port: 80 }, path);
            assert_eq!(url.to_string(), format!("http://web:80{path}"));
        }
    }

    #[test]
    fn resolves_locations() {
        let base = Url::new(false, Address { host: "::1".into(), port: 81 }, "a/b/c?q=1#part");
        assert_eq!(base.to_string(), "http://[::1]:81/a/b/c?q=1");
        let cases = [
            ("/x y\r\n", "http://[::1]:81/x%20y%0D%0A"),
            ("../x?to=a:b", "http://[::1]:81/a/x?to=a:b"),
            ("./", "http://[::1]:81/a/b/"),
            ("?r", "http://[::1]:81/a/b/c?r"),
            ("//other/x", "http://other:80/x"),
            ("https://[::1]", "https://[::1]:443/"),
        ];
        for (location, expected) in cases {
            assert_eq!(base.join(location).unwrap().to_string(), expected);
        }
        assert_eq!(base.join("ftp://other/x"), None);
    }
}
