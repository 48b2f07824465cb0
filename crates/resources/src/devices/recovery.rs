//! The ledger from and to its records: the checkpoint, and a copy with each container.

use std::{cmp::Reverse, collections::BTreeSet, path::Path, time::Duration};

use podwright_plugins::device::is_extended_resource;
use podwright_runtime::FoundPod;
use tokio::time::Instant;

use super::{
    checkpoint::{Checkpoint, Data, Entry, Error},
    ledger::{Grant, Inherited, Ledger, Origin, Pool, Presence, Progress, Share, Standing},
};

/// How long plugins have to register when no checkpoint says which there are.
pub(super) const DOUBT: Duration = Duration::from_secs(60);
/// The runtime lists all its containers, with their annotations, in one answer of at most 16 MiB.
pub(super) const MAX_RECORD_BYTES: usize = 8 << 10;

impl Ledger {
    /// Blocks. `names` stand in for those of a checkpoint that is lost.
    pub(super) fn load(path: &Path, names: &BTreeSet<String>) -> Self {
        let mut ledger = Self::default();
        match ledger.read(path) {
            Ok(()) => ledger.origin = Origin::Intact,
            Err(error) if error.is_absence() => {}
            Err(error) => {
                tracing::warn!(
                    "cannot use {path:?}, so it will be rebuilt from the runtime's containers: {error}"
                );
                (ledger.origin, ledger.in_doubt_until) =
                    (Origin::Damaged, Some(Instant::now() + DOUBT));
            }
        }
        if ledger.origin != Origin::Intact {
            let names = names.iter().filter(|name| is_extended_resource(name));
            ledger.pools.extend(names.map(|name| (name.clone(), Pool::new())));
        }
        ledger
    }

    pub(super) fn expect_plugins(&mut self) {
        if self.origin == Origin::Missing {
            self.in_doubt_until = Some(Instant::now() + DOUBT);
        }
    }

    fn read(&mut self, path: &Path) -> Result<(), Error> {
        let checkpoint = Checkpoint::read(path)?;
        // Even a wrong name does no harm.
        self.pools.extend(checkpoint.data.resources().into_iter().map(|name| (name, Pool::new())));
        for (entry, grant) in checkpoint.grants()? {
            self.add(entry, grant);
        }
        Ok(())
    }

    /// Returns whether it is news.
    fn add(&mut self, entry: &Entry, grant: Grant) -> bool {
        let Entry { pod_uid, container_name, resource_name, .. } = entry;
        let holder = self.holders.entry(pod_uid.clone()).or_default();
        let is_news = holder.position(container_name, resource_name).is_none();
        if is_news {
            let mut share = Share::recorded(container_name.clone(), resource_name.clone(), grant);
            if entry.is_abridged() {
                share.progress = Progress::Unrecorded;
            }
            holder.shares.push(share);
            self.pools.entry(resource_name.clone()).or_insert_with(Pool::new);
        }
        is_news
    }

    /// Adds what the runtime's containers have recorded, and finds the pods of which nothing runs.
    pub(super) fn reconcile(&mut self, found: &[FoundPod]) {
        self.holders.values_mut().for_each(|holder| holder.standing = Standing::Leftover);
        let mut has_changed = self.origin == Origin::Damaged;
        for pod in found {
            let (name, is_live) = (format!("{}/{}", pod.namespace, pod.name), !pod.live.is_empty());
            // A pod that the checkpoint has dropped has finished.
            if is_live || self.origin != Origin::Intact {
                has_changed |= self.add_records(pod);
            }
            if let Some(holder) = self.holders.get_mut(&pod.uid) {
                holder.name = name.clone();
                let is_certain = is_live || self.origin == Origin::Intact;
                holder.standing = if is_certain { Standing::Leaving } else { Standing::Leftover };
            }
            let foreign = pod.containers.iter().filter(|it| it.is_running && it.is_foreign);
            let containers = Vec::from_iter(foreign.map(|it| it.name.clone()));
            if !containers.is_empty() {
                self.inherited.insert(pod.uid.clone(), Inherited { name, containers });
            }
        }
        self.version += u64::from(has_changed);
        self.is_reconciled = true;
    }

    fn add_records(&mut self, pod: &FoundPod) -> bool {
        let mut runs = Vec::from_iter(&pod.containers);
        runs.sort_by_key(|run| Reverse(run.attempt));
        let mut has_added = false;
        for run in runs {
            let record = run.devices.as_deref().map(serde_json::from_str::<Vec<Entry>>);
            for entry in record.and_then(Result::ok).unwrap_or_default() {
                let is_own = entry.pod_uid == pod.uid && entry.container_name == run.name;
                let is_of_use = is_own && (run.is_running || !entry.is_abridged());
                if let Some(grant) = entry.grant().ok().filter(|_| is_of_use) {
                    has_added |= self.add(&entry, grant);
                }
            }
        }
        has_added
    }

    /// What is stored with a container, if it has any devices.
    pub(super) fn record_of(&self, uid: &str, container: &str) -> Option<String> {
        let entry = |(resource, grant)| Entry::new(uid, container, resource, grant);
        let mut entries = Vec::from_iter(self.grants(uid, container).map(entry));
        let record = serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())?;
        if record.len() <= MAX_RECORD_BYTES {
            return Some(record);
        }
        entries.iter_mut().for_each(Entry::abridge);
        serde_json::to_string(&entries).ok()
    }

    /// The resources that the next agent is to know as those of plugins.
    pub(super) fn remembered(&self) -> BTreeSet<String> {
        let is_wanted = |name: &str| {
            let mut present = self.holders.values().filter(|it| it.standing != Standing::Leftover);
            self.awaited.contains_key(name) || present.any(|it| it.shares_of(name).next().is_some())
        };
        let pools =
            self.pools.iter().filter(|(name, it)| it.presence != Presence::Gone || is_wanted(name));
        pools.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn to_checkpoint(&self) -> Data {
        let (remembered, mut entries) = (self.remembered(), Vec::new());
        for (uid, holder) in &self.holders {
            let shares = holder.shares.iter().filter(|it| remembered.contains(&it.resource));
            let granted = shares.filter_map(|share| Some((share, share.grant()?)));
            entries.extend(
                granted.map(|(it, grant)| Entry::new(uid, &it.container, &it.resource, grant)),
            );
        }
        let pools = self.pools.iter().filter(|(name, _)| remembered.contains(*name));
        let healthy = |pool: &Pool| Some(pool.healthy().map(|(id, _)| id.clone()).collect());
        Data {
            pod_device_entries: Some(entries).filter(|it| !it.is_empty()),
            registered_devices: Some(pools.map(|(name, it)| (name.clone(), healthy(it))).collect()),
        }
    }
}
