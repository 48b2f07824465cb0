//! Imports.

use std::fs::{self, File};

use podwright_core::error::chain;
use podwright_runtime::Image;
use serde_json::json;

use crate::fixture::{Built, Node, descriptor, digest, gzip, tar};

type Files = Vec<(String, Vec<u8>)>;

pub(crate) async fn import(
    node: &Node,
    archive: &[u8],
    name: Option<&str>,
) -> Result<Vec<Image>, String> {
    let path = node.dir.path().join("archive");
    fs::write(&path, archive).unwrap();
    node.store.import(File::open(path).unwrap(), name).await.map_err(|error| chain(&error))
}

/// Each image with the `ref.name` that the index gives it.
pub(crate) fn oci(images: &[(&str, &Built)]) -> Files {
    let (mut files, mut entries) = (Files::new(), Vec::new());
    for (name, image) in images {
        for blob in image.blobs.iter().chain([&image.config, &image.manifest()]) {
            files.push((format!("blobs/{}", digest(blob).replace(':', "/")), blob.clone()));
        }
        let mut entry = descriptor(&image.manifest());
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        entries.push(entry);
    }
    let index = json!({"schemaVersion": 2, "manifests": entries});
    files.push(("index.json".into(), index.to_string().into()));
    files
}

#[tokio::test]
async fn an_oci_archive_gives_names_and_digests_however_it_was_packed() {
    let (one, two) = (Built::of(&["base", "one"]), Built::of(&["base", "two"]));
    let files = oci(&[("one:1", &one), ("r.example/two", &two)]);
    let in_folder = Vec::from_iter(files.iter().map(|(name, it)| (format!("./images/{name}"), it)));
    let plain = tar(&files);
    for archive in [gzip(&plain), zstd::encode_all(&plain[..], 1).unwrap(), tar(&in_folder), plain]
    {
        let node = Node::new();
        assert_eq!(import(&node, &archive, None).await.unwrap().len(), 2);
        assert_eq!(node.files(&format!("one@{}", digest(&one.manifest()))), ["one", "base"]);
        assert_eq!(node.files("r.example/two"), ["two", "base"]);
        assert_eq!((node.count("layers"), node.count("work")), (6, 0));
    }
}

#[tokio::test]
async fn a_docker_archive_may_link_to_a_layer_that_it_has_twice() {
    let (node, image) = (Node::new(), Built::of(&["same", "same"]));
    let config = format!("{}.json", &image.id()[7..]);
    let list = json!([{"Config": config, "RepoTags": ["app:1"], "Layers": ["a/l.tar", "b/l.tar"]}]);
    let archive = |content: &[u8]| {
        let mut links = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        links.append_link(&mut header, "b/l.tar", "../a/l.tar").unwrap();
        let list = list.to_string();
        let files =
            [("a/l.tar", &*image.blobs[0]), (&config, content), ("manifest.json", list.as_bytes())];
        [&links.get_ref()[..], &tar(&files)].concat()
    };
    let changed = archive(&[&image.config[..], b" "].concat());
    assert!(import(&node, &changed, None).await.unwrap_err().contains(&image.id()));
    let imported = import(&node, &archive(&image.config), Some("r.example/app")).await.unwrap();
    assert_eq!(imported[0].names, ["docker.io/library/app:1", "r.example/app:latest"]);
    assert_eq!(node.files(&image.id()), ["same", "same"]);
}

#[tokio::test]
async fn a_bad_archive_is_refused_and_leaves_nothing() {
    let (node, image) = (Node::new(), Built::of(&["file"]));
    let good = oci(&[("1.0", &image)]);
    let two = tar(&oci(&[("a:1", &image), ("b:1", &image)]));
    let untrue = format!("app@{}", digest(b""));
    for (archive, name, words) in [
        (vec![b'x'; 600], None, "this is not a tar archive"),
        (b"\xfd7zXZ\0".into(), None, "xz is not supported"),
        (tar(&[("etc/passwd", "")]), None, "no index.json or manifest.json"),
        (tar(&[("manifest.json", "[]")]), None, "holds 0 images"),
        (tar(&good)[..1000].into(), None, "cut short"),
        (tar(&good[1..]), None, "it lacks \"blobs/sha256/"),
        (tar(&good), Some(&*untrue), "expected content with the digest"),
        (two, Some("app"), "only one can be given a name"),
    ] {
        let error = import(&node, &archive, name).await.unwrap_err();
        assert!(error.contains(words) && node.is_empty(), "{words}: {error}");
    }
    assert!(import(&node, &tar(&good), None).await.unwrap()[0].names.is_empty());
}
