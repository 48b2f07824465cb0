//! Servers that answer oddly.

use crate::tests::*;

/// A server that sends `reply` to each client. An eager one does not wait for the request.
async fn replier(reply: String, tls: Option<TlsAcceptor>, is_eager: bool) -> u16 {
    let send = move |mut stream: Connection, reply: String| async move {
        let (before, after) = if is_eager { (&*reply, "") } else { ("", &*reply) };
        stream.write_all(before.as_bytes()).await.unwrap();
        assert_ne!(stream.read(&mut [0; 4096]).await.unwrap(), 0);
        let _ = stream.write_all(after.as_bytes()).await;
        // It is dropped with no shutdown, and so with no close_notify.
        let _ = stream.flush().await;
    };
    serve(tls, move |stream| send(stream, reply.clone())).await
}

async fn outcome_of(reply: &str) -> Outcome {
    run_probe(replier(reply.into(), None, false).await, json!({"httpGet": {"port": "web"}})).await
}

#[tokio::test]
async fn replies_that_go_takes_are_taken() {
    let many = format!("HTTP/1.1 200 OK\r\n{}\r\n", "A: b\r\n".repeat(100_000));
    let replies = [
        "HTTP/1.1 200\n\n",
        "HTTP/1.1   200  OK\r\n\r\n",
        "HTTP/1.2 200 OK\r\n\r\n",
        "HTTP/2.0 200 O\x01K\r\n\r\n",
        "HTTP/1.1 200 OK\r\nA: b\r\n c\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent Type : text\r\n\r\n",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nplain",
        "HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\nContent-Length: 9\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok and more",
        &many,
        // Go refuses this one.
        "\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n\r\n",
    ];
    for reply in replies {
        assert_eq!(outcome_of(reply).await, Outcome::Success, "{reply:.60?}");
    }
    let eager = replier("HTTP/1.1 200 OK\r\n\r\n".into(), None, true).await;
    assert_eq!(run_probe(eager, json!({"httpGet": {"port": "web"}})).await, Outcome::Success);
    let chunks =
        "HTTP/1.1 300 X\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    assert!(matches!(outcome_of(chunks).await, Outcome::Warning(it) if it.ends_with(": abc")));
}

#[tokio::test]
async fn malformed_replies_fail() {
    let endless = format!("HTTP/1.1 200 OK\r\nA: {}", "b".repeat(11 << 20));
    let cases = [
        ("", "EOF"),
        ("HTTP/1.1 200 OK\r\n", "EOF"),
        ("SSH-2.0\r\n", "malformed HTTP response"),
        ("HTTP/1.1 2000 OK\r\n\r\n", "malformed HTTP response"),
        ("HTTP/1.1 200 OK\r\nfine\r\n\r\n", "malformed MIME header"),
        ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "malformed Content-Length"),
        (&endless, "the response is too long"),
    ];
    for (reply, why) in cases {
        let outcome = outcome_of(reply).await;
        assert!(matches!(&outcome, Outcome::Failure(it) if it.ends_with(why)), "{outcome:?}");
    }
}

/// kubernetes/kubernetes#122591
#[tokio::test]
async fn a_bad_status_fails_whatever_becomes_of_its_body() {
    for rest in ["Content-Length: 400\r\n\r\nabc", "Transfer-Encoding: chunked\r\n\r\nzz\r\n"] {
        let outcome = outcome_of(&format!("HTTP/1.1 503 Busy\r\n{rest}")).await;
        assert_eq!(outcome, failure("HTTP probe failed with statuscode: 503"));
        let outcome = outcome_of(&format!("HTTP/1.1 200 OK\r\n{rest}")).await;
        assert!(matches!(outcome, Outcome::Error(_)), "{outcome:?}");
    }
}

/// kubernetes/kubernetes#38144
#[tokio::test]
async fn a_body_may_end_with_no_close_notify() {
    let port = replier("HTTP/1.0 200 OK\r\n\r\nfine".into(), Some(acceptor(&[])), false).await;
    let get = json!({"httpGet": {"port": "web", "scheme": "HTTPS"}});
    assert_eq!(run_probe(port, get).await, Outcome::Success);
}

#[tokio::test]
async fn https_speaks_http2_if_the_server_chooses_it() {
    let port = serve(Some(acceptor(&[b"h2"])), async |stream| {
        let (request, mut respond) = accept_h2(stream).await;
        let response = match &*request.uri().to_string() {
            "https://shop/ok" => Response::builder(),
            "https://shop/moved" => Response::builder().status(302).header("location", "ok"),
            _ => Response::builder().status(503),
        };
        let mut body = respond.send_response(response.body(()).unwrap(), false).unwrap();
        body.send_data("text".into(), true).unwrap();
    })
    .await;
    let headers =
        json!([{"name": "Host", "value": "shop"}, {"name": "Connection", "value": "close"}]);
    let get = |path: &str| json!({"httpGet": {"port": "web", "scheme": "HTTPS", "path": path, "httpHeaders": headers}});
    assert_eq!(run_probe(port, get("/moved")).await, Outcome::Success);
    assert_eq!(run_probe(port, get("/")).await, failure("HTTP probe failed with statuscode: 503"));
    assert_eq!(run_hook(port, get("/")).await, Ok(()));
}
