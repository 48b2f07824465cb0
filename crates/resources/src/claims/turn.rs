//! Keeps the calls about one claim in order.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use podwright_plugins::dra::{Device, DriverError};
use tokio::sync::{Mutex, OwnedMutexGuard};

/// By driver.
pub(super) type Answers = Vec<(String, Result<Vec<Device>, DriverError>)>;
type Calls = BoxFuture<'static, Answers>;

/// One claim's queue. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Turns(Arc<Mutex<Option<Calls>>>);

/// The right to call a claim's drivers.
pub(super) struct Turn(OwnedMutexGuard<Option<Calls>>);

impl Turns {
    /// A driver may go on with a call that is cancelled, and prepare a claim after it was asked to
    /// unprepare it. So calls whose caller gave up are first seen to their end.
    pub(super) async fn take(&self) -> Turn {
        let mut turn = Turn(self.0.clone().lock_owned().await);
        let _unwanted = turn.finish().await;
        turn
    }
}

impl Turn {
    pub(super) async fn call(&mut self, calls: Calls) -> Answers {
        *self.0 = Some(calls);
        self.finish().await
    }

    async fn finish(&mut self) -> Answers {
        let Some(calls) = &mut *self.0 else { return Vec::new() };
        let answers = calls.await;
        *self.0 = None;
        answers
    }
}
