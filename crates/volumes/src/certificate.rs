//! A certificate that a pod asks for, and gets.

use std::collections::BTreeMap;

/// What a pod asks of a signer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CertificateRequest {
    /// The signer.
    pub signer_name: String,
    /// Such as `ED25519` or `RSA4096`.
    pub key_type: String,
    /// The longest that the certificate may last.
    pub max_expiration_seconds: Option<i32>,
    /// For the signer to read.
    pub user_annotations: Option<BTreeMap<String, String>>,
}

/// A pod's key and the certificate for it, in PEM form. It has no `Debug`, since the key is secret.
#[derive(Clone, PartialEq, Eq)]
pub struct PodCertificate {
    /// The private key, as PKCS #8.
    pub key: String,
    /// The certificate, and then any intermediates.
    pub chain: String,
}
