//! Proxies, and connections that fail.

use tokio::{
    io::{AsyncReadExt, copy_bidirectional},
    net::TcpStream,
};

use super::*;

#[tokio::test]
async fn an_http1_server_is_reached_through_a_proxy_and_retries_can_be_turned_off() {
    for (retry, status) in [(true, 200), (false, 503)] {
        let (listener, url) = listen("http://").await;
        let proxy_url = format!("http://a:b%40@{}", url.authority().unwrap()).parse().ok();
        let mut config = Config::new(url);
        (config.proxy_url, config.default_retry) = (proxy_url, retry);
        let client = http2_client(config).unwrap();

        // The proxy and the server in one.
        let (heard, mut requests) = tokio::sync::mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut failures = Some(503);
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                for tunnel in [true, false] {
                    let head = head(&mut stream).await;
                    let status = failures.take_if(|_| !tunnel).unwrap_or(200);
                    let close = if tunnel { "" } else { "connection: close\r\n" };
                    let answer = format!("HTTP/1.1 {status} X\r\n{close}\r\n");
                    stream.write_all(answer.as_bytes()).await.unwrap();
                    heard.send(head).unwrap();
                }
            }
        });
        let response = client.send(Request::get("/x").body(Body::empty()).unwrap()).await;
        assert_eq!(response.unwrap().status(), status);
        let connect = requests.recv().await.unwrap();
        assert!(connect.starts_with("CONNECT") && connect.contains("Basic YTpiQA=="), "{connect}");
    }
}

#[tokio::test]
async fn a_refused_connection_names_the_address() {
    // Bound, so that it is nobody else's, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let client = http2_client(Config::new(format!("http://{address}").parse().unwrap()));
    let cause = root_cause(&client.unwrap().apiserver_version().await.unwrap_err());
    assert!(cause.starts_with(&format!("{address}: Connection refused")), "{cause}");
}

/// A client of a server with a name that only a proxy can resolve, and the server's address. Then
/// the port of that proxy, whose URL begins with `prefix`, and TLS for it.
async fn hidden_server(prefix: &str) -> (Client, String, TcpListener, TlsAcceptor) {
    let (ca, (listener, proxy_url)) = (ca(), listen(prefix).await);
    let [own, proxy] = ["api.invalid", "127.0.0.1"].map(|host| issue(&params(host), &ca));
    let mut config = server(Some(acceptor(&own.0, &own.1))).await;
    let address = config.cluster_url.authority().unwrap().to_string();
    config.cluster_url = "https://api.invalid".parse().unwrap();
    config.root_cert = Some(vec![ca.der().to_vec()]);
    config.proxy_url = Some(proxy_url);
    (http2_client(config).unwrap(), address, listener, acceptor(&proxy.0, &proxy.1))
}

async fn relay(mut client: impl AsyncRead + AsyncWrite + Unpin, server: &str) {
    let _ended =
        copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.unwrap()).await;
}

#[tokio::test]
async fn a_proxy_may_have_tls_of_its_own() {
    let (client, server, listener, tls) = hidden_server("https://").await;
    tokio::spawn(async move {
        let stream = tls.accept(listener.accept().await.unwrap().0).await.unwrap();
        let mut stream = BufReader::new(stream);
        assert!(head(&mut stream).await.starts_with("CONNECT api.invalid:443 "));
        stream.write_all(b"HTTP/1.1 200 X\r\n\r\n").await.unwrap();
        relay(stream, &server).await;
    });
    assert_eq!(ask(&client).await, "none");
}

#[tokio::test]
async fn a_socks_proxy_gets_the_password_and_resolves_the_name() {
    let (client, server, listener, _) = hidden_server("socks5://a:b%40@").await;
    tokio::spawn(async move {
        let mut stream = listener.accept().await.unwrap().0;
        let dialogue: [(&[u8], &[u8]); 3] = [
            (b"\x05\x01\x02", b"\x05\x02"),
            (b"\x01\x01a\x02b@", b"\x01\x00"),
            (b"\x05\x01\x00\x03\x0bapi.invalid\x01\xbb", b"\x05\x00\x00\x01\0\0\0\0\0\0"),
        ];
        for (expected, answer) in dialogue {
            let mut heard = vec![0; expected.len()];
            stream.read_exact(&mut heard).await.unwrap();
            assert_eq!(heard, expected);
            stream.write_all(answer).await.unwrap();
        }
        relay(stream, &server).await;
    });
    assert_eq!(ask(&client).await, "none");
}

/// kubernetes/kubernetes#48638, where there are no PINGs.
#[tokio::test]
async fn one_request_that_is_given_up_replaces_all_idle_http1_connections() {
    let (listener, url) = listen("http://").await;
    let client = http2_client(Config::new(url)).unwrap();
    let answer_both = async {
        let mut streams = Vec::new();
        for _ in 0..2 {
            streams.push(BufReader::new(listener.accept().await.unwrap().0));
        }
        for stream in &mut streams {
            head(stream).await;
            stream.write_all(b"HTTP/1.1 200 X\r\ncontent-length: 0\r\n\r\n").await.unwrap();
        }
        streams
    };
    let (_, _, _silent) = tokio::join!(ask(&client), ask(&client), answer_both);
    timeout(Duration::from_millis(100), ask(&client)).await.unwrap_err();

    tokio::spawn(async move {
        loop {
            tokio::spawn(echo(listener.accept().await.unwrap().0));
        }
    });
    assert_eq!(timeout(Duration::from_secs(20), ask(&client)).await.unwrap(), "none");
}
