//! Programs that run when pods change, by shell-operator's protocol.
//!
//! `feed` turns watches into each binding's view, `queues` turns changes of a view into tasks, and
//! `engine` has a `hook` run each task as a `process`. What that writes goes to `patch` and
//! `custom_metrics`.

mod config;
mod context;
mod custom_metrics;
mod documents;
mod engine;
mod feed;
mod fields;
mod files;
mod hook;
mod jq;
mod kinds;
mod metrics;
mod object;
mod patch;
mod process;
mod queues;
mod select;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::future::join_all;

use self::{
    config::Config,
    custom_metrics::CustomMetrics,
    engine::Engine,
    feed::Listener,
    hook::Hook,
    metrics::Metrics,
    patch::Patcher,
    process::{Failure, Program},
    queues::Queues,
};
use crate::{Blocker, BoxError, Builder, Context, FieldError, lock};

impl Builder {
    /// Runs the executables under `folder` as shell-operator would, on this node's pods only.
    ///
    /// They are read once, when the observer is run, and it ends if one of them is refused. A
    /// binding on another kind than Pod needs the verbs `list` and `watch` on that kind, and what
    /// a hook writes to `KUBERNETES_PATCH_PATH` is done with the observer's client.
    ///
    /// A `jqFilter` that does not end is stopped by unwinding, so do not build with
    /// `panic = "abort"`. As process 1, the observer reaps the orphans that hooks leave: all its
    /// children outside its own process group.
    pub fn hooks(self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        self.part("hooks", move |context, starting| Box::pin(run(folder, context, starting)))
    }
}

async fn run(folder: PathBuf, context: Context, starting: Blocker) -> Result<(), BoxError> {
    let (programs, configs): (Vec<_>, Vec<_>) = load(&folder, &context).await?.into_iter().unzip();
    let (metrics, custom) = (Metrics::register(&context), CustomMetrics::default());
    lock(&context.status.unprefixed).register_collector(Box::new(custom.clone()));
    let patcher = Arc::new(Patcher::new(context.client.clone()));
    let hooks = programs.into_iter().zip(&configs).map(|(program, config)| Hook {
        metrics: metrics.of_hook(&program.name),
        program,
        rate: config.rate,
        bucket: Default::default(),
        patcher: patcher.clone(),
        custom_metrics: custom.clone(),
    });
    let (hooks, queues) = (hooks.collect(), Queues::new(configs, &metrics));
    let (queue_count, bindings) = (queues.count(), queues.bindings().collect::<Vec<_>>());
    let engine = &Engine::new(hooks, queues, context.settings.clone());

    let listeners = bindings.into_iter().enumerate();
    let listeners =
        listeners.map(|(index, (hook, binding))| Listener { engine, index, hook, binding });
    let feeds = feed::run(listeners.collect(), &context);
    let start = async {
        engine.start().await;
        drop(starting);
    };
    let workers = join_all((0..queue_count).map(|queue| engine.work(queue)));
    let work = async {
        tokio::join!(start, workers);
        Ok(())
    };
    tokio::try_join!(feeds, work)?;
    Ok(())
}

/// Reports every hook that is refused, not only the first.
async fn load(folder: &Path, context: &Context) -> Result<Vec<(Program, Config)>, BoxError> {
    // Each hook runs in its own folder.
    let folder = std::path::absolute(folder)?;
    let root = folder.clone();
    let found = blocking(move || files::find(&root)).await?;
    if found.is_empty() {
        tracing::info!("there are no hooks in {folder:?}");
    } else {
        process::private_folder().map_err(|error| format!("a hook {}", Failure::Files(error)))?;
    }
    let (mut hooks, mut refusals) = (Vec::new(), Vec::new());
    for relative in found {
        let program = Program {
            name: podwright_core::text::printable(&relative.to_string_lossy()),
            path: folder.join(relative),
            node: context.node.clone(),
            settings: context.settings.clone(),
        };
        match configure(&program, &folder).await {
            Ok(config) => hooks.push((program, config)),
            Err(problem) => refusals.push(format!("{} --config: {problem}", program.name)),
        }
    }
    if refusals.is_empty() { Ok(hooks) } else { Err(refusals.join("; ").into()) }
}

#[derive(Debug, thiserror::Error)]
enum ConfigError {
    #[error(transparent)]
    Run(Failure),
    #[error("{0}: {1}")]
    Script(#[source] Failure, &'static str),
    #[error(transparent)]
    Invalid(#[from] FieldError),
}

async fn configure(program: &Program, folder: &Path) -> Result<Config, ConfigError> {
    let output =
        program.config(folder).await.map_err(|failure| match files::diagnose(&program.path) {
            Some(diagnosis) => ConfigError::Script(failure, diagnosis),
            None => ConfigError::Run(failure),
        })?;
    let config = blocking(move || Config::parse(&output)).await?;
    let bindings: Vec<_> = config.bindings.iter().map(|binding| binding.name.as_str()).collect();
    let bindings = [Vec::from_iter(config.on_startup.map(|_| "onStartup")), bindings].concat();
    tracing::info!("the hook {} has the bindings {bindings:?}", program.name);
    Ok(config)
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
