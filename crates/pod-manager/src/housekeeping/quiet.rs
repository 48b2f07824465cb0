//! Knows which logs have not been touched since they were last checked, so that a node of idle
//! pods needs neither a thread nor a look at its disk.

use std::{collections::HashMap, mem::MaybeUninit, os::fd::OwnedFd, path::Path, sync::Arc};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub(super) struct QuietLogs {
    pub(super) watcher: Watcher,
    /// The watch on the log of each run, by its ID.
    watches: HashMap<String, i32>,
}

/// Without inotify, of which a user may have only so much, no log counts as quiet.
#[derive(Clone)]
pub(super) struct Watcher(Option<Arc<OwnedFd>>);

impl Watcher {
    /// Blocks. A watch fires once, so a busy log costs no more than any other.
    pub(super) fn watch(&self, log: &Path) -> Option<i32> {
        let changes = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        inotify::add_watch(self.0.as_ref()?, log, changes | WatchFlags::ONESHOT).ok()
    }
}

impl QuietLogs {
    pub(super) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
        Self { watcher: Watcher(inotify.ok().map(Arc::new)), watches: HashMap::new() }
    }

    pub(super) fn insert(&mut self, id: String, watch: i32) {
        self.watches.insert(id, watch);
    }

    pub(super) fn contains(&self, id: &str) -> bool {
        self.watches.contains_key(id)
    }

    /// Forgets the logs that have been touched, and those of runs that have ended.
    pub(super) fn refresh(&mut self, is_running: impl Fn(&str) -> bool) {
        let Some(inotify) = &self.watcher.0 else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let has_lost_some = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            self.watches.retain(|_, watch| !has_lost_some && *watch != event.wd());
        }
        for (_, watch) in self.watches.extract_if(|id, _| !is_running(id)) {
            let _fired_meanwhile = inotify::remove_watch(inotify, watch);
        }
    }
}
