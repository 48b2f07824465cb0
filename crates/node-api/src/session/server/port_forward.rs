//! port-forward. Each TCP connection has a pair of streams, for its data and for an error.

use std::{error::Error, pin::pin, time::Duration};

use futures_util::{
    StreamExt,
    future::{Either, select},
    stream,
};
use pod_manager::runtime::Sessions;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::client::{Client, Event, OPENING_TIME, Writer};
use crate::session::spdy::{self, headers::Headers};

/// Of one session, with those that still lack a stream.
pub(super) const MAX_CONNECTIONS: usize = 512;
/// For the last data of a client that has gone to reach the pod.
const GRACE: Duration = Duration::from_secs(5);

/// A stream that waits for the other of its pair.
struct Half {
    request: String,
    stream: u32,
    is_data: bool,
    since: Instant,
}

/// Where a data stream leads.
struct Route {
    stream: u32,
    /// `None` after the client's last data.
    input: Option<mpsc::Sender<Vec<u8>>>,
    over: CancellationToken,
}

struct Connection {
    port: u16,
    data: u32,
    error: u32,
    input: mpsc::Receiver<Vec<u8>>,
    over: CancellationToken,
}

/// Hands what a client sends to its connections.
struct Router {
    halves: Vec<Half>,
    routes: Vec<Route>,
    /// [`MAX_CONNECTIONS`] bounds it.
    new: mpsc::UnboundedSender<Connection>,
}

pub(super) async fn serve(
    mut client: Client,
    sessions: &dyn Sessions,
    sandbox: &str,
    ports: &[u16],
) {
    let (writer, (new, mut connections)) = (client.writer.clone(), mpsc::unbounded_channel());
    let mut router = Router { halves: Vec::new(), routes: Vec::new(), new };
    // With channels, the query names all the connections, and the session ends with them.
    let mut count = usize::MAX;
    if writer.channels.is_some() {
        count = ports.len();
        for (data, port) in (0..).step_by(2).zip(ports) {
            for channel in [data, data + 1] {
                writer.data(channel, &port.to_le_bytes()).await;
            }
            router.connect(*port, data, data + 1);
        }
    }
    let connections = stream::poll_fn(|context| connections.poll_recv(context)).take(count);
    let mut forward =
        pin!(connections.for_each_concurrent(None, |it| it.run(sessions, sandbox, &writer)));
    tokio::select! {
        () = &mut forward => client.finish(async {}).await,
        _gone = router.run(&mut client) => drop(timeout(GRACE, forward).await),
    }
}

impl Router {
    /// Until the client has gone.
    async fn run(mut self, client: &mut Client) -> Option<()> {
        loop {
            match client.next().await? {
                Event::Open(stream, headers) => self.open(client, stream, &headers).await,
                Event::Data(stream, data) => match self.route(stream) {
                    // Clients have no flow control, so a pod that does not read holds up them all.
                    Some(Route { input: Some(input), .. }) => {
                        let _over = client.writer.unless_gone(input.send(data)).await?;
                    }
                    _ => self.abandon(&client.writer, |it| it.stream == stream).await,
                },
                Event::End(stream) => match self.route(stream) {
                    Some(route) => route.input = None,
                    None => {
                        self.abandon(&client.writer, |it| it.stream == stream && it.is_data).await
                    }
                },
                Event::Reset(stream) => match self.route(stream) {
                    Some(route) => route.over.cancel(),
                    None => self.halves.retain(|it| it.stream != stream),
                },
            }
        }
    }

    fn route(&mut self, stream: u32) -> Option<&mut Route> {
        self.routes.iter_mut().find(|it| it.stream == stream)
    }

    /// Resets streams that have waited too long for their other halves, or are used without them.
    async fn abandon(&mut self, writer: &Writer, is_meant: impl Fn(&Half) -> bool) {
        while let Some(index) = self.halves.iter().position(&is_meant) {
            writer.frame(spdy::refuse(self.halves.swap_remove(index).stream)).await;
        }
    }

    async fn open(&mut self, client: &mut Client, stream: u32, headers: &Headers) {
        self.routes.retain(|it| !it.over.is_cancelled());
        self.abandon(&client.writer, |it| it.since.elapsed() > OPENING_TIME).await;
        let port = headers.get("port").and_then(|it| it.parse().ok()).filter(|it| *it > 0);
        let (Some(port), Some(request), Some(kind @ ("data" | "error"))) =
            (port, headers.get("requestid"), headers.get(spdy::STREAM_TYPE))
        else {
            return client.answer(stream, false).await;
        };
        let is_data = kind == "data";
        let other =
            self.halves.iter().position(|it| it.request == request && it.is_data != is_data);
        let has_room = self.halves.len() + self.routes.len() < MAX_CONNECTIONS;
        client.answer(stream, has_room || other.is_some()).await;
        match other.map(|it| self.halves.swap_remove(it).stream) {
            Some(error) if is_data => self.connect(port, stream, error),
            Some(data) => self.connect(port, data, stream),
            None if has_room => {
                let (request, since) = (request.into(), Instant::now());
                self.halves.push(Half { request, stream, is_data, since });
            }
            None => {}
        }
    }

    fn connect(&mut self, port: u16, data: u32, error: u32) {
        let ((sender, input), over) = (mpsc::channel(1), CancellationToken::new());
        self.routes.push(Route { stream: data, input: Some(sender), over: over.clone() });
        let _ending = self.new.send(Connection { port, data, error, input, over });
    }
}

impl Connection {
    async fn run(self, sessions: &dyn Sessions, sandbox: &str, writer: &Writer) {
        let Self { port, data, error, mut input, over } = self;
        // kubectl closes its own connection only once both streams have ended.
        let mut unended = vec![error, data];
        let carry = async {
            let mut socket = TcpStream::from_std(sessions.connect(sandbox, port).await?)?;
            socket.set_nodelay(true)?;
            // A pod's reset is no error to report: kubectl would end all its other connections.
            let (mut from_pod, mut to_pod) = socket.split();
            let upload = pin!(async {
                while let Some(piece) = input.recv().await {
                    let _reset = to_pod.write_all(&piece).await;
                }
                let _reset = to_pod.shutdown().await;
            });
            let download = pin!(async {
                let mut buffer = Vec::with_capacity(spdy::MAX_DATA);
                while from_pod.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
                    writer.data(data, &buffer).await;
                    buffer.clear();
                }
                end(writer, &mut unended).await;
            });
            match select(upload, download).await {
                Either::Left(((), download)) => download.await,
                // A channel has no end of its own to wait for.
                Either::Right(_) if writer.channels.is_some() => {}
                Either::Right(((), upload)) => upload.await,
            }
            Ok::<_, Box<dyn Error + Send + Sync>>(())
        };
        if let Some(Err(why)) = over.run_until_cancelled(carry).await {
            writer.data(error, format!("error forwarding port {port}: {why}").as_bytes()).await;
        }
        drop(input);
        end(writer, &mut unended).await;
        over.cancel();
    }
}

/// Ends each stream once, even if it is cancelled and called again.
async fn end(writer: &Writer, streams: &mut Vec<u32>) {
    while let Some(stream) = streams.last() {
        writer.end(*stream).await;
        streams.pop();
    }
}
