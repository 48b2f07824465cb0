//! Finding the API server and the credentials for it.

mod error;
mod file;
mod proxy;
#[cfg(test)]
mod tests;

use std::{
    env,
    path::{Path, PathBuf},
};

use kube::{Client, Config, config::Kubeconfig};

pub use self::error::Error;
use self::error::Result;
pub(super) use self::file::read;

/// For a command with `--kubeconfig` and `--context`. Looks where kubectl does: `kubeconfig`, else
/// the files of `$KUBECONFIG`, else `~/.kube/config`, and last the pod's service account.
pub fn find_config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let choose = "pass --context or set current-context,";
    if let Some(path) = kubeconfig {
        return from_files(&[path.into()], context, choose);
    }
    let candidates: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let found: Vec<_> = candidates.iter().filter(|path| path.exists()).cloned().collect();
    if !found.is_empty() {
        return from_files(&found, context, choose);
    }
    if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return Err(Error::NotFound { files: list(&candidates) });
    }
    let mut config = Config::incluster().map_err(Error::ServiceAccount)?;
    config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    Ok(config)
}

/// The current context of one file, for a command that cannot choose another.
pub fn load_config(kubeconfig: &Path) -> Result<Config> {
    from_files(&[kubeconfig.into()], None, "set current-context")
}

/// An HTTP/2 client that retries nothing by itself: each caller knows how long it can wait.
pub fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    resource_watch::http2_client(config).map_err(|error| Error::Client(error.into()))
}

fn from_files(paths: &[PathBuf], context: Option<&str>, how_to_choose: &str) -> Result<Config> {
    let files = || list(paths);
    let mut merged = Kubeconfig::default();
    for path in paths {
        let more = merged.merge(read(path)?);
        merged = more.map_err(|cause| Error::Merge { files: files(), cause: cause.into() })?;
    }
    let contexts: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    if contexts.is_empty() {
        return Err(Error::NoContexts { files: files() });
    }
    let cure = || format!("{how_to_choose} to one of: {}", contexts.join(", "));
    let name = context.filter(|name| !name.is_empty()).or(merged.current_context.as_deref());
    let name = name.ok_or_else(|| Error::NoCurrentContext { files: files(), cure: cure() })?;
    let context = merged.contexts.iter().find(|context| context.name == name);
    let context = context
        .and_then(|named| named.context.as_ref())
        .ok_or_else(|| Error::UnknownContext { files: files(), name: name.into(), cure: cure() })?;
    file::config(&merged, context)
        .map_err(|it| Error::Context { files: files(), source: it.into() })
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}
