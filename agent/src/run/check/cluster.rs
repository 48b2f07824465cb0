//! The node's credentials, and what the API server lets them do.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use hyper::{Request, header::CONTENT_TYPE};
use kube::Client;
use node_sync::credentials::{self, ClientCredentials, HOW_TO_REJOIN, kubeconfig, node_user};
use podwright_config::{KUBELET_VERSION, Settings};
use podwright_core::error::root_cause;
use resource_watch::CredentialError;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::report::Section;

const TIME_LIMIT: Duration = Duration::from_secs(10);
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const REQUESTS: &str = "certificatesigningrequests.certificates.k8s.io";

/// Verbs, and a resource as kubectl names it.
type Right = (&'static str, &'static str);

pub(super) async fn check(
    settings: &Settings,
    loaded: Option<Result<ClientCredentials, credentials::Error>>,
) -> Section {
    let mut section = Section::new("cluster");
    match loaded {
        Some(loaded) => {
            let outcome = async { inspect(&mut section, settings, loaded?).await }.await;
            section.unless_ok(outcome);
        }
        None if settings.has_static_pods() => section.fine("the node is standalone"),
        None => section.problem(
            "--kubeconfig is missing; name the file with the node's credentials, or run without \
             a cluster with --pod-manifest-path",
        ),
    }
    section
}

async fn inspect(
    section: &mut Section,
    settings: &Settings,
    loaded: ClientCredentials,
) -> Result<()> {
    let (own, name) = (&settings.credentials, &settings.pods.node_name);
    let bootstrap = own.bootstrap_kubeconfig.as_ref().filter(|path| path.exists());
    let expired = loaded.pair.as_ref().filter(|pair| pair.has_expired());
    if let Some(path) = bootstrap.filter(|_| !loaded.has_joined || expired.is_some()) {
        let client = kubeconfig::connect(kubeconfig::load_config(path)?)?;
        check_version(section, &client).await?;
        if !lacking(&client, name, &[("create list watch", REQUESTS)]).await?.is_empty() {
            bail!(
                "the user of {} may not ask for a certificate; bind its group to the ClusterRole \
                 system:node-bootstrapper",
                path.display()
            );
        }
        section.fine("the node has no valid certificate, and may ask for one");
        return Ok(());
    }
    if let Some(pair) = expired {
        bail!("the client certificate expired at {}; {HOW_TO_REJOIN}", pair.not_after);
    }

    let Some(client) = loaded.connect()? else {
        bail!("there are no credentials; {HOW_TO_REJOIN}")
    };
    check_version(section, &client).await?;
    let lacking = lacking(&client, name, &rights(settings)).await?;
    if !lacking.is_empty() {
        let user = loaded.pair.as_ref().map_or("the kubeconfig's user", |pair| &pair.user);
        bail!(
            "{user} may not {}; the user must be {} in the group system:nodes (see \
             --hostname-override), and the API server needs the Node authorizer",
            lacking.join(", "),
            node_user(name)
        );
    }
    section.fine(&format!("the credentials have the rights of the node {name}"));
    match loaded.pair {
        Some(pair) if own.rotates_client => {
            section.fine(&format!("the client certificate is renewed before {}", pair.not_after));
        }
        Some(pair) => section.warn(&format!(
            "the client certificate expires at {}; set rotateCertificates to have it renewed",
            pair.not_after
        )),
        None => {}
    }
    Ok(())
}

fn rights(settings: &Settings) -> Vec<Right> {
    let (server, credentials) = (&settings.server, &settings.credentials);
    let asks_for_certificates = credentials.rotates_client || credentials.requests_serving;
    [
        (true, ("list watch", "nodes")),
        (settings.sync.register, ("create", "nodes")),
        (true, ("patch", "nodes/status")),
        (true, ("create patch", "leases.coordination.k8s.io")),
        (true, ("list watch create delete", "pods")),
        (true, ("patch", "pods/status")),
        (true, ("list watch", "services")),
        (true, ("create patch", "events")),
        (server.enabled && server.token_review, ("create", "tokenreviews.authentication.k8s.io")),
        (
            server.enabled && server.access_review,
            ("create", "subjectaccessreviews.authorization.k8s.io"),
        ),
        (asks_for_certificates, ("create list watch", REQUESTS)),
    ]
    .into_iter()
    .filter_map(|(is_needed, right)| is_needed.then_some(right))
    .collect()
}

/// A review stores nothing in the cluster.
async fn lacking(client: &Client, node: &str, rights: &[Right]) -> Result<Vec<String>> {
    let mut lacking = Vec::new();
    for &(verbs, full_name) in rights {
        let (resource, group) = full_name.split_once('.').unwrap_or((full_name, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let mut denied = Vec::new();
        for verb in verbs.split(' ') {
            let mut action = json!({
                "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            });
            match (resource, verb) {
                ("pods", "list" | "watch") => {
                    action["fieldSelector"]["rawSelector"] = format!("spec.nodeName={node}").into();
                }
                ("nodes" | "leases", _) if verb != "create" => action["name"] = node.into(),
                _ => {}
            }
            if resource == "leases" {
                action["namespace"] = "kube-node-lease".into();
            }
            let review = json!({"spec": {"resourceAttributes": action}}).to_string();
            let request = Request::post(REVIEWS).header(CONTENT_TYPE, "application/json");
            if call(client, request.body(review.into())?).await?["status"]["allowed"] != true {
                denied.push(verb);
            }
        }
        if !denied.is_empty() {
            lacking.push(format!("{} {full_name}", denied.join("/")));
        }
    }
    Ok(lacking)
}

async fn check_version(section: &mut Section, client: &Client) -> Result<()> {
    let version = call(client, Request::get("/version").body(Vec::new())?).await?;
    let minor = |version: &str| version.split('.').nth(1)?.parse::<u32>().ok();
    let theirs = version["gitVersion"].as_str().unwrap_or_default();
    if let Some((ours, minor)) = minor(KUBELET_VERSION).zip(minor(theirs))
        && !(ours..=ours + 3).contains(&minor)
    {
        section.warn(&format!(
            "the API server is 1.{minor} and podwright acts as kubelet 1.{ours}, which Kubernetes \
             supports with an API server of that version or one of the next three"
        ));
    }
    Ok(())
}

async fn call(client: &Client, request: Request<Vec<u8>>) -> Result<Value> {
    let unanswered = |why: &str| {
        anyhow!(
            "no answer from the API server: {why}; check the kubeconfig's server and certificate \
             authority, and the network"
        )
    };
    let outcome = loop {
        let outcome = timeout(TIME_LIMIT, client.request_text(request.clone())).await;
        let Ok(Err(kube::Error::Service(cause))) = &outcome else { break outcome };
        match cause.downcast_ref::<CredentialError>() {
            // A plugin has a time limit of its own.
            Some(error) if error.is_pending() => {}
            Some(error) => bail!("{error}; check the kubeconfig's user"),
            None => break outcome,
        }
    };
    match outcome {
        Ok(Ok(reply)) => Ok(serde_json::from_str(&reply).unwrap_or_default()),
        Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
            bail!(
                "the API server does not accept the credentials; {HOW_TO_REJOIN}; for the token to \
                 replace a certificate that has not expired, remove the kubeconfig"
            )
        }
        Ok(Err(kube::Error::Api(status))) => {
            bail!("the API server answered {}: {:.300}", status.code, status.message)
        }
        Ok(Err(error)) => Err(unanswered(&root_cause(&error).to_string())),
        Err(_) => Err(unanswered("timed out")),
    }
}
