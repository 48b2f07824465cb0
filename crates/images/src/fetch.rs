//! Brings an image from a registry or an archive into the store. It runs on a thread of its own,
//! and so may block for a moment.

use std::{io, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::spawn_blocking,
};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{
    Config, Error,
    digest::Digest,
    disk::{Disk, Record, Work},
    error::excerpt,
    layer::{self, Budget, Tree},
    manifest::{ConfigFile, Descriptor, MAX_DOCUMENT, Manifest, choose, decode},
};

const PARALLEL_LAYERS: usize = 4;
const MAX_NESTED_INDEXES: usize = 4;
/// A lock that another process holds cannot be awaited in a way that can be given up.
const CLAIM_INTERVAL: Duration = Duration::from_millis(20);

/// How far a pull has come, in bytes as they are transferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What has arrived, or was there already.
    pub done: u64,
    /// The size of all layers, or 0 until that is known.
    pub total: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Manifest,
    Blob,
}

/// Where content comes from. Nothing that it gives is trusted.
pub(crate) trait Source {
    fn read(&self, kind: Kind, content: &Descriptor) -> impl Stream<Item = Result<Bytes, Error>>;
}

/// An image whose layers are in the store, and stay there while this lives.
pub(crate) struct Fetched {
    pub(crate) id: Digest,
    pub(crate) record: Record,
    _reservation: Work,
}

pub(crate) struct Fetch<'a, S> {
    pub(crate) source: &'a S,
    pub(crate) disk: &'a Disk,
    pub(crate) config: &'a Config,
    pub(crate) budget: &'a Arc<Budget>,
    pub(crate) progress: &'a watch::Sender<Progress>,
}

