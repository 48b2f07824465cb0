//! Which servers the client talks to.

use std::fs;

use super::*;

async fn verdict(trusted: &CertificateDer<'_>, (own, key): &Pair) -> String {
    let mut config = server(Some(acceptor(own, key))).await;
    config.root_cert = Some(vec![trusted.to_vec()]);
    ask(&http2_client(config).unwrap()).await
}

/// kube-rs/kube#1767
#[tokio::test]
async fn the_servers_own_certificate_stands_for_it_and_for_no_other() {
    let ca = ca();
    let [own, sibling] = [(); 2].map(|()| issue(&params("127.0.0.1"), &ca));
    assert_eq!(verdict(&own.0, &own).await, "none");
    assert!(verdict(&own.0, &sibling).await.contains("UnknownIssuer"));

    let ca_as_server = (ca.der().clone(), KeyPair::from_pem(&ca.key().serialize_pem()).unwrap());
    assert_eq!(verdict(ca.der(), &ca_as_server).await, "none");

    let no_ca = CertifiedIssuer::self_signed(params("127.0.0.1"), KeyPair::generate().unwrap());
    let no_ca = no_ca.unwrap();
    let forged = issue(&params("127.0.0.1"), &no_ca);
    assert!(verdict(no_ca.der(), &forged).await.contains("UnknownIssuer"));
}

#[tokio::test]
async fn a_trusted_certificate_is_still_held_to_its_name_time_and_purpose() {
    let [mut old, mut early, mut for_clients] = [(); 3].map(|()| params("127.0.0.1"));
    old.not_after = rcgen::date_time_ymd(2001, 1, 1);
    early.not_before = rcgen::date_time_ymd(2999, 1, 1);
    for_clients.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ClientAuth];
    for (params, expected) in [
        (params("other.invalid"), "not valid for name"),
        (old, "Expired"),
        (early, "NotValidYet"),
        (for_clients, "InvalidPurpose"),
    ] {
        let own = issue(&params, &ca());
        let verdict = verdict(&own.0, &own).await;
        assert!(verdict.contains(expected), "{verdict}");
    }
}

#[tokio::test]
async fn each_connection_is_checked_by_the_ca_file_as_it_is_then() {
    let (issuer, other, file) = (ca(), ca(), tempfile::NamedTempFile::new().unwrap());
    let (own, key) = issue(&params("127.0.0.1"), &issuer);
    let mut config = server(Some(acceptor(&own, &key))).await;
    config.root_cert_file = Some(file.path().into());
    fs::write(&file, other.pem()).unwrap();
    let client = http2_client(config).unwrap();
    for (content, expected) in [
        (other.pem(), "UnknownIssuer"),
        (other.pem() + &issuer.pem(), "none"),
        (String::new(), "none"),
        (other.pem(), "UnknownIssuer"),
    ] {
        fs::write(&file, content).unwrap();
        let verdict = ask(&client).await;
        assert!(verdict.contains(expected), "{verdict}");
    }
}
