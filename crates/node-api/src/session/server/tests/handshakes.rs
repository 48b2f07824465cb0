use hyper::HeaderMap;

use super::*;

fn agree(
    wanted: &StreamRequest,
    upgrade: &str,
    offers: &str,
) -> Result<(Protocol, String), Problem> {
    let name =
        if upgrade == "websocket" { "sec-websocket-protocol" } else { "x-stream-protocol-version" };
    let headers = [
        ("upgrade", upgrade),
        (name, offers),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "a"),
    ];
    let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let (protocol, response) = handshake::accept(&HeaderMap::from_iter(headers), wanted)?;
    assert_eq!(response.headers()["upgrade"], upgrade);
    let agreed = response.headers().get(name).map_or("none", |it| it.to_str().unwrap());
    Ok((protocol, agreed.into()))
}

#[test]
fn the_first_known_offer_is_taken() {
    let (exec, forward) = (exec(ALL), StreamRequest::port_forward("s".into(), vec![80]));
    let channels = |version, is_base64| Protocol::Channels(Channels { version, is_base64 });
    for (wanted, upgrade, offers, protocol) in [
        (&exec, "SPDY/3.1", "v5.channel.k8s.io, v4.channel.k8s.io", Protocol::Spdy),
        (&exec, "websocket", "v5.channel.k8s.io", channels(5, false)),
        (&exec, "websocket", "other, base64.channel.k8s.io", channels(1, true)),
        (&forward, "SPDY/3.1", "portforward.k8s.io", Protocol::Spdy),
        (&forward, "websocket", "SPDY/3.1+portforward.k8s.io", Protocol::Tunnel),
        (&forward, "websocket", "v4.channel.k8s.io", channels(4, false)),
    ] {
        let last = offers.rsplit(' ').next().unwrap();
        assert_eq!(agree(wanted, upgrade, offers), Ok((protocol, last.into())));
    }
    assert_eq!(agree(&exec, "websocket", ""), Ok((channels(1, false), "none".into())));
}

#[test]
fn a_refusal_names_its_cause() {
    let ports = |count| StreamRequest::port_forward("s".into(), vec![80; count]);
    for (wanted, upgrade, offers, status, words) in [
        (exec(ALL), "SPDY/3.1", "v3.channel.k8s.io", 403, r#"accepts ["v4.channel.k8s.io"]"#),
        (exec(ALL), "websocket", "SPDY/3.1+portforward.k8s.io", 403, "v5.channel.k8s.io"),
        (exec(ALL), "h2c", "", 400, "SPDY/3.1 or a WebSocket"),
        (StreamRequest::exec("c".into(), vec![], ALL), "websocket", "", 400, "a command"),
        (ports(0), "websocket", "", 400, "1 to 40 ports"),
        (ports(41), "websocket", "v4.channel.k8s.io", 400, "1 to 40 ports"),
    ] {
        let Problem(code, message) = agree(&wanted, upgrade, offers).unwrap_err();
        assert!(code == status && message.contains(words), "{code} {message}");
    }
}
