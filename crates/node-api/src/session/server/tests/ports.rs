use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket, TcpStream},
};

use super::{
    super::{client::OPENING_TIME, port_forward::MAX_CONNECTIONS},
    *,
};

fn forward(ports: &[u16], protocol: Protocol) -> (DuplexStream, Process) {
    start(StreamRequest::port_forward("s".into(), ports.into()), Streams::default(), protocol)
}

/// A port of the test's own, which refuses connections until it listens.
fn port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

fn listen() -> (TcpListener, u16) {
    let (socket, port) = port();
    (socket.listen(8).unwrap(), port)
}

impl Spdy {
    async fn half(&mut self, kind: &str, port: u16, request: usize) -> Option<u32> {
        let (port, request) = (port.to_string(), request.to_string());
        self.open(&[("streamtype", kind), ("port", &port), ("requestid", &request)]).await
    }

    /// The data stream and the error stream.
    async fn pair(&mut self, port: u16, request: usize) -> [u32; 2] {
        let error = self.half("error", port, request).await.unwrap();
        self.send(spdy::end(error)).await;
        [self.half("data", port, request).await.unwrap(), error]
    }
}

async fn rest(socket: &mut TcpStream) -> Vec<u8> {
    let mut all = Vec::new();
    socket.read_to_end(&mut all).await.unwrap();
    all
}

#[tokio::test]
async fn each_direction_of_each_pair_ends_by_itself() {
    let ((listener, port), mut client) = (listen(), Spdy::new(forward(&[], Protocol::Spdy).0));
    // The halves of two pairs cross.
    let second_error = client.half("error", port, 1).await.unwrap();
    let first = client.pair(port, 0).await;
    let mut first_pod = listener.accept().await.unwrap().0;
    let second = [client.half("data", port, 1).await.unwrap(), second_error];
    let mut second_pod = listener.accept().await.unwrap().0;

    client.send([spdy::data(first[0], b"ask"), spdy::end(first[0])].concat()).await;
    assert_eq!(rest(&mut first_pod).await, b"ask");
    first_pod.write_all(b"answer").await.unwrap();
    drop(first_pod);
    assert_eq!(client.rest(&first).await, b"answer");

    second_pod.shutdown().await.unwrap();
    assert_eq!(client.rest(&second).await, b"");
    client.send([spdy::data(second[0], b"late"), spdy::end(second[0])].concat()).await;
    assert_eq!(rest(&mut second_pod).await, b"late");
}

#[tokio::test]
async fn a_refusal_or_a_reset_ends_only_its_own_connection() {
    let ((listener, open), (_bound, closed)) = (listen(), port());
    let mut client = Spdy::new(forward(&[], Protocol::Spdy).0);
    let [data, error] = client.pair(closed, 0).await;
    let message = String::from_utf8(client.rest(&[error, data]).await).unwrap();
    assert!(message.starts_with(&format!("error forwarding port {closed}: Connection refused")));
    // Those that have ended do not count against the limit.
    for request in 0..MAX_CONNECTIONS + 1 {
        let pair = client.pair(open, request).await;
        let mut pod = listener.accept().await.unwrap().0;
        client.send(spdy::refuse(pair[0])).await;
        assert_eq!((rest(&mut pod).await, client.rest(&pair).await), (vec![], vec![]));
    }
}

#[tokio::test]
async fn a_pod_that_does_not_read_holds_up_the_client_and_is_still_heard() {
    let ((listener, port), (connection, process)) = (listen(), forward(&[], Protocol::Spdy));
    let mut client = Spdy::new(connection);
    let [stream, _] = client.pair(port, 0).await;
    let mut pod = listener.accept().await.unwrap().0;
    let sent = client.fill(stream).await;
    pod.write_all(b"out").await.unwrap();
    let mut frame = Frame::Other;
    while frame == Frame::Other {
        frame = client.next().await;
    }
    assert_eq!(frame, data(stream, b"out"));
    client.frames.bytes.shutdown().await.unwrap();
    assert_eq!(rest(&mut pod).await.len(), sent);
    drop(pod);
    process.server.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn streams_without_a_partner_are_limited_in_number_and_time() {
    let mut client = Spdy::new(forward(&[], Protocol::Spdy).0);
    assert_eq!(client.half("data", 0, 0).await, None);
    assert_eq!(client.half("other", 80, 0).await, None);
    let lone = client.half("data", 80, 0).await.unwrap();
    client.send(spdy::data(lone, b"too early")).await;
    assert_eq!(client.next().await, Frame::Reset(lone));
    for request in 0..=MAX_CONNECTIONS {
        assert_eq!(client.half("error", 80, request).await.is_some(), request < MAX_CONNECTIONS);
    }
    tokio::time::sleep(OPENING_TIME * 2).await;
    let frame = client.opening(&[("streamtype", "error"), ("port", "80"), ("requestid", "0")]);
    client.send(frame).await;
    for _ in 0..MAX_CONNECTIONS {
        assert!(matches!(client.next().await, Frame::Reset(_)));
    }
    assert_eq!(client.next().await, Frame::Accepted(client.last_stream));
}

#[tokio::test]
async fn a_tunnels_messages_may_split_frames_anywhere() {
    let mut client = web(forward(&[], Protocol::Tunnel).0).await;
    for byte in spdy::ping(5) {
        client.send(Message::binary(vec![byte])).await.unwrap();
        client.send(Message::Pong("between".into())).await.unwrap();
    }
    assert_eq!(client.next().await.unwrap().unwrap(), Message::binary(spdy::ping(5)));
}

#[tokio::test]
async fn channels_announce_their_ports_and_end_with_the_last_connection() {
    let ((listener, open), (_bound, closed)) = (listen(), port());
    let channels = Channels { version: 4, is_base64: false };
    let mut client = web(forward(&[closed, open], Protocol::Channels(channels)).0).await;
    for (channel, port) in (0..).zip([closed, closed, open, open]) {
        assert_eq!(
            client.next().await.unwrap().unwrap(),
            channels.encode(channel, &port.to_le_bytes())
        );
    }
    assert!(client.next().await.unwrap().unwrap().into_data().starts_with(b"\x01error forwarding"));
    client.send(channels.encode(0, b"lost")).await.unwrap();
    client.send(channels.encode(2, b"?")).await.unwrap();
    let mut pod = listener.accept().await.unwrap().0;
    assert_eq!(pod.read_u8().await.unwrap(), b'?');
    pod.write_all(b"!").await.unwrap();
    drop(pod);
    for expected in [channels.encode(2, b"!"), websocket::CLOSE] {
        assert_eq!(client.next().await.unwrap().unwrap(), expected);
    }
}
