use serde_json::Value;
use tokio::time::sleep;

use super::{
    super::{
        client::{IDLE_TIME, OPENING_TIME, PROBE_PERIOD},
        command::GRACE,
    },
    *,
};

const STATUS: u32 = 1;
const STDIN: u32 = 3;
const STDOUT: u32 = 5;
/// Or the terminal's sizes.
const STDERR: u32 = 7;

async fn over_spdy(wanted: StreamRequest, asked: Streams) -> (Spdy, Process) {
    let (connection, process) = start(wanted, asked, Protocol::Spdy);
    let mut client = Spdy::new(connection);
    for kind in ["error", "stdin", "stdout", if asked.tty { "resize" } else { "stderr" }] {
        client.open(&[("accept-encoding", "gzip,deflate"), ("streamtype", kind)]).await.unwrap();
    }
    (client, process)
}

async fn status(client: &mut Spdy) -> Value {
    let status = client.rest(&[STATUS, STDIN, STDOUT, STDERR]).await;
    assert_eq!(client.next().await, Frame::GoAway);
    serde_json::from_slice(&status).unwrap()
}

async fn over_websocket(version: u8, is_base64: bool) -> (WebSocketStream<DuplexStream>, Process) {
    let channels = Channels { version, is_base64 };
    let (connection, process) = start(exec(ALL), ALL, Protocol::Channels(channels));
    let mut client = web(connection).await;
    assert_eq!(client.next().await.unwrap().unwrap(), channels.encode(1, b""));
    (client, process)
}

#[tokio::test(start_paused = true)]
async fn spdy_carries_the_streams_and_the_exit_code() {
    // The container's terminal adds no stream that the client did not ask for.
    let (mut client, mut process) =
        over_spdy(StreamRequest::attach("running".into(), TERMINAL), ALL).await;
    assert_eq!(client.open(&[("streamtype", "stdout")]).await, None);
    client.send([spdy::ping(2), spdy::ping(9), spdy::data(STDOUT, b"stray")].concat()).await;
    assert_eq!(client.next().await, Frame::Ping(9));
    client.send([spdy::data(STDIN, b"in"), spdy::end(STDIN)].concat()).await;
    assert_eq!(process.input.recv().await, Some(SessionInput::Stdin(b"in".into())));
    assert_eq!(process.input.recv().await, Some(SessionInput::CloseStdin));

    process.output.send(SessionOutput::Stdout(b"out".into())).await.unwrap();
    process.output.send(SessionOutput::Stderr(b"err".into())).await.unwrap();
    process.output.send(SessionOutput::Exited(7)).await.unwrap();
    assert_eq!(
        [client.next().await, client.next().await],
        [data(STDOUT, b"out"), data(STDERR, b"err")]
    );
    let status = status(&mut client).await;
    assert_eq!(status["reason"], "NonZeroExitCode");
    assert_eq!(status["details"]["causes"][0]["message"], "7");
}

