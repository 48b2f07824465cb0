//! Images in a tar file, as `docker save` writes them, or in OCI's layout.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};
use podwright_core::json::or_default;
use serde::Deserialize;
use serde_json::json;
use tar::EntryType;

use crate::{
    Error,
    digest::Digest,
    disk::id_from,
    fetch::{Kind, Source},
    layer::{BUFFER, Reader, clean, decompress},
    manifest::{ConfigFile, Descriptor, MAX_DOCUMENT, Manifest, choose, decode},
    name::Name,
};

const MAX_FILES: usize = 10_000;
const MAX_LINKS: usize = 8;

#[derive(Clone, Copy)]
struct Span {
    offset: u64,
    size: u64,
}

pub(crate) struct Archive {
    file: File,
    files: BTreeMap<PathBuf, Span>,
    links: BTreeMap<PathBuf, PathBuf>,
    /// Someone may have packed the folder, and not only what is in it.
    base: PathBuf,
}

/// One image of an archive.
pub(crate) struct Listed {
    pub(crate) names: Vec<Name>,
    content: Content,
}

enum Content {
    Oci(Descriptor),
    Docker { config: PathBuf, layers: Vec<PathBuf> },
}

impl Archive {
    /// The list of images may come last, so what cannot be read twice is first copied to `spool`.
    pub(crate) fn open(mut file: File, spool: &Path, limit: u64) -> Result<Self, Error> {
        let mut magic = [0; 5];
        if file.read_exact_at(&mut magic, 257).is_err() || magic != *b"ustar" {
            let mut copy = File::create_new(spool)?;
            let content = decompress(BufReader::with_capacity(BUFFER, file))?.take(limit);
            if io::copy(&mut BufReader::with_capacity(BUFFER, content), &mut copy)? == limit {
                return Err(Error::TooLarge { what: "archive", limit });
            }
            file = File::open(spool)?;
        }
        file.rewind()?;
        let (files, links, base) = Default::default();
        let mut archive = Self { file, files, links, base };
        archive.index().map_err(|error| Error::invalid("archive", error))?;
        Ok(archive)
    }

    fn index(&mut self) -> io::Result<()> {
        let mut tar = Reader::new(BufReader::with_capacity(BUFFER, &self.file));
        while let Some(entry) = tar.next()? {
            let path = clean(&entry.path)?;
            let span = Span { offset: tar.position(), size: entry.size };
            match entry.kind {
                EntryType::Regular => drop(self.files.insert(path, span)),
                EntryType::Link => drop(self.links.insert(path, clean(&entry.link)?)),
                EntryType::Symlink => {
                    let target =
                        clean(&[path.as_os_str().as_bytes(), b"/../", &entry.link].concat());
                    self.links.insert(path, target?);
                }
                _ => {}
            }
            if self.files.len() + self.links.len() > MAX_FILES {
                return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
            }
        }
        let is_list = |it: &&PathBuf| it.ends_with("index.json") || it.ends_with("manifest.json");
        let list = self.files.keys().filter(is_list).min_by_key(|it| it.iter().count());
        let why = "it has no index.json or manifest.json; make it with `docker save`, not `export`";
        self.base = list.and_then(|it| it.parent()).ok_or_else(|| io::Error::other(why))?.into();
        Ok(())
    }

    fn find(&self, name: &Path) -> Result<Span, Error> {
        let path = self.base.join(clean(name.as_os_str().as_bytes())?);
        let paths = std::iter::successors(Some(&path), |it| self.links.get(*it));
        let span = paths.take(MAX_LINKS).find_map(|it| self.files.get(it));
        span.copied().ok_or_else(|| Error::invalid("archive", format!("it lacks {name:?}")))
    }

    fn bytes(&self, Span { offset, size }: Span) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn document(&self, span: Span) -> Result<Vec<u8>, Error> {
        if span.size > MAX_DOCUMENT {
            return Err(Error::TooLarge { what: "manifest or config", limit: MAX_DOCUMENT });
        }
        self.bytes(span)
    }

