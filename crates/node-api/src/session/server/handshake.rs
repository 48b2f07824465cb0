//! Agrees on a protocol with a client.

use hyper::{HeaderMap, StatusCode, header};
use pod_manager::runtime::StreamRequest;

use crate::{
    reply::{Problem, Response},
    session::{
        channels::Channels,
        remote_command, spdy,
        upgrade::{items, switch, upgrades_to},
        websocket,
    },
};

/// Each takes two channels, and the base64 form has only 80 characters to number them with.
const MAX_PORTS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Spdy,
    /// SPDY in a WebSocket.
    Tunnel,
    Channels(Channels),
}

type Subprotocols = &'static [(&'static str, Protocol)];

const fn channels(version: u8, is_base64: bool) -> Protocol {
    Protocol::Channels(Channels { version, is_base64 })
}

const COMMAND: Subprotocols = &[
    (remote_command::V5, channels(5, false)),
    (remote_command::V4, channels(4, false)),
    ("v4.base64.channel.k8s.io", channels(4, true)),
    ("channel.k8s.io", channels(1, false)),
    ("base64.channel.k8s.io", channels(1, true)),
];
const PORT_FORWARD: Subprotocols = &[(websocket::TUNNEL, Protocol::Tunnel), COMMAND[1], COMMAND[2]];

pub(super) fn accept(
    request: &HeaderMap,
    wanted: &StreamRequest,
) -> Result<(Protocol, Response), Problem> {
    let (over_spdy, over_websocket, ports): (Subprotocols, _, _) = match wanted {
        StreamRequest::PortForward { ports, .. } => {
            (&[(spdy::PORT_FORWARD, Protocol::Spdy)], PORT_FORWARD, Some(ports.len()))
        }
        StreamRequest::Exec { command, .. } if command.is_empty() => {
            return Err(Problem::bad_request("you must specify a command"));
        }
        _ => (&[(remote_command::V4, Protocol::Spdy)], COMMAND, None),
    };
    if upgrades_to(request, spdy::PROTOCOL) {
        let (name, protocol) = choose(items(request, spdy::STREAM_PROTOCOL).collect(), over_spdy)?;
        return Ok((protocol, switch(spdy::PROTOCOL, spdy::STREAM_PROTOCOL, name)));
    }
    if !upgrades_to(request, "websocket") {
        return Err(Problem::bad_request("unable to upgrade: use SPDY/3.1 or a WebSocket"));
    }
    let offers = Vec::from_iter(items(request, header::SEC_WEBSOCKET_PROTOCOL));
    let (name, protocol) =
        if offers.is_empty() { ("", channels(1, false)) } else { choose(offers, over_websocket)? };
    if protocol != Protocol::Tunnel && ports.is_some_and(|it| it == 0 || it > MAX_PORTS) {
        let why = format!("the query parameter \"port\" must name 1 to {MAX_PORTS} ports");
        return Err(Problem::bad_request(why));
    }
    Ok((protocol, websocket::accept(request, name)?))
}

/// The client's order counts.
fn choose(offers: Vec<&str>, known: Subprotocols) -> Result<(&'static str, Protocol), Problem> {
    let chosen = offers.iter().find_map(|offer| known.iter().find(|it| it.0 == *offer));
    chosen.copied().ok_or_else(|| {
        let known = Vec::from_iter(known.iter().map(|it| it.0));
        let why =
            format!("unable to upgrade: client supports {offers:?}, server accepts {known:?}");
        Problem(StatusCode::FORBIDDEN, why)
    })
}
