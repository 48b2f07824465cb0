//! The server's end of a WebSocket.

use hyper::{HeaderMap, header};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

pub(super) use tokio_tungstenite::tungstenite::Message;

use super::upgrade::{items, switch, upgrades_to};
use crate::reply::{Problem, Response};

/// As in the kubelet. kubectl sends at most 32 KiB, but some clients send a whole file as one.
const MAX_MESSAGE: usize = 32 << 20;
const READ_BUFFER: usize = 16 << 10;

/// Go's client takes an end with any other code, or with none, for a failure.
pub(super) const CLOSE: Message = Message::Close(Some(CloseFrame {
    code: CloseCode::Normal,
    reason: tokio_tungstenite::tungstenite::Utf8Bytes::from_static(""),
}));

/// SPDY in a WebSocket's messages, for port-forward.
pub(super) const TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";

/// Whether a request asks for a WebSocket, and would speak this subprotocol on it.
pub(super) fn offers(request: &HeaderMap, protocol: &str) -> bool {
    upgrades_to(request, "websocket")
        && items(request, header::SEC_WEBSOCKET_PROTOCOL).any(|it| it == protocol)
}

/// The response that accepts a request's offer of this subprotocol, or of none if it is empty.
pub(super) fn accept(request: &HeaderMap, protocol: &'static str) -> Result<Response, Problem> {
    let is_known = request.get(header::SEC_WEBSOCKET_VERSION).is_some_and(|it| it == "13");
    let key = request.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_known);
    let proof = key.and_then(|key| derive_accept_key(key.as_bytes()).try_into().ok());
    let lacking = "a WebSocket needs Sec-WebSocket-Key, and Sec-WebSocket-Version: 13";
    let proof = proof.ok_or_else(|| Problem::bad_request(lacking))?;
    let mut response = switch("websocket", header::SEC_WEBSOCKET_PROTOCOL, protocol);
    response.headers_mut().insert(header::SEC_WEBSOCKET_ACCEPT, proof);
    Ok(response)
}

/// The messages on a connection that has been accepted. Pings are answered as they are read.
pub(super) async fn open<S: AsyncRead + AsyncWrite + Unpin>(stream: S) -> WebSocketStream<S> {
    let limits = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        // Or else the answers to pings pile up without end for a client that does not read.
        .max_write_buffer_size(MAX_MESSAGE)
        .max_frame_size(Some(MAX_MESSAGE))
        .max_message_size(Some(MAX_MESSAGE));
    WebSocketStream::from_raw_socket(stream, Role::Server, Some(limits)).await
}

#[cfg(test)]
mod tests {
    use futures_util::{SinkExt, StreamExt};
    use hyper::StatusCode;
    use tokio::io;

    use super::*;

    #[tokio::test]
    async fn unread_answers_to_pings_are_bounded() {
        // A mask and 125 bytes, whose answer has 127.
        let ping = [&[0x89_u8, 0xfd][..], &[0; 4 + 125]].concat();
        let count = (MAX_MESSAGE + (3 << 20)) / 127;
        let (pings, (mut client, server)) = (ping.repeat(count), io::duplex(1 << 20));
        let mut socket = open(io::join(&pings[..], server)).await;
        for _ in 0..count {
            assert!(socket.next().await.unwrap().unwrap().is_ping());
        }
        let finish = async move {
            socket.flush().await.unwrap();
            drop(socket);
        };
        let mut nowhere = io::sink();
        let ((), answered) = tokio::join!(finish, io::copy(&mut client, &mut nowhere));
        assert!((answered.unwrap() as usize) < MAX_MESSAGE + (2 << 20));
    }

    #[test]
    fn the_handshake_is_that_of_rfc_6455() {
        let headers = [
            (header::UPGRADE, "WebSocket"),
            (header::SEC_WEBSOCKET_PROTOCOL, "a, b"),
            (header::SEC_WEBSOCKET_PROTOCOL, "c"),
            (header::SEC_WEBSOCKET_VERSION, "13"),
            (header::SEC_WEBSOCKET_KEY, "dGhlIHNhbXBsZSBub25jZQ=="),
        ];
        let all = HeaderMap::from_iter(headers.map(|(name, it)| (name, it.try_into().unwrap())));
        assert_eq!(["a", "b", "c", "d"].map(|it| offers(&all, it)), [true, true, true, false]);
        let response = accept(&all, "b").unwrap();
        assert_eq!(response.headers()["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");

        let without = |name: &str| {
            let mut rest = all.clone();
            rest.remove(name);
            rest
        };
        assert!(!offers(&without("upgrade"), "a"));
        for name in ["sec-websocket-key", "sec-websocket-version"] {
            assert_eq!(accept(&without(name), "a").unwrap_err().0, StatusCode::BAD_REQUEST);
        }
    }
}
