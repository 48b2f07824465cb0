mod faults;
mod protocols;
mod replies;

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use ::http::{HeaderMap, Request, Response};
use h2::{RecvStream, server::SendResponse};
use serde_json::{Value, from_value, json};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket},
};
use tokio_rustls::TlsAcceptor;

use crate::*;

/// Its commands print their arguments and fail, except `true` and `sleep`.
struct Echo;

#[async_trait]
impl Exec for Echo {
    async fn exec(
        &self,
        _: &str,
        command: &[String],
        _: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        match command[0].as_str() {
            "true" => Ok(ExecOutput::default()),
            "sleep" => Err(RuntimeError::TimedOut("deadline".into())),
            "away" => Err(RuntimeError::Unavailable("away".into())),
            "quoted" => Err(RuntimeError::Failed(format!("cannot run {command:?}"))),
            "missing" => Err(RuntimeError::Failed("not found".into())),
            _ => Ok(ExecOutput { exit_code: 3, output: command[1..].join(" ").into() }),
        }
    }
}

/// A container whose port `web` is this one on loopback.
fn container(port: u16) -> Container {
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {}}]);
    from_value(
        json!({"name": "app", "env": env, "ports": [{"name": "web", "containerPort": port}]}),
    )
    .unwrap()
}

fn target(container: &Container) -> Target<'_> {
    Target::new(&Echo, "id", container, Some(Ipv4Addr::LOCALHOST.into()))
}

pub(super) async fn run_probe(port: u16, mut spec: Value) -> Outcome {
    spec.as_object_mut().unwrap().entry("timeoutSeconds").or_insert(90.into());
    // Spawning proves that the future is `Send`.
    let run = async move { probe(&from_value(spec).unwrap(), &target(&container(port))).await };
    tokio::spawn(run).await.unwrap()
}

pub(super) async fn run_hook(port: u16, spec: Value) -> Result<(), HandlerError> {
    let run = async move { hook(&from_value(spec).unwrap(), &target(&container(port))).await };
    tokio::spawn(run).await.unwrap()
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

type Connection = Box<dyn dial::Stream>;
type Requests = Arc<Mutex<Vec<String>>>;

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, requests: Requests) {
    let mut head = [0; 4096];
    let length = stream.read(&mut head).await.unwrap();
    let head = String::from_utf8_lossy(&head[..length]).into_owned();
    let path = head.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()).unwrap_or("");
    let reply = match path {
        "/ok" => "200 OK\r\n\r\nfine",
        "/endless" => "200 OK\r\n\r\n",
        "/moved" => "302 Found\r\nLocation: ok\r\n\r\n",
        "/loop" => "307 Again\r\nLocation: /loop\r\n\r\n",
        "/away" => "302 Found\r\nLocation: http://127.0.0.2:1/\r\n\r\ngone",
        _ => "503 Busy\r\n\r\n",
    };
    requests.lock().unwrap().push(head.clone());
    let _ = stream.write_all(format!("HTTP/1.1 {reply}").as_bytes()).await;
    while path == "/endless" && stream.write_all(&[b'x'; 1024]).await.is_ok() {}
    let _ = stream.shutdown().await;
}

/// A server that gives its connections to `handle`, one at a time.
async fn serve<F>(
    tls: Option<TlsAcceptor>,
    handle: impl Fn(Connection) -> F + Send + 'static,
) -> u16
where
    F: Future<Output = ()> + Send,
{
    let (listener, port) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            match &tls {
                None => handle(Box::new(stream)).await,
                // A client may not speak TLS.
                Some(tls) => {
                    let Ok(stream) = tls.accept(stream).await else { continue };
                    handle(Box::new(stream)).await;
                }
            }
        }
    });
    port
}

/// The first request of an HTTP/2 connection.
async fn accept_h2(stream: Connection) -> (Request<RecvStream>, SendResponse<bytes::Bytes>) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    let first = connection.accept().await.unwrap().unwrap();
    tokio::spawn(async move { connection.accept().await.is_some() });
    first
}

async fn web_server(tls: Option<TlsAcceptor>) -> (u16, Requests) {
    let requests = Requests::default();
    let seen = requests.clone();
    (serve(tls, move |stream| answer(stream, seen.clone())).await, requests)
}

