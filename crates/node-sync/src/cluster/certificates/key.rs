//! A pod's private key, and the two ways of showing the API server that the node has it.

use p384::ecdsa::signature::hazmat::PrehashSigner;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SigningKey};
use rsa::{
    Generate,
    pkcs8::{EncodePrivateKey, EncodePublicKey},
    sha2::{Digest, Sha256},
};
use tokio::{sync::Semaphore, task::spawn_blocking};

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Sign<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, Failure>;

// The `AlgorithmIdentifier` of each signature, in DER.
const ECDSA_SHA256: &[u8] = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
const ED25519: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70";
const RSA_PSS_SHA256: &[u8] = b"\x30\x41\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a\x30\x34\
    \xa0\x0f\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\
    \xa1\x1c\x30\x1a\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x08\
    \x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\xa2\x03\x02\x01\x20";
/// What comes before an Ed25519 seed in version 1 of PKCS #8. ring writes version 2, which many
/// programs cannot read.
const ED25519_PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// All in DER. It has no `Debug`, since it holds a secret.
pub(super) struct Key {
    pub(super) private: Vec<u8>,
    pub(super) public: Vec<u8>,
    /// A signature of the pod's UID, which API servers up to 1.35 ask for.
    pub(super) proof: Vec<u8>,
    /// An empty PKCS #10 request, which later ones ask for.
    pub(super) stub_request: Vec<u8>,
}

impl Key {
    pub(super) async fn generate(key_type: &str, pod_uid: &str) -> Result<Self, Failure> {
        // An RSA key takes seconds, and many pods must not take every thread and core for that.
        static SLOW: Semaphore = Semaphore::const_new(1);
        let turn = if key_type.starts_with("RSA") { Some(SLOW.acquire().await?) } else { None };
        let (key_type, pod_uid) = (key_type.to_owned(), pod_uid.to_owned());
        spawn_blocking(move || (Self::of_type(&key_type, &pod_uid), turn).0).await?
    }

    fn of_type(key_type: &str, uid: &str) -> Result<Self, Failure> {
        let by_ring = |pair: KeyPair, algorithm| {
            let der = [pair.serialize_der(), pair.subject_public_key_info()];
            Self::new(der, algorithm, uid, &|message| Ok(pair.sign(message)?))
        };
        match key_type {
            "ED25519" => {
                let private = [ED25519_PKCS8, &<[u8; 32]>::try_generate()?].concat();
                by_ring(private.try_into()?, ED25519)
            }
            "ECDSAP256" => by_ring(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, ECDSA_SHA256),
            // The API server wants SHA-256 with each curve, and ring has no such pairing.
            "ECDSAP384" => {
                let key = p384::ecdsa::SigningKey::try_generate()?;
                Self::new(encode(&key, key.verifying_key())?, ECDSA_SHA256, uid, &|message| {
                    let it: p384::ecdsa::DerSignature =
                        key.sign_prehash(&Sha256::digest(message))?;
                    Ok(it.as_bytes().into())
                })
            }
            "ECDSAP521" => {
                let key = p521::ecdsa::SigningKey::try_generate()?;
                Self::new(encode(&key, key.verifying_key())?, ECDSA_SHA256, uid, &|message| {
                    let it: p521::ecdsa::DerSignature =
                        key.sign_prehash(&Sha256::digest(message))?;
                    Ok(it.as_bytes().into())
                })
            }
            "RSA3072" | "RSA4096" => {
                let random = &mut p384::elliptic_curve::common::getrandom::SysRng;
                let key = rsa::PrivateKey::new(random, key_type["RSA".len()..].parse()?)?;
                let der = encode(&key, key.as_public_key())?;
                Self::new(der, RSA_PSS_SHA256, uid, &|message| Ok(key.pss_sign::<Sha256>(message)?))
            }
            _ => Err(format!("unknown key type {key_type:?}").into()),
        }
    }

    fn new(
        [private, public]: [Vec<u8>; 2],
        algorithm: &[u8],
        pod_uid: &str,
        sign: Sign<'_>,
    ) -> Result<Self, Failure> {
        // Version 0, no subject, the key, and no attributes.
        let info = sequence(&[b"\x02\x01\x00", b"\x30\x00", &public, b"\xa0\x00"]);
        let signature = sign(&info)?;
        let bits =
            yasna::construct_der(|it| it.write_bitvec_bytes(&signature, signature.len() * 8));
        let stub_request = sequence(&[&info, algorithm, &bits]);
        Ok(Self { private, public, proof: sign(pod_uid.as_bytes())?, stub_request })
    }
}

fn encode(
    private: &impl EncodePrivateKey,
    public: &impl EncodePublicKey,
) -> Result<[Vec<u8>; 2], Failure> {
    Ok([private.to_pkcs8_der()?.as_bytes().into(), public.to_public_key_der()?.into_vec()])
}

fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|list| parts.iter().for_each(|part| list.next().write_der(part)));
    })
}
