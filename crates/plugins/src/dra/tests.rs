use std::{path::Path, time::Duration};

use futures_util::{StreamExt, stream};
use podwright_grpc::{Call, serve, streaming, unary};
use tokio::{net::UnixListener, task::JoinHandle, time::sleep};

use super::{
    ClaimRef, DraHandler, DriverError, Drivers,
    client::{self, excerpt},
    health,
    protocol::{self, *},
    service,
};
use crate::{Handler, Plugin};

const DRIVER: &str = "gpu.example.com";

fn plugin(id: u64, folder: &Path, services: &[&str]) -> Plugin {
    let versions = services.iter().map(|it| it.to_string()).collect();
    Plugin { id, name: DRIVER.into(), endpoint: folder.join(format!("{id}.sock")), versions }
}

fn claim(name: &str) -> ClaimRef {
    ClaimRef { namespace: "ns".into(), name: name.into(), uid: format!("uid-{name}") }
}

fn report(devices: &[(&str, HealthStatus, i64)]) -> NodeWatchResourcesResponse {
    let device = |&(name, health, seconds): &(&str, HealthStatus, i64)| protocol::DeviceHealth {
        device: Some(DeviceIdentifier { pool_name: "pool".into(), device_name: name.into() }),
        health: health.into(),
        health_check_timeout_seconds: seconds,
        ..Default::default()
    };
    NodeWatchResourcesResponse { devices: devices.iter().map(device).collect() }
}

fn health(drivers: &Drivers, name: &str) -> Option<bool> {
    let device = service::Device {
        pool_name: "pool".into(),
        device_name: name.into(),
        ..Default::default()
    };
    drivers.health(DRIVER, &device).is_healthy
}

/// Speaks one version. A claim's name says how it answers, and the device is named as the plugin.
fn start(plugin: &Plugin, version: Version) -> JoinHandle<std::convert::Infallible> {
    let (id, listener) = (plugin.id, UnixListener::bind(&plugin.endpoint).unwrap());
    let prepare = move |mut request: NodePrepareResourcesRequest| async move {
        let Claim { name, mut uid, .. } = request.claims.remove(0);
        let mut answer = NodePrepareResourceResponse::default();
        let mut cdi_name = format!("example.com/gpu={id}");
        match &*name {
            "refused" => answer.error = "no\x1b[2J".into(),
            "skipped" => uid = "another".into(),
            "nonsense" => cdi_name = "/dev/sda".into(),
            "hangs" => std::future::pending().await,
            _ => {}
        }
        answer
            .devices
            .push(protocol::Device { cdi_device_ids: vec![cdi_name], ..Default::default() });
        Ok(NodePrepareResourcesResponse { claims: [(uid, answer)].into() })
    };
    let watch = |NodeWatchResourcesRequest {}| {
        stream::iter([report(&[("a", HealthStatus::Unhealthy, 1000)])]).chain(stream::pending())
    };
    tokio::spawn(serve(listener, move |call: Call| async move {
        match call.path() {
            path if path == version.prepare().path => unary(&call, prepare).await,
            path if path == HealthVersion::V1.watch().path => streaming(&call, watch),
            _ => Err(call.unimplemented()),
        }
    }))
}

async fn until(drivers: &Drivers, holds: impl AsyncFn() -> bool) {
    let mut changes = drivers.health_changes();
    while !holds().await {
        tokio::time::timeout(Duration::from_secs(60), changes.changed()).await.unwrap().unwrap();
    }
}

async fn serving(drivers: &Drivers) -> Option<String> {
    let mut devices = drivers.get(DRIVER)?.prepare(&claim("good")).await.ok()?;
    devices.pop()?.cdi_device_ids.pop()
}

#[tokio::test]
async fn the_newest_plugin_that_is_alive_serves_in_its_own_version() {
    let (folder, drivers) = (tempfile::tempdir().unwrap(), Drivers::default());
    let handler = DraHandler::new(drivers.clone());
    let old = plugin(1, folder.path(), &["v1beta1.DRAPlugin"]);
    let new =
        plugin(2, folder.path(), &["v1beta1.DRAPlugin", "v1.DRAPlugin", "v1.DRAResourceHealth"]);
    let (_old_server, new_server) = (start(&old, Version::V1Beta1), start(&new, Version::V1));
    let is_served_by = async |name: &str| serving(&drivers).await.as_deref() == Some(name);

    handler.register(&old).await.unwrap();
    until(&drivers, async || is_served_by("example.com/gpu=1").await).await;
    handler.register(&new).await.unwrap();
    until(&drivers, async || health(&drivers, "a") == Some(false)).await;
    assert!(is_served_by("example.com/gpu=2").await);

    // Killed, and so still registered.
    new_server.abort();
    until(&drivers, async || is_served_by("example.com/gpu=1").await).await;
    assert_eq!(health(&drivers, "a"), None);

    let (driver, hangs) = (drivers.get(DRIVER).unwrap(), claim("hangs"));
    let (answer, ()) = tokio::join!(driver.prepare(&hangs), handler.deregister(&old));
    assert!(matches!(answer, Err(DriverError::Gone)));
    assert!(drivers.names().is_empty());
}

#[tokio::test]
async fn what_makes_no_sense_is_an_error() {
    let (folder, drivers) = (tempfile::tempdir().unwrap(), Drivers::default());
    let handler = DraHandler::new(drivers.clone());
    let good = plugin(1, folder.path(), &["v1.DRAPlugin"]);
    let _server = start(&good, Version::V1);
    for name in ["", "a,spec.nodeName!=b", &"a".repeat(64)] {
        handler.register(&Plugin { name: name.into(), ..good.clone() }).await.unwrap_err();
    }
    handler.register(&plugin(1, folder.path(), &["v1alpha4.Node"])).await.unwrap_err();

    handler.register(&good).await.unwrap();
    until(&drivers, async || drivers.get(DRIVER).is_some()).await;
    for (name, expected) in [
        ("refused", "no [2J"),
        ("skipped", "the answer leaves the claim out"),
        ("nonsense", "\"/dev/sda\" is not the name of a CDI device"),
    ] {
        let error = drivers.get(DRIVER).unwrap().prepare(&claim(name)).await.unwrap_err();
        assert_eq!(error.to_string(), expected);
    }
    let long = excerpt(&"é".repeat(5000));
    assert!(long.len() <= 1024 && long.ends_with("é..."));
}

#[tokio::test(start_paused = true)]
async fn a_report_of_health_expires() {
    use HealthStatus::*;
    let (drivers, plugin) = (Drivers::default(), plugin(1, "/nowhere".as_ref(), &[]));
    let client = podwright_grpc::Client::new(plugin.endpoint.clone());
    let presence = drivers.add(&plugin, client::DraClient { client, version: Version::V1 });
    let first = report(&[("a", Healthy, -1), ("b", Healthy, 100), ("c", Healthy, i64::MAX)]);
    let reports = stream::iter([first, report(&[("b", Unhealthy, 100)])]).map(Ok);
    tokio::spawn(async move { health::read(reports.chain(stream::pending()), &presence).await });
    for (seconds, expected) in [
        (29, [Some(true), Some(false), Some(true)]),
        (2, [None, Some(false), Some(true)]),
        (70, [None, None, Some(true)]),
    ] {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(["a", "b", "c"].map(|name| health(&drivers, name)), expected);
    }
}
