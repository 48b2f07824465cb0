//! The one call of `grpc.health.v1.Health` that a probe makes.

use std::{error::Error, pin::pin, time::Duration};

use futures_util::future::{Either, select};
use hyper::{HeaderMap, Request, body::Bytes, header};
use k8s_openapi::{api::core::v1::GRPCAction, apimachinery::pkg::util::intstr::IntOrString};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout_at},
};

use super::{MAX_OUTPUT, Outcome, PROBE_AGENT, Target, dial::Address};
use crate::pod::text;
use crate::time::go_format;

/// A compression flag and a length come before each message.
const PREFIX_LEN: usize = 5;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const SERVING_STATUSES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const CODES: &str = "OK Canceled Unknown InvalidArgument DeadlineExceeded NotFound AlreadyExists \
    PermissionDenied ResourceExhausted FailedPrecondition Aborted OutOfRange Unimplemented \
    Internal Unavailable DataLoss Unauthenticated";

type Failure = Box<dyn Error + Send + Sync>;

/// The error means that the probe could not be made.
pub(super) async fn probe(
    action: &GRPCAction,
    target: &Target<'_>,
    limit: Duration,
) -> Result<Outcome, String> {
    let address = target.address("", &IntOrString::Int(action.port))?;
    let (deadline, limit) = (Instant::now() + limit, go_format(limit));
    let Ok(stream) = timeout_at(deadline, connect(&address)).await else {
        return Ok(Outcome::Failure(format!(
            "timeout: failed to connect service \"{address}\" within {limit}: \
             context deadline exceeded"
        )));
    };
    let problem = match timeout_at(deadline, check(stream, &address, text(&action.service))).await {
        Ok(Ok(Ok("SERVING"))) => return Ok(Outcome::Success),
        Ok(Ok(Ok(status))) => format!("service unhealthy (responded with {status:?})"),
        Ok(Ok(Err(("Unimplemented", message)))) => format!(
            "error: this server does not implement the grpc health protocol \
             (grpc.health.v1.Health): {message}"
        ),
        Ok(Ok(Err((code, message)))) => {
            format!("error: health rpc probe failed: rpc error: code = {code} desc = {message}")
        }
        Ok(Err(error)) => format!("error: health rpc probe failed: {error}"),
        Err(_) => format!("timeout: health rpc did not complete within {limit}"),
    };
    Ok(Outcome::Failure(problem))
}

/// Keeps trying, as gRPC clients do.
async fn connect(address: &Address) -> TcpStream {
    loop {
        match address.connect().await {
            Ok(stream) => return stream,
            Err(_) => sleep(RECONNECT_DELAY).await,
        }
    }
}

/// The serving status, or the code and message of the server's error.
type Answer = Result<&'static str, (&'static str, String)>;

async fn check(stream: TcpStream, address: &Address, service: &str) -> Result<Answer, Failure> {
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .header(header::USER_AGENT, PROBE_AGENT)
        .body(())?;
    // The request and the reply each have one field, number 1: on the wire, they are protobuf's
    // wrappers for a string and an integer.
    let message = service.to_owned().encode_to_vec();
    let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();

    let mut builder = h2::client::Builder::new();
    builder.enable_push(false).max_header_list_size(16 << 10);
    let (sender, connection) = builder.handshake::<_, Bytes>(stream).await?;
    let call = pin!(async {
        let mut sender = sender.ready().await?;
        let (response, mut upload) = sender.send_request(request, false)?;
        upload.send_data(frame.into(), true)?;
        let (head, mut body) = response.await?.into_parts();
        let mut reply = Vec::new();
        while let Some(chunk) = body.data().await {
            reply.extend_from_slice(&chunk?);
            if reply.len() > MAX_OUTPUT {
                return Err("the reply is too long".into());
            }
        }
        // An error may come with no body, and so in the headers.
        interpret(&body.trailers().await?.unwrap_or(head.headers), &reply)
    });
    let call = match select(call, connection).await {
        Either::Left((result, _)) => return result,
        Either::Right((_, call)) => call,
    };
    call.await
}

fn interpret(trailers: &HeaderMap, reply: &[u8]) -> Result<Answer, Failure> {
    let code = trailers.get("grpc-status").ok_or("the server does not speak gRPC")?;
    let code = CODES.split(' ').nth(code.to_str()?.parse()?).unwrap_or("Unknown");
    if code != "OK" {
        let message = trailers.get("grpc-message").map_or(&[][..], |message| message.as_bytes());
        return Ok(Err((code, percent_decode(message).decode_utf8_lossy().into_owned())));
    }
    let status = u32::decode(reply.get(PREFIX_LEN..).ok_or("the reply is empty")?)?;
    Ok(Ok(SERVING_STATUSES.get(status as usize).unwrap_or(&SERVING_STATUSES[0])))
}
