//! Images, a registry on loopback, and a store in a folder of its own.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use podwright_core::{error::chain, sync::lock};
use podwright_images::{Config, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    format!("sha256:{}", String::from_iter(hash.as_ref().iter().map(|it| format!("{it:02x}"))))
}

pub(crate) fn tar<N: AsRef<str>, C: AsRef<[u8]>>(files: &[(N, C)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.as_ref().len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name.as_ref(), content.as_ref()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

pub(crate) fn descriptor(bytes: &[u8]) -> Value {
    json!({"digest": digest(bytes), "size": bytes.len()})
}

pub(crate) struct Built {
    pub(crate) config: Vec<u8>,
    pub(crate) blobs: Vec<Vec<u8>>,
    pub(crate) manifest: Value,
}

impl Built {
    /// Each layer has one file, which holds its own name.
    pub(crate) fn of(files: &[&str]) -> Self {
        Self::new(&Vec::from_iter(files.iter().map(|it| tar(&[(it, it)]))), gzip, json!(null))
    }

    pub(crate) fn new(layers: &[Vec<u8>], compress: fn(&[u8]) -> Vec<u8>, config: Value) -> Self {
        let diff_ids = Vec::from_iter(layers.iter().map(|it| digest(it)));
        let config = json!({"os": "linux", "config": config, "rootfs": {"diff_ids": diff_ids}});
        let config = config.to_string().into_bytes();
        let blobs = Vec::from_iter(layers.iter().map(|it| compress(it)));
        let layers = Vec::from_iter(blobs.iter().map(|it| descriptor(it)));
        let manifest = json!({"schemaVersion": 2, "config": descriptor(&config), "layers": layers});
        Self { config, blobs, manifest }
    }

    pub(crate) fn id(&self) -> String {
        digest(&self.config)
    }

    pub(crate) fn manifest(&self) -> Vec<u8> {
        self.manifest.to_string().into()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// Such as `GET /v2/app/manifests/1`.
    pub(crate) line: String,
    pub(crate) headers: BTreeMap<String, String>,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

pub(crate) enum Reply {
    Usual,
    /// A status, and maybe header lines after it.
    Other(String, Vec<u8>),
    /// Only so many bytes of the usual body, and then the connection ends.
    Cut(usize),
    /// As `Cut`, but the connection stays open.
    Stall(usize),
}

pub(crate) fn status(head: impl Into<String>) -> Reply {
    Reply::Other(head.into(), Vec::new())
}

type Hook = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    /// By tag or digest, in any repository.
    content: BTreeMap<String, Vec<u8>>,
    requests: Vec<Request>,
    hook: Option<Hook>,
}

#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) address: String,
    state: Arc<Mutex<State>>,
}

impl Registry {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let registry = Self { address, state: Arc::default() };
        let server = registry.clone();
        thread::spawn(move || {
            for (stream, server) in listener.incoming().flatten().zip(std::iter::repeat(server)) {
                thread::spawn(move || server.serve(&stream));
            }
        });
        registry
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream);
        // Anything else is TLS.
        reader.fill_buf().ok()?.first().filter(|it| it.is_ascii_uppercase())?;
        let mut lines = reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let line = lines.next()?.trim_end_matches(" HTTP/1.1").to_owned();
        let header = |it: String| it.split_once(": ").map(|(k, v)| (k.into(), v.into()));
        let request = Request { line, headers: lines.filter_map(header).collect() };
        let key = request.line.split('?').next()?.rsplit('/').next()?;
        let mut state = lock(&self.state);
        state.requests.push(request.clone());
        let (content, hook) = (state.content.get(key).cloned(), state.hook.clone());
        drop(state);
        let reply = hook.map_or(Reply::Usual, |hook| hook(&request));
        let range = request.header("range").trim_start_matches("bytes=").trim_end_matches('-');
        let (head, body) = match (&reply, content, range.parse::<usize>()) {
            (Reply::Other(head, body), ..) => (head.clone(), body.clone()),
            (_, Some(body), Ok(from)) => ("206 Partial Content".into(), body[from..].into()),
            (_, Some(body), _) => {
                (format!("200 OK\r\nDocker-Content-Digest: {}", digest(&body)), body)
            }
            _ => ("404 Not Found".into(), br#"{"errors": [{"message": "unknown\u001b"}]}"#.into()),
        };
        let sent = match reply {
            _ if request.line.starts_with("HEAD") => 0,
            Reply::Cut(count) | Reply::Stall(count) => count.min(body.len()),
            _ => body.len(),
        };
        let length = body.len();
        let head =
            format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat()).ok()?;
        matches!(reply, Reply::Stall(_)).then(|| drop(stream.read(&mut [0])))
    }

    pub(crate) fn put(&self, key: &str, content: &[u8]) {
        lock(&self.state).content.insert(key.into(), content.into());
    }

    /// Returns its name.
    pub(crate) fn push(&self, tag: &str, image: &Built) -> String {
        for content in image.blobs.iter().chain([&image.config, &image.manifest()]) {
            self.put(&digest(content), content);
        }
        self.put(tag, &image.manifest());
        format!("{}/app:{tag}", self.address)
    }

    pub(crate) fn hook(&self, hook: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        lock(&self.state).hook = Some(Arc::new(hook));
    }

    /// Answers the requests for one blob in another way.
    pub(crate) fn on(&self, blob: &[u8], reply: impl Fn() -> Reply + Send + Sync + 'static) {
        let digest = digest(blob);
        self.hook(move |it| if it.line.contains(&digest) { reply() } else { Reply::Usual });
    }

    pub(crate) fn requests(&self, part: &str) -> Vec<Request> {
        lock(&self.state).requests.iter().filter(|it| it.line.contains(part)).cloned().collect()
    }
}

pub(crate) struct Node {
    pub(crate) dir: TempDir,
    pub(crate) config: Config,
    pub(crate) store: Store,
}

impl Node {
    pub(crate) fn new() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn with(change: impl FnOnce(&mut Config)) -> Self {
        #[allow(deprecated, reason = "the tests need no post-quantum keys")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::new(dir.path().join("store"));
        (config.rootless, config.hosts_dirs) = (true, vec![dir.path().join("hosts")]);
        change(&mut config);
        Self { store: Store::open(config.clone()).unwrap(), dir, config }
    }

    pub(crate) fn hosts(&self, registry: &str, toml: &str) {
        fs::write(self.folder(&format!("hosts/{registry}")).join("hosts.toml"), toml).unwrap();
    }

    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// What one of the store's folders holds.
    pub(crate) fn count(&self, folder: &str) -> usize {
        fs::read_dir(self.config.root.join(folder)).unwrap().count()
    }

    pub(crate) fn is_empty(&self) -> bool {
        ["images", "layers", "work"].iter().all(|it| self.count(it) == 0)
    }

    /// The names of the files at the root of each layer, the top one first.
    pub(crate) fn files(&self, image: &str) -> Vec<String> {
        let holder = tempfile::tempdir().unwrap();
        let layers = self.store.lease(image, holder.path()).unwrap().layers;
        let entries = layers.iter().flat_map(|it| fs::read_dir(it).unwrap());
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// The pull must fail with these words, and leave nothing behind.
    pub(crate) async fn refuses(&self, name: &str, words: &str) {
        let error = chain(&self.store.pull(name, None).await.unwrap_err());
        assert!(error.contains(words) && !error.contains(char::is_control), "{error}");
        assert!(self.is_empty(), "{error}");
    }
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
