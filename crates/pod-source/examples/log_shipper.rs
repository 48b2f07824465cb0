//! Ships the logs of a node's containers to stdout, as JSON with each line's pod, container, image,
//! owner and labels: `cargo run --example log_shipper -- NODE [ROOT]`.
//!
//! `ROOT` is where the node's root is mounted. It starts with each file's first line, and keeps no
//! record of how far it has come.

use std::{
    collections::HashMap,
    error::Error,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    mem,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use pod_source::{
    Enriched, Enricher, HostPaths, Lookup, PodFilter, PodSource, PodView, Reader, Wanted, kube,
};
use serde_json::json;
use tokio_stream::StreamExt;

/// A longer line is shipped in pieces.
const MAX_LINE: usize = 1 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let node = args.next().ok_or("usage: log_shipper NODE [ROOT]")?;
    let root = args.next().unwrap_or_else(|| "/".into());
    run(kube::Client::try_default().await?, &node, root.as_ref(), io::stdout()).await
}

/// Runs until it fails.
pub(crate) async fn run(
    client: kube::Client,
    node: &str,
    root: &Path,
    out: impl Write,
) -> Result<(), Box<dyn Error>> {
    let source = PodSource::builder()
        .api(client.clone(), PodFilter::node(node))
        // A container's last lines are often read after its pod has gone.
        .retain_removed(200, Duration::from_secs(60))
        .build_compact()?;
    let handle = source.handle();
    tokio::spawn(source.run());
    handle.synced().await?;

    let mut events = Inotify::init()?.into_event_stream([0; 4096])?;
    let mut shipper = Shipper {
        pods: handle.reader().with_host(HostPaths::under(root)),
        enricher: Enricher::new(client, node),
        watches: events.watches(),
        folders: HashMap::new(),
        logs: HashMap::new(),
        out,
    };
    let all = root.join("var/log/pods");
    fs::metadata(&all).map_err(|error| format!("{}: {error}", all.display()))?;
    shipper.visit(all.clone()).await?;
    while let Some(event) = events.try_next().await? {
        if event.mask.contains(EventMask::Q_OVERFLOW) {
            shipper.visit(all.clone()).await?;
        } else if event.mask.contains(EventMask::IGNORED) {
            shipper.folders.remove(&event.wd);
        } else if let Some(folder) = shipper.folders.get(&event.wd) {
            shipper.visit(folder.clone()).await?;
        } else {
            shipper.ship(&event.wd).await?;
        }
    }
    Ok(())
}

struct Shipper<W> {
    pods: Reader<PodView>,
    enricher: Enricher,
    watches: Watches,
    folders: HashMap<WatchDescriptor, PathBuf>,
    /// A watch is on the file and not on its name, so a rotated file is read to its end, once.
    logs: HashMap<WatchDescriptor, Log>,
    out: W,
}

struct Log {
    path: PathBuf,
    file: BufReader<File>,
    /// How long to wait for the pod: once for each file, in case the watch lags behind the kubelet's.
    patience: Duration,
    whose: Option<Enriched>,
    /// What has been read of the file's next line.
    record: Vec<u8>,
    /// What has been read of the next line of stdout, and of stderr. The runtime splits long ones.
    lines: [Vec<u8>; 2],
}

impl<W: Write> Shipper<W> {
    /// Watches a folder and all that is in it, and ships what is new.
    async fn visit(&mut self, folder: PathBuf) -> Result<(), Box<dyn Error>> {
        let mut paths = vec![folder];
        while let Some(path) = paths.pop() {
            match self.watch(path, &mut paths) {
                Ok(watch) => self.ship(&watch).await?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn watch(&mut self, path: PathBuf, more: &mut Vec<PathBuf>) -> io::Result<WatchDescriptor> {
        if path.is_dir() {
            let watch = self.watches.add(&path, WatchMask::CREATE | WatchMask::MOVED_TO)?;
            let mut inside: Vec<_> = fs::read_dir(&path)?.flatten().map(|it| it.path()).collect();
            inside.retain(|it| it.extension().is_none_or(|it| it != "gz" && it != "tmp"));
            // The oldest is taken first.
            inside.sort_by_cached_key(|it| fs::metadata(it).and_then(|it| it.modified()).ok());
            more.extend(inside.into_iter().rev());
            self.folders.insert(watch.clone(), path);
            return Ok(watch);
        }
        let file = File::open(&path)?;
        let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
        let watch = self.watches.add(opened, WatchMask::MODIFY | WatchMask::ATTRIB)?;
        self.logs.entry(watch.clone()).or_insert_with(|| Log {
            path,
            file: BufReader::new(file),
            patience: Duration::from_secs(1),
            whose: None,
            record: Vec::new(),
            lines: Default::default(),
        });
        Ok(watch)
    }

    async fn ship(&mut self, watch: &WatchDescriptor) -> Result<(), Box<dyn Error>> {
        let Some(log) = self.logs.get_mut(watch) else { return Ok(()) };
        let is_deleted = log.file.get_ref().metadata()?.nlink() == 0;

        // This is all that it takes, even for a container that no status has yet.
        let patience = mem::take(&mut log.patience);
        match self.pods.lookup_within(Lookup::Log(&log.path), patience).await {
            Ok(Some(found)) => log.whose = Some(self.enricher.enrich(found, Wanted::ALL).await),
            Ok(None) => {}
            Err(error) => eprintln!("{:?}: {error}", log.path),
        }

        while log.file.read_until(b'\n', &mut log.record)? > 0 && log.record.ends_with(b"\n") {
            if let Some([time, stream, line]) = log.take_line() {
                let (file, pod) = (log.path.to_string_lossy(), &log.whose);
                let entry = json!({
                    "time": time, "stream": stream, "log": line, "file": file, "kubernetes": pod,
                });
                writeln!(self.out, "{entry}")?;
            }
        }
        if is_deleted {
            self.logs.remove(watch);
        }
        Ok(())
    }
}

impl Log {
    /// Takes a record, `TIME STREAM F|P TEXT`. Gives the time, stream and text if a line ends in it.
    fn take_line(&mut self) -> Option<[String; 3]> {
        let record = mem::take(&mut self.record);
        let mut words = record.strip_suffix(b"\n")?.splitn(4, |byte| *byte == b' ');
        let (time, stream, tags) = (words.next()?, words.next()?, words.next()?);
        let line = &mut self.lines[usize::from(stream == b"stderr")];
        line.extend(words.next().unwrap_or_default());
        let line = (tags.starts_with(b"F") || line.len() >= MAX_LINE).then(|| mem::take(line))?;
        Some([time, stream, &line].map(|bytes| String::from_utf8_lossy(bytes).into()))
    }
}
