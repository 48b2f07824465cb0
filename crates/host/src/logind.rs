//! systemd-logind's lock, which delays the machine's shutdown.

use std::{fs, io, path::Path, time::Duration};

use futures_util::StreamExt;
use podwright_core::error::chain;
use tokio::time::{error::Elapsed, sleep, timeout};
use tracing::warn;
use zbus::{Connection, DynamicType, Message, MessageStream, OwnedFd, OwnedVariant};

/// A service's name, its object and an interface of that.
type Target = [&'static str; 3];

const LOGIND: Target =
    ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
const LOGIND_PROPERTIES: Target = [LOGIND[0], LOGIND[1], "org.freedesktop.DBus.Properties"];
const SYSTEMD: Target =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];
const SIGNAL: &str = "type='signal',sender='org.freedesktop.login1',\
                      interface='org.freedesktop.login1.Manager',member='PrepareForShutdown'";

/// The last name wins, and Debian ships one that starts with `unattended`.
const DROP_IN: &str = "/run/systemd/logind.conf.d/zz-podwright.conf";
const CALL_TIME: Duration = Duration::from_secs(30);

/// Why logind could not be asked, or told.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot connect to D-Bus's system bus")]
    Connect(#[source] zbus::Error),
    #[error(transparent)]
    ConnectTimeout(#[from] Elapsed),
    #[error("the system bus has gone")]
    Disconnected,
    #[error("{0} got no answer")]
    Unanswered(&'static str, #[source] Elapsed),
    #[error(transparent)]
    Bus(#[from] zbus::Error),
    #[error("the setting cannot be written")]
    DropIn(#[source] io::Error),
    #[error("logind cannot be reloaded")]
    Reload(#[source] Box<Self>),
    #[error("another file overrides {DROP_IN}")]
    Overridden,
}

type Result<T> = std::result::Result<T, Error>;

/// A shutdown waits until this is dropped, or for as long as logind allows. It outlasts the connection.
#[derive(Debug)]
pub struct InhibitorLock {
    _held: OwnedFd,
}

/// A connection to logind.
pub struct Logind {
    bus: Connection,
    signals: MessageStream,
}

impl Logind {
    /// Connects over the system bus.
    pub async fn connect() -> Result<Self> {
        let connect = async {
            let bus = Connection::system().await.map_err(Error::Connect)?;
            Ok(Self { signals: MessageStream::for_match_rule(SIGNAL, &bus, None).await?, bus })
        };
        timeout(CALL_TIME, connect).await?
    }

    /// Takes the lock, having raised logind's limit to `delay` if need be.
    pub async fn inhibit_shutdown(&self, delay: Duration) -> Result<InhibitorLock> {
        self.allow_delay(delay).await?;
        let request = ("shutdown", "podwright", "Pods need time to stop", "delay");
        let reply = self.call(LOGIND, "Inhibit", &request).await?;
        Ok(InhibitorLock { _held: reply.body().deserialize()? })
    }

    /// Waits until a shutdown begins, or is cancelled.
    pub async fn await_state(&mut self, shutting_down: bool) -> Result<()> {
        // Any local user can send a signal, so it only causes a question to logind.
        while self.is_shutting_down().await? != shutting_down {
            self.signals.next().await.ok_or(Error::Disconnected)??;
        }
        Ok(())
    }

    /// Whether a shutdown has begun.
    pub async fn is_shutting_down(&self) -> Result<bool> {
        Ok(self.property("PreparingForShutdown").await?.try_into()?)
    }

    async fn max_delay(&self) -> Result<Duration> {
        Ok(Duration::from_micros(self.property("InhibitDelayMaxUSec").await?.try_into()?))
    }

    /// logind waits for 5 s by default. A shorter wait is better than none, so that is no error.
    async fn allow_delay(&self, needed: Duration) -> Result<()> {
        let (allowed, seconds) = (self.max_delay().await?, needed.as_secs_f64().ceil());
        if allowed < needed
            && let Err(error) = self.raise_delay(needed, seconds).await
        {
            warn!(
                "a shutdown waits only {allowed:?} for pods, since {}; \
                 set InhibitDelayMaxSec={seconds} in logind.conf",
                chain(&error)
            );
        }
        Ok(())
    }

    async fn raise_delay(&self, needed: Duration, seconds: f64) -> Result<()> {
        let text = format!("# Written by podwright.\n[Login]\nInhibitDelayMaxSec={seconds}\n");
        let folder = Path::new(DROP_IN).parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(DROP_IN, text)).map_err(Error::DropIn)?;
        let reload = ("systemd-logind.service", "main", nix::libc::SIGHUP);
        self.call(SYSTEMD, "KillUnit", &reload).await.map_err(|it| Error::Reload(it.into()))?;
        for doublings in 0..6 {
            sleep(Duration::from_millis(50 << doublings)).await;
            if self.max_delay().await? >= needed {
                return Ok(());
            }
        }
        Err(Error::Overridden)
    }

    async fn property(&self, name: &str) -> Result<OwnedVariant> {
        Ok(self.call(LOGIND_PROPERTIES, "Get", &(LOGIND[2], name)).await?.body().deserialize()?)
    }

    async fn call(
        &self,
        [service, object, interface]: Target,
        method: &'static str,
        arguments: &(impl serde::Serialize + DynamicType),
    ) -> Result<Message> {
        let call = self.bus.call_method(Some(service), object, Some(interface), method, arguments);
        Ok(timeout(CALL_TIME, call).await.map_err(|it| Error::Unanswered(method, it))??)
    }
}
