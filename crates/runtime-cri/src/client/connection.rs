//! Unary gRPC calls over a Unix socket, each with a deadline.

use std::{
    error::Error,
    fmt,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use podwright_core::error::root_cause;
use podwright_grpc::{channel, exchange};
use podwright_runtime::{Operations, RuntimeError};
use prost::{Message, bytes::Bytes};
use tokio::{net::UnixStream, sync::Mutex, time::Instant};
use tonic::{Code, Status, transport::Channel};

use crate::{Config, Endpoint, holder::Holder};

/// containerd's answers while it loads its state, and while it finishes an earlier agent's start.
const NOT_YET: [&str; 2] = ["server is not initialized yet", "already in starting state"];

/// How long a call stays open after its caller has stopped waiting.
const LONGEST_UNAWAITED: Duration = Duration::from_secs(3600);
const SHARING_TIME: Duration = Duration::from_secs(10);

pub(super) struct Method {
    /// `/PACKAGE.SERVICE/METHOD`.
    pub(super) path: &'static str,
    /// Its name in the kubelet's metrics, if they count it.
    pub(super) operation: Option<&'static str>,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path.rsplit('/').next().unwrap_or_default())
    }
}

pub(super) struct Connection {
    pub(super) endpoint: Endpoint,
    timeout: Duration,
    max_reply_bytes: usize,
    /// Made on first use, since that takes a tokio runtime.
    channel: OnceLock<Channel>,
    /// Shared by the calls that overlap, since a burst would otherwise run a holder for each.
    held: Mutex<Weak<HeldChannel>>,
    pub(super) operations: Operations,
}

/// A connection that outlives the agent.
struct HeldChannel {
    channel: Channel,
    holder: Option<Holder>,
    /// A call that begins later could outlast the holder.
    takes_calls_until: Instant,
}

impl HeldChannel {
    /// Not on drop, which also happens when the agent exits in the middle of a call.
    fn let_go(self: Arc<Self>) {
        Arc::into_inner(self).and_then(|last| last.holder).into_iter().for_each(Holder::release);
    }
}

/// A failed call. Callers that care tell "not found" from the rest.
#[derive(Debug)]
pub(crate) struct CallError {
    pub(crate) code: Code,
    message: String,
}

impl From<CallError> for RuntimeError {
    fn from(CallError { code, message }: CallError) -> Self {
        match code {
            Code::Unavailable => Self::Unavailable(message),
            Code::DeadlineExceeded => Self::TimedOut(message),
            _ => Self::Failed(message),
        }
    }
}

impl CallError {
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self.code, Code::Unavailable | Code::DeadlineExceeded)
    }

    /// In the kubelet's words, which tools match on to tell a missing image from other failures.
    pub(crate) fn with_code(self) -> Self {
        match self.code {
            Code::Unknown | Code::Unavailable => self,
            code => Self {
                code,
                message: format!("rpc error: code = {code:?} desc = {}", self.message),
            },
        }
    }
}

fn late(method: &Method, limit: Duration) -> CallError {
    let message = format!("the container runtime did not answer {method} within {limit:?}");
    CallError { code: Code::DeadlineExceeded, message }
}

/// For calls about something that may be gone.
pub(crate) fn found<T>(result: Result<T, CallError>) -> Result<Option<T>, CallError> {
    result
        .map(Some)
        .or_else(|error| if error.code == Code::NotFound { Ok(None) } else { Err(error) })
}

/// Rounded up, so that no container gets less than it is due.
pub(crate) fn whole_seconds(duration: Duration) -> i64 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(i64::MAX)
}

impl Connection {
    pub(super) fn new(endpoint: Endpoint, config: &Config) -> Self {
        Self {
            endpoint,
            timeout: config.request_timeout,
            max_reply_bytes: config.max_reply_bytes,
            channel: OnceLock::new(),
            held: Mutex::default(),
            operations: Operations::default(),
        }
    }

