//! The answer to a GET, over either version of HTTP.

use http::StatusCode;
use podwright_core::redirect::is_absolute;

use crate::url::Url;

/// As much of an answer as has come.
#[derive(Default)]
pub(super) struct Answer {
    pub(super) status: Option<StatusCode>,
    /// The start of the body.
    pub(super) body: Vec<u8>,
    /// The redirect to follow, and whether its `Location` was absolute.
    pub(super) redirect: Option<(Url, bool)>,
}

impl Answer {
    /// Takes the head of the answer from `url`, and says whether its body is wanted.
    pub(super) fn begin(&mut self, url: &Url, status: StatusCode, location: Option<&[u8]>) -> bool {
        let is_redirect = matches!(status.as_u16(), 301 | 302 | 303 | 307 | 308);
        let location = location.filter(|_| is_redirect).map(String::from_utf8_lossy);
        self.redirect = location.filter(|it| !it.is_empty()).and_then(|location| {
            let next = url.join(&location).filter(|to| to.address.host == url.address.host)?;
            Some((next, is_absolute(&location)))
        });
        self.status = self.redirect.is_none().then_some(status);
        self.redirect.is_none()
    }
}
