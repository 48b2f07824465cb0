//! The list/watch protocol: what to ask for next, and how to recover from each failure.
//! It knows no types and keeps no objects.

#[cfg(test)]
mod tests;

use std::{mem, pin::pin, sync::Arc, time::Duration};

use futures_util::stream::{self, BoxStream};
use kube::Client;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Error, ErrorKind, Monitor,
    backoff::Backoff,
    error::RequestError,
    query::Target,
    transport::{Answer, JSON, MAX_PAGE},
    wire::{Line, Page, RawObject},
};

/// `timeoutSeconds` where PINGs find a dead connection, as client-go has it.
const LONG_WATCH: std::ops::Range<u64> = 300..600;
/// `timeoutSeconds` where the server's close is the only sign of life on a quiet watch.
const SHORT_WATCH: std::ops::Range<u64> = 20..26;
/// How long after `timeoutSeconds` the server's close may come.
const CLOSE_MARGIN: Duration = Duration::from_secs(3);
/// How long an answer may take at first.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same for a quick request without PINGs, which may have been given a dead connection from the pool.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
/// A watch that lasts this long ends the back-off. A good list does not: its watch may fail at once.
const HEALTHY_WATCH: Duration = Duration::from_secs(10);

pub(crate) enum Step {
    /// Objects up to `ListComplete` are the whole set. A list that fails is never completed.
    ListStarted,
    ListComplete,
    Present(RawObject),
    Deleted(RawObject),
    Failed(Error),
}

pub(crate) type Steps = BoxStream<'static, Step>;

enum State {
    StartList,
    OpenStreamingList,
    FetchPage {
        token: String,
    },
    InPage(Page),
    /// Before resuming after a failure: has etcd been restored meanwhile?
    CheckVersion,
    Resume,
    Watching(OpenWatch),
}

struct OpenWatch {
    answer: Answer,
    opened: Instant,
    /// When the server should close it.
    expires: Instant,
    /// Still in the initial events of a streaming list.
    listing: bool,
}

#[derive(PartialEq)]
enum Streaming {
    Try,
    SkipOnce,
    Unsupported,
}

pub(crate) struct Engine {
    client: Client,
    target: Arc<Target>,
    monitor: Monitor,
    state: State,
    /// Everything up to this version has been passed on.
    version: String,
    streaming: Streaming,
    page_size: u32,
    pinged: bool,
    /// Answers in a row that came too late. Every two double our patience, for a server that is just slow.
    late_answers: u32,
    backoff: Backoff,
    delay: Option<Duration>,
    /// The failure that was last logged, so that an outage logs it once.
    logged: Option<Error>,
}

impl Engine {
    pub(crate) fn new(client: Client, target: Arc<Target>, monitor: Monitor) -> Self {
        Self {
            streaming: if target.streaming { Streaming::Try } else { Streaming::Unsupported },
            page_size: target.page_size,
            client,
            target,
            monitor,
            state: State::StartList,
            version: String::new(),
            pinged: false,
            late_answers: 0,
            backoff: Backoff::default(),
            delay: None,
            logged: None,
        }
    }

    /// As a stream, the engine keeps its progress when a caller stops waiting.
    pub(crate) fn steps(self) -> Steps {
        let step = |mut engine: Box<Self>| async { Some((engine.next().await, engine)) };
        Box::pin(stream::unfold(Box::new(self), step))
    }

    pub(crate) async fn next(&mut self) -> Step {
        if let Some(delay) = self.delay.take() {
            sleep(delay).await;
        }
        loop {
            match self.advance().await {
                Ok(Some(step)) => return step,
                Ok(None) => {}
                Err(failure) => {
                    if let Some(error) = self.recover(&failure) {
                        return Step::Failed(error);
                    }
                }
            }
        }
    }

