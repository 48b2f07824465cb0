//! Finding the API server and the credentials for it.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

/// Looks where kubectl does: `kubeconfig`, else the files of `$KUBECONFIG`, else `~/.kube/config`,
/// and last the pod's service account.
pub(crate) async fn load_config(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> Result<Config> {
    if let Some(path) = kubeconfig {
        return from_files(&[path.into()], context).await;
    }
    let candidates: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let found: Vec<_> = candidates.iter().filter(|path| path.exists()).cloned().collect();
    if !found.is_empty() {
        return from_files(&found, context).await;
    }
    if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        bail!("found no kubeconfig at {}; pass --kubeconfig or set KUBECONFIG", list(&candidates));
    }
    Config::incluster().map_err(|error| {
        anyhow!(
            "cannot use the pod's service account: {error}; mount its token, or pass --kubeconfig"
        )
    })
}

/// An HTTP/2 client that retries nothing by itself: each caller knows how long it can wait.
pub(crate) fn connect(mut config: Config) -> Result<Client> {
    config.default_retry = false;
    resource_watch::http2_client(config).map_err(|error| {
        anyhow!("cannot set up the API client: {error}; check the kubeconfig's cluster and user")
    })
}

async fn from_files(paths: &[PathBuf], context: Option<&str>) -> Result<Config> {
    let files = list(paths);
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged =
            merged.merge(read(path)?).map_err(|error| anyhow!("cannot merge {files}: {error}"))?;
    }
    let contexts: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    if contexts.is_empty() {
        bail!(
            "kubeconfig {files} has no contexts; name a file that `kubectl --kubeconfig` can use"
        );
    }
    let choose =
        format!("pass --context or set current-context, to one of: {}", contexts.join(", "));

    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    let config =
        Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| match error {
            KubeconfigError::CurrentContextNotSet => {
                anyhow!("kubeconfig {files} has no current context; {choose}")
            }
            KubeconfigError::LoadContext(name) => {
                anyhow!("kubeconfig {files} has no context {name:?}; {choose}")
            }
            error => anyhow!("kubeconfig {files}: {error}; correct the context's cluster"),
        })?;
    if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
        bail!(
            "kubeconfig {files}: the cluster's server is not a URL; write it as https://HOST:PORT"
        );
    }
    Ok(config)
}

pub(crate) fn read(path: &Path) -> Result<Kubeconfig> {
    let file = path.display();
    Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => {
            anyhow!(
                "cannot read kubeconfig {file}: {cause}; pass --kubeconfig with a readable file"
            )
        }
        // The parser's own message quotes the lines around the mistake, which may hold a token.
        KubeconfigError::Parse(cause) => {
            let place = cause
                .location()
                .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            anyhow!("kubeconfig {file} is not valid{}; correct its YAML", place.unwrap_or_default())
        }
        error => anyhow!("kubeconfig {file}: {error}"),
    })
}

fn list(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "\
current-context: a
contexts: [{name: a, context: {cluster: c, user: u}}, {name: b, context: {cluster: d, user: u}}]
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}, {name: d, cluster: {server: 'https://127.0.0.1:2'}}]
users: [{name: u, user: {token: hunter2}}]
";

    async fn load(text: &str, context: Option<&str>) -> Result<Config> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        load_config(Some(file.path()), context).await
    }

    #[tokio::test]
    async fn the_context_flag_wins_over_the_current_context() {
        assert_eq!(load(GOOD, None).await.unwrap().cluster_url.port_u16(), Some(1));
        assert_eq!(load(GOOD, Some("b")).await.unwrap().cluster_url.port_u16(), Some(2));
    }

    #[tokio::test]
    async fn each_mistake_gets_one_line_with_its_cause_and_no_secret() {
        for (text, context, expected) in [
            (
                GOOD.into(),
                Some("z"),
                "no context \"z\"; pass --context or set current-context, to one of: a, b",
            ),
            (GOOD.replace("current-context: a", ""), None, "no current context"),
            (GOOD.replace("hunter2}", "hunter2"), None, "not valid at line 4"),
            (GOOD.replace("https://", ""), None, "write it as https://HOST:PORT"),
            (GOOD.replace("name: c,", "name: e,"), None, "correct the context's cluster"),
            (String::new(), None, "has no contexts"),
        ] {
            let message = format!("{:#}", load(&text, context).await.unwrap_err());
            assert!(message.contains(expected), "{message}");
            assert!(!message.contains('\n') && !message.contains("hunter2"), "{message}");
        }
    }
}
