//! The flags of hooks.

use std::path::PathBuf;

use node_observer::Builder;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Run the executables in this folder when pods change, by shell-operator's protocol
    #[arg(long, value_name = "DIR")]
    hooks_dir: Option<PathBuf>,
}

impl Args {
    pub(super) fn add_to(self, observer: Builder) -> Builder {
        match self.hooks_dir {
            Some(folder) => observer.hooks(folder),
            None => observer,
        }
    }
}
