//! `httpGet`, over a new connection each time.

use std::{error::Error, io, pin::pin, time::Duration};

use futures_util::future::{Either, select};
use http_body_util::{BodyExt, Empty};
use hyper::{
    HeaderMap, Request, StatusCode,
    body::Bytes,
    client::conn::http1,
    header::{self, HeaderName, HeaderValue},
};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::HTTPGetAction;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};

use super::{
    MAX_OUTPUT, Outcome, PROBE_AGENT, Target, dial, excerpt,
    url::{self, Url},
};
use crate::pod::{items, text};

const HOOK_AGENT: &str = "kube-lifecycle/1.34";
const MAX_REQUESTS: usize = 10;
const NOT_TLS: &str = "http: server gave HTTP response to HTTPS client";

/// The error means that the probe could not be made.
pub(super) async fn probe(
    action: &HTTPGetAction,
    target: &Target<'_>,
    limit: Duration,
) -> Result<Outcome, String> {
    let mut get = Get::new(action, target, PROBE_AGENT)?;
    let result = timeout(limit, get.follow()).await.unwrap_or_else(|_| {
        Err(match get.status {
            None => "context deadline exceeded (Client.Timeout exceeded while awaiting headers)",
            Some(_) => {
                "context deadline exceeded \
                 (Client.Timeout or context cancellation while reading body)"
            }
        }
        .into())
    });
    match (result, get.status.map(|status| status.as_u16())) {
        (Ok(()), Some(200..300)) => Ok(Outcome::Success),
        (Ok(()), Some(300..400)) => {
            let body = excerpt(&get.body);
            Ok(Outcome::Warning(format!("Probe terminated redirects, Response body: {body}")))
        }
        (Ok(()), code) => {
            let code = code.unwrap_or_default();
            Ok(Outcome::Failure(format!("HTTP probe failed with statuscode: {code}")))
        }
        (Err(error), None) => Ok(Outcome::Failure(get.describe(&error))),
        // The kubelet, too, counts a body that breaks off neither way.
        (Err(error), Some(_)) => Err(error),
    }
}

/// As under the kubelet, any answer is a success, whatever its status.
pub(super) async fn hook(action: &HTTPGetAction, target: &Target<'_>) -> Result<(), String> {
    let mut get = Get::new(action, target, HOOK_AGENT)?;
    let mut result = get.follow().await;
    // Old kubelets ignored a hook's scheme, so HTTPS hooks for plain servers are still around.
    if result.as_ref().is_err_and(|error| error == NOT_TLS) {
        get.url.tls = false;
        get.headers.remove(header::AUTHORIZATION);
        result = get.follow().await;
    }
    result.or_else(|error| if get.status.is_some() { Ok(()) } else { Err(get.describe(&error)) })
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A request, and as much of its answer as has come.
struct Get {
    url: Url,
    headers: HeaderMap,
    status: Option<StatusCode>,
    body: Vec<u8>,
}

impl Get {
    fn new(
        action: &HTTPGetAction,
        target: &Target<'_>,
        agent: &'static str,
    ) -> Result<Self, String> {
        let tls = text(&action.scheme).eq_ignore_ascii_case("https");
        if tls {
            dial::tls()?;
        }
        let address = target.address(text(&action.host), &action.port)?;
        let mut headers = HeaderMap::new();
        for own in items(&action.http_headers) {
            let name = HeaderName::try_from(&own.name).ok();
            let field = name.zip(HeaderValue::from_bytes(own.value.as_bytes()).ok());
            if field.and_then(|(name, value)| headers.try_append(name, value).ok()).is_none() {
                return Err(format!("invalid header field {:?}", own.name));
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
        headers.entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
        let url = Url::new(tls, address, text(&action.path));
        Ok(Self { url, headers, status: None, body: Vec::new() })
    }

    fn describe(&self, error: &str) -> String {
        format!("Get \"{}\": {error}", self.url)
    }

    /// Follows redirects as long as they stay on the host.
    async fn follow(&mut self) -> Result<(), String> {
        for _ in 0..MAX_REQUESTS {
            match self.exchange().await.map_err(|error| root_cause(&*error))? {
                Some(next) => self.url = next,
                None => return Ok(()),
            }
        }
        Err(format!("stopped after {MAX_REQUESTS} redirects"))
    }

    /// Returns the redirect to follow, or else keeps the answer.
    async fn exchange(&mut self) -> Result<Option<Url>, Box<dyn Error + Send + Sync>> {
        let mut request = Request::get(&self.url.path).body(Empty::<Bytes>::new())?;
        *request.headers_mut() = self.headers.clone();
        if self.headers.get(header::HOST).is_none_or(HeaderValue::is_empty) {
            request.headers_mut().insert(header::HOST, self.url.address.to_string().try_into()?);
        }
        let stream = TokioIo::new(connect(&self.url).await?);
        let (mut sender, connection) =
            http1::Builder::new().title_case_headers(true).handshake(stream).await?;
        let answer = pin!(async {
            let (head, mut body) = sender.send_request(request).await?.into_parts();
            if let Some(next) = self.redirect(head.status, &head.headers) {
                return Ok(Some(next));
            }
            self.status = Some(head.status);
            while self.body.len() < MAX_OUTPUT
                && let Some(frame) = body.frame().await
            {
                self.body.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            Ok(None)
        });
        // The connection is driven here, not by a task, so that it ends with this future.
        let answer = match select(answer, connection).await {
            Either::Left((result, _)) => return result,
            Either::Right((_, answer)) => answer,
        };
        answer.await
    }

    fn redirect(&mut self, status: StatusCode, headers: &HeaderMap) -> Option<Url> {
        let is_redirect = matches!(status.as_u16(), 301 | 302 | 303 | 307 | 308);
        let location = headers.get(header::LOCATION).filter(|_| is_redirect)?;
        let location = String::from_utf8_lossy(location.as_bytes());
        let next =
            self.url.join(&location).filter(|to| to.address.host == self.url.address.host)?;
        if url::is_absolute(&location) {
            self.headers.remove(header::HOST);
        }
        Some(next)
    }
}

async fn connect(url: &Url) -> Result<Box<dyn Stream>, String> {
    let stream = url.address.connect().await?;
    if !url.tls {
        return Ok(Box::new(stream));
    }
    let name = ServerName::try_from(url.address.host.clone()).map_err(|error| error.to_string())?;
    match Box::pin(dial::tls()?.connect(name, stream)).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidMessage(rustls::InvalidMessage::InvalidContentType)) => {
                NOT_TLS.into()
            }
            _ => dial::plain_words(&error),
        }),
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    if error.downcast_ref().is_some_and(hyper::Error::is_incomplete_message) {
        return "EOF".into();
    }
    match (error.downcast_ref::<io::Error>(), error.source()) {
        (Some(error), _) => dial::plain_words(error),
        (None, Some(source)) => root_cause(source),
        (None, None) => error.to_string(),
    }
}
