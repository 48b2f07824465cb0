//! A container's log, streamed from its file.

mod backlog;
mod choose;
mod decode;
mod file;
mod options;
mod tail;
#[cfg(test)]
mod tests;
mod watch;

use std::{io, path::Path, time::Duration};

use file::{LogFile, Progress};
use futures_util::{FutureExt, Stream, future::BoxFuture, stream};
use k8s_openapi::jiff::Timestamp;
use options::Options;
use pod_manager::{PodSnapshot, Pods};
use podwright_core::{containers, status::bare_id};
use tokio::{task::spawn_blocking, time::sleep};
use watch::{Changes, Watcher};

use crate::{
    reply::{self, Problem, Response},
    route::PodName,
};

/// The runtime may still be writing its last lines to a file just after it has opened the next
/// one, or has reported the container's exit.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Logs(Watcher);

impl Logs {
    pub(crate) async fn read(
        &self,
        pods: &Pods,
        wanted: PodName<'_>,
        container: &str,
        query: &str,
    ) -> Result<Response, Problem> {
        let name = wanted.name;
        let missing = || Problem::not_found(format!("pod {name:?} does not exist"));
        let mut pod = wanted.find(pods).ok_or_else(missing)?;
        let mut options = Options::parse(query, Timestamp::now())?;
        let snapshot = pod.snapshot();
        if containers::find(&snapshot.pod, container).is_none() {
            let message = format!("container {container:?} not found in pod {name:?}");
            return Err(Problem::not_found(message));
        }
        let full_id = choose::container_id(&snapshot.status, name, container, options.previous)?;
        let id = bare_id(full_id).to_owned();
        let unavailable = format!("unable to retrieve container logs for {full_id}");
        let run = snapshot.observed.run(&id).ok_or_else(|| Problem::bad_request(&unavailable))?;

        options.follow &= !has_exited(&snapshot, &id);
        let exit = async move { pod.wait_until(|pod| has_exited(pod, &id)).await };
        match self.stream(&run.log_path, options, exit.boxed()).await {
            Ok(chunks) => Ok(reply::streamed("text/plain", chunks)),
            Err(error) => {
                let path = run.log_path.display();
                Err(Problem::bad_request(format!("{unavailable}: {path}: {error}")))
            }
        }
    }

    async fn stream(
        &self,
        path: &Path,
        options: Options,
        exit: BoxFuture<'static, ()>,
    ) -> io::Result<impl Stream<Item = io::Result<Vec<u8>>> + use<>> {
        // The watch comes before the first read, so that no write falls between them.
        let folder = path.parent().filter(|_| options.follow);
        let writer = folder.map(|folder| Writer { changes: self.0.watch(folder), exit });
        let (path, budget) = (path.to_owned(), options.limit_bytes.unwrap_or(u64::MAX));
        let file = spawn_blocking(|| LogFile::open(path, options)).await??;
        Ok(stream::try_unfold(Reader { file, budget, writer }, Reader::next_chunk))
    }
}

/// A run whose state is unknown may still be writing.
fn has_exited(pod: &PodSnapshot, id: &str) -> bool {
    pod.observed.run(id).is_none_or(|run| run.exit().is_some())
}

struct Reader {
    file: LogFile,
    /// How many more bytes the client wants.
    budget: u64,
    /// Present for as long as there is more to wait for.
    writer: Option<Writer>,
}

struct Writer {
    changes: Changes,
    exit: BoxFuture<'static, ()>,
}

impl Reader {
    async fn next_chunk(mut self) -> io::Result<Option<(Vec<u8>, Self)>> {
        let mut has_settled = false;
        while self.budget > 0 {
            let progress;
            (progress, self) = spawn_blocking(move || (self.file.read(), self)).await?;
            has_settled = match progress? {
                Progress::Read(chunk) if chunk.is_empty() => false,
                Progress::Read(mut chunk) => {
                    chunk.truncate(self.budget.try_into().unwrap_or(usize::MAX));
                    self.budget -= chunk.len() as u64;
                    return Ok(Some((chunk, self)));
                }
                Progress::Rotated(next) if has_settled => {
                    self.file.continue_in(next);
                    false
                }
                Progress::Rotated(_) => {
                    sleep(SETTLE).await;
                    true
                }
                Progress::End => {
                    let Some(writer) = &mut self.writer else { break };
                    tokio::select! {
                        () = writer.changes.next() => {}
                        () = &mut writer.exit => {
                            self.writer = None;
                            sleep(SETTLE).await;
                        }
                    }
                    false
                }
            };
        }
        Ok(None)
    }
}
