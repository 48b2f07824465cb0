//! The one call of `grpc.health.v1.Health` that a probe makes.

use std::time::Duration;

use http::{HeaderMap, Request, header};
use k8s_openapi::{api::core::v1::GRPCAction, apimachinery::pkg::util::intstr::IntOrString};
use percent_encoding::percent_decode;
use podwright_core::{duration::go_format, pod::text, since};
use prost::Message;
use tokio::{net::TcpStream, time::sleep};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus,
};

use crate::{
    HandlerError, MAX_OUTPUT, Outcome, PROBE_AGENT, Target,
    dial::{Address, Stream},
    error::ProbeError,
    http2::{self, Failure},
    timer::Timer,
    tls,
};

/// A compression flag and a length come before each message.
const PREFIX_LEN: usize = 5;
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// As Go spells them.
const CODES: &str = "OK Canceled Unknown InvalidArgument DeadlineExceeded NotFound AlreadyExists \
    PermissionDenied ResourceExhausted FailedPrecondition Aborted OutOfRange Unimplemented \
    Internal Unavailable DataLoss Unauthenticated";

pub(super) async fn probe(
    action: &GRPCAction,
    target: &Target<'_>,
    timer: &mut Timer,
) -> Result<Outcome, ProbeError> {
    let address = target.address("", &IntOrString::Int(action.port))?;
    let limit = go_format(timer.limit);
    let Some(stream) = timer.within(connect(&address)).await.transpose()? else {
        return Ok(Outcome::Failure(format!(
            "timeout: failed to connect service \"{address}\" within {limit}: \
             context deadline exceeded"
        )));
    };
    let problem = match timer.within(check(stream, &address, action)).await {
        Some(Ok(outcome)) => return Ok(outcome),
        Some(Err(error)) => format!("error: health rpc probe failed: {error}"),
        None => format!("timeout: health rpc did not complete within {limit}"),
    };
    Ok(Outcome::Failure(problem))
}

/// Keeps trying, as gRPC clients do.
async fn connect(address: &Address) -> Result<TcpStream, ProbeError> {
    loop {
        match address.connect().await {
            Ok(stream) => return Ok(stream),
            Err(error @ HandlerError::Unavailable(_)) => return Err(error.into()),
            Err(HandlerError::Failed(_)) => sleep(RECONNECT_DELAY).await,
        }
    }
}

async fn check(
    stream: TcpStream,
    address: &Address,
    action: &GRPCAction,
) -> Result<Outcome, Failure> {
    let (scheme, stream): (_, Box<dyn Stream>) = match since!(1.37, action.mode.as_deref()) {
        Some("TLS") => {
            let handshake = tls::connector()?.connect(address.host.clone().try_into()?, stream);
            ("https", Box::new(Box::pin(handshake).await?))
        }
        _ => ("http", Box::new(stream)),
    };
    let service = text(&action.service);
    let request = Request::post(format!("{scheme}://{address}/grpc.health.v1.Health/Check"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .header(header::USER_AGENT, PROBE_AGENT)
        .body(())?;
    let message = HealthCheckRequest { service: service.into() }.encode_to_vec();
    let frame = [&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();

    http2::call(stream, request, frame, async |head, mut body| {
        let mut reply = Vec::new();
        while let Some(chunk) = body.data().await {
            reply.extend_from_slice(&chunk?);
            if reply.len() > MAX_OUTPUT {
                return Err("the reply is too long".into());
            }
        }
        // An error may come with no body, and so in the headers.
        interpret(&body.trailers().await?.unwrap_or(head.headers), &reply)
    })
    .await
}

fn interpret(trailers: &HeaderMap, reply: &[u8]) -> Result<Outcome, Failure> {
    let code = trailers.get("grpc-status").ok_or("the server does not speak gRPC")?;
    let code = CODES.split(' ').nth(code.to_str()?.parse()?).unwrap_or("Unknown");
    let message = trailers.get("grpc-message").map_or(&[][..], |message| message.as_bytes());
    let message = percent_decode(message).decode_utf8_lossy();
    let problem = match code {
        "OK" => {
            let reply = reply.get(PREFIX_LEN..).ok_or("the reply is empty")?;
            match HealthCheckResponse::decode(reply)?.status() {
                ServingStatus::Serving => return Ok(Outcome::Success),
                status => format!("service unhealthy (responded with {:?})", status.as_str_name()),
            }
        }
        "Unimplemented" => format!(
            "error: this server does not implement the grpc health protocol \
             (grpc.health.v1.Health): {message}"
        ),
        _ => return Err(format!("rpc error: code = {code} desc = {message}").into()),
    };
    Ok(Outcome::Failure(problem))
}
