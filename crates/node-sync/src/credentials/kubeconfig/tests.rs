use std::fs;

use k8s_openapi::ByteString;
use podwright_core::error::chain;
use serde_json::json;

use super::*;

const GOOD: &str = "\
current-context: a
contexts: [{name: a, context: {cluster: c, user: u}}, {name: b, context: {cluster: d, user: u}}]
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}, {name: d, cluster: {server: 'https://127.0.0.1:2'}}]
users: [{name: u, user: {token: hunter2}}]
";

fn saved(text: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn load(text: &str, context: Option<&str>) -> Result<Config> {
    find_config(Some(saved(text).path()), context)
}

/// [`GOOD`], with these fields in its cluster, and these in place of its token.
fn with(cluster: &str, user: &str) -> String {
    GOOD.replace(":1'", &format!(":1', {cluster}")).replace("token: hunter2", user)
}

#[test]
fn the_context_flag_wins_over_the_current_context() {
    assert_eq!(load(GOOD, None).unwrap().cluster_url.port_u16(), Some(1));
    assert_eq!(load(GOOD, Some("b")).unwrap().cluster_url.port_u16(), Some(2));
}

#[test]
fn each_mistake_gets_one_line_with_its_cause_and_no_secret() {
    for (text, context, expected) in [
        (
            GOOD.into(),
            Some("z"),
            "no context \"z\"; pass --context or set current-context, to one of: a, b",
        ),
        (GOOD.replace("current-context: a", ""), None, "no current context"),
        (GOOD.replace("hunter2}", "hunter2"), None, "not valid at line 4"),
        (GOOD.replace("contexts: ", "contexts:\u{a0}"), None, "no-break space in line 2"),
        (GOOD.replace("https://", ""), None, "write it as https://HOST:PORT"),
        (GOOD.replace("name: c,", "name: e,"), None, "correct the context's cluster"),
        (with("certificate-authority-data: aGk=", ""), None, "no certificate in PEM form"),
        (with("proxy-url: 'ftp://a:hunter2@p'", ""), None, "proxy-url is not"),
        (String::new(), None, "has no contexts"),
    ] {
        let message = chain(&load(&text, context).unwrap_err());
        assert!(message.contains(expected), "{message}");
        assert!(!message.contains('\n') && !message.contains("hunter2"), "{message}");
    }
    let cut_short = load_config(saved(b"\xff\xfea\0b").path()).unwrap_err();
    assert!(chain(&cut_short).ends_with("save it as UTF-8"));
}

#[test]
fn a_nodes_kubeconfig_gets_no_advice_about_flags() {
    let files = ["current-context: z", "current-context: ''", ""]
        .map(|line| saved(GOOD.replace("current-context: a", line)));
    for file in &files {
        let message = load_config(file.path()).unwrap_err().to_string();
        assert!(message.ends_with("; set current-context to one of: a, b"), "{message}");
    }
    // It may be the bootstrap kubeconfig.
    assert!(!load_config(Path::new("/nonexistent")).unwrap_err().to_string().contains("--"));
}

#[tokio::test]
async fn base64_may_be_wrapped() {
    let pair = rcgen::generate_simple_self_signed([]).unwrap();
    for line_end in ["\n", "\r\n", " "] {
        let [chain, key] = [pair.cert.pem(), pair.signing_key.serialize_pem()].map(|pem| {
            let base64 = json!(ByteString(pem.into()));
            let lines = base64.as_str().unwrap().as_bytes().chunks(76);
            json!(String::from_iter(
                lines.flat_map(|line| [str::from_utf8(line).unwrap(), line_end])
            ))
        });
        let user = format!("client-certificate-data: {chain}, client-key-data: {key}");
        let config = load(&with(&format!("certificate-authority-data: {chain}"), &user), None);
        let config = config.unwrap();
        assert_eq!(config.root_cert, Some(vec![pair.cert.der().to_vec()]));
        connect(config).unwrap();
    }
}

#[tokio::test]
async fn an_empty_value_is_unset_and_tls_settings_imply_https() {
    let cluster = "certificate-authority: '', certificate-authority-data: '', proxy-url: '', \
        tls-server-name: '', insecure-skip-tls-verify: true";
    let user = "token: '', tokenFile: '', client-certificate: '', client-key-data: '', as: ''";
    let config = load(&with(cluster, user).replace("https://", ""), None).unwrap();
    assert_eq!(config.cluster_url, "https://127.0.0.1:1/");
    assert_eq!(json!(config.auth_info), json!({}));
    connect(config).unwrap();
}

#[test]
fn a_proxy_url_holds_even_for_loopback() {
    let config = load(&with("proxy-url: 'socks5://p'", ""), None).unwrap();
    assert_eq!(config.proxy_url.unwrap(), "socks5://p/");
}
