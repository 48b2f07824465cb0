//! Static pods, which have two UIDs.

use pod_source::{Lookup, PodSource, k8s_openapi::api::core::v1::Pod};
use serde_json::json;

use super::{running, start, told};

fn mirror(name: &str, of: &str) -> Pod {
    running("mirror", |pod| {
        pod["metadata"]["name"] = json!(name);
        pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": of});
        pod["status"]["containerStatuses"][0]["name"] = json!("app");
    })
}

#[tokio::test]
async fn a_mirror_is_found_by_the_uid_on_disk_unless_a_pod_has_that_itself() {
    let (reader, feed) =
        start(PodSource::builder().transform(|pod| pod.metadata.annotations = None));
    let whose = |what| told(reader.blocking_lookup(what));
    let log = Lookup::Log("shop_etcd_hash/app/0.log".as_ref());
    feed.apply(mirror("etcd", "hash"));
    assert_eq!(
        [Lookup::Uid("mirror"), Lookup::Cgroup("/kubepods/podhash"), log].map(whose),
        ["mirror", "mirror", "mirror/app"]
    );
    let mut impostor = mirror("impostor", "hash");
    impostor.metadata.uid = Some("impostor".into());
    feed.apply(impostor);
    assert_eq!(whose(log), "Ambiguous");
    feed.apply(running("hash", |_| {}));
    assert_eq!(whose(log), "hash/app");
}

#[cfg(feature = "file")]
#[tokio::test]
async fn with_files_a_static_pod_comes_once_and_has_its_mirrors_containers() {
    use pod_source::{Manifests, Op, Source};

    use super::{MINUTE, Server, spawn};
    use crate::cluster::NODE;

    for keeps_mirrors in [false, true] {
        let (server, folder) = (Server::new(true), tempfile::tempdir().unwrap());
        let manifest = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd", "namespace": "shop"},
            "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        });
        std::fs::write(folder.path().join("etcd.json"), manifest.to_string()).unwrap();
        let (name, path) = (format!("etcd-{NODE}"), format!("shop/etcd-{NODE}"));
        let put = |of: &str| server.write("pods", &path, |it| *it = Some(json!(mirror(&name, of))));
        put("the-kubelets-hash");
        let builder = server.source().files(Manifests::new(folder.path(), NODE));
        let source = if keeps_mirrors { builder.keep_mirrors() } else { builder }.build().unwrap();
        let (mut updates, handle) = (source.subscribe(), spawn(source));
        handle.synced().await.unwrap();
        let reader = handle.reader();
        let whose = async |what| told(reader.lookup_within(what, MINUTE).await);
        assert_eq!(reader.list().unwrap().len(), 1 + usize::from(keeps_mirrors));
        assert_eq!(whose(Lookup::Cgroup("/kubepods/podthe-kubelets-hash")).await, "mirror");

        let uid = whose(Lookup::Name { namespace: "shop", name: &name }).await;
        put(&uid);
        server.create("shop/next", "next");
        assert_eq!(whose(Lookup::Uid("next")).await, "next");
        assert_eq!(whose(Lookup::Container("c-mirror")).await, format!("{uid}/app"));
        assert_eq!(whose(Lookup::Ip([10, 0, 0, 1].into())).await, uid);
        assert_eq!(whose(Lookup::Uid("mirror")).await, uid);

        server.delete(&path);
        server.create("shop/last", "last");
        let mut of_mirror = Vec::new();
        while let Some(update) = updates.recv().await {
            let has = |uid| update.pods.iter().any(|pod| pod.uid() == uid);
            of_mirror.extend(has("mirror").then_some((update.source, update.op)));
            if has("last") {
                break;
            }
        }
        let all = [Op::Add, Op::Update, Op::Remove].map(|op| (Source::Api, op));
        assert_eq!(of_mirror, if keeps_mirrors { &all[..] } else { &[] });
    }
}
