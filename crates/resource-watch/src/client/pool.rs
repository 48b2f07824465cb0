//! Spreads requests over as few connections as the server allows.
//!
//! hyper keeps one HTTP/2 connection to a host and queues what exceeds the server's limit of
//! streams. Watches never end, so the hundred-and-first would wait for ever, and all else with it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Version};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use tower::BoxError;

use super::connector::Connector;
use crate::{lock, transport::Pinged};

/// Below the server's 100, as a stream that we have dropped still counts until the server hears of it.
const STREAMS_PER_CONNECTION: usize = 90;
const PING_AFTER: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that is buffered for a response that nobody reads.
const STREAM_WINDOW: u32 = 512 << 10;

/// One HTTP/2 connection, remade when it breaks. Each open request holds a reference to it.
type Lane = Arc<Client<Connector, Body>>;

pub(super) struct Pool {
    connector: Connector,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lanes: Vec<Lane>,
    /// The server is known to speak HTTP/2.
    http2: bool,
}

impl Pool {
    pub(super) fn new(connector: Connector) -> Self {
        Self { connector, state: Mutex::default() }
    }

    pub(super) async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
        let lane = self.lane();
        let mut unanswered = Unanswered(Some((self, &lane)));
        let response = lane.request(request).await;
        unanswered.0 = None;
        drop(unanswered);
        let mut response = response.inspect_err(|_| self.failed(&lane))?;
        if response.version() == Version::HTTP_2 {
            lock(&self.state).http2 = true;
            response.extensions_mut().insert(Pinged);
        }
        Ok(response.map(|body| {
            let hold_lane = move |error| {
                let _held = &lane;
                BoxError::from(error)
            };
            body.map_err(hold_lane).boxed_unsync()
        }))
    }

    /// Later requests get new connections. Those that are open end in their own time.
    pub(super) fn reconnect(&self) {
        *lock(&self.state) = State::default();
    }

    fn lane(&self) -> Lane {
        let mut state = lock(&self.state);
        let State { lanes, http2 } = &mut *state;
        if let Some(free) =
            lanes.iter().position(|lane| Arc::strong_count(lane) <= STREAMS_PER_CONNECTION)
        {
            let lane = lanes[free].clone();
            while lanes.pop_if(|last| Arc::strong_count(last) == 1).is_some() {}
            return lane;
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            // hyper takes a connection for idle when no request starts, even with watches open.
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(4)
            // Unless it knows the protocol, hyper connects once for each request of a burst.
            .http2_only(*http2)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream's window, so that an unread response holds up no other.
            .http2_initial_connection_window_size(STREAM_WINDOW * 128)
            .build(self.connector.clone());
        let lane = Arc::new(client);
        lanes.push(lane.clone());
        lane
    }

    /// The next server behind the address may not speak HTTP/2. Only the first lane always asks.
    fn failed(&self, lane: &Lane) {
        let mut state = lock(&self.state);
        state.http2 = false;
        if let Some(index @ 1..) = state.lanes.iter().position(|other| Arc::ptr_eq(other, lane)) {
            state.lanes.remove(index);
        }
    }
}

/// HTTP/1.1 has no PING, so a caller that gives up is the only sign of a dead connection. The idle
/// ones beside it have most likely died with it, and each would cost a later request its time.
struct Unanswered<'a>(Option<(&'a Pool, &'a Lane)>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some((pool, lane)) = self.0 else { return };
        let mut state = lock(&pool.state);
        if !state.http2 {
            state.lanes.retain(|other| !Arc::ptr_eq(other, lane));
        }
    }
}