pub(super) fn install_provider() {
    #[allow(deprecated, reason = "it is the agent's provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn acceptor(protocols: &[&[u8]]) -> TlsAcceptor {
    install_provider();
    let identity = rcgen::generate_simple_self_signed(["other.example".to_owned()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Arc::new(config).into()
}

fn failure(message: impl Into<String>) -> Outcome {
    Outcome::Failure(message.into())
}

#[tokio::test]
async fn exec_probes() {
    let exec = |command: &[&str]| run_probe(1, json!({"exec": {"command": command}}));
    assert_eq!(exec(&["true"]).await, Outcome::Success);
    assert_eq!(exec(&["echo", "$(A)", "<$(B)>", "$(C)", "$$(A)"]).await, failure("1 <> $(C) $(A)"));
    assert_eq!(exec(&["echo", &"x".repeat(1 << 20)]).await, failure("x".repeat(MAX_OUTPUT)));
    assert_eq!(exec(&["missing"]).await, Outcome::Error("not found".into()));
    let timed_out = failure("command timed out: \"sleep 99\" timed out after 1m30s");
    assert_eq!(exec(&["sleep", "99"]).await, timed_out);
}

#[tokio::test]
async fn http_probes_judge_by_status_and_stay_on_the_host() {
    let (port, _) = web_server(None).await;
    let get = |path: &str| run_probe(port, json!({"httpGet": {"port": "web", "path": path}}));
    for path in ["ok", "/moved", "/endless"] {
        assert_eq!(get(path).await, Outcome::Success, "{path}");
    }
    assert_eq!(get("/busy").await, failure("HTTP probe failed with statuscode: 503"));
    let warning = Outcome::Warning("Probe terminated redirects, Response body: gone".into());
    assert_eq!(get("/away").await, warning);
    let looped = format!("Get \"http://127.0.0.1:{port}/loop\": stopped after 10 redirects");
    assert_eq!(get("/loop").await, failure(looped));
}

#[tokio::test]
async fn http_probes_send_the_kubelets_headers_or_the_pods() {
    let (port, requests) = web_server(None).await;
    let get = |headers: Value| {
        run_probe(port, json!({"httpGet": {"port": port, "path": "/ok", "httpHeaders": headers}}))
    };
    get(json!([])).await;
    get(json!([{"name": "host", "value": "shop"}, {"name": "Accept", "value": ""}])).await;
    let split = get(json!([{"name": "A", "value": "1\r\nB: 2"}])).await;
    assert_eq!(split, Outcome::Error("invalid header field \"A\"".into()));
    let [default, own] = &requests.lock().unwrap()[..] else { panic!("expected two requests") };
    for line in ["User-Agent: kube-probe/1.34", "Accept: */*", &format!("Host: 127.0.0.1:{port}")] {
        assert!(default.contains(line), "{default}");
    }
    assert!(own.contains("Host: shop\r\n") && !own.contains("Accept"), "{own}");
}

#[tokio::test]
async fn https_takes_any_certificate_and_only_hooks_fall_back() {
    let secret = json!([{"name": "Authorization", "value": "secret"}]);
    let get = json!({"httpGet": {"port": "web", "path": "/ok", "scheme": "HTTPS", "httpHeaders": secret}});

    let (port, _) = web_server(Some(acceptor(&[]))).await;
    assert_eq!(run_probe(port, get.clone()).await, Outcome::Success);

    let (port, requests) = web_server(None).await;
    let problem = "http: server gave HTTP response to HTTPS client";
    let expected = failure(format!("Get \"https://127.0.0.1:{port}/ok\": {problem}"));
    assert_eq!(run_probe(port, get.clone()).await, expected);
    assert_eq!(run_hook(port, get).await, Ok(()));
    let last = requests.lock().unwrap().pop().unwrap();
    assert!(last.contains("kube-lifecycle/1.34") && !last.contains("secret"), "{last}");
}

#[tokio::test]
async fn closed_silent_and_unknown_ports() {
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let port = closed.local_addr().unwrap().port();
    let tcp = json!({"tcpSocket": {"port": "web"}});
    let refused = format!("dial tcp 127.0.0.1:{port}: connect: connection refused");
    assert_eq!(run_probe(port, tcp.clone()).await, failure(&refused));
    let hook = run_hook(port, json!({"httpGet": {"port": "web"}})).await;
    assert!(matches!(hook, Err(HandlerError::Failed(why)) if why.ends_with(&refused)));

    let (_silent, port) = listen().await;
    assert_eq!(run_probe(port, tcp).await, Outcome::Success);
    let late = run_probe(port, json!({"httpGet": {"port": "web"}, "timeoutSeconds": 1})).await;
    assert!(matches!(late, Outcome::Failure(why) if why.ends_with("while awaiting headers)")));
    let unknown = run_probe(port, json!({"tcpSocket": {"port": "admin"}})).await;
    assert!(matches!(unknown, Outcome::Error(why) if why.contains("\"admin\"")));
}

#[tokio::test]
async fn grpc_probes() {
    let port = serve(None, async |stream| {
        let (request, mut respond) = accept_h2(stream).await;
        assert_eq!(request.uri().path(), "/grpc.health.v1.Health/Check");
        let (status, code) = match &request.into_body().data().await.unwrap().unwrap()[..] {
            b"\0\0\0\0\0" => (1, "0"),
            b"\0\0\0\0\x04\x0a\x02db" => (2, "0"),
            _ => (0, "5"),
        };
        let mut body = respond.send_response(Response::new(()), false).unwrap();
        body.send_data(vec![0, 0, 0, 0, 2, 8, status].into(), false).unwrap();
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", code.parse().unwrap());
        trailers.insert("grpc-message", "unknown%20service".parse().unwrap());
        body.send_trailers(trailers).unwrap();
    })
    .await;
    let check = |service: &str| run_probe(1, json!({"grpc": {"port": port, "service": service}}));
    assert_eq!(check("").await, Outcome::Success);
    assert_eq!(check("db").await, failure("service unhealthy (responded with \"NOT_SERVING\")"));
    let unknown =
        "error: health rpc probe failed: rpc error: code = NotFound desc = unknown service";
    assert_eq!(check("other").await, failure(unknown));
}

#[tokio::test]
async fn hooks_fail_by_exit_code_but_not_by_status() {
    let error =
        run_hook(1, json!({"exec": {"command": ["echo", "$(A)"]}})).await.unwrap_err().to_string();
    assert!(error.ends_with("command 'echo $(A)' exited with 3, message: \"$(A)\""), "{error}");
    let (port, requests) = web_server(None).await;
    assert_eq!(run_hook(port, json!({"httpGet": {"port": "web", "path": "/busy"}})).await, Ok(()));
    assert_eq!(requests.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_sleep_hook_waits() {
    let start = tokio::time::Instant::now();
    assert_eq!(run_hook(1, json!({"sleep": {"seconds": 7}})).await, Ok(()));
    assert_eq!(start.elapsed().as_secs(), 7);
}

#[tokio::test]
async fn no_message_quotes_a_value_from_a_secret() {
    let secret = json!({"secretKeyRef": {"name": "key", "key": "k"}});
    let container = from_value(json!({
        "name": "app",
        "envFrom": [{"secretRef": {"name": "key"}, "prefix": "S_"}],
        "env": [
            {"name": "KEY", "valueFrom": secret},
            {"name": "URL", "value": "u:$(KEY)"},
            {"name": "PLAIN", "value": "$(OTHER)"},
        ],
    }))
    .unwrap();
    let run = async |program: &str, name: &str| {
        let command = [program.to_owned(), format!("$({name})")];
        let all = [(name.to_owned(), "hunter2".to_owned())].into();
        let variables = crate::ProbeVariables::new(&command, &container, all);
        let settings = ExecSettings { variables: Some(&variables), enforces_timeout: true };
        let probe = from_value(json!({"exec": {"command": command}})).unwrap();
        format!("{:?}", probe_with(&probe, &target(&container), settings).await)
    };
    for name in ["KEY", "URL", "S_ANY", "PLAIN", "OTHER"] {
        let is_plain = matches!(name, "PLAIN" | "OTHER");
        assert_eq!(run("echo", name).await.contains("hunter2"), is_plain, "{name}");
        assert_eq!(run("quoted", name).await.contains("hunter2"), is_plain, "{name}");
        assert!(!run("sleep", name).await.contains("hunter2"), "{name}");
    }
}
