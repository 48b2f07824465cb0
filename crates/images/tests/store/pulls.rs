//! What a pull brings, and what it refuses.

use std::time::Duration;

use podwright_images::ImageConfig;
use serde_json::json;

use crate::fixture::{Built, Node, Registry, Reply, descriptor, digest, gzip, status, tar, until};

#[tokio::test]
async fn an_image_has_its_names_its_config_and_its_layers() {
    let (node, registry) = (Node::new(), Registry::start());
    let config = json!({"User": "web:www", "Env": ["A=1"], "Cmd": null, "Volumes": {"/data": {}}});
    let built = Built::new(&[tar(&[("low", "1")]), tar(&[("top", "2")])], gzip, config);
    let name = registry.push("1", &built);
    let store = node.store.clone();
    let pull = tokio::spawn({
        let name = name.clone();
        async move { store.pull(&name, None).await }
    });
    let image = pull.await.unwrap().unwrap();

    let by_digest = format!("{}/app@{}", registry.address, digest(&built.manifest()));
    assert_eq!((&image.id, &*image.user), (&built.id(), "web"));
    assert_eq!(image.names, [by_digest.clone(), name.clone()]);
    let parts = [built.manifest(), built.config.clone(), built.blobs.concat()];
    assert_eq!(image.size, parts.concat().len() as u64);
    for key in [&name, &by_digest, &image.id] {
        assert_eq!(node.store.find(key).unwrap().as_ref(), Some(&image));
    }
    assert_eq!(node.store.find("app").unwrap(), None);
    assert_eq!(node.files(&name), ["top", "low"]);
    let (env, volumes) = (vec!["A=1".into()], vec!["/data".into()]);
    let expected = ImageConfig { user: "web:www".into(), env, volumes, ..ImageConfig::default() };
    assert_eq!(node.store.lease(&name, node.dir.path()).unwrap().config, expected);
    assert_eq!(node.store.usage().unwrap().inodes, 4);
}

#[tokio::test]
async fn layers_may_be_plain_or_zstd_repeated_or_none() {
    let (node, registry) = (Node::new(), Registry::start());
    let zstd = |tar: &[u8]| zstd::encode_all(tar, 1).unwrap();
    let in_two_members = |tar: &[u8]| [gzip(&tar[..700]), gzip(&tar[700..])].concat();
    for (file, compress) in
        [("z", zstd as fn(&[u8]) -> _), ("p", <[u8]>::to_vec), ("g", in_two_members)]
    {
        let layer = tar(&[(file, "")]);
        let name = registry.push(file, &Built::new(&[layer.clone(), layer], compress, json!({})));
        node.store.pull(&name, None).await.unwrap();
        assert_eq!(node.files(&name), [file, file]);
    }
    let image = node.store.pull(&registry.push("none", &Built::of(&[])), None).await.unwrap();
    assert!(node.files(&image.id).is_empty());
}

#[tokio::test]
async fn a_moved_tag_leaves_the_old_image_and_one_that_stays_costs_a_head() {
    let (node, registry) = (Node::new(), Registry::start());
    let name = registry.push("1", &Built::of(&["base", "old"]));
    let old = node.store.pull(&name, None).await.unwrap();
    let gets = registry.requests("GET").len();
    assert_eq!(node.store.pull(&name, None).await.unwrap(), old);
    assert_eq!((registry.requests("GET").len(), registry.requests("HEAD").len()), (gets, 1));

    registry.push("1", &Built::of(&["base", "new"]));
    let new = node.store.pull(&name, None).await.unwrap();
    assert_eq!(node.store.find(&name).unwrap(), Some(new));
    assert_eq!(node.store.find(&old.id).unwrap().unwrap().names, old.names[..1]);

    // A login is proved by a pull, so an image that is here must still be asked for.
    registry.hook(|_| status("401 Unauthorized"));
    assert!(node.store.pull(&old.names[0], None).await.is_err());
}

