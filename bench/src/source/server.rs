//! As much of an API server as it takes to list and watch pods. A real one would be the bottleneck.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, OnceLock, mpsc},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};

use super::PATIENCE;

const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n";
const END_OF_LIST: &str = r#"{"kind":"Pod","apiVersion":"v1","metadata":{"resourceVersion":"1000000","annotations":{"k8s.io/initial-events-end":"true"}}}"#;

pub(super) struct Server {
    pub(super) url: String,
    shared: Arc<Shared>,
    watches: mpsc::Receiver<TcpStream>,
}

struct Shared {
    pods: Vec<String>,
    first_asked: OnceLock<Instant>,
    watches: mpsc::Sender<TcpStream>,
}

/// One watch event, as an HTTP chunk.
pub(super) fn event(kind: &str, object: &str) -> String {
    let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
    format!("{:x}\r\n{line}\r\n", line.len())
}

impl Server {
    pub(super) fn start(pods: Vec<String>) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let (sender, watches) = mpsc::channel();
        let shared = Arc::new(Shared { pods, first_asked: OnceLock::new(), watches: sender });
        // The listener lasts as long as the program, but the pods do not.
        let weak = Arc::downgrade(&shared);
        thread::spawn(move || {
            while let (Ok((connection, _)), Some(shared)) = (listener.accept(), weak.upgrade()) {
                thread::spawn(move || shared.serve(connection));
            }
        });
        Ok(Self { url, shared, watches })
    }

    /// When the pods were first asked for, and the consumer's watch, ready for [`event`]s.
    pub(super) fn into_watch(self) -> Result<(Instant, TcpStream)> {
        let watch = self.watches.recv_timeout(PATIENCE).context("it opened no watch")?;
        Ok((*self.shared.first_asked.get().context("it asked for no pods")?, watch))
    }
}

impl Shared {
    fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        connection.set_nodelay(true)?;
        connection.set_write_timeout(Some(PATIENCE))?;
        let mut lines = BufReader::new(connection.try_clone()?).lines().map_while(Result::ok);
        while let Some(request) = lines.next() {
            lines.by_ref().take_while(|header| !header.is_empty()).for_each(drop);
            let target = request.split(' ').nth(1).unwrap_or_default();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let get =
                |key: &str| query.split('&').find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
            let body = if path == "/api/v1/pods" {
                self.first_asked.get_or_init(Instant::now);
                if get("watch").is_some() {
                    return self.watch(connection, get("sendInitialEvents") == Some("true"));
                }
                let number = |key| get(key).and_then(|text| text.parse().ok());
                self.page(
                    number("continue").unwrap_or(0),
                    number("limit").unwrap_or(self.pods.len()),
                )
            } else {
                discovery(path).into()
            };
            connection.write_all(
                format!("{HEAD}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
            )?;
        }
        Ok(())
    }

    fn page(&self, first: usize, limit: usize) -> String {
        let end = (first + limit).min(self.pods.len());
        let next =
            if end < self.pods.len() { format!(r#","continue":"{end}""#) } else { String::new() };
        let items = self.pods[first.min(end)..end].join(",");
        format!(
            r#"{{"kind":"PodList","apiVersion":"v1","metadata":{{"resourceVersion":"1000000"{next}}},"items":[{items}]}}"#
        )
    }

    fn watch(&self, mut connection: TcpStream, with_list: bool) -> io::Result<()> {
        connection.write_all(format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n").as_bytes())?;
        if with_list {
            for pod in &self.pods {
                connection.write_all(event("ADDED", pod).as_bytes())?;
            }
            connection.write_all(event("BOOKMARK", END_OF_LIST).as_bytes())?;
        }
        self.watches.send(connection).map_err(io::Error::other)
    }
}

/// What kubectl reads before it asks for pods.
fn discovery(path: &str) -> &'static str {
    match path {
        "/api" => r#"{"kind":"APIVersions","versions":["v1"]}"#,
        "/apis" => r#"{"kind":"APIGroupList","apiVersion":"v1","groups":[]}"#,
        "/api/v1" => {
            r#"{"kind":"APIResourceList","groupVersion":"v1","resources":[{"name":"pods","singularName":"pod","namespaced":true,"kind":"Pod","verbs":["list","watch"]}]}"#
        }
        _ => "{}",
    }
}
