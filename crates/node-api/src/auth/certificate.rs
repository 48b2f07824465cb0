//! Who a client certificate stands for.

use k8s_openapi::{api::authentication::v1::UserInfo, jiff::Timestamp};
use rustls::pki_types::CertificateDer;

/// The subject of a certificate that the TLS handshake has verified.
pub(crate) struct Subject {
    user: UserInfo,
    expires_at: i64,
}

impl Subject {
    /// As the API server reads it: the common name is the user, and organizations are groups.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last()?.as_str().ok().filter(|n| !n.is_empty())?;
        let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
        let groups = groups.chain(["system:authenticated"]).map(String::from).collect();
        let user =
            UserInfo { username: Some(name.into()), groups: Some(groups), ..UserInfo::default() };
        Some(Self { user, expires_at: certificate.validity().not_after.timestamp() })
    }

    /// None once the certificate has expired, which a connection may outlive.
    pub(super) fn user(&self) -> Option<&UserInfo> {
        (Timestamp::now().as_second() <= self.expires_at).then_some(&self.user)
    }
}
