//! The store, as its users see it.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
};

use podwright_core::usage::FsUsage;
use podwright_runtime::{Credentials, Image};
use tokio::sync::{oneshot, watch};

use crate::{
    Config, Error, ImageConfig, Progress,
    archive::Archive,
    digest::Digest,
    disk::{Disk, Names, Record, id_from},
    fetch::Fetch,
    layer::Budget,
    name::Name,
    registry::Registry,
};

/// Dead leases are swept whenever so many new ones have been taken.
const LEASES_PER_SWEEP: u32 = 256;

/// The images in one folder, which several processes may use at once.
///
/// It is cheap to clone, and holds no thread or connection between pulls. The methods that are not
/// `async` block.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    config: Config,
    disk: Disk,
    leases: AtomicU32,
}

/// What a container needs of its image.
#[derive(Clone, Debug)]
pub struct Lease {
    /// The image.
    pub image: Image,
    /// Its unpacked layers, the top one first, as for overlayfs's `lowerdir`. They are all in one
    /// folder, and their names have 24 characters. There may be none.
    pub layers: Vec<PathBuf>,
    /// How it asks to be run.
    pub config: ImageConfig,
}

impl Store {
    /// Creates the store or checks its format, and deletes what a crash has left.
    pub fn open(config: Config) -> Result<Self, Error> {
        let disk = Disk::open(&config.root, config.rootless)?;
        // The process that pulled them may have ended first.
        disk.layers.flush()?;
        Ok(Self(Arc::new(Inner { config, disk, leases: 0.into() })))
    }

    /// By ID, or by a name with a digest, a tag or neither, such as `nginx`.
    pub fn find(&self, name_or_id: &str) -> Result<Option<Image>, Error> {
        Ok(self.look_up(name_or_id)?.map(|(_, _, image)| image))
    }

    fn look_up(&self, text: &str) -> Result<Option<(Digest, Record, Image)>, Error> {
        let names = self.0.disk.names()?;
        let id = id_from(text.strip_prefix("sha256:").unwrap_or(text))
            .or_else(|| names.get(&Name::parse(text).ok()?.to_string()).cloned());
        let Some(id) = id else { return Ok(None) };
        Ok(self.0.disk.record(&id)?.map(|record| {
            let image = describe(&id, &record, &names);
            (id, record, image)
        }))
    }

    /// All images, in the order of their IDs.
    pub fn list(&self) -> Result<Vec<Image>, Error> {
        let (disk, mut images) = (&self.0.disk, Vec::new());
        let names = disk.names()?;
        for id in disk.ids()? {
            images.extend(disk.record(&id)?.map(|record| describe(&id, &record, &names)));
        }
        Ok(images)
    }

    /// Removes an image with all its names, and the layers that no other image has.
    ///
    /// One that is missing is no error. One that is leased is [`Error::InUse`].
    pub fn remove(&self, name_or_id: &str) -> Result<(), Error> {
        self.look_up(name_or_id)?.map_or(Ok(()), |(id, ..)| self.0.disk.remove(&id, name_or_id))
    }

    /// What the layers take on the disk, as counted when they were unpacked.
    pub fn usage(&self) -> Result<FsUsage, Error> {
        Ok(self.0.disk.layers.usage()?)
    }

    /// Keeps an image for as long as the folder `holder` exists, which it must do now.
    pub fn lease(&self, name_or_id: &str, holder: &Path) -> Result<Lease, Error> {
        let disk = &self.0.disk;
        if self.0.leases.fetch_add(1, Relaxed) % LEASES_PER_SWEEP == LEASES_PER_SWEEP - 1 {
            disk.leases()?;
        }
        let held = disk.hold()?;
        let missing = || Error::Missing(name_or_id.into());
        let (id, record, image) = self.look_up(name_or_id)?.ok_or_else(missing)?;
        disk.lease(&held, &id, holder)?;
        let layers = record.layers.iter().rev().map(|it| disk.layers.path(it)).collect();
        Ok(Lease { image, layers, config: record.config })
    }

    /// The IDs of the images that are leased.
    pub fn leased(&self) -> Result<Vec<String>, Error> {
        Ok(self.0.disk.leases()?.keys().map(Digest::to_string).collect())
    }

    /// Pulls an image, or finds that the name still stands for one that is here. Dropping the
    /// future stops the pull. The process must have installed a provider for rustls.
    ///
    /// The image can be used at once, and reaches the disk soon after: see [`flush`](Self::flush).
    pub async fn pull(&self, name: &str, login: Option<&Credentials>) -> Result<Image, Error> {
        self.pull_with_progress(name, login, watch::Sender::default()).await
    }

