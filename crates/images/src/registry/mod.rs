//! The pulling half of OCI's distribution protocol, for one repository.

mod hosts;
mod session;

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream::try_unfold};
use hosts::{DOCKER_HUB_HOST, Host};
use podwright_core::error::chain;
use podwright_runtime::Credentials;
use reqwest::{
    Method, Response, StatusCode,
    header::{ACCEPT, HeaderMap, HeaderValue, RANGE},
};
use session::{Session, body, unreachable};

use crate::{
    Config, Error,
    digest::Digest,
    fetch::{Kind, Source},
    manifest::{Descriptor, MAX_DOCUMENT, MEDIA_TYPES},
    name::{DOCKER_HUB, Name},
};

/// How often one download may be taken up again, if it got further each time.
const MAX_RESUMPTIONS: u32 = 20;
/// Before each new try at a busy server. A pull that fails loses the layers that it had fetched.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

pub(crate) struct Registry<'a> {
    name: &'a Name,
    sessions: Vec<Session<'a>>,
}

impl<'a> Registry<'a> {
    pub(crate) fn new(
        config: &Config,
        name: &'a Name,
        login: Option<&'a Credentials>,
    ) -> Result<Self, Error> {
        let session = |host| Session::new(host, &name.repository, login, config.stall_timeout);
        let hosts = hosts::hosts(&config.hosts_dirs, &name.registry)?;
        Ok(Self { name, sessions: hosts.into_iter().map(session).collect() })
    }

    /// What the name stands for, if a `HEAD` tells. Docker Hub counts only a `GET` as a pull.
    pub(crate) async fn peek(&self) -> Result<Option<Digest>, Error> {
        let response = match self.by_name(Method::HEAD).await {
            // The answer to a `GET` says why.
            Err(Error::Refused { .. }) => return Ok(None),
            response => response?,
        };
        let stated = response.headers().get("docker-content-digest");
        Ok(self.name.digest.clone().or_else(|| Digest::parse(stated?.to_str().ok()?)))
    }

    /// The manifest or the index that the name stands for.
    pub(crate) async fn resolve(&self) -> Result<(Digest, Vec<u8>), Error> {
        let json = body(self.by_name(Method::GET).await?, "manifest", MAX_DOCUMENT).await?;
        match &self.name.digest {
            Some(digest) => digest.verify_bytes(&json).map(|()| (digest.clone(), json)),
            None => Ok((Digest::of(&json), json)),
        }
    }

    async fn by_name(&self, method: Method) -> Result<Response, Error> {
        match &self.name.digest {
            Some(it) => self.ask(method, Kind::Manifest, &it.to_string(), 0, |it| it.pulls).await,
            None => self.ask(method, Kind::Manifest, &self.name.tag, 0, |it| it.resolves).await,
        }
    }

    /// Tries each host that is fit. The error is that of the last, which is the registry itself.
    async fn ask(
        &self,
        method: Method,
        kind: Kind,
        reference: &str,
        offset: u64,
        is_fit: fn(&Host) -> bool,
    ) -> Result<Response, Error> {
        let Name { registry, repository, .. } = self.name;
        let (kind, types) = match kind {
            Kind::Manifest => ("manifests", MEDIA_TYPES),
            Kind::Blob => ("blobs", "*/*"),
        };
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(types))]);
        let range = HeaderValue::try_from(format!("bytes={offset}-")).ok().filter(|_| offset > 0);
        headers.extend(range.map(|range| (RANGE, range)));
        let mut sessions = Vec::from_iter(self.sessions.iter().filter(|it| is_fit(&it.host)));
        // A mirror that is down would make each layer wait for it.
        sessions.sort_by_key(|it| it.is_down.get());
        let why = "has no host in hosts.toml with the capability for this";
        let mut failure = Error::Protocol { url: registry.clone(), why };
        for session in sessions {
            let mut url = session.host.url.clone();
            let root = url.path().trim_end_matches('/');
            url.set_path(&format!("{root}/{repository}/{kind}/{reference}"));
            let own = if registry == DOCKER_HUB { DOCKER_HUB_HOST } else { registry };
            if url.authority() != own {
                url.query_pairs_mut().append_pair("ns", registry);
            }
            let mut answer = session.request(&method, &url, &headers).await;
            // A busy mirror is passed over instead.
            let is_server = self.sessions.last().is_some_and(|it| std::ptr::eq(it, session));
            for pause in PAUSES {
                let is_busy = matches!(
                    answer,
                    Err(Error::Refused { status: 408 | 429 | 500 | 502..=504, .. })
                );
                if is_server && is_busy {
                    tokio::time::sleep(pause).await;
                    answer = session.request(&method, &url, &headers).await;
                }
            }
            let was_down =
                session.is_down.replace(matches!(answer, Err(Error::Unreachable { .. })));
            let Err(error) = answer else { return answer };
            tracing::debug!("{}", chain(&error));
            if !was_down || matches!(failure, Error::Protocol { .. }) {
                failure = error;
            }
        }
        Err(failure)
    }
}

#[derive(Default)]
struct Download {
    response: Option<Response>,
    /// How much has been handed on, and how much had been when this response began.
    offset: u64,
    began_at: u64,
    /// What is left to pass over of a response that ignored the range.
    skip: u64,
    resumptions: u32,
}

impl Source for Registry<'_> {
    fn read(&self, kind: Kind, content: &Descriptor) -> impl Stream<Item = Result<Bytes, Error>> {
        try_unfold(Download::default(), move |mut it| async move {
            loop {
                let Some(response) = &mut it.response else {
                    let digest = content.digest.to_string();
                    let response = self.ask(Method::GET, kind, &digest, it.offset, |it| it.pulls);
                    let status = it.response.insert(response.await?).status();
                    it.skip = if status == StatusCode::PARTIAL_CONTENT { 0 } else { it.offset };
                    it.began_at = it.offset;
                    continue;
                };
                match response.chunk().await {
                    Ok(Some(chunk)) => {
                        let skipped = it.skip.min(chunk.len() as u64);
                        it.skip -= skipped;
                        it.offset += chunk.len() as u64 - skipped;
                        return Ok(Some((chunk.slice(skipped as usize..), it)));
                    }
                    Err(_) if it.offset == content.size => return Ok(None),
                    Err(_) if it.offset > it.began_at && it.resumptions < MAX_RESUMPTIONS => {
                        (it.response, it.resumptions) = (None, it.resumptions + 1);
                    }
                    Err(error) => return Err(unreachable(response.url())(error)),
                    Ok(None) => return Ok(None),
                }
            }
        })
    }
}
