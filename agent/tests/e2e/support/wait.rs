//! Waiting on a condition, with a deadline.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Long enough for a machine under heavy load. Only a failing test waits it out.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

/// Calls `look` until it finds something, or `deadline` has passed.
pub(crate) async fn wait_within<T>(
    deadline: Duration,
    mut look: impl AsyncFnMut() -> Option<T>,
) -> Option<T> {
    let search = async {
        let mut pause = Duration::from_millis(25);
        loop {
            if let Some(found) = look().await {
                return found;
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(400));
        }
    };
    timeout(deadline, search).await.ok()
}

/// Calls `look` until it finds something, and fails the test at the [`DEADLINE`].
pub(crate) async fn wait_for<T>(what: &str, look: impl AsyncFnMut() -> Option<T>) -> T {
    wait_within(DEADLINE, look).await.unwrap_or_else(|| panic!("timed out waiting for: {what}"))
}

/// Like [`wait_for`], for a condition that yields nothing.
pub(crate) async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
