//! An API server in memory that lists and watches as a real one does, and fails on command.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use percent_encoding::percent_decode_str;
use pod_source::{Builder, PodFilter, PodSource};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::cluster::{NODE, Selection, Snapshot, Store, pod};

/// A server may send fewer objects than were asked for.
const PAGE: usize = 2;

type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;
type Script = Box<dyn FnMut(Request) -> Option<Fault> + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    List,
    NextPage,
    OneItem,
    StreamingList,
    Watch,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) verb: Verb,
    pub(crate) resource: &'static str,
    pub(crate) at: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Refuse,
    Hang,
    /// The right answer, late.
    Delay(Duration),
    Status(u16),
    RetryAfter(u64),
    /// A 200 whose body is one ERROR event.
    ErrorEvent(u16),
    /// A 200 with this body.
    Body(&'static str),
    /// The right answer, which ends cleanly after so many bytes.
    Truncate(usize),
}

/// The server's end of a response.
struct Pipe {
    sender: mpsc::UnboundedSender<io::Result<Bytes>>,
    room: usize,
}

impl Pipe {
    /// In two pieces, as lines and chunks have nothing to do with each other.
    fn write(&mut self, text: &str) {
        let mut bytes = Bytes::copy_from_slice(&text.as_bytes()[..text.len().min(self.room)]);
        self.room -= bytes.len();
        for piece in [bytes.split_to(fastrand::usize(..=bytes.len())), bytes] {
            let _ = self.sender.send(Ok(piece));
        }
    }

    fn line(&mut self, value: &Value) {
        self.write(&format!("{value}\n"));
    }
}

struct Watcher {
    pipe: Pipe,
    selection: Selection,
    sent: u64,
    bookmarks: bool,
    expires: Instant,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) store: Store,
    pub(crate) streaming_lists: bool,
    /// What a lagging cache holds. It answers every read that does not ask to be consistent.
    pub(crate) stale: Option<Snapshot>,
    pub(crate) requests: Vec<Request>,
    script: Option<Script>,
    down_until: Option<Instant>,
    watchers: Vec<Watcher>,
    silent: Vec<Watcher>,
    /// By continue token: the version of a list, and what remains of it.
    pages: HashMap<String, (u64, Vec<Value>)>,
}

#[derive(Clone, Default)]
pub(crate) struct Server(Arc<Mutex<State>>);

