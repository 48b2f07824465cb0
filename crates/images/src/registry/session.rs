//! Requests to one host for one pull: TLS, redirects and logins.
//!
//! A login goes only to the host, once it has asked for one, or to the token service that it names.

use std::{
    cell::{Cell, OnceCell, RefCell},
    time::Duration,
};

use http_auth::ChallengeParser;
use podwright_runtime::Credentials;
use reqwest::{
    Client, Method, Response, StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, LOCATION, WWW_AUTHENTICATE},
    redirect::Policy,
};
use serde::Deserialize;

use super::hosts::{Host, is_loopback};
use crate::{Error, error::excerpt, manifest::decode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
/// For a token, or the explanation of a refusal.
const MAX_ANSWER: u64 = 1 << 20;

#[derive(Clone, Default)]
enum Proof {
    #[default]
    None,
    Login,
    Token(String),
}

pub(super) struct Session<'a> {
    pub(super) host: Host,
    /// Whether the last request got no answer.
    pub(super) is_down: Cell<bool>,
    /// Whether it did without the TLS that its URL names. The first answer settles that.
    is_plain: OnceCell<bool>,
    login: Option<&'a Credentials>,
    repository: &'a str,
    stall_timeout: Duration,
    proof: RefCell<Proof>,
    /// Another registry that the host redirects to, and an anonymous token for it.
    guest: RefCell<Option<(Url, String)>>,
    /// Without TLS and with, for this machine and for others. Loading the authorities takes time.
    clients: [[OnceCell<Client>; 2]; 2],
}

impl<'a> Session<'a> {
    pub(super) fn new(
        host: Host,
        repository: &'a str,
        login: Option<&'a Credentials>,
        stall_timeout: Duration,
    ) -> Self {
        let (is_down, is_plain, proof, guest, clients) = Default::default();
        Self { host, is_down, is_plain, login, repository, stall_timeout, proof, guest, clients }
    }

