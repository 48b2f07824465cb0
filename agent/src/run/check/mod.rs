//! `podwright check`: what would go wrong with `podwright run` on this machine. It changes nothing.

mod cluster;
mod host;
mod plugins;
mod pods;
mod report;

use anyhow::{Result, bail};
use node_sync::credentials::ClientCredentials;
use podwright_config::{Flags, Problems, Settings};
use podwright_host::node_ip::Detector;
use tokio::task::spawn_blocking;
use tracing::Level;

use self::report::Section;
use crate::{inspect::print, logging};

/// Prints every finding, and fails if any is a problem.
pub(crate) async fn run(flags: Flags) -> Result<()> {
    // The parts that are tried would log what the report says.
    if !tracing::enabled!(Level::DEBUG) {
        logging::silence();
    }
    super::serve::crypto_provider();
    let mut config = Section::new("config");
    let others = match Settings::read(&flags) {
        Ok(settings) => {
            settings.problems.iter().for_each(|line| config.problem(line));
            settings.warnings.iter().for_each(|line| config.warn(line));
            let mut detector =
                Detector::new(settings.node_ip.clone(), settings.pods.node_name.clone());
            if let Some(why) = spawn_blocking(move || detector.detect()).await?.missing {
                config.problem(&format!("the node would wait for its address: {why}"));
            }
            config.fine("the flags and the config file can be used");
            inspect(&flags, &settings).await
        }
        Err(Problems(problems)) => {
            problems.iter().for_each(|line| config.problem(line));
            config.warn("nothing else can be checked until that is mended");
            Vec::new()
        }
    };
    // The last line is an error in the log.
    logging::set_level(logging::Level::Error);
    let sections = Vec::from_iter([config].into_iter().chain(others));
    print(sections.iter().map(ToString::to_string).collect::<String>().as_bytes())?;
    match sections.iter().map(Section::problems).sum::<usize>() {
        0 => Ok(()),
        1 => bail!("found 1 problem"),
        many => bail!("found {many} problems"),
    }
}

async fn inspect(flags: &Flags, settings: &Settings) -> Vec<Section> {
    let own = &settings.credentials;
    let loaded = own.kubeconfig.as_ref().map(|path| ClientCredentials::read(path, own));
    let client = loaded.as_ref().and_then(|loaded| loaded.as_ref().ok()?.connect().ok()?);
    // Together, so that the waits for whatever does not answer do not add up.
    let (credentials, on_runtime, ports, plugins) = tokio::join!(
        cluster::check(settings, loaded),
        pods::check(flags, settings, client.as_ref()),
        host::ports(settings),
        plugins::check(settings),
    );
    [credentials, host::files(flags, settings), ports, plugins]
        .into_iter()
        .chain(on_runtime)
        .collect()
}