impl Server {
    /// Also seeds the source's jitter on this thread, so that a test runs the same way each time.
    pub(crate) fn new(streaming_lists: bool) -> Self {
        fastrand::seed(0);
        Self(Arc::new(Mutex::new(State { streaming_lists, ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        podwright_core::sync::lock(&self.0)
    }

    pub(crate) fn client(&self) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: http::Request<_>| {
            server.clone().serve(request.uri().clone())
        });
        kube::Client::new(service, "default")
    }

    /// A source of the node's pods.
    pub(crate) fn source(&self) -> Builder {
        PodSource::builder().api(self.client(), PodFilter::node(NODE))
    }

    pub(crate) fn write(
        &self,
        resource: &'static str,
        path: &str,
        change: impl FnOnce(&mut Option<Value>),
    ) {
        let mut state = self.state();
        state.store.write(resource, path, change);
        state.notify();
    }

    pub(crate) fn create(&self, path: &str, uid: &str) {
        self.write("pods", path, |slot| _ = slot.get_or_insert(pod(path, uid)));
    }

    pub(crate) fn edit(&self, path: &str, change: impl FnOnce(&mut Value)) {
        self.write("pods", path, |slot| slot.as_mut().map_or((), change));
    }

    pub(crate) fn delete(&self, path: &str) {
        self.write("pods", path, |slot| *slot = None);
    }

    /// Creates or relabels a namespace.
    pub(crate) fn namespace(&self, name: &str, team: &str) {
        let uid = format!("ns-{}", self.state().store.now.version);
        self.write("namespaces", name, |slot| {
            let namespace = slot.get_or_insert(json!({"metadata": {"name": name, "uid": uid}}));
            namespace["metadata"]["labels"]["team"] = json!(team);
        });
    }

    /// Decides the fate of each later request.
    pub(crate) fn script(&self, script: impl FnMut(Request) -> Option<Fault> + Send + 'static) {
        self.state().script = Some(Box::new(script));
    }

    pub(crate) fn heal(&self) {
        self.state().script = None;
    }

    /// Resets every open watch.
    pub(crate) fn cut(&self) {
        for watcher in self.state().watchers.drain(..) {
            let _ = watcher.pipe.sender.send(Err(io::ErrorKind::ConnectionReset.into()));
        }
    }

    /// Ends every open watch cleanly, as a server that shuts down does.
    pub(crate) fn close(&self) {
        self.state().watchers.clear();
    }

    /// Every open watch stays open, and gets nothing more.
    pub(crate) fn silence(&self) {
        let State { watchers, silent, .. } = &mut *self.state();
        silent.append(watchers);
    }

    /// Makes `changes` while nobody watches, and forgets their history.
    pub(crate) fn gap(&self, changes: impl FnOnce()) {
        self.cut();
        changes();
        self.state().store.compact();
    }

    /// The server is down for a few seconds, as it must be for a restore.
    pub(crate) fn restore(&self, backup: Snapshot) {
        let mut state = self.state();
        state.down_until = Some(Instant::now() + Duration::from_secs(5));
        state.watchers.clear();
        state.pages.clear();
        state.store.now = backup;
        state.store.compact();
    }

    pub(crate) fn open_watches(&self) -> usize {
        self.state().watchers.iter().filter(|watcher| !watcher.pipe.sender.is_closed()).count()
    }

    pub(crate) fn count(&self, verb: Verb) -> usize {
        self.state().requests.iter().filter(|request| request.verb == verb).count()
    }

    async fn serve(self, uri: http::Uri) -> io::Result<Response> {
        let pairs =
            uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let query: HashMap<_, _> = pairs
            .map(|(k, v)| (k, percent_decode_str(v).decode_utf8_lossy().into_owned()))
            .collect();
        let verb = match () {
            () if query.contains_key("sendInitialEvents") => Verb::StreamingList,
            () if query.contains_key("watch") => Verb::Watch,
            () if query.contains_key("continue") => Verb::NextPage,
            () if query["limit"] == "1" => Verb::OneItem,
            () => Verb::List,
        };
        let resource = if uri.path().ends_with("/pods") { "pods" } else { "namespaces" };
        let request = Request { verb, resource, at: Instant::now() };
        let fault = {
            let mut state = self.state();
            state.requests.push(request);
            assert!(state.requests.len() < 100_000, "a hot loop");
            let down = state.down_until.is_some_and(|until| request.at < until);
            down.then_some(Fault::Refuse).or_else(|| state.script.as_mut()?(request))
        };

        let (sender, mut receiver) = mpsc::unbounded_channel();
        let mut pipe = Pipe { sender, room: usize::MAX };
        let mut response = http::Response::builder();
        match fault {
            Some(Fault::Refuse) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Fault::Hang) => std::future::pending().await,
            Some(Fault::Status(code)) => response = response.status(code),
            Some(Fault::RetryAfter(seconds)) => {
                response = response.status(429).header("Retry-After", seconds)
            }
            Some(Fault::ErrorEvent(code)) => pipe.line(&error_event(code)),
            Some(Fault::Body(text)) => pipe.write(text),
            Some(Fault::Truncate(_) | Fault::Delay(_)) | None => {
                match fault {
                    Some(Fault::Truncate(room)) => pipe.room = room,
                    Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
                    _ => {}
                }
                response = response.status(self.answer(request, &query, pipe));
            }
        }
        let chunks =
            futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx).map_ok(Frame::data));
        response.body(StreamBody::new(chunks).boxed_unsync()).map_err(io::Error::other)
    }

    fn answer(&self, request: Request, query: &HashMap<&str, String>, mut pipe: Pipe) -> u16 {
        let selection = Selection {
            resource: request.resource,
            node: query
                .get("fieldSelector")
                .and_then(|field| Some(field.strip_prefix("spec.nodeName=")?.into())),
            label: query.get("labelSelector").cloned(),
        };
        let number = |key| query.get(key).and_then(|text| text.parse::<u64>().ok());
        let state = &mut *self.state();
        let source = state
            .stale
            .as_ref()
            .filter(|_| number("resourceVersion").is_some())
            .unwrap_or(&state.store.now);
        let sent = match request.verb {
            Verb::List | Verb::OneItem | Verb::NextPage => {
                let list = match query.get("continue") {
                    Some(token) => state.pages.remove(token),
                    None => Some((source.version, selection.list(source))),
                };
                let Some((version, mut items)) = list else { return 410 };
                let rest = items.split_off(PAGE.min(items.len()));
                let token = if rest.is_empty() {
                    String::new()
                } else {
                    format!("t={}", state.requests.len())
                };
                pipe.line(&json!({"metadata": {"resourceVersion": version.to_string(), "continue": token}, "items": items}));
                state.pages.insert(token, (version, rest));
                return 200;
            }
            Verb::StreamingList if !state.streaming_lists => return 422,
            Verb::StreamingList => {
                selection
                    .list(source)
                    .iter()
                    .for_each(|object| pipe.line(&json!({"type": "ADDED", "object": object})));
                let mut end = bookmark(source.version);
                end["object"]["metadata"]["annotations"] =
                    json!({"k8s.io/initial-events-end": "true"});
                pipe.line(&end);
                source.version
            }
            Verb::Watch => number("resourceVersion").expect("a version to watch from"),
        };
        if sent < state.store.compacted {
            pipe.line(&error_event(410));
            return 200;
        }
        let expires =
            Instant::now() + Duration::from_secs(number("timeoutSeconds").expect("a time-out"));
        state.watchers.push(Watcher {
            pipe,
            selection,
            sent,
            bookmarks: query.contains_key("allowWatchBookmarks"),
            expires,
        });
        state.notify();
        let server = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(expires).await;
            for mut watcher in
                server.state().watchers.extract_if(.., |watcher| watcher.expires <= expires)
            {
                if watcher.bookmarks {
                    watcher.pipe.line(&bookmark(watcher.sent));
                }
            }
        });
        200
    }
}

impl State {
    fn notify(&mut self) {
        let history = &self.store.history;
        for watcher in &mut self.watchers {
            for change in
                &history[history.partition_point(|change| change.version <= watcher.sent)..]
            {
                watcher.selection.event(change).iter().for_each(|event| watcher.pipe.line(event));
                watcher.sent = change.version;
            }
        }
        self.watchers.retain(|watcher| watcher.pipe.room > 0);
    }
}

fn bookmark(version: u64) -> Value {
    json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version.to_string()}}})
}

fn error_event(code: u16) -> Value {
    json!({"type": "ERROR", "object": {"kind": "Status", "code": code, "message": "as\nscripted"}})
}
