use std::{fs, process::Command, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use pod_manager::{CertificateRequest, Cluster, Lookup, PodCertificate, Subscription};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{key::Key, *};
use crate::{
    ApiCluster,
    fake::{self, Server, refused},
};

const MINUTE: Duration = Duration::from_secs(60);

/// An API server that has both kinds in this `version`, and lists these `objects`. It takes a
/// request only if it has this `field`.
fn cluster(
    version: &'static str,
    field: &'static str,
    mut objects: impl FnMut() -> Value + Send + 'static,
) -> (Server, ApiCluster) {
    let server = Server::new();
    server.answer(move |seen| match &seen.line {
        line if line.ends_with(&format!("{GROUP}/{version}")) => {
            let kinds = ["ClusterTrustBundle", "PodCertificateRequest"];
            (200, json!({"resources": kinds.map(|kind| json!({"kind": kind}))}))
        }
        line if line.starts_with("GET /api/v1/") => (200, json!({"metadata": {"uid": "u"}})),
        line if !line.contains(&format!("/{version}/")) => refused(404, "NotFound", "no"),
        line if line.starts_with("POST") && seen.body["spec"][field].is_null() => {
            refused(422, "Invalid", "no key")
        }
        line if line.starts_with("POST") => (201, json!({"metadata": {"name": "req-1"}})),
        line if line.contains("watch=") => refused(503, "ServiceUnavailable", "away"),
        _ => (200, json!({"metadata": {"resourceVersion": "1"}, "items": objects()})),
    });
    let cluster = ApiCluster::new(server.api().0, "n");
    (server, cluster)
}

fn object(name: &str, field: &str, value: Value) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": "1"}, field: value})
}

fn answered(status: Value) -> Value {
    json!([object("req-1", "status", status)])
}

/// For an hour, and to be refreshed after half of it.
fn issued() -> Value {
    let after = |minutes| (Timestamp::now() + SignedDuration::from_mins(minutes)).to_string();
    answered(json!({
        "conditions": [{"type": "Issued"}],
        "certificateChain": format!("a comment\n{}", to_pem("CERTIFICATE", b"leaf")),
        "notBefore": after(0),
        "beginRefreshAt": after(30),
        "notAfter": after(60),
    }))
}

fn ask(cluster: &ApiCluster) -> Subscription<PodCertificate> {
    let (signer_name, key_type) = ("a.io/b".into(), "ED25519".into());
    let request = CertificateRequest { signer_name, key_type, ..CertificateRequest::default() };
    cluster.pod_certificate(&fake::pod("uid", 1, json!({})), &request)
}

fn shown<T: Clone>(subscription: &Subscription<T>) -> Result<T, String> {
    match &*subscription.borrow() {
        Lookup::Present(it) => Ok(T::clone(it)),
        Lookup::Failed(error) => Err(error.to_string()),
        Lookup::Absent | Lookup::Pending => Err(String::new()),
    }
}

async fn requests(server: &Server, minutes: u32) -> usize {
    let seen = server.seen_after(minutes * MINUTE).await;
    seen.iter().filter(|it| it.line.starts_with("POST")).count()
}

#[tokio::test(start_paused = true)]
async fn a_request_takes_the_form_that_the_server_knows() {
    for (version, field, posts) in [
        ("v1alpha1", "proofOfPossession", 2),
        ("v1beta1", "proofOfPossession", 2),
        ("v1beta1", "stubPKCS10Request", 1),
        ("v1", "stubPKCS10Request", 1),
    ] {
        let (server, cluster) = cluster(version, field, issued);
        let certificate = ask(&cluster);
        assert_eq!(requests(&server, 1).await, posts, "{version} {field}");
        assert_eq!(shown(&certificate).unwrap().chain, to_pem("CERTIFICATE", b"leaf"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_certificate_is_replaced_in_time_with_a_new_key_and_outlasts_a_denial() {
    let denied = answered(json!({"conditions": [{"type": "Denied"}]}));
    let mut answers = [issued(), denied].into_iter();
    let (server, cluster) = cluster("v1", "podUID", move || answers.next().unwrap_or_else(issued));
    let mut certificate = ask(&cluster);
    assert_eq!(requests(&server, 24).await, 1);
    let first = shown(&certificate).unwrap();

    certificate.mark_unchanged();
    timeout(13 * MINUTE, certificate.changed()).await.unwrap().unwrap();
    assert!(shown(&certificate).unwrap().key != first.key);
    assert_eq!(requests(&server, 1).await, 2);
    drop(certificate);
    assert!(server.seen_after(120 * MINUTE).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn without_a_certificate_the_pod_is_told_why() {
    let denied = json!({"conditions": [{"type": "Denied", "reason": "No", "message": "a\nb"}]});
    for (version, objects, why) in [
        ("v1", answered(json!({})), "waiting for the signer a.io/b"),
        ("v1", answered(denied), r"PodCertificateRequest req-1 was denied: No: a\nb"),
        ("v1", json!([]), "req-1 was deleted unanswered"),
        ("v2", json!([]), "the API server does not serve PodCertificateRequests"),
    ] {
        let (server, cluster) = cluster(version, "podUID", move || objects.clone());
        let certificate = ask(&cluster);
        server.seen().await;
        assert_eq!(shown(&certificate).err().unwrap(), why);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bundles_of_a_signer_are_united_with_each_anchor_once() {
    let [a, b] = [b"a", b"b"].map(|der| to_pem("CERTIFICATE", der));
    let bundle = |name, text| object(name, "spec", json!({"trustBundle": text}));
    let bundles = json!([bundle("one", format!("{b}# old\n{a}")), bundle("two", b.clone())]);
    let (server, cluster) = cluster("v1beta1", "", move || bundles.clone());
    let selector = json!({"matchExpressions": [{"key": "live", "operator": "Exists"}]});
    let projection = json!({"signerName": "a.io/b", "labelSelector": selector, "path": "ca"});
    let anchors = cluster.trust_anchors(&serde_json::from_value(projection).unwrap());
    let list = server.seen().await.swap_remove(2).line;
    assert!(list.contains("labelSelector=live") && list.contains("signerName"), "{list}");
    assert_eq!(shown(&anchors), Ok(a + &b));
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn openssl_reads_each_kind_of_key_and_accepts_its_request() {
    let folder = tempfile::tempdir().unwrap();
    let openssl = |arguments: &str, input: &[u8]| {
        fs::write(folder.path().join("in"), input).unwrap();
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).args(["-inform", "DER", "-in", "in"]);
        command.current_dir(&folder).output().unwrap()
    };
    for key_type in ["ED25519", "ECDSAP256", "ECDSAP384", "ECDSAP521", "RSA3072"] {
        let key = Key::generate(key_type, "uid").await.unwrap();
        let public = openssl("pkey -pubout -outform DER", &key.private).stdout;
        assert_eq!(public, key.public, "{key_type}");
        let verdict = openssl("req -noout -verify", &key.stub_request);
        let verdict = String::from_utf8([verdict.stdout, verdict.stderr].concat()).unwrap();
        assert!(verdict.contains("verify OK"), "{key_type}: {verdict}");
    }
    assert!(Key::generate("DSA", "uid").await.is_err());
}
