//! `httpGet`, over a new connection each time.

use std::io;

use http::{
    HeaderMap,
    header::{self, HeaderName, HeaderValue},
};
use k8s_openapi::api::core::v1::HTTPGetAction;
use podwright_core::pod::{items, text};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;

use crate::{
    HandlerError, Outcome, PROBE_AGENT, Target, answer::Answer, dial, error::ProbeError, excerpt,
    http1, http2, timer::Timer, tls, url::Url,
};

const HOOK_AGENT: &str = "kube-lifecycle/1.34";
const MAX_REQUESTS: usize = 10;
const NOT_TLS: &str = "http: server gave HTTP response to HTTPS client";

pub(super) async fn probe(
    action: &HTTPGetAction,
    target: &Target<'_>,
    timer: &mut Timer,
) -> Result<Outcome, ProbeError> {
    let mut get = Get::new(action, target, PROBE_AGENT)?;
    let result = timer.within(get.follow()).await.unwrap_or_else(|| {
        let when = match get.answer.status {
            None => "exceeded while awaiting headers",
            Some(_) => "or context cancellation while reading body",
        };
        Err(HandlerError::Failed(format!("context deadline exceeded (Client.Timeout {when})")))
    });
    match (result, get.answer.status.map(|status| status.as_u16())) {
        (Ok(()), Some(200..300)) => Ok(Outcome::Success),
        (Ok(()), Some(300..400)) => {
            let body = excerpt(&get.answer.body);
            Ok(Outcome::Warning(format!("Probe terminated redirects, Response body: {body}")))
        }
        // As under the kubelet, a good status whose body breaks off counts neither way.
        (Err(error), Some(200..400)) => Err(error.into()),
        (Err(error), None) => Ok(error.map(|why| get.describe(&why)).into()),
        (_, code) => {
            let code = code.unwrap_or_default();
            Ok(Outcome::Failure(format!("HTTP probe failed with statuscode: {code}")))
        }
    }
}

/// As under the kubelet, any answer is a success, whatever its status.
pub(super) async fn hook(action: &HTTPGetAction, target: &Target<'_>) -> Result<(), HandlerError> {
    let mut get = Get::new(action, target, HOOK_AGENT)
        .map_err(|error| HandlerError::Failed(error.to_string()))?;
    let mut result = get.follow().await;
    // Old kubelets ignored a hook's scheme, so HTTPS hooks for plain servers are still around.
    if matches!(&result, Err(HandlerError::Failed(why)) if why == NOT_TLS) {
        get.url.tls = false;
        get.headers.remove(header::AUTHORIZATION);
        result = get.follow().await;
    }
    match result {
        Err(error) if get.answer.status.is_none() => Err(error.map(|why| get.describe(&why))),
        _ => Ok(()),
    }
}

struct Get {
    url: Url,
    /// Whether the server is known to speak HTTP/2 without TLS.
    is_h2c: bool,
    headers: HeaderMap,
    answer: Answer,
}

impl Get {
    fn new(
        action: &HTTPGetAction,
        target: &Target<'_>,
        agent: &'static str,
    ) -> Result<Self, ProbeError> {
        let tls = text(&action.scheme).eq_ignore_ascii_case("https");
        if tls {
            tls::connector()?;
        }
        let address = target.address(text(&action.host), &action.port)?;
        let mut headers = HeaderMap::new();
        for own in items(&action.http_headers) {
            let name = HeaderName::try_from(&own.name).ok();
            let field = name.zip(HeaderValue::from_bytes(own.value.as_bytes()).ok());
            if field.and_then(|(name, value)| headers.try_append(name, value).ok()).is_none() {
                return Err(ProbeError::Header(own.name.clone()));
            }
        }
        // An empty value leaves a default header out.
        for (name, default) in [(header::USER_AGENT, agent), (header::ACCEPT, "*/*")] {
            match headers.get(&name).map(HeaderValue::is_empty) {
                None => drop(headers.insert(name, HeaderValue::from_static(default))),
                Some(true) => drop(headers.remove(name)),
                Some(false) => {}
            }
        }
        // They would announce a body.
        for name in [header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::TRAILER] {
            headers.remove(name);
        }
        let url = Url::new(tls, address, text(&action.path));
        let is_h2c = podwright_core::since!(1.37, action.protocol.as_deref()) == Some("HTTP2");
        Ok(Self { url, is_h2c, headers, answer: Answer::default() })
    }

    fn describe(&self, error: &str) -> String {
        format!("Get \"{}\": {error}", self.url)
    }

    /// Follows redirects as long as they stay on the host.
    async fn follow(&mut self) -> Result<(), HandlerError> {
        for _ in 0..MAX_REQUESTS {
            let stream = self.url.address.connect().await?;
            let exchange = self.exchange(stream).await;
            exchange.map_err(|error| HandlerError::Failed(dial::plain_words(&error)))?;
            let Some((next, is_absolute)) = self.answer.redirect.take() else { return Ok(()) };
            if is_absolute {
                self.headers.remove(header::HOST);
            }
            self.url = next;
        }
        Err(HandlerError::Failed(format!("stopped after {MAX_REQUESTS} redirects")))
    }

    async fn exchange(&mut self, stream: TcpStream) -> io::Result<()> {
        let Self { url, is_h2c, headers, answer } = self;
        let mut headers = headers.clone();
        if headers.get(header::HOST).is_none_or(HeaderValue::is_empty) {
            let host = url.address.to_string().try_into().map_err(io::Error::other)?;
            headers.try_insert(header::HOST, host).map_err(io::Error::other)?;
        }
        if !url.tls && *is_h2c {
            let get = http2::get(Box::new(stream), url, headers, answer);
            return Box::pin(get).await.map_err(io::Error::other);
        }
        if !url.tls {
            return http1::get(&mut { stream }, url, &headers, answer).await;
        }
        let name = ServerName::try_from(url.address.host.clone()).map_err(io::Error::other)?;
        let handshake = tls::connector().map_err(io::Error::other)?.connect(name, stream);
        let mut stream = Box::new(Box::pin(handshake).await.map_err(explain_handshake)?);
        if stream.get_ref().1.alpn_protocol() == Some(tls::H2) {
            Box::pin(http2::get(stream, url, headers, answer)).await.map_err(io::Error::other)
        } else {
            http1::get(&mut stream, url, &headers, answer).await
        }
    }
}

fn explain_handshake(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
            io::Error::other(NOT_TLS)
        }
        _ => error,
    }
}
