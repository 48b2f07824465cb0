//! Lists the node's images, and removes those that have gone unused for longest.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use k8s_openapi::api::core::v1::ContainerImage;
use podwright_core::{containers, pod::text};
use podwright_host::{Capacity, Disk};
use tokio::time::Instant;

use super::{House, Housekeeping};
use crate::{
    files, plan,
    registry::ImageName,
    runtime::{Image, RuntimeError},
};

/// As in the kubelet's Node.
const MAX_LISTED_NAMES: usize = 5;

/// What the runtime does not record. It starts afresh with the agent, as the kubelet's does.
#[derive(Default)]
pub(super) struct Records {
    by_id: HashMap<String, Record>,
    has_surveyed: bool,
}

#[derive(Clone, Copy)]
struct Record {
    /// `None` if it was here before the agent.
    arrived: Option<Instant>,
    first_seen: Instant,
    last_used: Option<Instant>,
    is_in_use: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(
        "Failed to garbage collect required amount of images. Attempted to free {wanted} bytes, \
         but only found {freed} bytes eligible to free."
    )]
    NotEnough { wanted: u64, freed: u64 },
    #[error("cannot measure {0:?}, where the runtime keeps its images")]
    Unmeasured(PathBuf),
}

impl House {
    pub(super) async fn survey_images(&self) -> Result<(), RuntimeError> {
        self.survey(&mut *self.images.lock().await).await.map(drop)
    }

    pub(super) async fn remove_unused_images(&self) -> Result<(), RuntimeError> {
        let mut records = self.images.lock().await;
        let mut pass = Pass::new(self);
        for (image, _) in self.survey(&mut records).await? {
            pass.remove(&image, &self.removed_for_space).await?;
        }
        pass.finish(&mut records).await
    }

    pub(super) async fn collect_images(&self) -> Result<(), Failure> {
        let mut records = self.images.lock().await;
        let (mut pass, mut unused) = (Pass::new(self), self.survey(&mut records).await?);
        let is_too_old = |(_, record): &mut (Image, Record)| {
            let idle = record.last_used.unwrap_or(record.first_seen).elapsed();
            self.settings.image_max_age.is_some_and(|max_age| idle > max_age)
        };
        for (image, _) in Vec::from_iter(unused.extract_if(.., is_too_old)) {
            pass.remove(&image, &self.removed_for_age).await?;
        }
        let made_room = self.make_room(&mut pass, unused).await;
        pass.finish(&mut records).await?;
        made_room
    }

    async fn make_room(
        &self,
        pass: &mut Pass<'_>,
        unused: Vec<(Image, Record)>,
    ) -> Result<(), Failure> {
        if self.settings.image_high_percent >= 100 {
            return Ok(());
        }
        let Some(store) = self.runtime.image_store().await? else { return Ok(()) };
        let space = async || {
            let path = store.path.clone();
            // A folder that this process cannot see says nothing of the file system above it.
            let disk = files::blocking(move || Ok(Disk::at(&path))).await.ok().flatten();
            disk.map(|it| it.bytes).ok_or_else(|| Failure::Unmeasured(store.path.clone()))
        };
        let before = space().await?;
        let (wanted, mut freed) = (self.settings.bytes_to_free(before), 0_u64);
        // Layers are shared and unpacked, and some file systems free space late, so neither the
        // images' sizes nor the disk's figure alone can tell when to stop.
        let mut sizes = 0_u64;
        for (image, _) in unused {
            if freed < wanted && pass.remove(&image, &self.removed_for_space).await? {
                sizes = sizes.saturating_add(image.size);
                freed = sizes.max((space().await?.free - before.free).try_into().unwrap_or(0));
            }
        }
        if freed < wanted { Err(Failure::NotEnough { wanted, freed }) } else { Ok(()) }
    }