#[tokio::test]
async fn pulls_that_run_at_once_fetch_a_shared_layer_once() {
    let (node, registry) = (Node::new(), Registry::start());
    let images = ["a", "b", "c", "c"].map(|top| Built::of(&["base", "middle", top]));
    let names = Vec::from_iter((0..).zip(&images).map(|(n, it)| registry.push(&n.to_string(), it)));
    let pulls = names.iter().map(|name| node.store.pull(name, None));
    futures_util::future::try_join_all(pulls).await.unwrap();
    for blob in images.iter().flat_map(|it| &it.blobs) {
        assert_eq!(registry.requests(&digest(blob)).len(), 1);
    }
    assert_eq!(node.files(&names[1]), ["b", "middle", "base"]);
}

#[tokio::test]
async fn an_index_gives_this_machines_image() {
    let (node, registry) = (Node::new(), Registry::start());
    let ours = std::env::consts::ARCH;
    let entries = [("windows", ours), ("linux", "mips"), ("linux", ours)].map(|(os, cpu)| {
        let image = Built::of(&[&format!("{os}-{cpu}")]);
        registry.push("unused", &image);
        let mut entry = descriptor(&image.manifest());
        entry["platform"] = json!({"os": os, "architecture": cpu});
        entry
    });
    let index = |entries: &[_]| json!({"schemaVersion": 2, "manifests": entries}).to_string();
    let name = format!("{}/app:1", registry.address);
    registry.put("1", index(&entries[..2]).as_bytes());
    node.refuses(&name, "\"linux/mips\"]").await;
    registry.put("1", index(&entries).as_bytes());
    let image = node.store.pull(&name, None).await.unwrap();
    assert!(image.names[0].ends_with(&digest(index(&entries).as_bytes())));
    assert_eq!(node.files(&name), [format!("linux-{ours}")]);
}

#[tokio::test]
async fn content_that_was_changed_is_refused() {
    let (node, registry) = (Node::new(), Registry::start());
    let image = Built::of(&["good", "evil"]);
    let name = registry.push("1", &image);
    let by_digest = format!("{}/app@{}", registry.address, digest(&image.manifest()));
    // In a gzip stream, the fifth byte is a time that nothing else checks.
    for content in [&image.manifest(), &image.config, &image.blobs[1]] {
        let mut changed = content.clone();
        changed[4] ^= 1;
        registry.put(&digest(content), &changed);
        node.refuses(&by_digest, &format!("with the digest {}", digest(content))).await;
        registry.put(&digest(content), content);
    }
    registry.put(&digest(&image.blobs[1]), &[&image.blobs[1][..], &[0; 9]].concat());
    node.refuses(&name, "its stated size").await;

    // The manifest is right about the blob, but the config stands for other content.
    let mut other = Built::of(&["good", "ugly"]);
    (other.manifest["config"], other.config) = (descriptor(&image.config), image.config);
    let diff_id = digest(&tar(&[("evil", "evil")]));
    node.refuses(&registry.push("2", &other), &format!("with the digest {diff_id}")).await;
}

#[tokio::test]
async fn what_is_too_large_or_no_image_is_refused() {
    let (node, registry) = (Node::with(|it| it.max_unpacked_size = 1 << 20), Registry::start());
    let name = format!("{}/app:1", registry.address);
    node.refuses(&name, "404 Not Found: unknown").await;
    registry.put("1", &vec![b' '; 5 << 20]);
    node.refuses(&name, "manifest is larger than the limit of 4 MiB").await;
    registry.put("1", b"<html>");
    node.refuses(&name, "the manifest is not valid").await;
    for (at, value, words) in [
        ("/schemaVersion", json!(1), "schema version"),
        ("/config/size", json!(5 << 20), "limit of 4 MiB"),
        ("/config/digest", json!("sha256:../../\u{1b}"), "the digest is not valid"),
        ("/layers/0/size", json!(u64::MAX), "image is larger than the limit of 1 MiB"),
        ("/layers", json!([]), "list other layers"),
        ("/layers", json!(vec![descriptor(b""); 129]), "129 layers, and at most 128"),
        ("/config", json!({"mediaType": "helm", "digest": digest(b""), "size": 0}), "\"helm\""),
    ] {
        let mut image = Built::of(&["file"]);
        *image.manifest.pointer_mut(at).unwrap() = value;
        node.refuses(&registry.push("1", &image), words).await;
    }
    let zstd = |tar: &[u8]| zstd::encode_all(tar, 1).unwrap();
    let bomb = Built::new(&[tar(&[("zeros", vec![0; 2 << 20])])], zstd, json!({}));
    node.refuses(&registry.push("1", &bomb), "unpacks to more than the limit of 1 MiB").await;
}

