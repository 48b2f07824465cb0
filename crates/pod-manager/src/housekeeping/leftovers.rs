//! Removes the logs of pods of which nothing else is left, as after a reset of the node.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use podwright_core::pod::PodExt;

use super::House;
use crate::{Config, files};

impl House {
    pub(super) async fn remove_leftover_logs(&self) -> io::Result<()> {
        // Listed first: a folder that is made later belongs to a pod that this pass may not know.
        let config = self.config.clone();
        let mut folders = files::blocking(move || without_pod_folder(&config)).await?;
        let pods = self.snapshots();
        folders.retain(|(uid, _)| pods.iter().all(|pod| pod.pod.uid() != uid));
        if !folders.is_empty() {
            let inventory = self.runtime.inventory().await.map_err(io::Error::other)?;
            folders.retain(|(uid, _)| inventory.iter().all(|pod| pod.uid != *uid));
        }
        let config = self.config.clone();
        files::blocking(move || {
            let removed = folders.iter().map(|(_, folder)| files::remove_dir(folder));
            let removed = removed.fold(Ok(()), io::Result::and);
            let links = pods.iter().flat_map(|pod| {
                let runs = pod.observed.runs.iter().filter(|run| run.exit().is_none());
                runs.map(|run| config.container_log_link(&pod.pod, &run.name, &run.id))
            });
            removed.and(remove_dead_links(&config, &links.collect()))
        })
        .await
    }
}

/// The folders named `NAMESPACE_NAME_UID`, with their UIDs. Others are not ours.
fn without_pod_folder(config: &Config) -> io::Result<Vec<(String, PathBuf)>> {
    let mut folders = Vec::new();
    for name in files::entry_names(&config.pod_logs_dir)? {
        let folder = config.pod_logs_dir.join(&name);
        if let [_, _, uid] = name.split('_').collect::<Vec<_>>()[..]
            && is_gone(&config.pod_dir(uid))
            && folder.symlink_metadata().is_ok_and(|it| it.is_dir())
        {
            folders.push((uid.to_owned(), folder));
        }
    }
    Ok(folders)
}

/// A log is also missing for a moment as its container starts, and as it is rotated. Such a link
/// is `live`, or is new.
fn remove_dead_links(config: &Config, live: &HashSet<PathBuf>) -> io::Result<()> {
    const SETTLED_SECONDS: u64 = 300;
    for name in files::entry_names(&config.container_logs_dir)? {
        let link = config.container_logs_dir.join(name);
        let age = || link.symlink_metadata().ok()?.modified().ok()?.elapsed().ok();
        if !live.contains(&link)
            && let Ok(log) = fs::read_link(&link)
            && log.starts_with(&config.pod_logs_dir)
            && is_gone(&log)
            && (log.parent().is_some_and(|folder| !folder.exists())
                || age().is_some_and(|age| age.as_secs() >= SETTLED_SECONDS))
        {
            files::remove_file(&link)?;
        }
    }
    Ok(())
}

/// A path that cannot be looked at is not, and holds up no other.
fn is_gone(path: &Path) -> bool {
    fs::metadata(path).is_err_and(|error| podwright_core::file::is_missing(&error))
}
