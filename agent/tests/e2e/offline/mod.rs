//! `--offline-restore`, and faults of the files that the agent stores.

mod boot;
mod disk;
mod shutdown;

use std::{
    fs,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use crate::{
    support::{Cleanup, LAB_SCRIPT, Lab, PODWRIGHT, output_of, sh, wait_until},
    swap::{identity, pod, set_settings, shell},
};

/// Dropping the result puts back the API server, and then the lab's usual agent.
async fn start_agent(lab: &Lab, flags: &[&str]) -> [Cleanup; 2] {
    let api_server = Cleanup::new(LAB_SCRIPT, &["again", "apiserver"]);
    [api_server, lab.agent_with(&[&["--offline-restore"], flags].concat()).await]
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn holds(file: &Path, part: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.contains(part))
}

/// What a command of podwright prints of a namespace.
async fn ask(namespace: &str, args: &[&str]) -> String {
    let output = output_of(Command::new(PODWRIGHT).args(args).args(["-n", namespace]), b"").await;
    String::from_utf8_lossy(&output.stdout).into_owned()
}
