//! Rotates the logs of running containers, with the kubelet's file names: `0.log`, then
//! `0.log.20260102-150405`, then the same with `.gz`.

use std::{
    collections::HashSet,
    convert::Infallible,
    fs::{self, File},
    future::ready,
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Component, Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use podwright_core::file::at;

use super::{House, every, quiet::QuietLogs};
use crate::{
    files,
    rotated::{Part, STAMP, with_leftovers},
    runtime::RunState,
};

/// A log that is too large, or missing.
struct Due {
    id: String,
    path: PathBuf,
    is_missing: bool,
}

impl House {
    pub(super) async fn rotate_for_ever(&self) -> Infallible {
        if self.runtime.log_rotation().is_none() {
            return std::future::pending().await;
        }
        let (mut ticks, mut failing) = (every(self.settings.log_check_period), HashSet::new());
        let mut quiet = QuietLogs::new();
        loop {
            ticks.tick().await;
            let failures = self.rotate_logs(&mut quiet).await;
            for (path, error) in failures.iter().filter(|(path, _)| !failing.contains(path)) {
                tracing::warn!(?path, "cannot rotate a container's log; will try again: {error}");
            }
            failing = failures.into_iter().map(|(path, _)| path).collect();
        }
    }

    /// Checks the logs that are not quiet.
    async fn due_logs(&self, quiet: &mut QuietLogs) -> Vec<Due> {
        let mut pods = self.unlisted_pods().await;
        pods.extend(self.snapshots().into_iter().map(|pod| pod.observed));
        let runs = pods.iter().flat_map(|pod| &pod.runs);
        let runs = runs.filter(|run| run.state == RunState::Running);
        let running: HashSet<_> = runs.clone().map(|run| run.id.as_str()).collect();
        quiet.refresh(|id| running.contains(id));
        // The runtime's record is not trusted to lead outside the logs' folder.
        let is_ours = |path: &Path| {
            path.starts_with(&self.config.pod_logs_dir)
                && path.components().all(|part| part != Component::ParentDir)
        };
        let runs = runs.filter(|run| !quiet.contains(&run.id) && is_ours(&run.log_path));
        let logs = Vec::from_iter(runs.map(|run| (run.id.clone(), run.log_path.clone())));
        if logs.is_empty() {
            return Vec::new();
        }
        let (watcher, max_size) = (quiet.watcher.clone(), self.settings.log_max_size);
        let check = files::blocking(move || {
            let (mut due, mut small) = (Vec::new(), Vec::new());
            for (id, path) in logs {
                // The watch comes first, so that no write falls between the two.
                let (watch, size) = (watcher.watch(&path), fs::metadata(&path).map(|it| it.len()));
                match size.map_err(|error| error.kind()) {
                    Ok(size) if size < max_size => small.extend(watch.map(|watch| (id, watch))),
                    Ok(_) => due.push(Due { id, path, is_missing: false }),
                    Err(ErrorKind::NotFound) => due.push(Due { id, path, is_missing: true }),
                    Err(_) => {}
                }
            }
            Ok((due, small))
        });
        let (due, small) = check.await.unwrap_or_default();
        small.into_iter().for_each(|(id, watch)| quiet.insert(id, watch));
        due
    }

    pub(super) async fn rotate_logs(&self, quiet: &mut QuietLogs) -> Vec<(PathBuf, io::Error)> {
        let rotate =
            |log: Due| async move { self.rotate(&log).await.err().map(|it| (log.path, it)) };
        let rotations = stream::iter(self.due_logs(quiet).await).map(rotate);
        rotations
            .buffer_unordered(self.settings.log_workers.max(1))
            .filter_map(ready)
            .collect()
            .await
    }

    async fn rotate(&self, Due { id, path, is_missing }: &Due) -> io::Result<()> {
        let Some(runtime) = self.runtime.log_rotation() else { return Ok(()) };
        let (log, max_files) = (path.clone(), self.settings.log_max_files);
        if *is_missing {
            // Someone deleted it, or an agent ended in the middle of a rotation.
            files::blocking(move || files::create_dir(log.parent().unwrap_or(&log), 0o755)).await?;
            return runtime.reopen_log(id).await.map_err(io::Error::other);
        }
        let rotated = files::blocking(move || set_aside(&log, max_files, Timestamp::now())).await?;
        let (reopened, log) = (runtime.reopen_log(id).await, path.clone());
        files::blocking(move || match reopened {
            Ok(()) => compress_older(&log, &rotated),
            Err(error) => {
                // Unlike a rename, this spares a file that the runtime has opened after all.
                if fs::hard_link(&rotated, &log).is_ok() {
                    files::remove_file(&rotated)?;
                }
                Err(io::Error::other(error))
            }
        })
        .await
    }
}

/// Oldest first. What a compression that was cut short has left is removed.
fn parts(log: &Path) -> io::Result<Vec<Part>> {
    let all = with_leftovers(log)?;
    let paths: HashSet<_> = all.iter().map(|part| part.path.clone()).collect();
    let (leftovers, parts): (Vec<_>, _) = all.into_iter().partition(|part| {
        part.has_extension("tmp") || paths.contains(&part.path.with_added_extension("gz"))
    });
    leftovers.iter().try_for_each(|part| files::remove_file(&part.path))?;
    Ok(parts)
}

/// Makes room first, which also works on a full disk. Returns the log's new name.
fn set_aside(log: &Path, max_files: usize, now: Timestamp) -> io::Result<PathBuf> {
    let parts = parts(log)?;
    // Readers order the files by name, so a clock that was set back must not show in it.
    let after = |last: &Part| last.time.checked_add(SignedDuration::from_secs(1)).ok();
    let time = parts.last().and_then(after).map_or(now, |earliest| earliest.max(now));
    let excess = parts.len().saturating_sub(max_files.saturating_sub(2));
    parts[..excess].iter().try_for_each(|part| files::remove_file(&part.path))?;
    let rotated = log.with_added_extension(time.strftime(STAMP).to_string());
    fs::rename(log, &rotated).map_err(at(&rotated))?;
    Ok(rotated)
}

/// The newest is left as it is, for the runtime's last writes and for log shippers.
fn compress_older(log: &Path, newest: &Path) -> io::Result<()> {
    let is_plain = |path: &PathBuf| path.extension().is_some_and(|extension| extension != "gz");
    let older = parts(log)?.into_iter().map(|part| part.path).filter(|path| path != newest);
    older.filter(is_plain).try_for_each(|path| {
        let draft = path.with_added_extension("tmp");
        compress(&path, &draft).map_err(at(&path)).inspect_err(|_| drop(fs::remove_file(&draft)))
    })
}

fn compress(path: &Path, draft: &Path) -> io::Result<()> {
    let mut plain = File::open(path)?;
    let mode = plain.metadata()?.mode() & 0o777;
    let file = File::options().write(true).create_new(true).mode(mode).open(draft)?;
    let mut encoder = GzEncoder::new(file, Compression::fast());
    io::copy(&mut plain, &mut encoder)?;
    encoder.finish()?.sync_data()?;
    fs::rename(draft, path.with_added_extension("gz"))?;
    fs::remove_file(path)
}
