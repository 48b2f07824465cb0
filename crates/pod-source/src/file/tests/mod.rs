//! The file source, on real folders.

mod adoption;
mod changes;
mod content;
mod restarts;

use std::{fs, path::PathBuf, time::Duration};

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{Builder, Handle, Manifests, PodSource, PodUpdate, Updates};

const DEADLINE: Duration = Duration::from_secs(30);

/// A manifest for the pod `name`, which is told apart by its image.
pub(crate) fn pod(name: &str, image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\nspec:\n  containers:\n  \
         - name: app\n    image: {image}\n"
    )
}

/// A folder in which `pods` has the manifests and `state` the state.
struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the pod `web` in `pods/web.yaml`, whose image is `one`.
    fn with_web() -> Self {
        let disk = Self::new();
        disk.write("pods/web.yaml", &pod("web", "one"));
        disk
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, content: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn link(&self, link: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(link)).unwrap();
    }

    /// With no rescan in time to hide an event that was missed.
    fn manifests(&self, relative: &str) -> Manifests {
        let manifests = Manifests::new(self.path(relative), "n").state_dir(self.path("state"));
        manifests.rescan_period(DEADLINE * 10)
    }

    fn watch(&self) -> Watcher {
        Watcher::new(self.manifests("pods"))
    }
}

/// [`Disk::with_web`], and a watcher that has been told of the pod.
async fn watching_web() -> (Disk, Watcher) {
    let disk = Disk::with_web();
    let mut watcher = disk.watch();
    watcher.expect(&["ADD one"]).await;
    (disk, watcher)
}

pub(crate) struct Watcher {
    pub(crate) handle: Handle,
    updates: Updates,
}

impl Watcher {
    fn new(manifests: Manifests) -> Self {
        Self::of(PodSource::builder().files(manifests))
    }

    pub(crate) fn of(builder: Builder) -> Self {
        let source = builder.build().unwrap();
        let watcher = Self { handle: source.handle(), updates: source.subscribe() };
        tokio::spawn(source.run());
        watcher
    }

    pub(crate) async fn next(&mut self) -> PodUpdate {
        let update = timeout(DEADLINE, self.updates.recv()).await.expect("a message").unwrap();
        assert_eq!([update.source], self.handle.sources());
        update
    }

    /// Each message is written as its operation and its pods' images.
    pub(crate) async fn expect(&mut self, messages: &[&str]) {
        for expected in messages {
            let update = self.next().await;
            let images = update.pods.iter().flat_map(|pod| &pod.spec.as_ref().unwrap().containers);
            let images = images.map(|container| container.image.as_deref().unwrap());
            let words: Vec<_> = [update.op.as_str()].into_iter().chain(images).collect();
            assert_eq!(words.join(" "), *expected);
        }
    }

    /// Shows that all so far has been read and has sent nothing, by having a new pod come next.
    async fn expect_nothing(&mut self, disk: &Disk) {
        let name = format!("marker-{}", fastrand::u64(..));
        disk.write(&format!("pods/{name}"), &pod(&name, "marker"));
        self.expect(&["ADD marker"]).await;
    }

    pub(crate) async fn problem(&self, part: &str) -> String {
        let search = async {
            loop {
                let problems = self.handle.health().manifests;
                match problems.iter().map(ToString::to_string).find(|it| it.contains(part)) {
                    Some(found) => return found,
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        };
        let found = timeout(DEADLINE, search).await;
        found.unwrap_or_else(|_| panic!("{part} is not in {:?}", self.handle.health().manifests))
    }
}
