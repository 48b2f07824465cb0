//! Holds back the machine's shutdown until the pods have stopped, by a lock of systemd-logind's.

use std::{
    collections::BTreeMap, convert::Infallible, fs, future::pending, path::Path, pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use pod_manager::Shutdown;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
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
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// For the last statuses to reach the API server.
const REPORT_TIME: Duration = Duration::from_secs(1);

type Periods = BTreeMap<i32, Duration>;

/// Without periods, it does not even connect.
pub(super) async fn guard(periods: Periods, pods: Shutdown) -> Infallible {
    if periods.is_empty() {
        return pending().await;
    }
    // The lock outlasts a connection, so it is kept until there is another.
    let (mut lock, mut failures) = (None, 0_u32);
    loop {
        let Err(error) = Box::pin(follow(&periods, &pods, &mut lock, &mut failures)).await;
        if failures == 0 {
            warn!("pods cannot be stopped at a shutdown until systemd-logind answers: {error:#}");
        }
        sleep(Duration::from_secs(2_u64.saturating_pow(failures)).min(MAX_RETRY_PAUSE)).await;
        failures = failures.saturating_add(1);
    }
}

async fn follow(
    periods: &Periods,
    pods: &Shutdown,
    lock: &mut Option<OwnedFd>,
    failures: &mut u32,
) -> Result<Infallible> {
    let mut logind = timeout(CALL_TIME, Logind::connect()).await??;
    loop {
        if !logind.is_shutting_down().await? {
            pods.cancel();
            logind.allow_delay(periods.values().sum::<Duration>() + REPORT_TIME).await?;
            let request = ("shutdown", "podwright", "Pods need time to stop", "delay");
            *lock = Some(logind.call(LOGIND, "Inhibit", &request).await?.body().deserialize()?);
            *failures = 0;
            info!("pods will be stopped when the machine shuts down");
            logind.await_state(true).await?;
        }
        info!("the machine is shutting down; stopping the pods");
        let mut stop = pin!(async {
            pods.stop_pods(periods).await;
            sleep(REPORT_TIME).await;
            *lock = None;
        });
        tokio::select! {
            () = &mut stop => logind.await_state(false).await?,
            // A bus that goes down with the machine cancels nothing.
            cancelled = logind.await_state(false) => if let Err(error) = cancelled {
                stop.await;
                return Err(error);
            },
        }
        info!("the shutdown has been cancelled");
    }
}

struct Logind {
    bus: Connection,
    signals: MessageStream,
}

impl Logind {
    async fn connect() -> Result<Self> {
        let bus = Connection::system().await.context("cannot connect to D-Bus's system bus")?;
        Ok(Self { signals: MessageStream::for_match_rule(SIGNAL, &bus, None).await?, bus })
    }

    /// Any local user can send a signal, so it only causes a question to logind.
    async fn await_state(&mut self, shutting_down: bool) -> Result<()> {
        while self.is_shutting_down().await? != shutting_down {
            self.signals.next().await.context("the system bus has gone")??;
        }
        Ok(())
    }

    async fn is_shutting_down(&self) -> Result<bool> {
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
                "a shutdown waits only {allowed:?} for pods, since {error:#}; \
                 set InhibitDelayMaxSec={seconds} in logind.conf"
            );
        }
        Ok(())
    }

    async fn raise_delay(&self, needed: Duration, seconds: f64) -> Result<()> {
        let text = format!("# Written by podwright.\n[Login]\nInhibitDelayMaxSec={seconds}\n");
        let folder = Path::new(DROP_IN).parent().map_or(Ok(()), fs::create_dir_all);
        folder.and_then(|()| fs::write(DROP_IN, text)).context("the setting cannot be written")?;
        let reload = ("systemd-logind.service", "main", nix::libc::SIGHUP);
        self.call(SYSTEMD, "KillUnit", &reload).await.context("logind cannot be reloaded")?;
        for doublings in 0..6 {
            sleep(Duration::from_millis(50 << doublings)).await;
            if self.max_delay().await? >= needed {
                return Ok(());
            }
        }
        Err(anyhow!("another file overrides {DROP_IN}"))
    }

    async fn property(&self, name: &str) -> Result<OwnedVariant> {
        Ok(self.call(LOGIND_PROPERTIES, "Get", &(LOGIND[2], name)).await?.body().deserialize()?)
    }

    async fn call(
        &self,
        [service, object, interface]: Target,
        method: &str,
        arguments: &(impl serde::Serialize + DynamicType),
    ) -> Result<Message> {
        let call = self.bus.call_method(Some(service), object, Some(interface), method, arguments);
        Ok(timeout(CALL_TIME, call).await.with_context(|| format!("{method} got no answer"))??)
    }
}
