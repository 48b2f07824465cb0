//! Holds back the machine's shutdown until the pods have stopped, by a lock of systemd-logind's.

use std::{collections::BTreeMap, convert::Infallible, future::pending, pin::pin, time::Duration};

use pod_manager::Shutdown;
use podwright_core::{backoff::Backoff, error::chain};
use podwright_host::logind::{self, InhibitorLock, Logind};
use tokio::time::sleep;
use tracing::{info, warn};

const RETRY: Backoff = Backoff::from_secs(1, 60);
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
            warn!(
                "pods cannot be stopped at a shutdown until systemd-logind answers: {}",
                chain(&error)
            );
        }
        failures = failures.saturating_add(1);
        sleep(RETRY.after(failures)).await;
    }
}

async fn follow(
    periods: &Periods,
    pods: &Shutdown,
    lock: &mut Option<InhibitorLock>,
    failures: &mut u32,
) -> Result<Infallible, logind::Error> {
    let mut logind = Logind::connect().await?;
    loop {
        if !logind.is_shutting_down().await? {
            pods.cancel();
            let delay = periods.values().sum::<Duration>() + REPORT_TIME;
            *lock = Some(logind.inhibit_shutdown(delay).await?);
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
