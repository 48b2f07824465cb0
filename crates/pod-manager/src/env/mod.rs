//! A container's environment variables.

mod file;
#[cfg(test)]
mod scale_tests;
mod services;
#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc};

use futures_util::future::FutureExt;
use k8s_openapi::api::core::v1::{Container, EnvFromSource, EnvVarSource, Pod, Service};
use podwright_core::{
    data::{Data, DataKind},
    downward::{self, NodeInfo},
    expand::{self, MAX_BYTES},
    pod::{PodExt, items, text},
};
use tokio::task::coop::{consume_budget, unconstrained};

use crate::{
    ClusterError, Config,
    references::References,
    runtime::{ContainerSpec, Variables},
};

/// What Linux counts for a variable besides its name and value: `=`, a NUL and a pointer.
const VARIABLE_OVERHEAD: usize = 10;

/// A container's variables. It has no `Debug`, since they may hold secrets.
pub(crate) struct Environment {
    pub(crate) vars: Variables,
    /// What is left of `MAX_BYTES`.
    room: usize,
}

/// The message of a `CreateContainerConfigError`. It holds no value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Downward(#[from] downward::Error),
    #[error(transparent)]
    File(#[from] file::Error),
    #[error("services have not yet been read at least once, cannot construct envvars")]
    Services(#[source] ClusterError),
    #[error("{}", kind.not_found(name))]
    NotFound { kind: DataKind, name: String },
    #[error("couldn't find key {key} in {kind:?} {object}")]
    MissingKey { key: String, kind: DataKind, object: String },
    #[error("environment variable {0:?} has an unsupported valueFrom")]
    Unsupported(String),
    #[error("the value of environment variable {name:?} {why}")]
    Invalid { name: String, why: &'static str },
    #[error("the environment, command and arguments exceed {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// The node as it is now, for the downward API and the size of a tmpfs.
pub(crate) fn node_info(config: &Config) -> NodeInfo {
    let allocatable = config.allocatable();
    NodeInfo {
        name: config.node_name.clone(),
        ips: config.node_ips.borrow().clone(),
        cpu_millis: allocatable.cpu_millis,
        memory: allocatable.memory,
        ephemeral_storage: allocatable.ephemeral_storage,
    }
}

/// Resolves `envFrom`, then `env`, over the Services' variables.
pub(crate) async fn resolve(
    pod: &Pod,
    container: &Container,
    pod_ips: &[IpAddr],
    config: &Config,
    references: &References,
) -> Result<Environment, Error> {
    // Starts all first reads together, so that their waits overlap.
    Reference::all(container).for_each(|to| to.subscribe(references));
    let mut env = Environment { vars: Variables::new(), room: MAX_BYTES };

    let services = services(pod, references).await?;
    for (name, value) in services::variables(pod, &services) {
        env.set(name, value.into()).await?;
    }

    for source in items(&container.env_from) {
        let Some(reference) = Reference::to_whole(source) else { continue };
        let Some(data) = reference.read(references).await? else { continue };
        for (key, value) in data.variables() {
            env.set(format!("{}{key}", text(&source.prefix)), value.to_vec()).await?;
        }
    }

    for var in items(&container.env) {
        let value = match var.value_from.as_ref().filter(|_| text(&var.value).is_empty()) {
            None => env.expand(text(&var.value))?.into(),
            Some(EnvVarSource { field_ref: Some(field), .. }) => {
                downward::field(&field.field_path, pod, pod_ips, &node_info(config))?.into()
            }
            Some(EnvVarSource { resource_field_ref: Some(resource), .. }) => {
                downward::resource(resource, pod, Some(container), &node_info(config))?.into()
            }
            Some(source) if let Some(file) = file::FileKey::of(source) => {
                let Some(value) = Box::pin(file.read(pod, config)).await? else { continue };
                value
            }
            Some(source) => {
                let (reference, key) = Reference::to_key(source)
                    .ok_or_else(|| Error::Unsupported(var.name.clone()))?;
                let Some(value) = reference.read_key(key, pod, references).await? else { continue };
                value
            }
        };
        env.set(var.name.clone(), value).await?;
    }

    for word in items(&container.command).iter().chain(items(&container.args)) {
        env.room -= env.measure(word)?;
    }
    Ok(env)
}

/// Expands the command and its arguments with the container's final variables.
pub(crate) fn expand_command(spec: &mut ContainerSpec) -> Result<(), Error> {
    let mut environment = Environment { vars: spec.env.drain(..).collect(), room: MAX_BYTES };
    for word in spec.command.iter_mut().chain(&mut spec.args) {
        *word = environment.expand(word)?;
        environment.room -= word.len();
    }
    spec.env.extend(environment.vars);
    Ok(())
}

/// Subscribes to what the containers of an adopted pod were started with, and waits for nothing.
/// Their next start may come when the API server is away.
pub(crate) fn subscribe(pod: &Pod, references: &References) {
    drop(unconstrained(references.services()).now_or_never());
    for container in pod.all_containers() {
        Reference::all(container).for_each(|to| to.subscribe(references));
        let mounts_image = items(&pod.spec().volumes).iter().any(|it| it.image.is_some());
        if text(&container.image_pull_policy) == "Always" || mounts_image {
            let logins = items(&pod.spec().image_pull_secrets).iter();
            for to in logins.filter(|to| !to.name.is_empty()) {
                Reference::new(DataKind::Secret, &to.name, None).subscribe(references);
            }
        }
    }
}

async fn services(pod: &Pod, references: &References) -> Result<Arc<Vec<Arc<Service>>>, Error> {
    let annotations = pod.metadata.annotations.as_ref();
    let source = annotations.and_then(|all| all.get("kubernetes.io/config.source"));
    Ok(if source.is_some_and(|source| source != "api") {
        // A static pod may be the API server, so it takes what is known and waits for nothing.
        unconstrained(references.services()).now_or_never().and_then(Result::ok).unwrap_or_default()
    } else {
        references.services().await.map_err(Error::Services)?
    })
}

impl Environment {
    /// Replaces each `$(VAR)` that names a variable, and each `$$` by `$`, if the result fits.
    fn expand(&self, text: &str) -> Result<String, Error> {
        self.measure(text).map(|_| self.pieces(text).collect())
    }
    fn pieces<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        expand::pieces(text, |name| self.vars.get(name).map(String::as_str))
    }

    /// The length of `text` once expanded, if that fits.
    fn measure(&self, text: &str) -> Result<usize, Error> {
        self.fit(self.pieces(text).map(str::len).fold(0, usize::saturating_add))
    }

    fn fit(&self, bytes: usize) -> Result<usize, Error> {
        if bytes > self.room { Err(Error::TooLarge) } else { Ok(bytes) }
    }

    async fn set(&mut self, name: String, value: Vec<u8>) -> Result<(), Error> {
        // There may be half a million of them, and other pods must not wait for that.
        consume_budget().await;
        self.room -= self.fit(name.len() + value.len() + VARIABLE_OVERHEAD)?;
        // Caught here because a runtime's own complaint may quote the value.
        let invalid = |why| Error::Invalid { name: name.clone(), why };
        if value.contains(&0) {
            return Err(invalid("contains a NUL byte"));
        }
        let value = String::from_utf8(value).map_err(|_| invalid("is not valid UTF-8"))?;
        self.vars.insert(name, value);
        Ok(())
    }
}

/// A container's reference to a ConfigMap or a Secret.
struct Reference<'a> {
    kind: DataKind,
    name: &'a str,
    optional: bool,
}

impl<'a> Reference<'a> {
    fn new(kind: DataKind, name: &'a str, optional: Option<bool>) -> Self {
        Self { kind, name, optional: optional == Some(true) }
    }

    fn all(container: &'a Container) -> impl Iterator<Item = Self> {
        let whole = items(&container.env_from).iter().filter_map(Self::to_whole);
        let keys = items(&container.env).iter().filter_map(|var| var.value_from.as_ref());
        whole.chain(keys.filter_map(|source| Some(Self::to_key(source)?.0)))
    }

    fn to_whole(source: &'a EnvFromSource) -> Option<Self> {
        match (&source.config_map_ref, &source.secret_ref) {
            (Some(to), _) => Some(Self::new(DataKind::ConfigMap, &to.name, to.optional)),
            (_, Some(to)) => Some(Self::new(DataKind::Secret, &to.name, to.optional)),
            _ => None,
        }
    }

    fn to_key(source: &'a EnvVarSource) -> Option<(Self, &'a str)> {
        match (&source.config_map_key_ref, &source.secret_key_ref) {
            (Some(to), _) => Some((Self::new(DataKind::ConfigMap, &to.name, to.optional), &to.key)),
            (_, Some(to)) => Some((Self::new(DataKind::Secret, &to.name, to.optional), &to.key)),
            _ => None,
        }
    }

    fn subscribe(&self, references: &References) {
        drop(unconstrained(references.data(self.kind, self.name)).now_or_never());
    }

    async fn read(&self, references: &References) -> Result<Option<Data>, Error> {
        match references.data(self.kind, self.name).await? {
            None if !self.optional => {
                Err(Error::NotFound { kind: self.kind, name: self.name.into() })
            }
            data => Ok(data),
        }
    }

    async fn read_key(
        &self,
        key: &str,
        pod: &Pod,
        references: &References,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Some(data) = self.read(references).await? else { return Ok(None) };
        let Self { kind, name, optional } = self;
        match data.variable(key) {
            None if !optional => {
                let object = format!("{}/{name}", pod.namespace());
                Err(Error::MissingKey { key: key.into(), kind: *kind, object })
            }
            value => Ok(value.map(<[u8]>::to_vec)),
        }
    }
}