    /// On a failure, the state stays the one that met it.
    async fn advance(&mut self) -> Result<Option<Step>, RequestError> {
        let slowness = 1 << (self.late_answers / 2).min(3);
        let for_list = PATIENCE * slowness;
        let patience = if self.pinged { for_list } else { SHORT_PATIENCE * slowness };
        match &mut self.state {
            State::StartList => {
                self.state = match self.streaming {
                    Streaming::Try => State::OpenStreamingList,
                    _ => State::FetchPage { token: String::new() },
                };
                if self.streaming == Streaming::SkipOnce {
                    self.streaming = Streaming::Try;
                }
                return Ok(Some(Step::ListStarted));
            }
            State::FetchPage { token } => {
                let token = mem::take(token);
                let page = self.list(self.target.page(self.page_size, &token), for_list).await?;
                if !token.is_empty() && page.next == token {
                    return Err(RequestError::protocol("the list's pages do not advance"));
                }
                self.state = State::InPage(page);
            }
            State::InPage(page) => match page.objects.pop_front() {
                Some(object) => return Ok(Some(Step::Present(object))),
                None if page.next.is_empty() => {
                    // Believed even if it is lower than ours: the read was consistent.
                    self.version = mem::take(&mut page.version);
                    self.state = State::Resume;
                    return Ok(Some(Step::ListComplete));
                }
                None => self.state = State::FetchPage { token: mem::take(&mut page.next) },
            },
            State::CheckVersion => {
                let now = self.list(self.target.page(1, ""), patience).await?.version;
                if is_older(&now, &self.version) {
                    let cause =
                        format!("the server's version went back from {} to {now}", self.version);
                    tracing::warn!("{cause}, as after a restore of etcd");
                    return Err(RequestError::new(ErrorKind::Expired, cause));
                }
                self.state = State::Resume;
            }
            State::OpenStreamingList => self.open(true, for_list).await?,
            State::Resume => self.open(false, patience).await?,
            State::Watching(watch) => {
                let line = if watch.listing {
                    watch.answer.line(watch.opened, for_list).await?
                } else {
                    let mut line = pin!(watch.answer.line(watch.expires, CLOSE_MARGIN));
                    if self.logged.is_none() {
                        line.await?
                    } else if let Ok(line) =
                        timeout_at(watch.opened + HEALTHY_WATCH, &mut line).await
                    {
                        line?
                    } else {
                        log_recovery(&mut self.logged, &self.target);
                        line.await?
                    }
                };
                if let Some(line) = line {
                    return self.read(&line);
                }
                if watch.listing || Instant::now() + Duration::from_secs(1) < watch.expires {
                    return Err(RequestError::new(
                        ErrorKind::Closed,
                        "the server closed the watch early",
                    ));
                }
                // If nobody has polled us since the close, anything may have happened meanwhile.
                let stale = watch.expires.elapsed() > CLOSE_MARGIN;
                self.state = if stale { State::CheckVersion } else { State::Resume };
                self.monitor.contact();
                self.watch_was_healthy();
            }
        }
        Ok(None)
    }

    async fn list(&mut self, url: String, patience: Duration) -> Result<Page, RequestError> {
        let answer = Answer::get(&self.client, url, JSON, patience).await?;
        self.pinged = answer.pinged;
        let page = Page::parse(&answer.read_up_to(MAX_PAGE, patience).await?)?;
        self.monitor.contact();
        Ok(page)
    }

    async fn open(&mut self, listing: bool, patience: Duration) -> Result<(), RequestError> {
        let seconds = fastrand::u64(if self.pinged { LONG_WATCH } else { SHORT_WATCH });
        let url = self.target.watch((!listing).then_some(self.version.as_str()), seconds);
        let answer = Answer::get(&self.client, url, JSON, patience).await?;
        self.pinged = answer.pinged;
        let seconds = if answer.pinged { seconds } else { seconds.min(SHORT_WATCH.end) };
        let opened = Instant::now();
        let expires = opened + Duration::from_secs(seconds);
        self.state = State::Watching(OpenWatch { answer, opened, expires, listing });
        self.monitor.contact();
        self.monitor.update(|health| health.watching = !listing);
        Ok(())
    }

