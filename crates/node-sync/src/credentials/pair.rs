//! A certificate with its key.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::extensions::GeneralName;

use super::error::{Error, PairError, Result};
use crate::certificates::{CertificateUse, request_certificate};

/// Host names and addresses, the latter as Rust prints them.
pub(super) type Hosts = BTreeSet<String>;

/// A certificate with its key. It has no `Debug`, which would print the key.
#[derive(Clone, PartialEq)]
pub struct CertKeyPair {
    /// The chain, then the key.
    pub(super) pem: Vec<u8>,
    /// The common name, which the API server takes for the user.
    pub user: String,
    pub(super) hosts: Hosts,
    pub(super) not_before: Timestamp,
    /// When it expires.
    pub not_after: Timestamp,
    pub(super) renew_at: Timestamp,
}

impl CertKeyPair {
    pub(super) fn parse(pem: Vec<u8>) -> Result<Self, PairError> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).collect();
        let leaf = chain.first().ok_or(PairError::NoCertificate)?.clone();
        let key = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| PairError::NoKey)?;
        let (_, certificate) =
            x509_parser::parse_x509_certificate(&leaf).map_err(|_| PairError::Damaged)?;
        #[allow(
            deprecated,
            reason = "only this finds the provider that the application has chosen"
        )]
        let tls = rustls::ClientConfig::builder();
        let key = tls.crypto_provider().key_provider.load_private_key(key)?;
        // Any other error only says that rustls would not trust it, as with X.509 version 1.
        if let Err(rustls::Error::InconsistentKeys(_)) = CertifiedKey::new(chain, key).keys_match()
        {
            return Err(PairError::Mismatched);
        }

        let validity = certificate.validity();
        let [not_before, not_after] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        // From 70 to 90%, as the kubelet. The signature spreads the nodes, and outlasts a restart.
        let chance = certificate.signature_value.data.last().copied().unwrap_or_default();
        let share = 0.7 + 0.2 * f64::from(chance) / 255.0;
        let life = not_after.duration_since(not_before).as_secs();
        let renew_at =
            not_before.checked_add(SignedDuration::from_secs((life as f64 * share) as i64));

        let user = certificate.subject().iter_common_name().last();
        let names = certificate.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|names| &names.value.general_names);
        Ok(Self {
            user: user.and_then(|name| name.as_str().ok()).unwrap_or_default().into(),
            hosts: names.filter_map(host).collect(),
            not_before,
            not_after,
            renew_at: renew_at.unwrap_or(not_after),
            pem,
        })
    }

    /// Makes a key, and has the cluster sign it.
    pub(super) async fn request(
        client: kube::Client,
        purpose: CertificateUse,
        node_name: &str,
        hosts: &Hosts,
    ) -> Result<Self> {
        let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().cloned()))?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, node_user(node_name));
        let key = KeyPair::generate()?;
        let request = params.serialize_request(&key)?.pem()?;
        let chain = request_certificate(client, purpose, &request).await?;
        Self::parse(join(&chain, key.serialize_pem().as_bytes())).map_err(Error::Issued)
    }

    /// By this machine's clock.
    pub fn has_expired(&self) -> bool {
        self.not_after <= Timestamp::now()
    }
}

/// The user that the API server takes a node for.
pub fn node_user(node_name: &str) -> String {
    format!("system:node:{node_name}")
}

/// One file with both, which they may be already.
pub(super) fn join(chain: &[u8], key: &[u8]) -> Vec<u8> {
    if chain == key { chain.into() } else { [chain.trim_ascii_end(), key].join(&b'\n') }
}

fn host(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let ip = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            ip.ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A self-signed certificate for these years, and its key.
    pub(crate) fn pem(user: &str, from: i32, until: i32) -> (String, String) {
        let hosts = ["edge", "192.0.2.7", "2001:DB8:0::7"].map(String::from);
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, user);
        params.not_before = rcgen::date_time_ymd(from, 1, 1);
        params.not_after = rcgen::date_time_ymd(until, 1, 1);
        let key = KeyPair::generate().unwrap();
        (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
    }

    pub(crate) fn pair(user: &str, from: i32, until: i32) -> CertKeyPair {
        let (chain, key) = pem(user, from, until);
        CertKeyPair::parse(join(chain.as_bytes(), key.as_bytes())).unwrap()
    }

    #[test]
    fn renewals_are_spread_from_70_to_90_percent_of_the_life() {
        let pairs: Vec<_> = (0..50).map(|_| pair("me", 2000, 2100)).collect();
        let years: BTreeSet<_> =
            pairs.iter().map(|pair| pair.renew_at.strftime("%Y").to_string()).collect();
        assert!(years.len() > 5, "{years:?}");
        assert!(years.iter().all(|year| ("2069"..="2090").contains(&year.as_str())), "{years:?}");
        assert_eq!(pairs[0].user, "me");
        assert_eq!(Vec::from_iter(&pairs[0].hosts), ["192.0.2.7", "2001:db8::7", "edge"]);
    }

    #[test]
    fn half_a_pair_or_a_mixed_one_is_refused() {
        let ((chain, key), (_, other_key)) = (pem("me", 2000, 2100), pem("me", 2000, 2100));
        for (text, expected) in [
            (key.clone(), "no certificate"),
            (chain.clone(), "no unencrypted private key"),
            (format!("{chain}{}", &key[..key.len() / 2]), "no unencrypted private key"),
            (format!("{chain}{other_key}"), "not that of its certificate"),
        ] {
            let error = CertKeyPair::parse(text.into()).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
