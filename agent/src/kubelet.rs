//! The command line under the name `kubelet`, which is flags alone.

use std::{env, ffi::OsString, path::Path};

use clap::Parser;
use podwright_config::Flags;

const NAME: &str = "kubelet";

/// podwright, in the kubelet's place. It takes the kubelet's flags.
#[derive(Parser)]
#[command(name = NAME, override_usage = "kubelet [flags]")]
pub(crate) struct Kubelet {
    #[command(flatten)]
    pub(crate) flags: Box<Flags>,
    #[command(flatten)]
    pub(crate) log: crate::LogFlags,
}

/// `None` if the program was started by another name.
pub(crate) fn parse() -> Option<Kubelet> {
    env::args_os().next().filter(|program| Path::new(program).ends_with(NAME))?;
    Some(Kubelet::parse_from(env::args_os().map(with_hyphens)))
}

/// The kubelet reads `--max_pods` as `--max-pods`.
fn with_hyphens(argument: OsString) -> OsString {
    let Some(flag) = argument.to_str().filter(|it| it.starts_with("--")) else { return argument };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}