    /// Publishes the images, and returns those that may go, the first to go first.
    async fn survey(&self, records: &mut Records) -> Result<Vec<(Image, Record)>, RuntimeError> {
        let (mut images, in_use) = match self.runtime.image_collection() {
            Some(it) => (it.images().await?, HashSet::from_iter(it.images_in_use().await?)),
            None => (Vec::new(), HashSet::<String>::new()),
        };
        images.sort_by(|a, b| (Reverse(a.size), &a.id).cmp(&(Reverse(b.size), &b.id)));
        let listed: Arc<[_]> =
            images.iter().take(self.settings.listed_images).map(listed).collect();
        self.listed_images.send_replace(listed);

        let (now, known) = (Instant::now(), std::mem::take(&mut records.by_id));
        let arrived = std::mem::replace(&mut records.has_surveyed, true).then_some(now);
        let mut unused = Vec::new();
        for image in images {
            let new = Record { arrived, first_seen: now, last_used: None, is_in_use: false };
            let mut record = known.get(&image.id).copied().unwrap_or(new);
            let is_in_use = image.names.iter().chain([&image.id]).any(|it| in_use.contains(it));
            if std::mem::replace(&mut record.is_in_use, is_in_use) || is_in_use {
                record.last_used = Some(now);
            }
            records.by_id.insert(image.id.clone(), record);
            let is_new = record.arrived.is_some_and(|at| now - at < self.settings.image_min_age);
            if !(is_in_use || is_new || image.is_pinned) {
                unused.push((image, record));
            }
        }
        unused.sort_by_key(|(_, record)| (record.last_used, record.arrived));
        Ok(unused)
    }
}

fn listed(image: &Image) -> ContainerImage {
    ContainerImage {
        names: Some(image.names.iter().take(MAX_LISTED_NAMES).cloned().collect()),
        size_bytes: image.size.try_into().ok().filter(|size| *size > 0),
    }
}

impl Housekeeping {
    pub(super) fn bytes_to_free(&self, Capacity { total, free }: Capacity) -> u64 {
        let (total, free) = (i128::from(total), i128::from(free.min(total)));
        if total <= 0 || 100 - free * 100 / total < self.image_high_percent.into() {
            return 0;
        }
        (total * (100 - i128::from(self.image_low_percent)) / 100 - free).try_into().unwrap_or(0)
    }
}

/// One round of removals.
struct Pass<'a> {
    house: &'a House,
    /// The image that each name in a pod stands for, if it is on the node.
    named: HashMap<String, Option<String>>,
    has_removed: bool,
    first_failure: Result<(), RuntimeError>,
}

impl<'a> Pass<'a> {
    fn new(house: &'a House) -> Self {
        Self { house, named: HashMap::new(), has_removed: false, first_failure: Ok(()) }
    }

    /// Whether the image was removed. One that will not go holds up no other.
    async fn remove(&mut self, image: &Image, count: &AtomicU64) -> Result<bool, RuntimeError> {
        if self.is_named(&image.id).await? {
            return Ok(false);
        }
        let Some(images) = self.house.runtime.image_collection() else { return Ok(false) };
        let result = images.remove_image(&image.id).await;
        if result.is_err() {
            self.first_failure = self.first_failure.clone().and(result);
            return Ok(false);
        }
        tracing::info!(id = ?image.id, names = ?image.names, size = image.size, "removed an unused image");
        count.fetch_add(1, Relaxed);
        self.has_removed = true;
        Ok(true)
    }

    /// Whether a pod may yet start a container from this image. The pods are read again after
    /// each wait, so the answer holds at the moment that it is given.
    async fn is_named(&mut self, id: &str) -> Result<bool, RuntimeError> {
        loop {
            let mut new = HashSet::new();
            let pods = self.house.snapshots();
            for pod in pods.iter().filter(|it| plan::final_phase(&it.pod, &it.status).is_none()) {
                let all = containers::with_roles(&pod.pod);
                let names = all.map(|(_, container)| text(&container.image).to_owned());
                let volumes = pod.pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
                let names =
                    names.chain(volumes.filter_map(|it| it.image.as_ref()?.reference.clone()));
                new.extend(names.filter(|name| !self.named.contains_key(name)));
            }
            if new.is_empty() {
                return Ok(self.named.values().flatten().any(|named| named == id));
            }
            for name in new {
                let image = match ImageName::parse(&name) {
                    Ok(name) => self.house.runtime.image(name.as_str()).await?,
                    Err(_) => None,
                };
                self.named.insert(name, image.map(|image| image.id));
            }
        }
    }

    async fn finish(self, records: &mut Records) -> Result<(), RuntimeError> {
        if self.has_removed {
            self.house.survey(records).await?;
        }
        self.first_failure
    }
}
