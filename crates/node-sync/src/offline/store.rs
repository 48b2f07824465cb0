//! The copy's folder: one file for each object, written when that changes and at no other time.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hasher},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use pod_source::PodEntry;
use podwright_core::{file, sync::lock};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};
use tracing::{info, warn};

use super::need;

const VERSION: u64 = 1;
/// Makes one write of a burst of changes, as when a pod starts.
const GATHER_TIME: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// All that every version of the format has.
#[derive(Deserialize)]
struct Header {
    version: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Envelope<'a> {
    version: u64,
    /// Of a pod, which is refused for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) unknown_fields: Vec<String>,
    /// `null` for an object that does not exist.
    #[serde(borrow)]
    pub(super) object: &'a RawValue,
}

/// Takes in the file of this name, or gives `None` if it is damaged.
pub(super) type Reader<'a> = dyn FnMut(&str, Envelope<'_>) -> Option<()> + 'a;

/// By file name. `None` removes the file.
type Changes = BTreeMap<String, Option<Vec<u8>>>;

pub(super) struct Store {
    folder: PathBuf,
    state: Mutex<State>,
    has_changes: Notify,
}

#[derive(Default)]
struct State {
    /// No other file is written.
    wanted: BTreeSet<String>,
    /// The digest of each file once `changes` are made. `None` if there are only remains of it.
    files: BTreeMap<String, Option<u64>>,
    changes: Changes,
}

impl Store {
    pub(super) fn open(folder: PathBuf, reader: &mut Reader<'_>) -> io::Result<Self> {
        let listing = fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = listing.unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                warn!("starting without the offline copy {folder:?}: {error}");
            }
            Vec::new()
        });
        let mut state = State::default();
        for name in entries.iter().filter_map(|entry| entry.file_name().into_string().ok()) {
            if let Some(of) = name.strip_suffix(".tmp").or(name.strip_suffix(".bad")) {
                state.files.entry(of.into()).or_default();
            } else {
                let digest = read(&folder, &name, reader)?;
                state.files.insert(name, digest);
            }
        }
        Ok(Self { folder, state: Mutex::new(state), has_changes: Notify::new() })
    }

    /// Removes all files but these.
    pub(super) fn keep_only(&self, wanted: BTreeSet<String>) {
        let state = &mut *lock(&self.state);
        for (name, _) in state.files.extract_if(.., |name, _| !wanted.contains(name)) {
            state.changes.insert(name, None);
            self.has_changes.notify_one();
        }
        state.wanted = wanted;
    }

    pub(super) fn has(&self, name: &str) -> bool {
        lock(&self.state).files.get(name).is_some_and(Option::is_some)
    }

    pub(super) fn put_pod(&self, pod: &PodEntry) {
        let name = need::file("pod", &[pod.uid()]);
        if lock(&self.state).wanted.contains(&name) {
            self.put_json(name, serde_json::to_vec(&*pod.pod), pod.unknown_fields.clone());
        }
    }

    pub(super) fn put(&self, name: String, object: &impl Serialize) {
        self.put_json(name, serde_json::to_vec(object), Vec::new());
    }

    fn put_json(
        &self,
        name: String,
        json: serde_json::Result<Vec<u8>>,
        unknown_fields: Vec<String>,
    ) {
        let content = json.and_then(|json| {
            let object = serde_json::from_slice(&json)?;
            serde_json::to_vec(&Envelope { version: VERSION, unknown_fields, object })
        });
        let Ok(content) = content else { return };
        let (digest, mut state) = (Some(digest(&content)), lock(&self.state));
        if state.wanted.contains(&name) && state.files.insert(name.clone(), digest) != Some(digest)
        {
            state.changes.insert(name, Some(content));
            self.has_changes.notify_one();
        }
    }

    /// A change that fails leaves the old file, and is tried again unless a newer one replaces it.
    pub(super) async fn write_for_ever(&self) {
        let mut is_failing = false;
        loop {
            self.has_changes.notified().await;
            sleep(GATHER_TIME).await;
            let (folder, changes) =
                (self.folder.clone(), std::mem::take(&mut lock(&self.state).changes));
            let Ok((failed, error)) = spawn_blocking(move || apply(&folder, changes)).await else {
                return;
            };
            let folder = &self.folder;
            match (&error, std::mem::replace(&mut is_failing, error.is_some())) {
                (Some(error), false) => {
                    warn!(
                        "cannot update the offline copy {folder:?}, and will keep trying: {error}"
                    );
                }
                (None, true) => info!("the offline copy {folder:?} is up to date again"),
                _ => {}
            }
            for (name, change) in failed {
                lock(&self.state).changes.entry(name).or_insert(change);
            }
            if is_failing {
                sleep(RETRY_PAUSE).await;
                self.has_changes.notify_one();
            }
        }
    }
}

/// The digest of a file that could be used.
fn read(folder: &Path, name: &str, reader: &mut Reader<'_>) -> io::Result<Option<u64>> {
    let path = folder.join(name);
    let content = match fs::read(&path) {
        Ok(content) => content,
        Err(error) => {
            warn!("starting without {path:?}: {error}");
            return Ok(None);
        }
    };
    if let Ok(Header { version }) = serde_json::from_slice(&content)
        && version > VERSION
    {
        return Err(io::Error::other(format!(
            "{path:?} has format version {version}, and this release reads up to {VERSION}; \
             run a newer release, or delete {folder:?}"
        )));
    }
    // serde's own message may quote a secret.
    let taken = serde_json::from_slice(&content).ok().and_then(|file| reader(name, file));
    if taken.is_none() {
        let outcome = file::set_aside(&path);
        warn!("starting without {path:?}, which is damaged; {outcome}");
    }
    Ok(taken.map(|()| digest(&content)))
}

/// Returns the changes that failed, and one of their errors.
fn apply(folder: &Path, mut changes: Changes) -> (Changes, Option<io::Error>) {
    let mut failure = None;
    // Removals make room, so they go first.
    for is_removal in [true, false] {
        changes.retain(|name, content| {
            let outcome = match content {
                None if is_removal => remove(folder, name),
                Some(content) if !is_removal => (DirBuilder::new().recursive(true).mode(0o700))
                    .create(folder)
                    .and_then(|()| file::replace(&folder.join(name), content, 0o600)),
                _ => return true,
            };
            outcome.map_err(|error| failure = Some(error)).is_err()
        });
    }
    (changes, failure)
}

/// A draft, or a file that was set aside, may hold a secret too.
fn remove(folder: &Path, name: &str) -> io::Result<()> {
    let path = folder.join(name);
    for file in [path.with_added_extension("tmp"), file::aside(&path), path] {
        if file::found(fs::remove_file(file))?.is_some() {
            // A power cut must not bring a deleted pod back.
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(())
}

fn digest(content: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(content);
    hasher.finish()
}
