//! Running a hook once.

mod output;
mod tree;

use std::{
    fs::{File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use podwright_core::file::read_bounded;
use tempfile::TempDir;
use tokio::{
    io::AsyncReadExt,
    process::Command,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use self::tree::Tree;
use super::{blocking, context::BindingContext};
use crate::{BoxError, Settings};

const MAX_CONFIG_BYTES: usize = 1 << 20;
const MAX_METRICS_BYTES: u64 = 1 << 20;
/// The API server takes requests of up to 3 MiB.
const MAX_PATCH_BYTES: u64 = 4 << 20;
/// A process on a dead file server outlives SIGKILL.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(5);

const CONTEXT_FILE: &str = "binding-context.json";
const METRICS_FILE: &str = "metrics.json";
const PATCH_FILE: &str = "patch.json";

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot write its files in {}: {}", std::env::temp_dir().display(), .0)]
    Files(io::Error),
    #[error("cannot run it: {0}")]
    Start(io::Error),
    #[error("it ended with {0}")]
    Exit(ExitStatus),
    #[error("it was killed at the time-out of {0:?}")]
    Timeout(Duration),
    #[error("it printed more than {} MiB", MAX_CONFIG_BYTES >> 20)]
    TooMuchOutput,
    #[error("KUBERNETES_PATCH_PATH: {0}")]
    Patch(#[source] BoxError),
}

/// The files of a run that has ended.
pub(super) struct Written {
    pub(super) patch: io::Result<Vec<u8>>,
    pub(super) metrics: io::Result<Vec<u8>>,
}

/// A hook's executable, and what each run of it needs.
pub(super) struct Program {
    /// Its path within the hooks folder, as text that is safe in a log.
    pub(super) name: String,
    pub(super) path: PathBuf,
    pub(super) node: Arc<str>,
    pub(super) settings: watch::Receiver<Settings>,
}

impl Program {
    /// What it prints for `--config`.
    pub(super) async fn config(&self, hooks_folder: &Path) -> Result<Vec<u8>, Failure> {
        let mut command = Command::new(&self.path);
        command.arg("--config").current_dir(hooks_folder);
        let mut printed = Vec::new();
        self.execute(command, Some(&mut printed)).await.map(|()| printed)
    }

    /// Fails only if the hook has not seen its contexts. Otherwise it tells how the hook ended.
    pub(super) async fn run(
        &self,
        contexts: Vec<BindingContext>,
    ) -> Result<(Result<(), Failure>, Written), Failure> {
        let files = blocking(move || write_files(&contexts)).await.map_err(Failure::Files)?;
        let file = |name| files.path().join(name);
        let mut command = Command::new(&self.path);
        command
            .current_dir(self.path.parent().unwrap_or(Path::new("/")))
            .env("BINDING_CONTEXT_PATH", file(CONTEXT_FILE))
            .env("METRICS_PATH", file(METRICS_FILE))
            .env("KUBERNETES_PATCH_PATH", file(PATCH_FILE));
        let ending = match self.execute(command, None).await {
            Err(failure @ Failure::Start(_)) => return Err(failure),
            ending => ending,
        };
        let read = move || Written {
            patch: read_written(&files.path().join(PATCH_FILE), MAX_PATCH_BYTES),
            metrics: read_written(&files.path().join(METRICS_FILE), MAX_METRICS_BYTES),
        };
        Ok((ending, blocking(read).await))
    }

    /// A run lasts until the hook has exited and its output has ended.
    async fn execute(
        &self,
        mut command: Command,
        keep: Option<&mut Vec<u8>>,
    ) -> Result<(), Failure> {
        command.env("NODE_NAME", &*self.node);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut tree = Tree::spawn(&mut command).map_err(Failure::Start)?;
        let (Some(stdout), Some(stderr)) = (tree.child.stdout.take(), tree.child.stderr.take())
        else {
            return Err(Failure::Start(io::ErrorKind::BrokenPipe.into()));
        };
        let hook = &self.name;
        let stdout = async {
            let Some(kept) = keep else {
                output::lines(stdout, |line| tracing::info!("hook {hook}: {line}")).await;
                return Ok(());
            };
            let read = stdout.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(kept).await;
            let fits = read.map_err(Failure::Start)? <= MAX_CONFIG_BYTES;
            fits.then_some(()).ok_or(Failure::TooMuchOutput)
        };
        let stderr = async {
            output::lines(stderr, |line| tracing::info!("hook {hook} (stderr): {line}")).await;
            Ok(())
        };
        let finish = async {
            tokio::try_join!(stdout, stderr)?;
            tree.child.wait().await.map_err(Failure::Start)
        };
        let limit = tokio::select! {
            status = finish => return judge(status?),
            limit = self.time_out() => limit,
        };
        tree.kill();
        match timeout(PATIENCE_AFTER_KILL, tree.child.wait()).await {
            Ok(Ok(status)) if status.code().is_some() => {
                tracing::warn!(
                    "hook {hook} had exited, but what it started held its output open for {limit:?} \
                     and was killed"
                );
                judge(status)
            }
            _ => Err(Failure::Timeout(limit)),
        }
    }

    /// Follows the setting, so that shortening it frees a queue that is stuck now.
    pub(super) async fn time_out(&self) -> Duration {
        let (started, mut settings) = (Instant::now(), self.settings.clone());
        loop {
            let limit = settings.borrow_and_update().hook_timeout;
            tokio::select! {
                () = sleep(limit.saturating_sub(started.elapsed())) => return limit,
                Ok(()) = settings.changed() => {}
            }
        }
    }
}

fn judge(status: ExitStatus) -> Result<(), Failure> {
    if status.success() { Ok(()) } else { Err(Failure::Exit(status)) }
}

/// Only our own user may enter it: a binding context can hold Secrets.
pub(super) fn private_folder() -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("podwright-hook-").permissions(private).tempdir()
}

fn read_written(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    // To open a pipe would block for ever.
    if path.is_file() { read_bounded(path, max_bytes) } else { Ok(Vec::new()) }
}

fn write_files(contexts: &[BindingContext]) -> io::Result<TempDir> {
    let folder = private_folder()?;
    let mut file = BufWriter::new(File::create(folder.path().join(CONTEXT_FILE))?);
    serde_json::to_writer(&mut file as &mut dyn Write, contexts)?;
    file.write_all(b"\n")?;
    file.flush()?;
    for empty in [METRICS_FILE, PATCH_FILE] {
        File::create(folder.path().join(empty))?;
    }
    Ok(folder)
}
