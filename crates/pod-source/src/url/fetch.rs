//! Gets a whole answer from the URL, or none.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use podwright_core::error::root_cause;
use resource_watch::kube::{Client, Config, client::Body};
use tokio::{task::spawn_blocking, time::timeout};

use super::location::Location;

const MAX_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 10;
/// For all redirects and the body together.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum FetchError {
    #[error("cannot fetch it: {}", root_cause(&**.0))]
    Transport(#[source] Box<dyn Error + Send + Sync>),
    #[error("there is no whole answer within {TIME_LIMIT:?}")]
    TimedOut,
    #[error("the answer is {0}")]
    Status(StatusCode),
    #[error("the answer is larger than 1 MiB")]
    TooLarge,
    #[error("the answer may have been cut short; send a Content-Length, chunks or JSON")]
    Unframed,
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    Loop,
    #[error("it redirects to no URL, or from HTTPS to plain HTTP")]
    Redirect,
}

fn transport(error: impl Error + Send + Sync + 'static) -> FetchError {
    FetchError::Transport(error.into())
}

pub(super) struct Answer {
    pub(super) body: Vec<u8>,
    pub(super) last_modified: Option<SystemTime>,
}

pub(super) struct Fetcher {
    location: Location,
    headers: HeaderMap,
    /// For the URL's own origin. It is kept for as long as it works.
    client: Option<Client>,
}

impl Fetcher {
    pub(super) fn new(location: Location, headers: HeaderMap) -> Self {
        Self { location, headers, client: None }
    }

    pub(super) async fn get(&mut self) -> Result<Answer, FetchError> {
        let get = async { read(self.follow().await?).await };
        let outcome = timeout(TIME_LIMIT, get).await.unwrap_or(Err(FetchError::TimedOut));
        // A new client has new connections, and the authorities that have been installed since.
        outcome.inspect_err(|_| self.client = None)
    }

    async fn follow(&mut self) -> Result<Response<Body>, FetchError> {
        let own = match &self.client {
            Some(client) => client.clone(),
            None => self.client.insert(connect(&self.location).await?).clone(),
        };
        let (mut at, mut has_left) = (self.location.clone(), false);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(Body::empty());
            *request.uri_mut() = at.path.clone().into();
            // Another server gets no secrets, nor does it choose what is asked for with them.
            has_left |= at.origin != self.location.origin;
            let client = if has_left { connect(&at).await? } else { own.clone() };
            if !has_left {
                request.headers_mut().clone_from(&self.headers);
            }
            let response = client.send(request).await.map_err(transport)?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(response);
            }
            let next = response.headers().get(header::LOCATION);
            let next = next.and_then(|next| at.join(next.to_str().ok()?));
            at = next.filter(|it| it.is_secure() || !at.is_secure()).ok_or(FetchError::Redirect)?;
        }
        Err(FetchError::Loop)
    }
}

async fn connect(location: &Location) -> Result<Client, FetchError> {
    let mut config = Config::new(location.origin.clone());
    config.default_retry = false;
    // Plain HTTP shows no certificate, and must work on a machine that has no authorities.
    config.accept_invalid_certs = !location.is_secure();
    if let Some((user, password)) = location.login.clone() {
        (config.auth_info.username, config.auth_info.password) =
            (Some(user), Some(password.into()));
    }
    // It reads the system's authorities.
    let client = spawn_blocking(|| resource_watch::http2_client(config).map_err(transport));
    client.await.map_err(transport)?
}

async fn read(response: Response<Body>) -> Result<Answer, FetchError> {
    let (head, body) = response.into_parts();
    if head.status != StatusCode::OK {
        return Err(FetchError::Status(head.status));
    }
    let body = Limited::new(body, MAX_BYTES).collect().await.map_err(|error| {
        if error.is::<LengthLimitError>() {
            FetchError::TooLarge
        } else {
            FetchError::Transport(error)
        }
    })?;
    let body = Vec::from(body.to_bytes());
    let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    // Otherwise it ends with the connection, and the start of a list in YAML is a shorter list.
    let shows_its_end = head.version == Version::HTTP_2
        || text(header::TRANSFER_ENCODING)
            .map_or(text(header::CONTENT_LENGTH).is_some(), |coding| {
                coding.eq_ignore_ascii_case("chunked")
            })
        || body.trim_ascii_start().starts_with(b"{");
    if !shows_its_end {
        return Err(FetchError::Unframed);
    }
    // The header leaves out the fraction of a second.
    let second = text(header::LAST_MODIFIED).and_then(|it| httpdate::parse_http_date(it).ok());
    Ok(Answer { body, last_modified: second.map(|second| second + Duration::from_secs(1)) })
}