#[tokio::test(start_paused = true)]
async fn sizes_may_be_split_joined_or_malformed() {
    let (mut client, mut process) = over_spdy(exec(TERMINAL), TERMINAL).await;
    let bad = format!(r#"{{"Width":70000,"Height":1}}{}}}"#, "x".repeat(999));
    for text in [&bad, r#"{"Width":80,"Hei"#, "ght\":24}\n{\"height\":2,\"width\":1}"] {
        client.send(spdy::data(STDERR, text.as_bytes())).await;
    }
    for (width, height) in [(80, 24), (1, 2)] {
        assert_eq!(process.input.recv().await, Some(SessionInput::Resize { width, height }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_fails_or_is_lost_is_no_success() {
    let (mut client, _process) = over_spdy(StreamRequest::attach("gone".into(), ALL), ALL).await;
    assert_eq!(status(&mut client).await["message"], "no such container");
    let (mut client, process) = over_spdy(exec(ALL), ALL).await;
    process.output.send(SessionOutput::Failed("no sh".into())).await.unwrap();
    assert_eq!(status(&mut client).await["message"], "no sh");
    let (mut client, process) = over_spdy(exec(ALL), ALL).await;
    drop(process.output);
    assert_eq!(status(&mut client).await["status"], "Failure");
}

#[tokio::test(start_paused = true)]
async fn unread_input_holds_up_neither_the_output_nor_a_hang_up() {
    let (mut client, process) = over_spdy(exec(ALL), ALL).await;
    assert!(client.fill(STDIN).await < 4 * CAPACITY);
    process.output.send(SessionOutput::Stdout(b"out".into())).await.unwrap();
    assert_eq!(client.next().await, data(STDOUT, b"out"));
    drop(client);
    timeout(PROBE_PERIOD * 2, process.output.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_slow_client_holds_up_the_process_and_loses_nothing() {
    let (mut client, Process { input, output, server }) = over_spdy(exec(ALL), ALL).await;
    let (piece, mut sent) = (SessionOutput::Stdout(vec![1; CAPACITY]), 0);
    while timeout(IDLE_TIME / 4, output.send(piece.clone())).await.is_ok() {
        sent += CAPACITY;
        assert!(sent < 8 * CAPACITY);
    }
    drop(input);
    tokio::spawn(async move { output.send(SessionOutput::Exited(0)).await });
    client.send(spdy::data(STDIN, &[0; 1000]).repeat(1000)).await;
    for _ in 0..sent / spdy::MAX_DATA {
        assert!(client.next().await == data(STDOUT, &[1; spdy::MAX_DATA]));
    }
    assert_eq!(status(&mut client).await["status"], "Success");
    // It is the client that hangs up.
    sleep(IDLE_TIME / 4).await;
    client.send(spdy::ping(1)).await;
    drop(client);
    timeout(Duration::from_secs(1), server).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gives_up_or_breaks_the_protocol_ends_the_session() {
    for case in 0..4 {
        let (mut client, process) = over_spdy(exec(ALL), ALL).await;
        let frame = match case {
            0 => spdy::go_away(0),
            1 => spdy::refuse(STDOUT),
            2 => client.opening(&[("bomb", &"a".repeat(5000))]),
            _ => {
                client.last_stream = 1;
                client.opening(&[])
            }
        };
        client.send(frame).await;
        timeout(Duration::from_secs(1), process.output.closed()).await.unwrap();
        assert!(client.frames.next().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dawdling_or_idle_client_is_dropped() {
    let (begin, (_client, process)) = (Instant::now(), start(exec(ALL), ALL, Protocol::Spdy));
    process.server.await.unwrap();
    assert_eq!(begin.elapsed(), OPENING_TIME);

    let (mut client, process) = over_spdy(exec(ALL), ALL).await;
    sleep(IDLE_TIME / 2).await;
    client.send(spdy::ping(1)).await;
    let begin = Instant::now();
    process.server.await.unwrap();
    assert_eq!(begin.elapsed(), IDLE_TIME);
}

#[tokio::test(start_paused = true)]
async fn version_5_cuts_up_a_large_message_and_ends_the_input() {
    let (mut client, mut process) = over_websocket(5, false).await;
    client.send(Message::binary(vec![0; spdy::MAX_DATA + 2])).await.unwrap();
    client.send(Message::binary(&b"\xff\0"[..])).await.unwrap();
    for length in [spdy::MAX_DATA, 1] {
        assert!(process.input.recv().await == Some(SessionInput::Stdin(vec![0; length])));
    }
    assert_eq!(process.input.recv().await, Some(SessionInput::CloseStdin));
    process.output.send(SessionOutput::Exited(0)).await.unwrap();
    let status = Message::binary(&b"\x03{\"metadata\":{},\"status\":\"Success\"}"[..]);
    for expected in [status, websocket::CLOSE] {
        assert_eq!(client.next().await.unwrap().unwrap(), expected);
    }
    assert!(client.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_oldest_form_has_base64_and_a_plain_status() {
    let (mut client, mut process) = over_websocket(1, true).await;
    client.send(Message::text("0aW4=")).await.unwrap();
    assert_eq!(process.input.recv().await, Some(SessionInput::Stdin(b"in".into())));
    process.output.send(SessionOutput::Stderr(b"err".into())).await.unwrap();
    process.output.send(SessionOutput::Failed("no".into())).await.unwrap();
    for expected in [Message::text("2ZXJy"), Message::text("3bm8="), websocket::CLOSE] {
        assert_eq!(client.next().await.unwrap().unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn before_version_5_a_close_leaves_time_to_take_the_input() {
    for (version, time) in [(4, GRACE), (5, Duration::ZERO)] {
        let (mut client, mut process) = over_websocket(version, false).await;
        let begin = Instant::now();
        client.close(None).await.unwrap();
        assert_eq!(process.input.recv().await, (version == 4).then_some(SessionInput::CloseStdin));
        process.output.closed().await;
        assert_eq!(begin.elapsed(), time);
    }
}
