//! `podwright watch`: the pod stream, printed.

mod json;
mod owners;
mod print;
mod table;

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, ensure};
use node_sync::credentials::kubeconfig;
use pod_source::{Handle, Manifests, PodFilter, PodJson, PodSource, PodView};
use podwright_config::empty_flag::{self, OptionalPath, OrEmpty};
use resource_watch::{ErrorKind, OwnerChains};
use tokio::{
    io::{Interest, unix::AsyncFd},
    signal::unix::{SignalKind, signal},
    spawn,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node whose pods to watch
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: String,
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Only pods with these labels, as in -l 'app=web,tier in (a,b)'
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only pods with these fields, as in status.phase!=Succeeded
    #[arg(long, value_name = "SELECTOR", conflicts_with = "pod_manifest_path")]
    field_selector: Option<String>,
    /// Only namespaces with these labels
    #[arg(long, value_name = "SELECTOR")]
    namespace_selector: Option<String>,
    /// The static pods of this folder or file; the cluster's too only with --kubeconfig or --context
    #[arg(long, value_name = "PATH", conflicts_with_all = ["namespace", "selector", "namespace_selector"])]
    pod_manifest_path: Option<PathBuf>,
    /// Show each pod's controlling owners, such as its ReplicaSet and Deployment
    #[arg(long)]
    owners: bool,
    /// How to print
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", value_parser = empty_flag::path(), or_empty())]
    kubeconfig: OptionalPath,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A row for each pod of a message
    Table,
    /// A line of JSON for each message
    Json,
    /// The same, with each pod's identity, labels, annotations, owners, addresses, phase and containers
    Compact,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let (mut source, mut chains) = (PodSource::builder(), None);
    if args.pod_manifest_path.is_none() || args.kubeconfig.is_some() || args.context.is_some() {
        let config = kubeconfig::find_config(args.kubeconfig.as_deref(), args.context.as_deref())?;
        let filter = PodFilter::node(&args.node)
            .namespace(args.namespace.unwrap_or_default())
            .labels(args.selector.unwrap_or_default())
            .fields(args.field_selector.unwrap_or_default())
            .namespace_labels(args.namespace_selector.unwrap_or_default());
        let client = kubeconfig::connect(config)?;
        chains = args.owners.then(|| OwnerChains::new(client.clone()));
        source = source.api(client, filter);
    }
    ensure!(
        args.owners == chains.is_some(),
        "--owners needs a cluster: add --kubeconfig or --context"
    );
    if let Some(path) = args.pod_manifest_path {
        source = source.files(Manifests::new(path, &args.node));
    }
    let (handle, running, printing) = match args.output {
        Format::Table => {
            let (source, mut table) = (source.build()?, table::Table::default());
            let printing = print::messages(
                source.subscribe(),
                chains,
                |pod| pod.metadata.clone(),
                move |update, owners, out| *out += &table.rows(update, owners),
            );
            (source.handle().views(), spawn(source.run()), spawn(printing))
        }
        Format::Json => {
            let source = source.build()?;
            let metadata =
                |pod: &PodJson| PodView::from_json(pod.as_str()).unwrap_or_default().metadata();
            let printing =
                print::messages(source.handle().json().subscribe(), chains, metadata, json::line);
            (source.handle().views(), spawn(source.run()), spawn(printing))
        }
        Format::Compact => {
            let source = source.build_compact()?;
            let printing =
                print::messages(source.subscribe(), chains, PodView::metadata, json::line);
            (source.handle(), spawn(source.run()), spawn(printing))
        }
    };
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

    tokio::select! {
        ended = running => Ok(ended?),
        printed = printing => printed?,
        Err(error) = first_list(&handle, &args.node) => Err(error),
        Ok(()) = stdout_closed() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Waits for the sync. The source would retry a selector that the server rejects for ever.
async fn first_list(source: &Handle<PodView>, node: &str) -> Result<()> {
    while tokio::time::timeout(Duration::from_millis(100), source.synced()).await.is_err() {
        let health = source.health();
        let mut errors =
            [health.api, health.namespaces].into_iter().filter_map(|watch| watch?.last_error);
        if let Some(error) = errors.find(|error| error.kind() == ErrorKind::Invalid) {
            return Err(anyhow!("{error}; write selectors as for `kubectl -l`"));
        }
    }
    if source.health().pods == 0 {
        tracing::info!("no matching pods on node {node} yet");
    }
    Ok(())
}

/// Ends when the reader of a pipe goes, even if there is nothing to write. Fails for a plain file.
#[allow(unsafe_code)]
async fn stdout_closed() -> io::Result<()> {
    // SAFETY: nothing in this process closes or replaces stdout.
    let stdout = unsafe { AsyncFd::register_with_interest(io::stdout(), Interest::ERROR) }?;
    stdout.ready(Interest::ERROR).await.map(drop)
}