    fn read(&mut self, line: &[u8]) -> Result<Option<Step>, RequestError> {
        let State::Watching(OpenWatch { listing, .. }) = &mut self.state else { return Ok(None) };
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let (version, step) = match Line::parse(line)? {
            Line::Present(mut object) => {
                (mem::take(&mut object.version), Some(Step::Present(object)))
            }
            Line::Deleted(mut object) => {
                (mem::take(&mut object.version), Some(Step::Deleted(object)))
            }
            Line::Bookmark { version, ends_list: true } if *listing => {
                *listing = false;
                self.monitor.update(|health| health.watching = true);
                (version, Some(Step::ListComplete))
            }
            Line::Bookmark { version, .. } => (version, None),
        };
        // The objects of a list come in no order of version, so only its end is a point to resume from.
        if !*listing {
            self.version = version;
        }
        self.monitor.contact();
        Ok(step)
    }

    fn watch_was_healthy(&mut self) {
        (self.backoff.failures, self.late_answers) = (0, 0);
        log_recovery(&mut self.logged, &self.target);
    }

    /// Chooses where to go on from and when. Returns nothing if there is no failure to report.
    fn recover(&mut self, failure: &RequestError) -> Option<Error> {
        use ErrorKind::{Closed, Expired, Invalid, NotFound, Protocol, Server, Silent};

        let failed = mem::replace(&mut self.state, State::StartList);
        let verb = match failed {
            State::FetchPage { .. } | State::CheckVersion => "list",
            _ => "watch",
        };
        let was_open = matches!(failed, State::Watching(OpenWatch { listing: false, .. }));
        if failure.kind == Silent && !was_open {
            self.late_answers += 1;
        }
        match failed {
            State::OpenStreamingList | State::Watching(OpenWatch { listing: true, .. }) => {
                if failure.kind == Invalid {
                    self.streaming = Streaming::Unsupported;
                    return None;
                }
                // An old etcd, a proxy or an aggregated server may fail streaming lists alone.
                if matches!(failure.kind, Closed | Expired | Protocol | Server | Silent) {
                    self.streaming = Streaming::SkipOnce;
                }
                if failure.kind == Server && matches!(failed, State::Watching(_)) {
                    return None;
                }
            }
            State::FetchPage { .. } if failure.is_too_large => {
                self.page_size = (self.page_size / 2).max(1);
            }
            State::StartList | State::FetchPage { .. } | State::InPage(_) => {}
            State::CheckVersion | State::Resume | State::Watching(_) => {
                if matches!(failed, State::Watching(watch) if watch.opened.elapsed() >= HEALTHY_WATCH)
                {
                    self.watch_was_healthy();
                }
                // An error inside the stream would come again from the same version.
                let stuck = matches!(failure.kind, Expired | Invalid | NotFound | Protocol)
                    || (failure.kind == Server && was_open);
                if !stuck {
                    self.state = State::CheckVersion;
                }
            }
        }
        self.delay = Some(self.backoff.after(failure));
        Some(self.report(Error::new(failure, verb, &self.target)))
    }

    fn report(&mut self, error: Error) -> Error {
        let routine =
            matches!(error.kind(), ErrorKind::Closed | ErrorKind::Expired | ErrorKind::Forbidden);
        // Whether a rejected request is worth a log line or an exit is for the caller to say.
        let first_rejection = error.kind() == ErrorKind::Invalid && self.backoff.failures == 1;
        if (routine && self.backoff.failures <= 4)
            || first_rejection
            || self.logged.as_ref() == Some(&error)
        {
            tracing::debug!("{error} (will retry)");
        } else {
            tracing::warn!("{error} (will retry)");
            self.logged = Some(error.clone());
        }
        self.monitor.update(|health| {
            health.watching = false;
            health.errors += 1;
            health.last_error = Some(error.clone());
        });
        error
    }
}

fn log_recovery(logged: &mut Option<Error>, target: &Target) {
    if logged.take().is_some() {
        tracing::info!("watching {} again", target.description);
    }
}

/// Versions of etcd-backed resources are numbers. Those of other servers cannot be compared.
fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(a), Ok(b)) if a < b)
}
