//! Pulling and unpacking made-up images, by containerd and by the built-in runtime in turns.

use std::{fs::File, io::BufWriter, ops::Range, process::Command, time::Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::Value;

use super::{
    Lab,
    cri::{self, v1},
    eventually, manifests,
};
use crate::{
    process::output,
    results::{FLOOR, Measure, Recorder},
};

pub(super) async fn measure(lab: &Lab<'_>, out: &mut Recorder<'_>) -> Result<()> {
    out.announce("pulling images");
    let (mut random, typical) = (Rng::with_seed(1), lab.scale.layer_size / 100);
    let data = program_like(&mut random, 4_000_000);
    let mut layer = |files: usize, sizes: Range<usize>| {
        Vec::from_iter(
            (0..files)
                .map(|_| &data[random.usize(..data.len() / 2)..][..random.usize(sizes.clone())]),
        )
    };
    let large = Vec::from_iter((0..10).map(|_| layer(100, typical / 2..typical * 3 / 2)));
    let small = vec![layer(lab.scale.small_files, 0..4000)];

    for (measure, name, layers) in
        [(Measure::PullLarge, "large", large), (Measure::PullSmallFiles, "small-files", small)]
    {
        let image = format!("127.0.0.1:5000/{name}:1");
        let [unpacked, sent] = push(lab, &image, &layers)?.map(|bytes| bytes as f64 / 1e6);
        out.results().setup.push(format!(
            "The image `{name}` is {unpacked:.1} MB of tar, and {sent:.1} MB with gzip"
        ));
        for _ in 0..lab.scale.rounds {
            out.results().column(FLOOR).add(measure, 1, by_containerd(lab, &image).await?);
            out.add(measure, 1, by_built_in(lab, &image).await?);
        }
    }
    Ok(())
}

async fn by_containerd(lab: &Lab<'_>, image: &str) -> Result<f64> {
    rest(lab).await?;
    let begun = Instant::now();
    lab.cri.pull(image).await?;
    let seconds = begun.elapsed().as_secs_f64();
    // The built-in runtime's files reach the disk before their removal, so these do too.
    rest(lab).await?;
    let v1::Empty {} =
        lab.cri.call("RemoveImage", v1::ImageQuery { image: cri::image(image) }).await?;
    Ok(seconds)
}

/// The agent times its call of the runtime, and tells it in an event.
async fn by_built_in(lab: &Lab<'_>, image: &str) -> Result<f64> {
    rest(lab).await?;
    let names = lab.names(1);
    lab.start_pods(&names, |name| {
        let mut pod = manifests::plain_pod(name);
        pod["spec"]["containers"][0]["image"] = image.into();
        pod
    })
    .await?;
    let path =
        format!("/api/v1/events?fieldSelector=reason=Pulled,involvedObject.name={}", names[0]);
    let message = eventually(async || {
        let events: Value = serde_json::from_str(&lab.api.get(&path).await?)?;
        Ok(events["items"][0]["message"].as_str().context("no event tells of the pull")?.to_owned())
    })
    .await?;
    let took = message.split(" in ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
    let took: kube::core::Duration = took.context(message)?;
    lab.delete_pods(&names).await?;
    rest(lab).await?;
    eventually(async || lab.built_in_images("remove", image)).await?;
    Ok(std::time::Duration::from(took).as_secs_f64())
}

/// Leaves no writes of one step for the next to wait for.
async fn rest(lab: &Lab<'_>) -> Result<()> {
    lab.quiet().await?;
    output(Command::new("sync").args(["--file-system", &lab.folder])).map(drop)
}

/// Stacks layers of these files on the lab's busybox. Returns their size before and after gzip.
fn push(lab: &Lab<'_>, image: &str, layers: &[Vec<&[u8]>]) -> Result<[u64; 2]> {
    let (folder, mut unpacked) = (tempfile::tempdir_in(&lab.folder)?, 0);
    let mut source = format!("tarball:{}/image/layer.tar", lab.folder);
    for (number, files) in layers.iter().enumerate() {
        let path = folder.path().join(number.to_string());
        let mut tar = tar::Builder::new(BufWriter::new(File::create(&path)?));
        let mut append = |name: String, kind, content: &[u8]| {
            let mut header = tar::Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, name, content)
        };
        for (group, files) in files.chunks(20).enumerate() {
            append(format!("{number}-{group}"), tar::EntryType::Directory, &[])?;
            for (index, content) in files.iter().enumerate() {
                append(format!("{number}-{group}/{index}"), tar::EntryType::Regular, content)?;
            }
        }
        unpacked += tar.into_inner()?.into_inner()?.metadata()?.len();
        source += &format!(":{}", path.display());
    }
    let skopeo = |words: &[&str]| {
        output(Command::new("skopeo").args(words).arg(format!("docker://{image}")))
    };
    skopeo(&["--insecure-policy", "copy", "--dest-tls-verify=false", &source])?;
    let manifest: Value =
        serde_json::from_str(&skopeo(&["inspect", "--raw", "--tls-verify=false"])?)?;
    let blobs = manifest["layers"].as_array().into_iter().flatten().skip(1);
    Ok([unpacked, blobs.filter_map(|blob| blob["size"].as_u64()).sum()])
}

/// A few new bytes and a short repeat, in turns, which gzip shrinks about as it does machine code.
/// It looks back only 32 KiB, so files can be cut from the same few megabytes.
fn program_like(random: &mut Rng, size: usize) -> Vec<u8> {
    let mut data = Vec::from_iter((0..32).map(|_| random.u8(..)));
    while data.len() < size {
        data.extend((0..random.usize(..7)).map(|_| random.u8(..)));
        let from = data.len() - random.usize(32..=data.len().min(8192));
        data.extend_from_within(from..from + random.usize(4..20));
    }
    data
}