#[tokio::test]
async fn a_broken_download_goes_on_where_it_ended() {
    let (node, registry) = (Node::new(), Registry::start());
    let image = Built::of(&["file"]);
    let name = registry.push("1", &image);
    registry.on(&image.blobs[0], || Reply::Cut(0));
    node.refuses(&name, "failed to do request").await;
    registry.on(&image.blobs[0], || Reply::Cut(1000));
    node.store.pull(&name, None).await.unwrap();
    let requests = registry.requests(&digest(&image.blobs[0]));
    let ranges = Vec::from_iter(requests.iter().map(|it| it.header("range")));
    assert_eq!(ranges, ["", "", "bytes=1000-", "bytes=2000-"]);

    // Some registries ignore the range.
    let image = Built::of(&["other"]);
    let (wanted, whole) = (digest(&image.blobs[0]), image.blobs[0].clone());
    registry.hook(move |request| match request.header("range") {
        "" if request.line.contains(&wanted) => Reply::Cut(1000),
        "" => Reply::Usual,
        _ => Reply::Other("200 OK".into(), whole.clone()),
    });
    node.store.pull(&registry.push("2", &image), None).await.unwrap();
}

#[tokio::test]
async fn a_busy_registry_is_asked_again() {
    let (node, registry, image) = (Node::new(), Registry::start(), Built::of(&["file"]));
    let (seen, blob) = (registry.clone(), digest(&image.blobs[0]));
    registry.on(&image.blobs[0], move || match seen.requests(&blob).len() {
        1 => status("503 Service Unavailable"),
        _ => Reply::Usual,
    });
    node.store.pull(&registry.push("1", &image), None).await.unwrap();
    assert_eq!(registry.requests(&digest(&image.blobs[0])).len(), 2);
}

#[tokio::test]
async fn a_registry_that_stalls_is_given_up() {
    let node = Node::with(|it| it.stall_timeout = Duration::from_millis(300));
    let (registry, image) = (Registry::start(), Built::of(&["base", "top"]));
    registry.on(&image.blobs[1], || Reply::Stall(0));
    node.refuses(&registry.push("1", &image), "timed out").await;
}

#[tokio::test]
async fn a_pull_that_is_dropped_leaves_nothing_and_hands_its_layer_on() {
    let (node, registry) = (Node::new(), Registry::start());
    let image = Built::of(&["base", "top"]);
    let (name, top) = (registry.push("1", &image), digest(&image.blobs[1]));
    for count in [1, 2] {
        registry.on(&image.blobs[1], || Reply::Stall(1200));
        let mut first = Box::pin(node.store.pull(&name, None));
        tokio::select! {
            outcome = &mut first => panic!("{outcome:?}"),
            () = until(|| registry.requests(&top).len() == count && node.count("layers") == 2) => {}
        }
        // A sweep must spare what a pull has stored so far.
        podwright_images::Store::open(node.config.clone()).unwrap();
        assert_eq!((node.count("layers"), node.store.list().unwrap().len()), (2, 0));
        if count == 1 {
            drop(first);
            until(|| node.is_empty()).await;
        } else {
            let give_up = async {
                until(|| node.config.root.join("work/job-1").exists()).await;
                registry.hook(|_| Reply::Usual);
                drop(first);
            };
            tokio::join!(node.store.pull(&name, None), give_up).0.unwrap();
        }
    }
    assert_eq!(node.files(&name), ["top", "base"]);
}
