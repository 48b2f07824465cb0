//! Finding the API server and the credentials for it.

pub(crate) mod kubeconfig;
mod proxy;
#[cfg(test)]
mod tests;

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use kube::{Client, Config, config::Kubeconfig};

/// For a command with `--kubeconfig` and `--context`. Looks where kubectl does: `kubeconfig`, else
/// the files of `$KUBECONFIG`, else `~/.kube/config`, and last the pod's service account.
pub(crate) fn find_config(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Config> {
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
        bail!("found no kubeconfig at {}; pass --kubeconfig or set KUBECONFIG", list(&candidates));
    }
    let mut config = Config::incluster().map_err(|error| {
        anyhow!(
            "cannot use the pod's service account: {error}; mount its token, or pass --kubeconfig"
        )
    })?;
    config.proxy_url = proxy::from_environment(&config.cluster_url)?;
    Ok(config)
}

/// The current context of one file, for a command that cannot choose another.
pub(crate) fn load_config(kubeconfig: &Path) -> Result<Config> {
    from_files(&[kubeconfig.into()], None, "set current-context")
}

/// An HTTP/2 client that retries nothing by itself: each caller knows how long it can wait.
pub(crate) fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    resource_watch::http2_client(config).map_err(|error| {
        let cause = anyhow!(error).root_cause().to_string();
        anyhow!("cannot set up the API client: {cause}; check the kubeconfig's cluster and user")
    })
}

fn from_files(paths: &[PathBuf], context: Option<&str>, how_to_choose: &str) -> Result<Config> {
    let files = list(paths);
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = merged
            .merge(kubeconfig::read(path)?)
            .map_err(|error| anyhow!("cannot merge {files}: {error}"))?;
    }
    let contexts: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    if contexts.is_empty() {
        bail!("kubeconfig {files} has no contexts; name a file that kubectl can use");
    }
    let choose = format!("{how_to_choose} to one of: {}", contexts.join(", "));
    let name = context.filter(|name| !name.is_empty()).or(merged.current_context.as_deref());
    let name =
        name.with_context(|| format!("kubeconfig {files} has no current context; {choose}"))?;
    let context = merged.contexts.iter().find(|context| context.name == name);
    let context = context
        .and_then(|named| named.context.as_ref())
        .with_context(|| format!("kubeconfig {files} has no context {name:?}; {choose}"))?;
    kubeconfig::config(&merged, context).with_context(|| format!("kubeconfig {files}"))
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}
