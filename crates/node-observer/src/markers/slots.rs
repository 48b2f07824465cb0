//! The limit on probes under way, which can change at any time.

use tokio::sync::{Mutex, watch};

use crate::Settings;

pub(super) struct Slots {
    /// Held by the probe that is next, so that the others wait in order.
    head_of_line: Mutex<watch::Receiver<Settings>>,
    taken: watch::Sender<usize>,
}

pub(super) struct Slot<'a>(&'a Slots);

impl Slots {
    pub(super) fn new(settings: watch::Receiver<Settings>) -> Self {
        Self { head_of_line: Mutex::new(settings), taken: watch::Sender::new(0) }
    }

    /// A lower limit ends no probe: it holds back the next ones.
    pub(super) async fn take(&self) -> Slot<'_> {
        let mut settings = self.head_of_line.lock().await;
        let mut taken = self.taken.subscribe();
        while *taken.borrow_and_update() >= settings.borrow_and_update().probe_concurrency.get() {
            tokio::select! {
                _ = taken.changed() => {}
                Ok(()) = settings.changed() => {}
            }
        }
        self.taken.send_modify(|taken| *taken += 1);
        Slot(self)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.taken.send_modify(|taken| *taken -= 1);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn limit(probes: usize) -> Settings {
        Settings { probe_concurrency: probes.try_into().unwrap(), ..Settings::default() }
    }

    #[tokio::test]
    async fn waiting_probes_follow_the_limit_up_and_down() {
        let settings = watch::Sender::new(limit(1));
        let slots = Slots::new(settings.subscribe());
        let first = slots.take().await;
        let (mut second, mut third) = (pin!(slots.take()), pin!(slots.take()));
        assert!((&mut second).now_or_never().is_none() && (&mut third).now_or_never().is_none());

        settings.send_replace(limit(2));
        assert!((&mut third).now_or_never().is_none(), "it must not overtake");
        let second = second.now_or_never().unwrap();

        settings.send_replace(limit(1));
        drop(first);
        assert!((&mut third).now_or_never().is_none());
        drop(second);
        assert!(third.now_or_never().is_some());
    }
}
