//! Lists what runs, on behalf of all the waits for processes that cannot be seen.

use std::{collections::HashSet, future::ready, pin::pin, sync::Mutex, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use podwright_core::sync::lock;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{client::Client, cri::ContainerEventType, observe};

/// Where the runtime sends no events.
pub(crate) const POLL_PERIOD: Duration = Duration::from_secs(1);
/// Where it does, since it may drop some.
const RELIST_PERIOD: Duration = Duration::from_secs(60);
/// How many polls pass before a stream of events that has ended is asked for again.
const POLLS_BETWEEN_STREAMS: usize = 30;
/// Events that come together share a list.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// The IDs of the ready sandboxes and the running containers.
type Live = HashSet<String>;

/// It runs only while someone waits.
#[derive(Default)]
pub(crate) struct Relist(Mutex<Option<watch::Sender<Live>>>);

pub(crate) struct Lists(watch::Receiver<Live>);

impl Relist {
    pub(crate) fn subscribe(&self, client: &Client, may_have_events: bool) -> Lists {
        let mut running = lock(&self.0);
        if let Some(lists) = running.as_ref().filter(|lists| !lists.is_closed()) {
            return Lists(lists.subscribe());
        }
        let (sender, receiver) = watch::channel(Live::new());
        let (lists, client) = (sender.clone(), client.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = lists.closed() => {}
                () = publish(&client, may_have_events, &lists) => {}
            }
        });
        *running = Some(sender);
        Lists(receiver)
    }
}

impl Lists {
    /// Waits for a new list that lacks this ID.
    pub(crate) async fn next_without(&mut self, id: &str) {
        // The sender lives for as long as there is a receiver.
        while self.0.changed().await.is_ok() && self.0.borrow_and_update().contains(id) {}
    }
}

async fn publish(client: &Client, may_have_events: bool, lists: &watch::Sender<Live>) {
    let cues = stream::repeat_with(|| cues(client, may_have_events)).flatten();
    let mut cues = pin!(cues.ready_chunks(1024));
    loop {
        let _quiet = timeout(RELIST_PERIOD, cues.next()).await;
        let pods = loop {
            match observe::inventory(client).await {
                Ok(pods) => break pods,
                Err(_) => sleep(POLL_PERIOD).await,
            }
        };
        lists.send_replace(pods.into_iter().flat_map(|pod| pod.live).collect());
        sleep(MIN_PAUSE).await;
    }
}

/// The moments for a list: at each end that the runtime tells of, and each second once it stops.
fn cues(client: &Client, may_have_events: bool) -> impl Stream<Item = ()> + use<> {
    let ticks = |count| stream::iter(0..count).then(|_| sleep(POLL_PERIOD - MIN_PAUSE));
    let events = stream::iter(may_have_events.then(|| client.container_events())).flatten();
    let kinds = events.scan((), |(), it| ready(it.ok().map(|it| it.container_event_type())));
    let ends = kinds.filter_map(|kind| {
        ready(
            matches!(kind, ContainerEventType::Stopped | ContainerEventType::Deleted).then_some(()),
        )
    });
    // Nothing tells when the subscription has begun, so one list covers what came before it.
    stream::select(ends, ticks(1)).chain(ticks(POLLS_BETWEEN_STREAMS))
}