    /// As [`pull`](Self::pull), and tells how far it has come.
    pub async fn pull_with_progress(
        &self,
        name: &str,
        login: Option<&Credentials>,
        progress: watch::Sender<Progress>,
    ) -> Result<Image, Error> {
        let (name, login) = (Name::parse(name)?, login.cloned());
        self.on_own_thread(async move |store, budget| {
            let Inner { config, disk, .. } = &*store.0;
            let source = &Registry::new(config, &name, login.as_ref())?;
            if store.look_up(&name.to_string())?.is_some()
                && let Some(digest) = source.peek().await?
                && let held = disk.hold()?
                && let Some((id, record, _)) = store.look_up(&name.with_digest(&digest))?
            {
                disk.add(&held, &id, &record, &name.listed(Some(&digest))?)?;
                return Ok(describe(&id, &record, &disk.names()?));
            }
            let (digest, manifest) = source.resolve().await?;
            let fetch = Fetch { source, disk, config, budget, progress: &progress };
            let image = fetch.image(manifest).await?;
            disk.add(&disk.hold()?, &image.id, &image.record, &name.listed(Some(&digest))?)?;
            Ok(describe(&image.id, &image.record, &disk.names()?))
        })
        .await
    }

    /// Adds the images in an OCI or Docker archive, which may be compressed, and may be a pipe.
    /// With a `name`, it must hold one image, which gets that name too. Dropping the future
    /// stops the import once the archive has been read through.
    ///
    /// They are on the disk when this returns, since there may be no registry to bring them back.
    pub async fn import(&self, archive: File, name: Option<&str>) -> Result<Vec<Image>, Error> {
        let extra = name.map(Name::parse).transpose()?;
        self.on_own_thread(async move |store, budget| {
            let (Inner { config, disk, .. }, progress) = (&*store.0, &watch::Sender::default());
            let work = disk.begin()?;
            let spool = work.path.join("archive");
            let mut archive = Archive::open(archive, &spool, config.max_unpacked_size)?;
            let (images, mut ids) = (archive.images()?, BTreeSet::new());
            if images.is_empty() || (extra.is_some() && images.len() > 1) {
                return Err(Error::ImageCount(images.len()));
            }
            for listed in images {
                let (manifest, digest) = archive.manifest(&listed)?;
                let fetch = Fetch { source: &archive, disk, config, budget, progress };
                let image = fetch.image(manifest).await?;
                let mut names = Vec::new();
                for name in listed.names.iter().chain(&extra) {
                    names.extend(name.listed(digest.as_ref())?);
                }
                disk.layers.flush()?;
                disk.add(&disk.hold()?, &image.id, &image.record, &names)?;
                ids.insert(image.id.to_string());
            }
            Ok(store.list()?.into_iter().filter(|it| ids.contains(&it.id)).collect())
        })
        .await
    }

    /// Waits until all that was pulled would survive a power cut. A program that ends right after
    /// a pull should call this, or a restart of the machine makes the store forget the image.
    pub fn flush(&self) -> Result<(), Error> {
        Ok(self.0.disk.layers.flush()?)
    }

    /// Runs a job with a thread and a runtime of its own, so that TLS and hashing take no time from
    /// the caller's, and nothing of it is left afterwards.
    async fn on_own_thread<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&Self, &Arc<Budget>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (store, (mut sender, receiver)) = (self.clone(), oneshot::channel());
        thread::Builder::new().name("image".into()).spawn(move || {
            let budget = Arc::new(Budget::new(store.0.config.max_unpacked_size));
            let outcome = (|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let outcome = runtime.block_on(async {
                    tokio::select! {
                        outcome = job(&store, &budget) => outcome,
                        () = sender.closed() => Err(io::Error::from(io::ErrorKind::Interrupted).into()),
                    }
                });
                // Dropping the runtime waits for the threads that unpack.
                budget.revoke();
                outcome
            })();
            let disk = &store.0.disk;
            let swept = if outcome.is_err() { disk.sweep() } else { Ok(()) };
            let _ = sender.send(outcome);
            if let Err(error) = swept.and_then(|()| disk.layers.flush()) {
                tracing::warn!("cannot tidy the store of images: {error}");
            }
        })?;
        receiver.await.map_err(io::Error::other)?
    }
}

fn describe(id: &Digest, record: &Record, names: &Names) -> Image {
    let mut names = Vec::from_iter(names.iter().filter(|it| it.1 == id).map(|it| it.0.clone()));
    names.sort_by_key(|name| !name.contains('@'));
    let user = record.config.user.split(':').next().unwrap_or_default().into();
    Image { id: id.to_string(), size: record.size, user, names, is_pinned: false }
}
