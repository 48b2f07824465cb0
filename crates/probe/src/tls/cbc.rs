//! The AES-CBC suites of TLS 1.2 with HMAC-SHA1 (RFC 5246, 6.2.3.2), which rustls lacks.
//!
//! Their checks do not take constant time. That tells an attacker nothing that could not be had by
//! posing as the server, whose certificate is not checked.

use std::marker::PhantomData;

use aes::{
    Aes128, Aes256,
    cipher::{
        BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit,
        KeyIvInit, block_padding::NoPadding,
    },
};
use hmac::{Hmac, Mac};
use rustls::{
    CipherSuite, CipherSuiteCommon, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion,
    SupportedCipherSuite, Tls12CipherSuite,
    crypto::cipher::{
        AeadKey, InboundOpaqueMessage, InboundPlainMessage, KeyBlockShape, MessageDecrypter,
        MessageEncrypter, OutboundOpaqueMessage, OutboundPlainMessage, Tls12AeadAlgorithm,
        UnsupportedOperationError, make_tls12_aad,
    },
};
use sha1::Sha1;

use crate::tls::random;

const BLOCK_LEN: usize = 16;
const MAC_LEN: usize = 20;

/// Each differs only in its cipher from one of the provider's `suites`. They are never freed.
pub(super) fn suites_like(suites: &[SupportedCipherSuite]) -> Vec<SupportedCipherSuite> {
    use CipherSuite::*;
    let mut made = Vec::new();
    for model in suites {
        let SupportedCipherSuite::Tls12(model) = model else { continue };
        let names = match model.common.suite {
            TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 => {
                [TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA]
            }
            TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 => {
                [TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA]
            }
            _ => continue,
        };
        let ciphers: [&dyn Tls12AeadAlgorithm; 2] =
            [&Cbc::<Aes128>(PhantomData), &Cbc::<Aes256>(PhantomData)];
        for (suite, aead_alg) in names.into_iter().zip(ciphers) {
            let common = CipherSuiteCommon { suite, ..model.common };
            let suite = Box::new(Tls12CipherSuite { common, aead_alg, ..**model });
            made.push(SupportedCipherSuite::Tls12(Box::leak(suite)));
        }
    }
    made
}

trait Cipher: BlockCipherEncrypt + BlockCipherDecrypt + KeyInit + Send + Sync + 'static {}
impl Cipher for Aes128 {}
impl Cipher for Aes256 {}

struct Cbc<C>(PhantomData<C>);

/// rustls cuts the key block into two keys and then two IVs. Here it holds two MAC keys and then
/// two cipher keys, which therefore come under those names.
impl<C: Cipher> Tls12AeadAlgorithm for Cbc<C> {
    fn key_block_shape(&self) -> KeyBlockShape {
        KeyBlockShape { enc_key_len: MAC_LEN, fixed_iv_len: C::key_size(), explicit_nonce_len: 0 }
    }

    fn encrypter(&self, mac_key: AeadKey, key: &[u8], _: &[u8]) -> Box<dyn MessageEncrypter> {
        Box::new(Keys::<C> { mac_key, key: key.to_vec(), cipher: PhantomData })
    }

    fn decrypter(&self, mac_key: AeadKey, key: &[u8]) -> Box<dyn MessageDecrypter> {
        Box::new(Keys::<C> { mac_key, key: key.to_vec(), cipher: PhantomData })
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: &[u8],
        _: &[u8],
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

struct Keys<C> {
    mac_key: AeadKey,
    key: Vec<u8>,
    cipher: PhantomData<C>,
}

impl<C: Cipher> Keys<C> {
    fn mac(
        &self,
        sequence: u64,
        (kind, version): (ContentType, ProtocolVersion),
        content: &[u8],
    ) -> Option<Hmac<Sha1>> {
        let mac = Hmac::<Sha1>::new_from_slice(self.mac_key.as_ref()).ok()?;
        let header = make_tls12_aad(sequence, kind, version, content.len());
        Some(mac.chain_update(header).chain_update(content))
    }

    fn seal(
        &self,
        message: &OutboundPlainMessage<'_>,
        sequence: u64,
        iv: &[u8],
    ) -> Option<Vec<u8>> {
        let mut plain = message.payload.to_vec();
        let mac = self.mac(sequence, (message.typ, message.version), &plain)?;
        plain.extend_from_slice(&mac.finalize().into_bytes());
        let padding = BLOCK_LEN - plain.len() % BLOCK_LEN;
        let length = plain.len() + padding;
        plain.resize(length, u8::try_from(padding - 1).ok()?);
        let cipher = cbc::Encryptor::<C>::new_from_slices(&self.key, iv).ok()?;
        Some([iv, cipher.encrypt_padded::<NoPadding>(&mut plain, length).ok()?].concat())
    }

    /// Decrypts in place, and returns the length of the content, which follows the IV.
    fn open(&self, message: &mut InboundOpaqueMessage<'_>, sequence: u64) -> Option<usize> {
        let (iv, sealed) = message.payload.split_at_mut_checked(BLOCK_LEN)?;
        let cipher = cbc::Decryptor::<C>::new_from_slices(&self.key, iv).ok()?;
        let (last, plain) = cipher.decrypt_padded::<NoPadding>(sealed).ok()?.split_last()?;
        let (content, rest) =
            plain.split_at(plain.len().checked_sub(MAC_LEN + usize::from(*last))?);
        let (mac, padding) = rest.split_at(MAC_LEN);
        self.mac(sequence, (message.typ, message.version), content)?.verify_slice(mac).ok()?;
        padding.iter().all(|byte| byte == last).then_some(content.len())
    }
}

impl<C: Cipher> MessageEncrypter for Keys<C> {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let sealed = self.seal(&message, sequence, &random::<BLOCK_LEN>()?);
        let sealed = sealed.ok_or(Error::EncryptError)?;
        Ok(OutboundOpaqueMessage::new(message.typ, message.version, sealed[..].into()))
    }

    fn encrypted_payload_len(&self, length: usize) -> usize {
        BLOCK_LEN + (length + MAC_LEN + 1).next_multiple_of(BLOCK_LEN)
    }
}

impl<C: Cipher> MessageDecrypter for Keys<C> {
    fn decrypt<'a>(
        &mut self,
        mut message: InboundOpaqueMessage<'a>,
        sequence: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let length = self.open(&mut message, sequence).ok_or(Error::DecryptError)?;
        Ok(message.into_plain_message_range(BLOCK_LEN..BLOCK_LEN + length))
    }
}
