//! The part of an accessor that knows no types: from the watch's steps to the store and the listeners.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
};

use futures_util::StreamExt;
use kube::Client;
use tokio::sync::watch;

use super::{record::Record, store::Store};
use crate::{
    ErrorKind, Event, Monitor,
    cache::{Cache, Decoder},
    engine::{Engine, Step, Steps},
    lock,
    query::Target,
    watch::{typed, typed_event},
};

/// This many 404s in a row mean that the resource is gone. One could be a server that is starting.
const GONE: u32 = 3;

/// Returns whether it wants more.
pub(super) type Listener = Box<dyn FnMut(&Event<Record>) -> bool + Send>;

#[derive(Clone, Copy, Default)]
pub(super) struct Phase {
    pub(super) synced: bool,
    pub(super) stopped: bool,
}

pub(super) struct Shared {
    /// Locked before `store`. Decoders and listeners run under this lock alone, so reads go on.
    intake: Mutex<Intake>,
    pub(super) store: Mutex<Store>,
    /// None if fed by hand, or stopped.
    steps: tokio::sync::Mutex<Option<Steps>>,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) monitor: Monitor,
}

struct Intake {
    cache: Cache,
    listeners: Vec<Listener>,
    not_found: u32,
}

impl Shared {
    pub(super) fn new(client: Option<Client>, target: Target, decoder: Decoder) -> Arc<Self> {
        let target = Arc::new(target);
        let cache = Cache::new(target.clone(), Record::decoder(decoder));
        let monitor = cache.monitor.clone();
        let steps = client.map(|client| Engine::new(client, target, monitor.clone()).steps());
        Arc::new(Self {
            intake: Mutex::new(Intake { cache, listeners: Vec::new(), not_found: 0 }),
            store: Mutex::default(),
            steps: steps.into(),
            phase: watch::Sender::default(),
            monitor,
        })
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut steps = self.steps.lock().await;
        let watch = async {
            while let Some(steps) = steps.as_mut()
                && let Some(step) = steps.next().await
            {
                self.apply(step);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.stopped() => {}
            () = watch => {}
        }
        *steps = None;
        self.monitor.update(|health| health.watching = false);
    }

    pub(super) async fn stopped(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| phase.stopped).await;
    }

    pub(super) async fn synced(&self) -> bool {
        let _ = self.phase.subscribe().wait_for(|phase| phase.synced || phase.stopped).await;
        self.phase.borrow().synced
    }

    pub(super) fn apply(&self, step: Step) {
        if self.phase.borrow().stopped {
            return;
        }
        let Intake { cache, listeners, not_found } = &mut *lock(&self.intake);
        *not_found = match &step {
            Step::Failed(error) if error.kind() == ErrorKind::NotFound => {
                not_found.saturating_add(1)
            }
            Step::ListStarted => *not_found,
            _ => 0,
        };
        let gone = matches!(step, Step::Failed(_)) && *not_found == GONE && cache.is_synced();
        cache.apply(step);
        if gone {
            cache.apply(Step::ListStarted);
            cache.apply(Step::ListComplete);
        }
        while let Some(event) = cache.pop() {
            let event = typed_event(event);
            lock(&self.store).apply(&event);
            if let Event::Synced { .. } = event {
                self.phase.send_modify(|phase| phase.synced = true);
            }
            listeners.retain_mut(|listener| tell(listener, &event));
        }
    }

    /// A listener that comes late starts with a `Synced` of the present.
    pub(super) fn listen(&self, mut listener: Listener) {
        let Intake { cache, listeners, .. } = &mut *lock(&self.intake);
        if cache.is_synced() {
            let objects = cache.objects().cloned().map(typed).collect();
            let unreadable = cache.unreadable().collect();
            tell(&mut listener, &Event::Synced { objects, unreadable });
        }
        listeners.push(listener);
    }
}

/// The panic hook has reported a panic; the listener misses that event only.
fn tell(listener: &mut Listener, event: &Event<Record>) -> bool {
    catch_unwind(AssertUnwindSafe(|| listener(event))).unwrap_or(true)
}
