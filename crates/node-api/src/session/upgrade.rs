//! HTTP's handshake for a change of protocol.

use hyper::{
    HeaderMap, StatusCode,
    header::{self, HeaderName, HeaderValue},
};

use crate::reply::{self, Response};

/// The items of a header that is a list.
pub(super) fn items(request: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = request.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|it| !it.is_empty())
}

pub(super) fn upgrades_to(request: &HeaderMap, protocol: &str) -> bool {
    items(request, header::UPGRADE).any(|it| it.eq_ignore_ascii_case(protocol))
}

/// The headers that ask for a protocol, or agree to it. `name` carries the subprotocol, if any.
pub(super) fn headers(protocol: &'static str, name: HeaderName, inner: &'static str) -> HeaderMap {
    let all = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, protocol), (name, inner)];
    let given = all.into_iter().filter(|it| !it.1.is_empty());
    given.map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

/// The response with those [`headers`].
pub(super) fn switch(protocol: &'static str, name: HeaderName, inner: &'static str) -> Response {
    let mut response = Response::new(reply::body(""));
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = headers(protocol, name, inner);
    response
}