    /// A call that may take `extra` time beyond the usual limit, or any time if that is `None`.
    pub(super) async fn call<R: Message + Default>(
        &self,
        method: &Method,
        request: impl Message,
        extra: Option<Duration>,
    ) -> Result<R, CallError> {
        let limit = extra.map_or(Duration::MAX, |extra| self.timeout.saturating_add(extra));
        let channel = self.channel.get_or_init(|| channel(self.endpoint.0.clone(), None)).clone();
        let reply =
            Box::pin(self.exchange(channel, method, request.encode_to_vec(), limit)).await?;
        R::decode(reply).map_err(|error| CallError {
            code: Code::Internal,
            message: format!("{method}: {error}"),
        })
    }

    /// A call that the runtime sees through even if this future is dropped or the agent is killed.
    pub(super) async fn call_to_the_end(
        self: Arc<Self>,
        method: &'static Method,
        request: impl Message,
    ) -> Result<(), CallError> {
        let request = request.encode_to_vec();
        let limit = self.timeout;
        let call = tokio::spawn(async move {
            let held = self.held_channel().await;
            // Giving up on a slow call would make containerd undo it, and the next try no faster.
            let longest = limit.max(LONGEST_UNAWAITED);
            let reply = self.exchange(held.channel.clone(), method, request, longest).await;
            if reply.is_err() {
                // It may have broken, and would connect again with no holder.
                *self.held.lock().await = Weak::new();
            }
            held.let_go();
            reply.map(drop)
        });
        let joined = tokio::time::timeout(limit, call).await.map_err(|_| late(method, limit))?;
        joined.map_err(|error| CallError { code: Code::Internal, message: error.to_string() })?
    }

    async fn held_channel(&self) -> Arc<HeldChannel> {
        let mut shared = self.held.lock().await;
        let is_usable = |it: &Arc<HeldChannel>| Instant::now() < it.takes_calls_until;
        if let Some(held) = shared.upgrade() {
            if is_usable(&held) {
                return held;
            }
            held.let_go();
        }
        // If this fails, so does the call, which says why.
        let socket = UnixStream::connect(&self.endpoint.0).await.ok();
        let mut holder = None;
        if let Some(socket) = &socket {
            let unheld = |error: &_| tracing::debug!(%error, "cannot run `sleep`");
            let longest = self.timeout.saturating_add(SHARING_TIME);
            holder = Holder::of(socket, longest).await.inspect_err(unheld).ok();
        }
        let takes_calls_until = Instant::now() + SHARING_TIME;
        let channel = channel(self.endpoint.0.clone(), socket);
        let held = Arc::new(HeldChannel { channel, holder, takes_calls_until });
        *shared = Arc::downgrade(&held);
        held
    }

    async fn exchange(
        &self,
        channel: Channel,
        method: &Method,
        request: Vec<u8>,
        limit: Duration,
    ) -> Result<Bytes, CallError> {
        let call = exchange(channel, method.path, request, self.max_reply_bytes);
        let began = Instant::now();
        let reply = tokio::time::timeout(limit, call).await;
        if let Some(name) = method.operation {
            self.operations.record(name, began.elapsed(), !matches!(reply, Ok(Ok(_))));
        }
        match reply {
            Ok(reply) => reply.map_err(|status| self.explain(&status)),
            Err(_) => Err(late(method, limit)),
        }
    }

    /// A status with a source was made on this side, by a connection that failed or broke.
    fn explain(&self, status: &Status) -> CallError {
        let endpoint = &self.endpoint;
        match status.source().map(root_cause) {
            Some(cause) => {
                let cure = "start it, or check --container-runtime-endpoint";
                let message =
                    format!("cannot reach the container runtime at {endpoint}: {cause}; {cure}");
                CallError { code: Code::Unavailable, message }
            }
            None if status.code() == Code::Unimplemented => {
                let cure = "check that its CRI plugin is enabled and speaks CRI v1";
                CallError {
                    code: status.code(),
                    message: format!("{endpoint}: {}; {cure}", status.message()),
                }
            }
            None if NOT_YET.iter().any(|words| status.message().contains(words)) => CallError {
                code: Code::Unavailable,
                message: format!("{endpoint}: {}", status.message()),
            },
            None => CallError { code: status.code(), message: status.message().to_owned() },
        }
    }
}
