use serde_json::Value;
use tokio::{
    io::{DuplexStream, duplex},
    task::JoinHandle,
};
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

use super::*;

const STREAMS: Streams = Streams { stdin: true, stdout: true, stderr: false, tty: false };
const STDOUT: u32 = 1;
const STATUS: u32 = 3;
const STDIN: u32 = 5;

struct Session {
    client: WebSocketStream<DuplexStream>,
    runtime: DuplexStream,
    bridge: JoinHandle<()>,
}

impl Session {
    async fn new(bridge: Bridge) -> Self {
        let ((client, near), (far, runtime)) = (duplex(1 << 20), duplex(1 << 20));
        let client = WebSocketStream::from_raw_socket(client, Role::Client, None).await;
        Self { client, runtime, bridge: tokio::spawn(bridge.run(near, far)) }
    }

    async fn command() -> Self {
        let mut session = Self::new(Bridge::Translation(STREAMS)).await;
        for (id, name) in [(STDOUT, "stdout"), (STATUS, "error"), (STDIN, "stdin")] {
            session.runtime_gets(&spdy::open(id, "streamtype", name)).await;
            session.runtime.write_all(&spdy::accept(id, id == STDOUT)).await.unwrap();
        }
        assert_eq!(session.message().await, Message::binary(vec![1]));
        session
    }

    async fn runtime_gets(&mut self, expected: &[u8]) {
        let mut bytes = vec![0; expected.len()];
        self.runtime.read_exact(&mut bytes).await.unwrap();
        assert!(bytes == expected);
    }

    async fn message(&mut self) -> Message {
        self.client.next().await.unwrap().unwrap()
    }

    async fn fails_with(mut self, words: &str) {
        let message = self.message().await.into_data();
        let status: Value = serde_json::from_slice(&message[1..]).unwrap();
        assert_eq!((message[0], &status["status"]), (3, &"Failure".into()));
        assert!(status["message"].as_str().unwrap().contains(words), "{status}");
        assert_eq!(self.message().await, websocket::CLOSE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commands_input_ends_before_its_output() {
    let mut session = Session::command().await;
    let large = vec![0; spdy::MAX_DATA + 2];
    // For no channel, for an output, and for a terminal that the session lacks.
    let strays: [&[u8]; 6] = [b"", b"\x09a", b"\x01a", b"\x04{}", b"\xff", b"\xff\x04"];
    for message in strays.into_iter().chain([&large[..], b"\xff\0"]) {
        session.client.send(Message::binary(message.to_vec())).await.unwrap();
    }
    session.runtime_gets(&spdy::data(STDIN, &large[..spdy::MAX_DATA])).await;
    session.runtime_gets(b"\0\0\0\x05\0\0\0\x01\0").await;
    session.runtime_gets(b"\0\0\0\x05\x01\0\0\0").await;

    let output = [spdy::data(STDOUT, b"out"), spdy::end(STDOUT), spdy::data(STATUS, b"{}")];
    session.runtime.write_all(&output.concat()).await.unwrap();
    session.runtime.shutdown().await.unwrap();
    for expected in [Message::binary(&b"\x01out"[..]), Message::binary(&b"\x03{}"[..])] {
        assert_eq!(session.message().await, expected);
    }
    assert_eq!(session.message().await, websocket::CLOSE);
}

#[tokio::test(start_paused = true)]
async fn pings_keep_both_ends_of_a_quiet_session_alive() {
    let mut session = Session::command().await;
    tokio::time::sleep(Duration::from_secs(86_400)).await;
    session.client.send(Message::Ping("a".into())).await.unwrap();
    assert_eq!(session.message().await, Message::Pong("a".into()));
    session.runtime_gets(b"\x80\x03\0\x06\0\0\0\x04\0\0\0\x01").await;
}

#[tokio::test(start_paused = true)]
async fn a_runtime_that_goes_away_or_is_silent_is_no_success() {
    let mut session = Session::command().await;
    session.runtime.write_all(&spdy::data(STATUS, b"cut short")[..9]).await.unwrap();
    session.runtime.shutdown().await.unwrap();
    session.fails_with("without an exit status").await;
    Session::new(Bridge::Translation(STREAMS)).await.fails_with("did not accept").await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_goes_away_ends_the_session() {
    for session in [Session::command().await, Session::new(Bridge::Tunnel).await] {
        let Session { client, mut runtime, bridge } = session;
        drop(client);
        assert_eq!(runtime.read(&mut [0]).await.unwrap(), 0);
        bridge.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_over_the_limit_ends_the_session_unread() {
    let mut session = Session::command().await;
    let head = [&[0x82, 0xff][..], &(33_u64 << 20).to_be_bytes(), &[0; 4]].concat();
    session.client.get_mut().write_all(&head).await.unwrap();
    assert_eq!(session.runtime.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_tunnel_carries_bytes_as_they_are() {
    let mut session = Session::new(Bridge::Tunnel).await;
    for message in [Message::binary(&b"\xff"[..]), Message::Ping("".into()), Message::binary("b")] {
        session.client.send(message).await.unwrap();
    }
    session.runtime_gets(b"\xffb").await;
    assert!(session.message().await.is_pong());
    session.runtime.write_all(b"back").await.unwrap();
    session.runtime.shutdown().await.unwrap();
    assert_eq!(session.message().await, Message::binary("back"));
    assert_eq!(session.message().await, websocket::CLOSE);
}
