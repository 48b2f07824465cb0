//! The API's certificates, in files.

use std::{
    fs,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use podwright_core::{error::chain as causes, file::set_aside, pem, sync::lock};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tracing::{info, warn};

/// Why a certificate cannot be served, or trusted. No message quotes a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CertificateFileError {
    #[error(transparent)]
    Read(#[from] pem::ReadError),
    #[error("{0} holds no certificate in PEM form")]
    NoCertificate(PathBuf),
    #[error("{0} holds no unencrypted private key in PEM form")]
    NoKey(PathBuf),
    #[error("cannot serve {chain} with the key {key}")]
    Unusable { chain: PathBuf, key: PathBuf, source: rustls::Error },
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

type Result<T, E = CertificateFileError> = std::result::Result<T, E>;

/// A certificate and its key, read again at the first handshake after either file has changed.
#[derive(Debug)]
pub struct ServingCertificate {
    chain: PathBuf,
    key: PathBuf,
    /// A file with both, which is served instead once it exists.
    preferred: Option<PathBuf>,
    provider: Arc<CryptoProvider>,
    current: Mutex<(Versions, Arc<CertifiedKey>)>,
}

/// Each file's inode and time of change.
type Versions = [Option<(u64, i64, i64)>; 2];

impl ServingCertificate {
    /// Reads the two PEM files.
    pub fn load(chain: PathBuf, key: PathBuf, provider: Arc<CryptoProvider>) -> Result<Self> {
        let current = Mutex::new((versions(&chain, &key), read_pair(&chain, &key, &provider)?));
        Ok(Self { chain, key, preferred: None, provider, current })
    }

    /// The pair in `folder`, which is made unless it can be served. If the disk does not take it,
    /// it lasts until the agent ends.
    pub fn self_signed(
        folder: &Path,
        node_name: &str,
        node_ips: &[IpAddr],
        provider: Arc<CryptoProvider>,
    ) -> Result<Self> {
        let (chain, key) = (folder.join("kubelet.crt"), folder.join("kubelet.key"));
        match Self::load(chain.clone(), key.clone(), provider.clone()) {
            Ok(loaded) => return Ok(loaded),
            // An operator may have put them there, so they are kept.
            Err(error) => {
                for file in [&chain, &key].into_iter().filter(|file| file.exists()) {
                    let fate = set_aside(file);
                    warn!("replacing {}, and {fate}: {}", file.display(), causes(&error));
                }
            }
        }
        let mut names = vec![node_name.to_owned()];
        names.extend(node_ips.iter().map(ToString::to_string));
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, node_name);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let secret = KeyPair::generate()?;
        let certificate = params.self_signed(&secret)?;
        match pem::write(&key, secret.serialize_pem().as_bytes(), 0o600)
            .and_then(|()| pem::write(&chain, certificate.pem().as_bytes(), 0o644))
        {
            Ok(()) => info!("made the self-signed certificate {}", chain.display()),
            Err(error) => warn!(
                "cannot write a certificate in {}: {error}; serving one from memory",
                folder.display()
            ),
        }
        let secret = PrivateKeyDer::Pkcs8(secret.serialize_der().into());
        let pair = CertifiedKey::from_der(vec![certificate.into()], secret, &provider)?;
        let current = Mutex::new((versions(&chain, &key), Arc::new(pair)));
        Ok(Self { chain, key, preferred: None, provider, current })
    }

    /// Serves this file, which holds both, as soon as it exists.
    pub fn prefer(&mut self, pair: PathBuf) {
        self.preferred = Some(pair);
    }

    fn current(&self) -> Arc<CertifiedKey> {
        let (seen, pair) = &mut *lock(&self.current);
        let preferred = self.preferred.as_ref().filter(|pair| pair.exists());
        let (chain, key) = preferred.map_or((&self.chain, &self.key), |pair| (pair, pair));
        let versions = versions(chain, key);
        if *seen != versions {
            *seen = versions;
            match read_pair(chain, key, &self.provider) {
                Ok(renewed) => *pair = renewed,
                Err(error) => warn!("keeping the last serving certificate: {}", causes(&error)),
            }
        }
        pair.clone()
    }
}

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.current())
    }
}