impl<S: Source> Fetch<'_, S> {
    /// From the verified text of a manifest or an index.
    pub(crate) async fn image(&self, mut json: Vec<u8>) -> Result<Fetched, Error> {
        let mut size = 0;
        for _ in 0..=MAX_NESTED_INDEXES {
            let manifest: Manifest = decode("manifest", &json)?;
            manifest.check()?;
            size += json.len() as u64;
            if let Some(config) = &manifest.config {
                let config = self.document(Kind::Blob, config).await?;
                return self.layers(&config, &manifest.layers, size).await;
            }
            json = self.document(Kind::Manifest, choose(&manifest.manifests)?).await?;
        }
        Err(Error::invalid("index", "it is nested too deeply"))
    }

    async fn document(&self, kind: Kind, content: &Descriptor) -> Result<Vec<u8>, Error> {
        if content.size > MAX_DOCUMENT {
            return Err(Error::TooLarge { what: "manifest or config", limit: MAX_DOCUMENT });
        }
        let mut json = Vec::new();
        self.read(kind, content, async |chunk| json.extend_from_slice(&chunk)).await?;
        content.digest.verify_bytes(&json).map(|()| json)
    }

    /// Hands on exactly as much as the descriptor says, or fails.
    async fn read(
        &self,
        kind: Kind,
        content: &Descriptor,
        mut to: impl AsyncFnMut(Bytes),
    ) -> Result<(), Error> {
        let wrong = || Error::Size { digest: content.digest.to_string(), size: content.size };
        let (mut chunks, mut left) = (pin!(self.source.read(kind, content)), content.size);
        while let Some(chunk) = chunks.try_next().await? {
            left = left.checked_sub(chunk.len() as u64).ok_or_else(wrong)?;
            to(chunk).await;
        }
        if left == 0 { Ok(()) } else { Err(wrong()) }
    }

    /// `size` is that of the manifests that led here.
    async fn layers(&self, json: &[u8], blobs: &[Descriptor], size: u64) -> Result<Fetched, Error> {
        let ConfigFile { os, config, rootfs } = decode("image's config", json)?;
        if !matches!(&*os, "linux" | "unknown" | "") {
            return Err(Error::Unsupported { what: "system", found: excerpt(&os) });
        }
        if rootfs.diff_ids.len() != blobs.len() {
            return Err(Error::invalid("image", "its config and its manifest list other layers"));
        }
        let total = blobs.iter().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
        if total > self.config.max_unpacked_size {
            return Err(Error::TooLarge { what: "image", limit: self.config.max_unpacked_size });
        }
        self.progress.send_modify(|it| it.total += total);
        let chain = chain_ids(&rootfs.diff_ids);
        let reservation = self.disk.reserve(&chain)?;
        let (slots, stored) = (Semaphore::new(PARALLEL_LAYERS), watch::Sender::new(0));
        let layer = async |index: usize| {
            let (blob, chain_id) = (&blobs[index], &chain[index]);
            let mut unpacked = None;
            if let Some(work) = self.claim(chain_id).await? {
                let _slot = slots.acquire().await;
                unpacked = Some(self.unpack(blob, &rootfs.diff_ids[index], work).await?);
            } else {
                self.progress.send_modify(|it| it.done += blob.size);
            }
            let _ = stored.subscribe().wait_for(|count| *count == index).await;
            if let Some((tree, work)) = unpacked {
                let lower = chain[..index].iter().rev().map(|it| self.disk.layers.path(it));
                let used = tree.finish(&Vec::from_iter(lower)).map_err(in_layer(blob))?;
                self.disk.add_layer(chain_id, &tree_in(&work), used)?;
            }
            stored.send_replace(index + 1);
            Ok::<_, Error>(())
        };
        FuturesUnordered::from_iter((0..blobs.len()).map(&layer)).try_collect::<()>().await?;
        let size = total.saturating_add(size + json.len() as u64);
        let record = Record { size, config, layers: chain };
        Ok(Fetched { id: Digest::of(json), record, _reservation: reservation })
    }

    /// Nothing if the layer is there, or once another pull has brought it.
    async fn claim(&self, chain_id: &Digest) -> io::Result<Option<Work>> {
        while !self.disk.layers.has(chain_id)? {
            if let Some(work) = self.disk.claim(chain_id)? {
                return Ok((!self.disk.layers.has(chain_id)?).then_some(work));
            }
            tokio::time::sleep(CLAIM_INTERVAL).await;
        }
        Ok(None)
    }

    /// This thread receives and hashes, while another decompresses and writes.
    async fn unpack(
        &self,
        blob: &Descriptor,
        diff_id: &Digest,
        work: Work,
    ) -> Result<(Tree, Work), Error> {
        let (sender, mut receiver) = mpsc::channel(2);
        let receive = async move {
            // A layer that is not compressed needs only one hash.
            let mut hasher = (blob.digest != *diff_id).then(|| blob.digest.hasher());
            let forward = async |chunk: Bytes| {
                hasher.iter_mut().for_each(|hasher| hasher.update(&chunk));
                self.progress.send_modify(|it| it.done += chunk.len() as u64);
                // If the other thread has ended, it has the error.
                let _ = sender.send(io::Result::Ok(chunk)).await;
            };
            self.read(Kind::Blob, blob, forward).await?;
            hasher.map_or(Ok(()), |hasher| blob.digest.verify(hasher))
        };
        let chunks = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
        let stream = SyncIoBridge::new(StreamReader::new(chunks));
        let (budget, rootless) = (self.budget.clone(), self.config.rootless);
        let mut hasher = diff_id.hasher();
        let thread = spawn_blocking(move || {
            let tree = layer::unpack(stream, &tree_in(&work), rootless, &budget, &mut hasher)?;
            Ok((tree, work, hasher))
        });
        let write = async { thread.await.map_err(io::Error::other)?.map_err(in_layer(blob)) };
        let ((), (tree, work, hasher)) = futures_util::future::try_join(receive, write).await?;
        diff_id.verify(hasher).map(|()| (tree, work))
    }
}

fn tree_in(work: &Work) -> PathBuf {
    work.path.join("tree")
}

fn in_layer(blob: &Descriptor) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Layer { digest: blob.digest.to_string(), source }
}

/// What a layer unpacks to depends on those below it, so its name does too.
fn chain_ids(diff_ids: &[Digest]) -> Vec<Digest> {
    let mut chain: Vec<Digest> = Vec::new();
    for diff_id in diff_ids {
        let above = |below| Digest::of(format!("{below} {diff_id}").as_bytes());
        chain.push(chain.last().map_or_else(|| diff_id.clone(), above));
    }
    chain
}
