//! The ledger from and to its records: the checkpoint, and a copy with each container.

use std::{cmp::Reverse, io::ErrorKind, path::Path, time::Duration};

use podwright_plugins::device::is_extended_resource;
use podwright_runtime::FoundPod;
use tokio::time::Instant;

use super::{
    checkpoint::{Checkpoint, Data, Entry, Error},
    ledger::{Grant, Inherited, Ledger, Origin, Pool, Presence, Share, Standing},
};

/// How long plugins have to register when no checkpoint says which there are.
pub(super) const DOUBT: Duration = Duration::from_secs(60);

impl Ledger {
    /// Blocks.
    pub(super) fn load(path: &Path) -> Self {
        let mut ledger = Self::default();
        match ledger.read(path) {
            Ok(()) => ledger.origin = Origin::Intact,
            Err(Error::Read(error)) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                tracing::warn!(
                    "cannot use {path:?}, so it will be rebuilt from the runtime's containers: {error}"
                );
                (ledger.origin, ledger.in_doubt_until) =
                    (Origin::Damaged, Some(Instant::now() + DOUBT));
            }
        }
        ledger
    }

    fn read(&mut self, path: &Path) -> Result<(), Error> {
        let checkpoint = Checkpoint::read(path)?;
        // Even a wrong name does no harm.
        let names = checkpoint.data.registered_devices.iter().flatten().map(|(name, _)| name);
        let names = names.filter(|name| is_extended_resource(name));
        self.pools.extend(names.map(|name| (name.clone(), Pool::new())));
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
            holder.shares.push(Share::recorded(
                container_name.clone(),
                resource_name.clone(),
                grant,
            ));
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
                if let Some(grant) = entry.grant().ok().filter(|_| is_own) {
                    has_added |= self.add(&entry, grant);
                }
            }
        }
        has_added
    }

    /// What is stored with a container, if it has any devices.
    pub(super) fn record_of(&self, uid: &str, container: &str) -> Option<String> {
        let entry = |(resource, grant)| Entry::new(uid, container, resource, grant);
        let entries = Vec::from_iter(self.grants(uid, container).map(entry));
        serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())
    }

    pub(super) fn to_checkpoint(&self) -> Data {
        let mut entries = Vec::new();
        for (uid, holder) in &self.holders {
            let granted = holder.shares.iter().filter_map(|share| Some((share, share.grant()?)));
            entries.extend(
                granted.map(|(it, grant)| Entry::new(uid, &it.container, &it.resource, grant)),
            );
        }
        let is_wanted =
            |name: &str| self.holders.values().any(|it| it.shares_of(name).next().is_some());
        let pools =
            self.pools.iter().filter(|(name, it)| it.presence != Presence::Gone || is_wanted(name));
        let healthy = |pool: &Pool| Some(pool.healthy().map(|(id, _)| id.clone()).collect());
        Data {
            pod_device_entries: Some(entries).filter(|it| !it.is_empty()),
            registered_devices: Some(pools.map(|(name, it)| (name.clone(), healthy(it))).collect()),
        }
    }
}