    /// By OCI's index if there is one, since only that has the digests that a registry would give.
    pub(crate) fn images(&self) -> Result<Vec<Listed>, Error> {
        if let Ok(span) = self.find("index.json".as_ref()) {
            let index: Manifest = decode("archive's index.json", &self.document(span)?)?;
            if !index.manifests.is_empty() {
                return from_index(index.manifests);
            }
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: PathBuf,
            #[serde(default, deserialize_with = "or_default")]
            repo_tags: Vec<String>,
            #[serde(default, deserialize_with = "or_default")]
            layers: Vec<PathBuf>,
        }
        let list = self.document(self.find("manifest.json".as_ref())?)?;
        let listed = |Saved { config, repo_tags, layers }| {
            let names = repo_tags.iter().map(|it| Name::parse(it)).collect::<Result<_, _>>()?;
            Ok(Listed { names, content: Content::Docker { config, layers } })
        };
        decode::<Vec<Saved>>("archive's manifest.json", &list)?.into_iter().map(listed).collect()
    }

    /// The verified text of an image's manifest, and the digest by which a registry would know it.
    pub(crate) fn manifest(&mut self, image: &Listed) -> Result<(Vec<u8>, Option<Digest>), Error> {
        let (config, layers) = match &image.content {
            Content::Docker { config, layers } => (config, layers),
            Content::Oci(Descriptor { digest, .. }) => {
                let json = self.document(self.find(&blob_path(digest))?)?;
                return digest.verify_bytes(&json).map(|()| (json, Some(digest.clone())));
            }
        };
        // Docker's archives have none, so this makes one up. A layer goes by its diff ID.
        let json = self.document(self.find(config)?)?;
        let stated = config.file_stem().and_then(|it| id_from(it.to_str()?));
        let diff_ids = decode::<ConfigFile>("image's config", &json)?.rootfs.diff_ids;
        let mut describe = |path: &PathBuf, digest: Digest| {
            let span = self.find(path)?;
            let span = self.files.entry(self.base.join(blob_path(&digest))).or_insert(span);
            Ok::<_, Error>(json!({"digest": digest, "size": span.size}))
        };
        let config = describe(config, stated.unwrap_or_else(|| Digest::of(&json)))?;
        let layers = layers.iter().zip(diff_ids).map(|(path, diff_id)| describe(path, diff_id));
        let layers: Vec<_> = layers.collect::<Result<_, _>>()?;
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        Ok((manifest.to_string().into(), None))
    }
}

/// Entries that differ only in their platform are one image.
fn from_index(entries: Vec<Descriptor>) -> Result<Vec<Listed>, Error> {
    let mut images = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let annotation = |key| entry.annotations.get(key);
        // The second may be a mere tag, which is no name.
        let name = annotation("io.containerd.image.name")
            .or(annotation("org.opencontainers.image.ref.name")
                .filter(|it| it.contains([':', '/'])));
        let apart = (name.is_none() && entry.platform.is_none()).then(|| entry.digest.clone());
        images.entry((name.cloned(), apart)).or_default().push(entry);
    }
    let listed = |((name, _), entries): ((Option<String>, _), Vec<_>)| {
        let names = Vec::from_iter(name.as_deref().map(Name::parse).transpose()?);
        Ok(Listed { names, content: Content::Oci(choose(&entries)?.clone()) })
    };
    images.into_iter().map(listed).collect()
}

fn blob_path(digest: &Digest) -> PathBuf {
    let (algorithm, hex) = digest.parts();
    ["blobs", algorithm, hex].iter().collect()
}

impl Source for Archive {
    fn read(&self, _: Kind, content: &Descriptor) -> impl Stream<Item = Result<Bytes, Error>> {
        let chunks = self.find(&blob_path(&content.digest)).map(|Span { offset, size }| {
            stream::iter((0..size).step_by(BUFFER).map(move |at| {
                let chunk = Span { offset: offset + at, size: (size - at).min(BUFFER as u64) };
                self.bytes(chunk).map(Bytes::from)
            }))
        });
        stream::iter([chunks]).try_flatten()
    }
}
