//! A TCP proxy on loopback that fails as networks do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use kube::Config;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Cut,
    Silence,
}

/// It ends with the test's runtime.
#[derive(Clone)]
pub(super) struct Proxy {
    /// The given configuration, by way of the proxy.
    pub(super) config: Config,
    /// For the connections that are open.
    orders: watch::Sender<Order>,
    /// How many bytes the server may send on each new connection before it is cut.
    allowance: Arc<AtomicUsize>,
    accepted: Arc<AtomicUsize>,
}

impl Proxy {
    pub(super) async fn start(mut config: Config) -> Self {
        let server = config.cluster_url.authority().expect("a host and port").to_string();
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        config.cluster_url = format!("https://{}", listener.local_addr().expect("an address"))
            .parse()
            .expect("a URL");
        let (orders, allowance) = (watch::Sender::new(Order::Cut), Arc::new(usize::MAX.into()));
        let proxy = Self { config, orders, allowance, accepted: Arc::default() };
        let Self { orders, allowance, accepted, .. } = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                accepted.fetch_add(1, SeqCst);
                let (server, allowance) = (server.clone(), allowance.load(SeqCst));
                tokio::spawn(forward(client, server, allowance, orders.subscribe()));
            }
        });
        proxy
    }

    pub(super) fn accepted(&self) -> usize {
        self.accepted.load(SeqCst)
    }

    /// Each new connection is closed once the server has sent `bytes` on it.
    pub(super) fn allow(&self, bytes: usize) {
        self.allowance.store(bytes, SeqCst);
    }

    /// Closes the open connections.
    pub(super) fn cut(&self) {
        self.orders.send_replace(Order::Cut);
    }

    /// The open connections stay open, and carry nothing more.
    pub(super) fn silence(&self) {
        self.orders.send_replace(Order::Silence);
    }
}

async fn forward(
    mut client: TcpStream,
    server: String,
    allowance: usize,
    mut orders: watch::Receiver<Order>,
) {
    let Ok(mut server) = TcpStream::connect(server).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((mut from_client, mut to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let mut from_server = from_server.take(allowance as u64);
    tokio::select! {
        biased;
        _ = orders.changed() => if *orders.borrow() == Order::Silence {
            let _ = orders.wait_for(|order| *order == Order::Cut).await;
        },
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
    }
    let _ = to_client.shutdown().await;
}
