//! Waits by the wall clock, by which tokens and certificates expire. Timers run on the monotonic
//! clock, which stops while the machine is suspended and knows nothing of the date being set.

use std::{io, os::fd::OwnedFd, time::Duration};

use k8s_openapi::jiff::Timestamp;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::sleep,
};

/// Stands in for the kernel's word, where no descriptor is left to hear it by.
const POLL_PERIOD: Duration = Duration::from_secs(60);

/// Resolves once the wall clock shows this time.
pub async fn until(time: Timestamp) {
    loop {
        // Before the clock is read, so that no jump falls between the two.
        let jumped = jumped();
        let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) else { return };
        tokio::select! {
            () = sleep(left.max(Duration::from_millis(1))) => {}
            () = jumped => {}
        }
    }
}

/// Resolves when the clock may have been set, or the machine has resumed, since this call.
pub fn jumped() -> impl Future<Output = ()> {
    let timer = cancelled_by_jump();
    async move {
        match timer {
            Ok(timer) => drop(timer.readable().await),
            Err(_) => sleep(POLL_PERIOD).await,
        }
    }
}

fn cancelled_by_jump() -> io::Result<AsyncFd<OwnedFd>> {
    let timer =
        timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
    let never = Itimerspec {
        it_interval: Timespec::default(),
        it_value: Timespec { tv_sec: i64::MAX, tv_nsec: 0 },
    };
    timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET, &never)?;
    #[expect(unsafe_code, reason = "tokio cannot know that the descriptor stays open")]
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?)
}
