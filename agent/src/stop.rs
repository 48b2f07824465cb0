//! `podwright stop`: ends the pods that the built-in runtime or the process runtime has left running.

use std::{
    env,
    fs::{File, TryLockError},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use pod_manager::runtime::Runtime;
use podwright_config::{
    Flags, RuntimeKind,
    empty_flag::{self, OptionalPath, OrEmpty},
};
use podwright_core::text::printable;
use runtime_oci::OciRuntime;
use runtime_process::{Config, ProcessRuntime};
use tracing::error;

use crate::{
    records::{self, quoted},
    run::oci,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that `podwright run` used [default: as for `podwright run`]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub(crate) root_dir: OptionalPath,
    #[arg(skip)]
    pub(crate) is_rootless: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let root_dir = podwright_config::resolve_root_dir(args.root_dir.as_deref())?;
    let (kind, path) =
        (records::holder(&root_dir).unwrap_or(RuntimeKind::Process), root_dir.display());
    records::require_only(&root_dir, kind)?;
    // Held to the end, so that no agent starts what is being stopped.
    let folder = File::open(&root_dir)
        .with_context(|| format!("cannot open the root folder {path}; check --root-dir"))?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        bail!("`podwright run` is using {path} and would start its pods again; end it first");
    }

    let outcomes = match kind {
        RuntimeKind::Oci => OciRuntime::stop_all(oci::defaults(&root_dir, args.is_rootless)).await,
        _ => ProcessRuntime::new(Config::new(records::of_processes(&root_dir))).stop_all().await,
    };
    let mut out = io::stdout();
    if outcomes.is_empty() {
        let _closed = writeln!(out, "no pod is running in {path}");
    }
    for outcome in &outcomes {
        match outcome {
            Ok(pod) => drop(writeln!(out, "stopped {}", printable(pod))),
            Err(why) => error!("{why}"),
        }
    }
    ensure!(outcomes.iter().all(Result::is_ok), "some pods may still run; the lines above say why");
    Ok(())
}

/// After Ctrl-C, which a user expects to have ended everything.
pub(crate) async fn say_how_to_stop(runtime: &dyn Runtime, flags: &Flags, root_dir: &Path) {
    if runtime.inventory().await.is_ok_and(|pods| pods.iter().all(|pod| pod.live.is_empty())) {
        return;
    }
    let program = env::args_os().next().unwrap_or_else(|| "podwright".into());
    let mut command = format!("{} stop", quoted(&program.to_string_lossy()));
    // Without it, the command would look in the user's own root folder, and find nothing.
    if flags.owns_machine() && env::var_os("SUDO_UID").is_some() {
        command.insert_str(0, "sudo ");
    }
    if flags.root_dir.is_some() {
        command += &format!(" --root-dir {}", quoted(&root_dir.to_string_lossy()));
    }
    let command = printable(&command);
    crate::logging::say(&format!("\nPods are still running. To end them:\n  {command}"));
}
