//! Hears of changes to the manifests, and to every folder and link on the way to them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, ErrorKind},
    mem,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt};
use inotify::{EventMask, EventOwned, EventStream, Inotify, WatchDescriptor, WatchMask};
use tokio::{
    task::unconstrained,
    time::{Instant, timeout, timeout_at},
};

use super::content;

/// A burst of changes is read as one, once it pauses for this long or has lasted the longest.
const PAUSE: Duration = Duration::from_millis(20);
const LONGEST_BURST: Duration = Duration::from_millis(300);
/// A file that is kept open is read all the same once it has not been written to for this long.
const LONGEST_WRITE: Duration = Duration::from_secs(60);
/// As for the kernel.
const MAX_LINKS: usize = 40;

const ENTRIES: WatchMask = WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVE);
const WRITES: WatchMask = WatchMask::MODIFY.union(WatchMask::CLOSE_WRITE).union(WatchMask::ATTRIB);

/// All paths here are real: they have no links.
#[derive(Default)]
pub(super) struct Notifier {
    /// Without it, only the rescan finds changes.
    events: Option<EventStream<Vec<u8>>>,
    watched: HashMap<WatchDescriptor, PathBuf>,
    previously_watched: HashMap<WatchDescriptor, PathBuf>,
    /// The entries of the watched folders that matter.
    followed: HashSet<PathBuf>,
    /// The folder in which every entry matters.
    folder: Option<PathBuf>,
    /// The files that have been written to and not closed, with the time of the last write.
    open: HashMap<PathBuf, Instant>,
    /// The files that have been created and not closed, with the time. A new link is never closed.
    created: HashMap<PathBuf, Instant>,
    /// The files that have been written to since the last read began.
    written: HashSet<PathBuf>,
    has_moves: bool,
    has_warned: bool,
}

impl Notifier {
    pub(super) fn new() -> Self {
        let mut notifier = Self::default();
        match Inotify::init().and_then(|inotify| inotify.into_event_stream(vec![0; 1024])) {
            Ok(events) => notifier.events = Some(events),
            Err(error) => notifier.warn(&error),
        }
        notifier
    }

    /// Starts a read, in which all that is to stay watched must be named again.
    pub(super) fn begin(&mut self) {
        self.previously_watched = mem::take(&mut self.watched);
        self.followed.clear();
        self.written.clear();
        for files in [&mut self.open, &mut self.created] {
            files.retain(|_, since| since.elapsed() < LONGEST_WRITE);
        }
        (self.folder, self.has_moves) = (None, false);
    }

    pub(super) fn end(&mut self) {
        let Some(events) = &self.events else { return };
        for (watch, _) in self.previously_watched.drain() {
            if !self.watched.contains_key(&watch) {
                let _gone_with_its_folder = events.watches().remove(watch);
            }
        }
    }

    /// Watches each step on the way to `path`, and returns where that leads.
    pub(super) fn follow(&mut self, path: &Path) -> PathBuf {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut steps = rest.components();
            let Some(step) = steps.next() else { return real };
            let mut after = steps.as_path().to_owned();
            match step {
                Component::Normal(name) => {
                    let next = real.join(name);
                    if self.followed.insert(next.clone()) {
                        self.watch(&real, ENTRIES);
                    }
                    match fs::read_link(&next) {
                        Ok(target) if links < MAX_LINKS => {
                            (after, links) = (target.join(after), links + 1);
                        }
                        _ => real = next,
                    }
                }
                Component::ParentDir => drop(real.pop()),
                Component::RootDir => real = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    pub(super) fn watch_entries(&mut self, folder: PathBuf) {
        self.watch(&folder, ENTRIES | WRITES);
        self.folder = Some(folder);
    }

    pub(super) fn watch_writes(&mut self, file: &Path) {
        self.watch(file.parent().unwrap_or(file), WRITES);
    }

    fn watch(&mut self, folder: &Path, mask: WatchMask) {
        let Some(events) = &self.events else { return };
        match events.watches().add(folder, mask | WatchMask::MASK_ADD | WatchMask::ONLYDIR) {
            Ok(watch) => drop(self.watched.insert(watch, folder.into())),
            Err(error) if error.kind() == ErrorKind::StorageFull => self.warn(&error),
            // What is missing is watched from above, and what is forbidden fails to be read.
            Err(_) => {}
        }
    }

    fn warn(&mut self, error: &io::Error) {
        if !mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "cannot watch the manifests, so changes wait for the next rescan: {error}; \
                 raise the fs.inotify limits"
            );
        }
    }

    /// Whether the last read may have seen only a part of the file.
    pub(super) fn is_unsettled(&self, file: &Path) -> bool {
        self.open.contains_key(file) || self.written.contains(file)
    }

    /// Whether the file's creator may have yet to write to it, as in `curl URL > FILE`.
    pub(super) fn is_unclosed(&self, file: &Path) -> bool {
        self.created.contains_key(file)
    }

    /// Whether anything has come or gone since the last read began.
    pub(super) fn has_moves(&self) -> bool {
        self.has_moves
    }

    /// Takes in what has happened so far.
    pub(super) fn drain(&mut self) {
        while unconstrained(self.next()).now_or_never().is_some() {}
    }

    /// Waits until there is a reason to read again, but no longer than `period`.
    pub(super) async fn changed(&mut self, period: Duration) {
        if self.has_moves || !self.written.is_empty() || timeout(period, self.next()).await.is_ok()
        {
            let burst = async { while timeout(PAUSE, self.next()).await.is_ok() {} };
            let _goes_on = timeout_at(Instant::now() + LONGEST_BURST, burst).await;
        }
    }

    /// Waits for an event that matters.
    async fn next(&mut self) {
        while let Some(events) = &mut self.events {
            match events.next().await.unwrap_or_else(|| Err(ErrorKind::UnexpectedEof.into())) {
                Ok(event) if self.note(&event) => return,
                Ok(_) => {}
                Err(error) => {
                    self.warn(&error);
                    self.events = None;
                }
            }
        }
        std::future::pending().await
    }

    fn note(&mut self, EventOwned { wd, mask, name, .. }: &EventOwned) -> bool {
        if mask.intersects(EventMask::Q_OVERFLOW | EventMask::UNMOUNT) {
            self.has_moves = true;
            return true;
        }
        let Some((parent, name)) = self.watched.get(wd).zip(name.as_ref()) else { return false };
        let path = parent.join(name);
        let is_manifest = self.folder.as_ref() == Some(parent) && content::by_name(&path).is_none();
        if !is_manifest && !self.followed.contains(&path) {
            return false;
        }
        if mask.contains(EventMask::MODIFY) {
            self.open.insert(path.clone(), Instant::now());
        } else if !mask.contains(EventMask::ATTRIB) {
            self.open.remove(&path);
            self.created.remove(&path);
        }
        if mask.contains(EventMask::CREATE) {
            self.created.insert(path.clone(), Instant::now());
        }
        if mask.intersects(EventMask::MODIFY | EventMask::CLOSE_WRITE | EventMask::ATTRIB) {
            self.written.insert(path);
        } else {
            self.has_moves = true;
        }
        true
    }
}
