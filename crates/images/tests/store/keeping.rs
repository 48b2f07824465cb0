//! Leases, removal, and what a crash leaves.

use std::{fs, os::unix::fs::PermissionsExt};

use podwright_images::{Error, Store};

use crate::{
    archives::{import, oci},
    fixture::{Built, Node, tar},
};

/// With `a:1` and `b:1`, which share a layer.
async fn node() -> Node {
    let (node, [a, b]) = (Node::new(), ["a", "b"].map(|top| Built::of(&["base", top])));
    import(&node, &tar(&oci(&[("a:1", &a), ("b:1", &b)])), None).await.unwrap();
    node
}

fn reopen(node: &Node) -> Store {
    Store::open(node.config.clone()).unwrap()
}

#[tokio::test]
async fn a_lease_lasts_as_long_as_its_holder() {
    let node = node().await;
    let holder = node.folder("container");
    let [a, b] = ["a:1", "b:1"].map(|it| node.store.lease(it, &holder).unwrap());
    assert_eq!(a.layers[1], b.layers[1]);
    let other = reopen(&node);
    assert_eq!(other.leased().unwrap().len(), 2);
    for key in ["a:1", &b.image.id] {
        assert!(matches!(other.remove(key), Err(Error::InUse { name, .. }) if name == key));
    }

    fs::remove_dir(&holder).unwrap();
    assert!(matches!(other.lease("a:1", &holder), Err(Error::Io(_))));
    other.remove("a:1").and_then(|()| other.remove("a:1")).unwrap();
    assert!(matches!(node.store.lease("a:1", node.dir.path()), Err(Error::Missing(_))));
    assert!(!a.layers[0].exists() && b.layers.iter().all(|it| it.exists()));
    other.remove(&b.image.id).unwrap();
    assert!(node.is_empty() && node.count("leases") == 0);
    assert_eq!(node.store.usage().unwrap(), Default::default());
}

#[tokio::test]
async fn dead_leases_do_not_pile_up() {
    let node = node().await;
    for _ in 0..300 {
        node.files("a:1");
    }
    assert!(node.count("leases") < 100);
}

#[tokio::test]
async fn a_layer_that_had_not_reached_the_disk_is_forgotten_after_a_reboot() {
    let this_boot = podwright_host::boot_id();
    for (ending, survives) in
        [(format!("\n{this_boot}"), true), ("\nearlier".into(), false), (String::new(), false)]
    {
        let node = node().await;
        let top = &node.store.lease("a:1", node.dir.path()).unwrap().layers[0];
        let (path, whole) =
            (top.with_extension("json"), fs::read_to_string(top.with_extension("json")).unwrap());
        assert!(whole.ends_with("}\n"));
        fs::write(&path, whole.trim_end().to_owned() + &ending).unwrap();
        let store = reopen(&node);
        assert_eq!((store.find("a:1").unwrap().is_some(), top.exists()), (survives, survives));
        assert_eq!(fs::read_to_string(path).ok(), survives.then_some(whole));
        assert_eq!(node.files("b:1"), ["b", "base"]);
    }
}

#[tokio::test]
async fn opening_sweeps_litter_but_not_what_a_container_may_use() {
    let node = node().await;
    let (root, holder) = (&node.config.root, node.folder("container"));
    let lease = node.store.lease("a:1", &holder).unwrap();
    for litter in ["work/job-0/x", "work/old-1/x", "layers/0123/x"] {
        fs::create_dir_all(root.join(litter)).unwrap();
    }
    fs::write(root.join("images/x.json.tmp"), "").unwrap();
    fs::write(root.join(format!("images/{}.json", &lease.image.id[7..])), "damaged").unwrap();
    fs::set_permissions(root, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(reopen(&node).list().unwrap().len(), 1);
    assert_eq!(["work", "layers", "images"].map(|it| node.count(it)), [0, 6, 2]);
    assert_eq!(root.metadata().unwrap().permissions().mode(), 0o40700);
    fs::remove_dir(holder).unwrap();
    reopen(&node);
    assert!(!lease.layers[0].exists());
}

/// These are the files of the format's first version. They must open for as long as it is 1.
#[test]
fn a_store_in_format_1_opens_and_no_other() {
    let mut node = Node::new();
    let (id, chain_id) = ("1".repeat(64), "2".repeat(64));
    let root = node.folder("old");
    let (layer, holder) = (format!("layers/{}", &chain_id[..24]), node.folder("holder"));
    let config = r#"{"User":"7:8","Env":[],"Entrypoint":["/app"],"Cmd":[],"WorkingDir":"/","StopSignal":"","Volumes":{"/v":null}}"#;
    for (path, content) in [
        ("format.json".into(), r#"{"version":1,"rootless":true}"#.into()),
        ("names.json".into(), format!(r#"{{"docker.io/library/app:1":"sha256:{id}"}}"#)),
        (
            format!("images/{id}.json"),
            format!(r#"{{"size":9,"config":{config},"layers":["sha256:{chain_id}"]}}"#),
        ),
        (
            format!("{layer}.json"),
            format!(r#"{{"chain_id":"sha256:{chain_id}","bytes":5,"inodes":2}}"#) + "\n",
        ),
        (format!("{layer}/app"), String::new()),
    ] {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    std::os::unix::fs::symlink(&holder, node.folder("old/leases").join(format!("{id}.0"))).unwrap();
    node.config.root = root.clone();
    let store = reopen(&node);
    assert_eq!(
        (store.leased().unwrap(), store.usage().unwrap().bytes),
        (vec![format!("sha256:{id}")], 5)
    );
    let lease = store.lease("app:1", &holder).unwrap();
    assert_eq!((lease.image.size, &*lease.image.user), (9, "7"));
    assert_eq!([lease.config.entrypoint, lease.config.volumes], [["/app"], ["/v"]]);
    assert!(lease.layers[0].join("app").exists());

    node.config.rootless = false;
    assert!(matches!(Store::open(node.config.clone()), Err(Error::Privilege { .. })));
    fs::write(root.join("format.json"), r#"{"version":2}"#).unwrap();
    assert!(matches!(Store::open(node.config.clone()), Err(Error::Format { version: 2, .. })));
}
