//! The key exchanges that Go offers and *ring* lacks. Only the client's side is here.

use ml_kem::{Decapsulate, DecapsulationKey, KeyExport, MlKem768};
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::{
    Error, NamedGroup, PeerMisbehaved, ProtocolVersion,
    crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup},
};

use crate::tls::random;

const X25519_SHARE_LEN: usize = 32;

/// Those that the provider's `groups` lack. They are never freed.
pub(super) fn missing_from(
    groups: &[&'static dyn SupportedKxGroup],
) -> Vec<&'static dyn SupportedKxGroup> {
    let find = |name| groups.iter().copied().find(|group| group.name() == name);
    let mut missing: Vec<&dyn SupportedKxGroup> = vec![&P521];
    if let Some(x25519) = find(NamedGroup::X25519) {
        missing.push(Box::leak(Box::new(X25519MlKem768(x25519))));
    }
    missing.retain(|group| find(group.name()).is_none());
    missing
}

#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }

    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut bytes = random::<66>()?;
        bytes[0] &= 1;
        let secret =
            p521::SecretKey::from_slice(&bytes).map_err(|_| Error::FailedToGetRandomBytes)?;
        let share = secret.public_key().to_sec1_point(false).as_bytes().to_vec();
        let agree = move |peer: &[u8]| {
            let peer = p521::PublicKey::from_sec1_bytes(peer).ok()?;
            let point = (peer.to_projective() * *secret.to_nonzero_scalar()).to_affine();
            Some(point.to_sec1_point(false).x()?.to_vec())
        };
        Ok(Box::new(Exchange { group: self.name(), share, agree: Box::new(agree) }))
    }
}

/// In each share and in the secret, ML-KEM's part comes first.
#[derive(Debug)]
struct X25519MlKem768(&'static dyn SupportedKxGroup);

impl SupportedKxGroup for X25519MlKem768 {
    fn name(&self) -> NamedGroup {
        NamedGroup::X25519MLKEM768
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }

    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let key = DecapsulationKey::<MlKem768>::from_seed(random::<64>()?.into());
        let x25519 = self.0.start()?;
        let share = [&key.encapsulation_key().to_bytes()[..], x25519.pub_key()].concat();
        let agree = move |peer: &[u8]| {
            let (ciphertext, peer) = peer.split_last_chunk::<X25519_SHARE_LEN>()?;
            let first = key.decapsulate_slice(ciphertext).ok()?;
            Some([&first[..], x25519.complete(peer).ok()?.secret_bytes()].concat())
        };
        Ok(Box::new(Exchange { group: self.name(), share, agree: Box::new(agree) }))
    }
}

/// Makes the secret from the server's share, if that is valid.
type Agree = dyn FnOnce(&[u8]) -> Option<Vec<u8>> + Send + Sync;

struct Exchange {
    group: NamedGroup,
    share: Vec<u8>,
    agree: Box<Agree>,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        Ok((self.agree)(peer).ok_or(PeerMisbehaved::InvalidKeyShare)?.into())
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}
