//! Stands in for an API server of 1.36, which passes a session's WebSocket on to the node as it is.
//! The lab's own would translate it to SPDY first.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
};

use serde_json::json;

use crate::support::NODE_IP;

/// For a kubectl whose sessions go straight to the node's port, and can only be WebSockets.
pub(super) fn kubeconfig(node_port: u16) -> PathBuf {
    static DOORS: Mutex<BTreeMap<u16, PathBuf>> = Mutex::new(BTreeMap::new());
    DOORS.lock().expect("no panic").entry(node_port).or_insert_with(|| open(node_port)).clone()
}

fn open(node_port: u16) -> PathBuf {
    let lab = PathBuf::from(std::env::var_os("LAB").expect("a lab"));
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("its address");
    let config = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
        "clusters": [{"name": "lab", "cluster": {"server": format!("http://{address}")}}],
    });
    let file = lab.join(format!("run/front-door-{}.kubeconfig", address.port()));
    fs::write(&file, config.to_string()).expect("a kubeconfig");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let pki = lab.join("pki");
            thread::spawn(move || pass_on(&client, &pki, node_port));
        }
    });
    file
}

/// A session has a connection of its own, so the first request decides where a connection leads.
fn pass_on(client: &TcpStream, pki: &Path, node_port: u16) -> io::Result<()> {
    let (mut from_client, mut line) = (BufReader::new(client), String::new());
    from_client.read_line(&mut line)?;
    let (server, line) = match on_the_node(&line) {
        // kubectl falls back to SPDY, with a POST.
        Some(_) if !line.starts_with("GET ") => return Ok(()),
        Some(path) => (format!("{NODE_IP}:{node_port}"), format!("GET {path} HTTP/1.1\r\n")),
        None => ("127.0.0.1:6443".into(), line),
    };
    let mut tls = Command::new("openssl");
    tls.args(["s_client", "-quiet", "-no_ign_eof", "-nocommands", "-connect", &server]);
    tls.args(["-cert", "admin.crt", "-key", "admin.key"]).current_dir(pki);
    let mut tls = tls.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, mut output) = tls.stdin.take().zip(tls.stdout.take()).expect("pipes");
    thread::scope(|scope| {
        scope.spawn(move || copy(&mut io::Read::chain(line.as_bytes(), from_client), &mut input));
        let _ended = copy(&mut output, client);
        let _closed = client.shutdown(Shutdown::Write);
    });
    tls.wait().map(drop)
}

/// Unlike `io::copy`, this does not splice, which holds a pipe's lock while it waits on a socket.
fn copy(from: &mut impl io::Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length])?,
        }
    }
}

/// The node's path and query for the session that a request line asks the API server for.
fn on_the_node(line: &str) -> Option<String> {
    let target = line.split(' ').nth(1)?.strip_prefix("/api/v1/namespaces/")?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let [namespace, "pods", pod, kind] = path.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    if kind == "portforward" {
        return Some(format!("/portForward/{namespace}/{pod}"));
    }
    let container = query.split('&').find_map(|pair| pair.strip_prefix("container="))?;
    let names = [("stdin", "input"), ("stdout", "output"), ("stderr", "error"), ("tty", "tty")];
    let query = names.iter().fold(query.to_owned(), |query, (theirs, ours)| {
        query.replace(&format!("{theirs}=true"), &format!("{ours}=1"))
    });
    matches!(kind, "exec" | "attach")
        .then(|| format!("/{kind}/{namespace}/{pod}/{container}?{query}"))
}
