//! Against OpenSSL's server, held to one choice at a time.

use std::process::Stdio;

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    Outcome,
    tests::{install_provider, run_hook, run_probe},
};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const RSA: &str = "rsa:1024";

/// Whether a probe and a hook get through to a server with such a key and these options.
async fn reaches(key: &str, options: &str) -> bool {
    install_provider();
    let folder = tempfile::tempdir().unwrap();
    let openssl = |arguments: String| {
        let mut command = Command::new("openssl");
        command.args(arguments.split(' ')).current_dir(&folder).kill_on_drop(true);
        command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut make = openssl(format!("req -x509 -nodes -subj /CN=x -keyout k -out c -newkey {key}"));
    assert!(make.wait().await.unwrap().success());
    let mut server = openssl(format!("s_server -www -accept 127.0.0.1:0 -key k -cert c {options}"));
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let port = loop {
        let line = lines.next_line().await.unwrap().expect(options);
        if let Some(port) = line.strip_prefix("ACCEPT 127.0.0.1:") {
            break port.parse().unwrap();
        }
    };
    let get = json!({"httpGet": {"port": "web", "scheme": "HTTPS"}});
    let passes = run_probe(port, get.clone()).await == Outcome::Success;
    assert_eq!(run_hook(port, get).await.is_ok(), passes, "{options}");
    passes
}

/// kubernetes/kubernetes#38144
#[tokio::test]
#[ignore = "needs openssl: run scripts/test"]
async fn all_that_the_kubelet_offers_is_offered() {
    let cases = [
        (P256, "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA"),
        (P256, "-tls1_2 -cipher ECDHE-ECDSA-AES256-SHA"),
        (RSA, "-tls1_2 -cipher ECDHE-RSA-AES128-SHA:@SECLEVEL=0"),
        (RSA, "-tls1_2 -cipher ECDHE-RSA-AES256-SHA:@SECLEVEL=0"),
        (P256, "-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305"),
        (RSA, "-tls1_2 -cipher ALL:@SECLEVEL=0 -sigalgs RSA+SHA1"),
        (P256, "-tls1_2 -cipher ALL:@SECLEVEL=0 -sigalgs ECDSA+SHA1"),
        (P521, "-tls1_2 -groups P-521"),
        (P521, "-tls1_3 -groups P-521"),
        ("ed25519", "-tls1_2"),
        (P256, "-tls1_3 -groups P-384 -verify 1 -alpn http/1.1"),
    ];
    let mut missed = Vec::new();
    for (key, options) in cases {
        if !reaches(key, options).await {
            missed.push(options);
        }
    }
    assert_eq!(missed, [""; 0]);
    // Nor does the kubelet offer a suite with no forward secrecy.
    assert!(!reaches(RSA, "-tls1_2 -cipher AES128-SHA:@SECLEVEL=0").await);
}

/// OpenSSL has this group only since 3.5, so the server's side is played here.
#[test]
fn the_hybrid_group_agrees_on_a_secret() {
    use ml_kem::{EncapsulationKey, MlKem768, TryKeyInit};
    use rustls::{NamedGroup, crypto::ring::kx_group::X25519};

    install_provider();
    let groups = super::groups::missing_from(&[X25519]);
    let group = groups.iter().find(|it| it.name() == NamedGroup::X25519MLKEM768).unwrap();
    let client = group.start().unwrap();
    let (key, point) = client.pub_key().split_at(1184);
    let key = EncapsulationKey::<MlKem768>::new_from_slice(key).unwrap();
    let (ciphertext, first) = key.encapsulate_deterministic(&[7; 32].into());
    let second = X25519.start_and_complete(point).unwrap();
    let secret = client.complete(&[&ciphertext[..], &second.pub_key].concat()).unwrap();
    assert_eq!(secret.secret_bytes(), [&first[..], second.secret.secret_bytes()].concat());
    assert!(group.start().unwrap().complete(&[0; 40]).is_err());
}
