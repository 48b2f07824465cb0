//! As much of URLs as a GET and its redirects need.

use std::fmt;

use http::{
    Uri,
    uri::{PathAndQuery, Scheme},
};
use percent_encoding::percent_decode_str;
use podwright_core::redirect::resolve;

/// It is displayed without its login and query.
#[derive(Clone)]
pub(super) struct Location {
    /// The scheme, host and port.
    pub(super) origin: Uri,
    /// The user and the password.
    pub(super) login: Option<(String, String)>,
    pub(super) path: PathAndQuery,
}

impl Location {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.parse().ok()?;
        let scheme = uri.scheme_str().filter(|it| ["http", "https"].contains(it))?;
        let authority = uri.authority().filter(|it| !it.host().is_empty())?.as_str();
        let (login, address) = authority.rsplit_once('@').unzip();
        let address = address.unwrap_or(authority);
        // `Uri` takes a port that is no number for none.
        if uri.port().is_none() && Some(address) != uri.host() {
            return None;
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|it| it.split_once(':').unwrap_or((it, "")));
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self {
            origin: format!("{scheme}://{address}").parse().ok()?,
            login: login.map(|(user, password)| (decode(user), decode(password))),
            path: format!("{}{query}", uri.path()).parse().ok()?,
        })
    }

    pub(super) fn is_secure(&self) -> bool {
        self.origin.scheme() == Some(&Scheme::HTTPS)
    }

    /// Where a `Location` header leads from here.
    pub(super) fn join(&self, reference: &str) -> Option<Self> {
        let (scheme, authority) = (self.origin.scheme_str()?, self.origin.authority()?.as_str());
        Self::parse(&resolve(scheme, authority, self.path.path(), reference))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin.to_string().trim_end_matches('/'), self.path.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_http_urls_are_taken_and_shown_without_secrets() {
        let shown = |text| Location::parse(text).map(|it| it.to_string());
        assert_eq!(shown("http://127.0.0.1:4000").unwrap(), "http://127.0.0.1:4000/");
        assert_eq!(shown("https://me:pw@[::1]/a?token=t#x").unwrap(), "https://[::1]/a");
        for bad in ["", "/pods", "host:80", "ftp://h/", "http://", "http://h:port/", "http://h/a b"]
        {
            assert_eq!(shown(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_redirect_may_be_relative() {
        let base = Location::parse("http://h:1/a/b?q").unwrap();
        for (reference, expected) in [
            ("https://other/x", "https://other/x"),
            ("//other/x", "http://other/x"),
            ("/x?to=a:b", "http://h:1/x"),
            ("x", "http://h:1/a/x"),
            ("../x", "http://h:1/x"),
            ("?r", "http://h:1/a/b"),
        ] {
            assert_eq!(base.join(reference).unwrap().to_string(), expected);
        }
        assert!(base.join("file:///etc/passwd").is_none());
    }
}
