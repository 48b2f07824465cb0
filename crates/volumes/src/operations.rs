//! What `/metrics` shows of volumes: how many there are, and how long the work on them takes.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use podwright_core::pod::{PodExt, items};

use crate::{
    csi, durations,
    error::Error,
    host::VolumeHost,
    metrics::Location,
    plugin::{SetUp, Source, Spec, VolumePlugin},
    plugins::{self, host_path::HostPath},
    pod::{by_container, devices},
};

/// Times both halves of a set-up, without the wait for the pod's other volumes between them.
pub(crate) async fn mount(
    host: &Arc<dyn VolumeHost>,
    plugin: &'static dyn VolumePlugin,
    prepare: impl Future<Output = Result<SetUp, Error>>,
) -> Result<SetUp, Error> {
    let (began, host) = (Instant::now(), host.clone());
    let end = move |took, is_success| record(&*host, "volume_mount", plugin, took, is_success);
    let set_up = prepare.await.inspect_err(|_| end(began.elapsed(), false))?;
    let prepared_in = began.elapsed();
    Ok(Box::new(move |spec: &Spec<'_>| {
        let (began, result) = (Instant::now(), set_up(spec));
        end(prepared_in + began.elapsed(), result.is_ok());
        result
    }))
}

/// Blocks.
pub(crate) fn unmount(
    host: Option<&dyn VolumeHost>,
    plugin: &dyn VolumePlugin,
    dir: &Path,
) -> Result<(), Error> {
    let (began, result) = (Instant::now(), plugin.tear_down(dir));
    if let Some(host) = host {
        record(host, "volume_unmount", plugin, began.elapsed(), result.is_ok());
    }
    result
}

fn record(host: &dyn VolumeHost, name: &str, plugin: &dyn VolumePlugin, took: Duration, ok: bool) {
    if let Some(metric) = host.operations().filter(|_| plugin.folder() != csi::layout::FOLDER) {
        durations::observe(metric, name, (&name_of(plugin), false), took, ok);
    }
}

fn name_of(plugin: &dyn VolumePlugin) -> String {
    plugin.folder().replace('~', "/")
}

/// How many volumes of one kind there are. One that several pods share counts for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeCount {
    /// Those that containers mount.
    pub desired: u32,
    /// Those of them that have been set up.
    pub actual: u32,
}

/// Adds a pod's volumes to `counts`, under the kubelet's names of their plugins. The kind of a
/// claim is `N/A` until its volume has been set up.
pub fn count_volumes(
    pod: &Pod,
    pod_dir: &Path,
    locations: &[Location],
    counts: &mut BTreeMap<String, VolumeCount>,
) {
    let used = by_container(pod).flatten().map(|it| &it.name).chain(devices(pod));
    let mut used: HashMap<_, _> = used.map(|name| (name, None)).collect();
    used.extend(locations.iter().map(|it| (&it.name, Some(it))));
    for volume in items(&pod.spec().volumes) {
        let Some(&location) = used.get(&volume.name) else { continue };
        let plugin = plugins::supporting(Source::Inline(volume))
            // Of the persistent volumes, only a host path lies outside the pod's folder.
            .or_else(|| Some(plugins::holding(pod_dir, &location?.path).unwrap_or(&HostPath)));
        let mut name = plugin.map_or_else(|| "N/A".into(), name_of);
        let driver = location.and_then(|it| it.live.as_ref()?.driver());
        if let Some(driver) = driver.as_ref().or(volume.csi.as_ref().map(|it| &it.driver)) {
            name.extend([":", driver]);
        }
        let count = counts.entry(name).or_default();
        count.desired += 1;
        count.actual += u32::from(location.is_some());
    }
}
