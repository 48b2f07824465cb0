//! `--offline-restore`, and faults of the files that the agent stores.

mod boot;
mod disk;
mod shutdown;

use std::{
    fs,
    path::{Path, PathBuf},
    process,
};

use tokio::process::Command;

use crate::{
    support::{LAB_SCRIPT, Lab, PODWRIGHT, stdout_of, wait_until},
    swap::{identity, pod, set_settings, shell},
};

/// Puts the lab's usual agent back when dropped.
struct OwnAgent;

impl OwnAgent {
    async fn start(lab: &Lab, flags: &[&str]) -> Self {
        let agent = Self;
        lab.script(&[&["agent", PODWRIGHT, "--offline-restore"], flags].concat()).await;
        agent
    }
}

impl Drop for OwnAgent {
    fn drop(&mut self) {
        for args in [&["again", "apiserver"][..], &["agent", PODWRIGHT]] {
            let _ = process::Command::new(LAB_SCRIPT).args(args).status();
        }
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn holds(file: &Path, part: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.contains(part))
}

async fn on_node(script: &str) -> String {
    stdout_of(Command::new("sh").args(["-ec", script]), b"").await
}