    /// A successful answer.
    pub(super) async fn request(
        &self,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
    ) -> Result<Response, Error> {
        let ask = async |is_plain: bool| {
            let (mut url, proof) = (url.clone(), self.proof.borrow().clone());
            if is_plain {
                let _ = url.set_scheme("http");
            }
            let response = self.follow(method, &url, headers, &self.host.headers, &proof).await?;
            let is_own = response.url().origin() == url.origin();
            Ok((response, is_own, *self.is_plain.get_or_init(|| is_plain)))
        };
        let (mut response, mut is_own, is_plain) =
            match ask(self.is_plain.get() == Some(&true)).await {
                Err(Error::Unreachable { .. })
                    if self.host.may_be_plain && self.is_plain.get().is_none() =>
                {
                    ask(true).await
                }
                answer => answer,
            }?;
        // Also when a token has expired during the pull.
        if response.status() == StatusCode::UNAUTHORIZED
            && is_own
            && let Some(proof) = self.meet_challenge(&response, true).await?
        {
            self.proof.replace(proof);
            (response, is_own, _) = ask(is_plain).await?;
        }
        // A project's own name for its images often only redirects to a public registry.
        if response.status() == StatusCode::UNAUTHORIZED
            && !is_own
            && let Some(Proof::Token(token)) = self.meet_challenge(&response, false).await?
        {
            self.guest.replace(Some((response.url().clone(), token)));
            response = ask(is_plain).await?.0;
        }
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.refusal(response).await)
        }
    }

    /// `private` headers and the proof are not sent on to another origin.
    async fn follow(
        &self,
        method: &Method,
        first: &Url,
        headers: &HeaderMap,
        private: &HeaderMap,
        proof: &Proof,
    ) -> Result<Response, Error> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client(&url)?.request(method.clone(), url.clone());
            if url.origin() == first.origin() {
                let mut private = private.clone();
                if !matches!(proof, Proof::None) {
                    private.remove(AUTHORIZATION);
                }
                request = match (proof, self.login) {
                    (Proof::Token(token), _) => request.bearer_auth(token),
                    (Proof::Login, Some(it)) => {
                        request.basic_auth(&it.username, Some(&it.password))
                    }
                    _ => request,
                }
                .headers(private);
            } else if let Some((other, token)) = &*self.guest.borrow()
                && other.origin() == url.origin()
            {
                request = request.bearer_auth(token);
            }
            let response =
                request.headers(headers.clone()).send().await.map_err(unreachable(&url))?;
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            let next = location.to_str().ok().and_then(|it| url.join(it).ok());
            url = keep_tls(&url, next)?;
        }
        Err(Error::Protocol { url: shown(first), why: "redirects too many times" })
    }

    fn client(&self, url: &Url) -> Result<&Client, Error> {
        let (has_tls, is_local) = (url.scheme() == "https", is_loopback(url));
        let cell = &self.clients[usize::from(has_tls)][usize::from(is_local)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let mut builder = Client::builder()
            .user_agent(concat!("podwright/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(self.stall_timeout);
        if is_local {
            builder = builder.no_proxy();
        }
        if let Some(identity) = &self.host.identity {
            builder = builder.identity(identity.clone());
        }
        builder = if !has_tls {
            builder.tls_certs_only([])
        } else if self.host.skip_verify && (is_local || !self.host.may_be_plain) {
            builder.tls_danger_accept_invalid_certs(true)
        } else {
            builder.tls_certs_merge(self.host.authorities.clone())
        };
        let client = builder.build().map_err(unreachable(url))?;
        Ok(cell.get_or_init(|| client))
    }

    /// Only the host's own challenge is met with its login and its headers.
    async fn meet_challenge(
        &self,
        response: &Response,
        is_own: bool,
    ) -> Result<Option<Proof>, Error> {
        let login = self.login.filter(|_| is_own);
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenges = headers.filter_map(|it| it.to_str().ok()).flat_map(ChallengeParser::new);
        let challenges = Vec::from_iter(challenges.flatten());
        let offered = |scheme| challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = offered("bearer") else {
            return Ok(offered("basic").and(login).map(|_| Proof::Login));
        };
        let parameter = |name| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|it| Url::parse(&it).ok());
        let mut url = keep_tls(response.url(), realm)?;
        let scope = parameter("scope").unwrap_or(format!("repository:{}:pull", self.repository));
        url.query_pairs_mut()
            .extend_pairs(parameter("service").map(|it| ("service", it)))
            .extend_pairs(scope.split(' ').map(|it| ("scope", it)));

        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let none = HeaderMap::new();
        let is_at_host = is_own && url.origin() == response.url().origin();
        let private = if is_at_host { &self.host.headers } else { &none };
        let proof = if login.is_some() { Proof::Login } else { Proof::None };
        let response = self.follow(&Method::GET, &url, &none, private, &proof).await?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        // The decoder's complaint could quote the token.
        let grant = decode::<Grant>("token", &body(response, "token", MAX_ANSWER).await?).ok();
        let mut tokens = grant.into_iter().flat_map(|it| [it.token, it.access_token]).flatten();
        let token = tokens.find(|it| !it.is_empty());
        let missing = || Error::Protocol { url: shown(&url), why: "gave no token" };
        Ok(Some(Proof::Token(token.ok_or_else(missing)?)))
    }

    async fn refusal(&self, response: Response) -> Error {
        let (url, status) = (shown(response.url()), response.status());
        let json = body(response, "answer", MAX_ANSWER).await.unwrap_or_default();
        let json: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        let mut answer = status.to_string();
        if let Some(message) = json["errors"][0]["message"].as_str() {
            // A registry may repeat what it was sent.
            let proof = self.proof.borrow();
            let token = if let Proof::Token(token) = &*proof { Some(token) } else { None };
            let mut secrets = self.login.map(|it| &it.password).into_iter().chain(token);
            if !secrets.any(|secret| message.contains(secret)) {
                answer = format!("{answer}: {}", excerpt(message));
            }
        }
        if status == StatusCode::UNAUTHORIZED && self.login.is_none() {
            answer += " (the repository does not exist, or needs a login)";
        }
        Error::Refused { url, status: status.as_u16(), answer }
    }
}

/// What began under TLS stays under it, unless it is all on this machine.
fn keep_tls(from: &Url, to: Option<Url>) -> Result<Url, Error> {
    let why = match to {
        Some(to) if to.scheme() == "https" => return Ok(to),
        Some(to) if to.scheme() == "http" => {
            if from.scheme() == "http" || (is_loopback(from) && is_loopback(&to)) {
                return Ok(to);
            }
            "refers to an address without TLS"
        }
        _ => "refers to an address that is not valid",
    };
    Err(Error::Protocol { url: shown(from), why })
}

pub(super) async fn body(
    mut response: Response,
    what: &'static str,
    limit: u64,
) -> Result<Vec<u8>, Error> {
    let (mut body, url) = (Vec::new(), response.url().clone());
    while let Some(chunk) = response.chunk().await.map_err(unreachable(&url))? {
        if (body.len() + chunk.len()) as u64 > limit {
            return Err(Error::TooLarge { what, limit });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(super) fn unreachable(url: &Url) -> impl FnOnce(reqwest::Error) -> Error {
    |error| Error::Unreachable { url: shown(url), source: error.without_url().into() }
}

/// The query of a signed URL is a secret.
pub(super) fn shown(url: &Url) -> String {
    excerpt(&format!("{}{}", url.origin().ascii_serialization(), url.path()))
}
