//! Reads a kubeconfig as kubectl does. kube's own loader is stricter about base64, empty values and
//! the proxy variables.

use std::{
    io::ErrorKind,
    path::{self, Path},
};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use podwright_core::{file::read_bounded, text};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};

use super::{
    error::{Error, MAX_SIZE, Result},
    proxy,
};

/// Empty values are unset in the result, base64 is on one line, and paths are absolute.
pub(crate) fn read(path: &Path) -> Result<Kubeconfig> {
    let bytes = read_bounded(path, MAX_SIZE).map_err(|cause| match cause.kind() {
        ErrorKind::FileTooLarge => Error::TooLarge(path.into()),
        _ => Error::Read(path.into(), cause),
    })?;
    let text = text::decode(&bytes).map_err(|cause| Error::Encoding(path.into(), cause))?;
    let mut file = Kubeconfig::from_yaml(&text).map_err(|error| match error {
        // The parser's own message quotes the lines around the mistake, which may hold a token.
        KubeconfigError::Parse(cause) => {
            let place = cause
                .location()
                .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            // It looks like a space, and the parser stumbles somewhere else.
            let cure = match text.lines().position(|line| line.contains('\u{a0}')) {
                Some(index) => format!("replace the no-break space in line {}", index + 1),
                None => "correct its YAML".into(),
            };
            Error::Syntax { path: path.into(), place: place.unwrap_or_default(), cure }
        }
        error => Error::Invalid(path.into(), error.into()),
    })?;

    let mut folder = path::absolute(path).map_err(|cause| Error::Read(path.into(), cause))?;
    folder.pop();
    [&mut file.current_context, &mut file.kind, &mut file.api_version]
        .into_iter()
        .for_each(unset_empty);
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        [&mut cluster.proxy_url, &mut cluster.tls_server_name].into_iter().for_each(unset_empty);
        resolve(&mut cluster.certificate_authority, &folder);
        let data = cluster.certificate_authority_data.as_deref();
        cluster.certificate_authority_data = data.and_then(unwrapped);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        tidy_user(user, &folder);
    }
    Ok(file)
}

fn tidy_user(user: &mut AuthInfo, folder: &Path) {
    for path in [&mut user.client_certificate, &mut user.client_key, &mut user.token_file] {
        resolve(path, folder);
    }
    // A bare name is looked for in `PATH`.
    if let Some(exec) = &mut user.exec
        && exec.command.as_ref().is_some_and(|command| command.contains('/'))
    {
        resolve(&mut exec.command, folder);
    }
    let names = [&mut user.username, &mut user.impersonate, &mut user.impersonate_uid];
    names.into_iter().for_each(unset_empty);
    user.token.take_if(|token| token.expose_secret().is_empty());
    user.client_certificate_data = user.client_certificate_data.as_deref().and_then(unwrapped);
    let key = user.client_key_data.as_ref().and_then(|key| unwrapped(key.expose_secret()));
    user.client_key_data = key.map(SecretString::from);
}

fn unset_empty(value: &mut Option<String>) {
    value.take_if(|value| value.is_empty());
}

fn resolve(path: &mut Option<String>, folder: &Path) {
    unset_empty(path);
    *path = path.take().map(|path| folder.join(path).to_string_lossy().into());
}

fn unwrapped(base64: &str) -> Option<String> {
    Some(String::from_iter(base64.split_whitespace())).filter(|base64| !base64.is_empty())
}

/// How to reach the cluster of a context, as its user.
pub(super) fn config(file: &Kubeconfig, context: &Context) -> Result<Config> {
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster.as_ref())
        .ok_or_else(|| Error::UnknownCluster(context.cluster.clone()))?;
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let mut user = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    // This is kube's one public way to the authority's bytes.
    let loaded =
        ExecAuthCluster::try_from(cluster).map_err(|error| Error::Cluster(error.into()))?;

    let mut config = Config::new(server(cluster, &user)?);
    if let Some(namespace) = context.namespace.clone().filter(|name| !name.is_empty()) {
        config.default_namespace = namespace;
    }
    config.root_cert = loaded.certificate_authority_data.clone().map(authorities).transpose()?;
    if cluster.certificate_authority_data.is_none() {
        config.root_cert_file = cluster.certificate_authority.as_ref().map(Into::into);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.proxy_url = match &cluster.proxy_url {
        Some(url) => Some(proxy::parse("proxy-url", url)?),
        None => proxy::from_environment(&config.cluster_url)?,
    };
    if let Some(exec) = &mut user.exec {
        exec.cluster = Some(loaded);
    }
    config.auth_info = user;
    Ok(config)
}

/// Without a scheme, kubectl takes any TLS setting for a sign of HTTPS. Without one it would use
/// plain HTTP, which no API server speaks.
fn server(cluster: &Cluster, user: &AuthInfo) -> Result<Uri> {
    let certificates = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let has_tls = certificates.iter().any(|certificate| certificate.is_some())
        || cluster.insecure_skip_tls_verify == Some(true);
    let server = cluster.server.as_deref().unwrap_or_default();
    let scheme = if has_tls && !server.contains("://") { "https://" } else { "" };
    let url = format!("{scheme}{server}").parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))).ok_or(Error::Server)
}

fn authorities(pem: Vec<u8>) -> Result<Vec<Vec<u8>>> {
    let pem = text::decode(&pem).unwrap_or_else(text::NotUnicode::into_lossy);
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).filter_map(Result::ok);
    let all = Vec::from_iter(all.map(|certificate| certificate.to_vec()));
    if all.is_empty() { Err(Error::Authority) } else { Ok(all) }
}
