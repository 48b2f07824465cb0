//! `podwright images`: the built-in runtime's images, whether or not an agent is running.

mod show;

use std::{
    fs::{DirBuilder, File},
    io::{self, IsTerminal},
    os::{fd::AsFd, unix::fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use pod_manager::runtime::Image;
use podwright_config::empty_flag::{self, OptionalPath, OrEmpty};
use podwright_images::{Error, Store};
use tokio::sync::watch;

use crate::{inspect::print, logging, run::serve::crypto_provider};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How to print images
    #[arg(short, long, global = true, default_value = "table", value_name = "FORMAT")]
    output: show::Format,
    /// The agent's root folder [default: as for `podwright run`]
    #[arg(long, global = true, value_name = "DIR", value_parser = empty_flag::path(), or_empty())]
    pub(crate) root_dir: OptionalPath,
    #[arg(skip)]
    pub(crate) is_rootless: bool,
    /// A folder of containerd's hosts.toml files; may be repeated [default: /etc/containerd/certs.d]
    #[arg(long, global = true, value_name = "DIR", value_parser = empty_flag::path())]
    registry_config_dir: Vec<OptionalPath>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the images, which is the default
    #[command(alias = "ls")]
    List,
    /// Pull an image, with the logins of the node's or your Docker config
    Pull {
        /// Such as nginx:1.29
        name: String,
    },
    /// Add the images in an OCI or Docker archive, which may be compressed with gzip or zstd
    #[command(alias = "load")]
    Import {
        /// The archive, or - for stdin
        file: PathBuf,
        /// One more name for the archive's only image
        #[arg(long)]
        name: Option<String>,
    },
    /// Remove images that no container uses, each with all its names
    #[command(alias = "rm")]
    Remove {
        /// A name, an ID, or the first 12 or more digits of an ID
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let root_dir = podwright_config::resolve_root_dir(args.root_dir.as_deref())?;
    let mut config = crate::run::oci::defaults(&root_dir, args.is_rootless).images;
    if args.registry_config_dir.iter().any(Option::is_some) {
        config.hosts_dirs = args.registry_config_dir.into_iter().flatten().collect();
    }
    let action = args.action.unwrap_or(Action::List);
    let show = |images: &[Image], leased: &[String]| {
        if images.is_empty() {
            logging::say(&format!("there are no images in {root_dir:?}"));
        }
        print(show::images(args.output, images, leased).as_bytes()).map(drop)
    };
    // A mistyped folder must not be created by a look at it.
    if matches!(config.root.try_exists(), Ok(false)) {
        match action {
            Action::List => return show(&[], &[]),
            Action::Remove { .. } => bail!("there are no images in {root_dir:?}"),
            _ => drop(DirBuilder::new().recursive(true).mode(0o750).create(&root_dir)),
        }
    }
    let store = Store::open(config).map_err(|error| match error {
        Error::Io(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            anyhow::anyhow!("{error}; run as the agent's user, or change --root-dir")
        }
        error => error.into(),
    })?;
    let images = match action {
        Action::List => store.list()?,
        Action::Pull { name } => {
            let pulled = pull(&store, &name, &root_dir).await;
            vec![pulled.with_context(|| format!("cannot pull {name}"))?]
        }
        Action::Import { file, name } => {
            let imported = import(&store, &file, name.as_deref()).await;
            imported.with_context(|| format!("cannot import {}", file.display()))?
        }
        Action::Remove { names } => {
            let failures = names.iter().filter_map(|name| remove(&store, name).err());
            let mut failures = Vec::from_iter(failures);
            let last = failures.pop();
            failures.iter().for_each(|why| _ = crate::fail(why));
            return last.map_or(Ok(()), Err);
        }
    };
    show(&images, &store.leased()?)
}

async fn pull(store: &Store, name: &str, root_dir: &Path) -> Result<Image> {
    crypto_provider();
    let logins = pod_manager::node_logins(name, root_dir).await;
    let mut logins = logins.iter();
    loop {
        let (sender, receiver) = watch::channel(Default::default());
        let pull = store.pull_with_progress(name, logins.next(), sender);
        match tokio::join!(pull, show::progress(receiver)).0 {
            Err(Error::Refused { .. }) if logins.len() > 0 => {}
            Err(error) => return Err(error.into()),
            Ok(image) => return Ok(store.flush().map(|()| image)?),
        }
    }
}

async fn import(store: &Store, file: &Path, name: Option<&str>) -> Result<Vec<Image>> {
    let archive = match file.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(file)?,
    };
    ensure!(!archive.is_terminal(), "it is a terminal; pipe an archive in, or name its file");
    ensure!(!archive.metadata()?.is_dir(), "it is a folder; pack it with tar first");
    let images = store.import(archive, name).await?;
    if images.iter().any(|image| image.names.is_empty()) {
        logging::say("an image has no name by which a pod could ask for it; give one with --name");
    }
    Ok(images)
}

fn remove(store: &Store, name: &str) -> Result<()> {
    let mut found = Vec::from_iter(store.find(name)?);
    let digits = name.trim_start_matches("sha256:");
    if found.is_empty() && digits.len() >= show::SHORT_ID {
        found.extend(store.list()?.into_iter().filter(|it| show::digits(it).starts_with(digits)));
    }
    let image = match &found[..] {
        [image] => image,
        [] => bail!(Error::Missing(name.into())),
        _ => bail!("the IDs of several images begin with {digits}"),
    };
    store.remove(&image.id).map_err(|error| match error {
        Error::InUse { holder, .. } => Error::InUse { name: name.into(), holder },
        error => error,
    })?;
    let lines = show::names(image).into_iter().map(|name| format!("removed {name}\n"));
    print(String::from_iter(lines).as_bytes()).map(drop)
}