fn versions(chain: &Path, key: &Path) -> Versions {
    [chain, key].map(|path| fs::metadata(path).ok().map(|m| (m.ino(), m.ctime(), m.ctime_nsec())))
}

fn read_pair(chain: &Path, key: &Path, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>> {
    // The parser's error may quote a line of the key.
    let secret = PrivateKeyDer::from_pem_slice(&pem::read(key)?)
        .map_err(|_| CertificateFileError::NoKey(key.into()))?;
    let pair = CertifiedKey::from_der(read_chain(chain)?, secret, provider).map_err(|source| {
        CertificateFileError::Unusable { chain: chain.into(), key: key.into(), source }
    })?;
    Ok(Arc::new(pair))
}

/// The certificates in a PEM file, of which there must be one at least.
pub fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem::read(path)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| CertificateFileError::NoCertificate(path.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crypto_provider() -> Arc<CryptoProvider> {
        #[allow(deprecated, reason = "the agent uses it too")]
        Arc::new(rustls::crypto::ring::default_provider())
    }

    fn self_signed(folder: &Path) -> ServingCertificate {
        ServingCertificate::self_signed(folder, "edge", &[], crypto_provider()).unwrap()
    }

    fn pair(folder: &Path) -> (PathBuf, PathBuf) {
        let ServingCertificate { chain, key, .. } = self_signed(folder);
        (chain, key)
    }

    #[test]
    fn a_damaged_or_mismatched_pair_is_set_aside_and_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let (chain, key) = pair(folder.path());
        for file in [&chain, &key] {
            let earlier = fs::read_to_string(file).unwrap();
            for damaged in ["", "\0\0\0", &earlier[..100], &earlier] {
                fs::write(file, damaged).unwrap();
                let served = self_signed(folder.path()).current();
                assert_eq!(read_pair(&chain, &key, &crypto_provider()).unwrap().cert, served.cert);
                assert_eq!(fs::read_to_string(podwright_core::file::aside(file)).unwrap(), damaged);
            }
        }
    }

    #[test]
    fn a_pair_that_cannot_be_written_is_served_from_memory() {
        let no_folder = tempfile::NamedTempFile::new().unwrap();
        self_signed(no_folder.path()).current().keys_match().unwrap();
    }

    #[test]
    fn a_self_signed_pair_is_private_and_made_once() {
        let folder = tempfile::tempdir().unwrap();
        let (chain, key) = pair(&folder.path().join("pki"));
        assert_eq!(fs::metadata(&key).unwrap().mode() & 0o777, 0o600);
        let first = read_chain(&chain).unwrap();
        assert_eq!(read_chain(&pair(&folder.path().join("pki")).0).unwrap(), first);

        let windows =
            format!("\u{feff}{}", fs::read_to_string(&chain).unwrap().replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [utf16, windows.into_bytes()] {
            fs::write(&chain, saved).unwrap();
            assert_eq!(read_chain(&chain).unwrap(), first);
        }
        let error = read_chain(&key).unwrap_err().to_string();
        assert!(error.ends_with("kubelet.key holds no certificate in PEM form"), "{error}");
    }

    #[test]
    fn a_renewed_certificate_is_served_once_its_key_is_there_too() {
        let folder = tempfile::tempdir().unwrap();
        let (old, new) = (pair(&folder.path().join("old")), pair(&folder.path().join("new")));
        let [before, after] = [&old.0, &new.0].map(|chain| read_chain(chain).unwrap());
        let serving = ServingCertificate::load(old.0.clone(), old.1.clone(), crypto_provider());
        let serving = serving.unwrap();
        fs::rename(new.0, old.0).unwrap();
        assert_eq!(serving.current().cert, before);
        fs::rename(new.1, old.1).unwrap();
        assert_eq!(serving.current().cert, after);
    }
}
