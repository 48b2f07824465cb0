//! `podwright stop`: ends the pods that the process runtime has left running.

use std::{
    fs::{File, TryLockError},
    io::{self, Write},
};

use anyhow::{Context, Result, bail, ensure};
use podwright_config::empty_flag::{self, OptionalPath, OrEmpty};
use podwright_core::text::printable;
use runtime_process::{Config, ProcessRuntime};
use tracing::error;

use crate::run::process;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder that `podwright run` used [default: as for `podwright run`]
    #[arg(long, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    root_dir: OptionalPath,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let root_dir = podwright_config::resolve_root_dir(args.root_dir.as_deref())?;
    let (state_dir, path) = (process::state_dir(&root_dir)?, root_dir.display());
    // Held to the end, so that no agent starts what is being stopped.
    let folder = File::open(&root_dir)
        .with_context(|| format!("cannot open the root folder {path}; check --root-dir"))?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        bail!("`podwright run` is using {path} and would start its pods again; end it first");
    }

    let outcomes = ProcessRuntime::new(Config::new(state_dir)).stop_all().await;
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
