//! exec and attach.

use std::{mem, pin::pin, time::Duration};

use futures_util::{SinkExt, StreamExt, future::BoxFuture};
use pod_manager::runtime::{RuntimeError, Session, SessionInput, SessionOutput, Streams};
use serde_json::Value;
use tokio::time::timeout;

use super::client::{Client, Event, OPENING_TIME, Writer};
use crate::session::{
    remote_command::{self, Channel},
    spdy,
};

/// For a process whose input ended with its client's WebSocket.
pub(super) const GRACE: Duration = Duration::from_secs(30);
/// What a client may send before it has opened its last stream.
const MAX_EARLY: usize = 16;
const MAX_SIZE_TEXT: usize = 256;

/// The stream of each channel of a session.
struct Routes(Vec<(u32, Channel)>);

pub(super) async fn serve(
    mut client: Client,
    asked: Streams,
    start: BoxFuture<'_, Result<Session, RuntimeError>>,
) {
    let (writer, mut routes, mut early) = (client.writer.clone(), Routes(Vec::new()), Vec::new());
    let status = match timeout(OPENING_TIME, routes.open(&mut client, asked, &mut early)).await {
        Ok(Some(())) => match writer.unless_gone(start).await {
            Some(Ok(session)) => routes.run(&mut client, session, asked, early).await,
            Some(Err(error)) => Some(remote_command::failure(&error.to_string())),
            None => None,
        },
        // Its connection is not kept, since it may never read or hang up.
        Ok(None) | Err(_) => None,
    };
    let Some(status) = status else { return };
    let text = match writer.channels {
        Some(it) if it.version < 4 => status["message"].as_str().unwrap_or_default().into(),
        _ => status.to_string(),
    };
    let last = async {
        routes.write(&writer, Channel::Status, text.as_bytes()).await;
        for (stream, _) in &routes.0 {
            writer.end(*stream).await;
        }
    };
    client.finish(last).await;
}

impl Routes {
    async fn open(
        &mut self,
        client: &mut Client,
        asked: Streams,
        early: &mut Vec<Event>,
    ) -> Option<()> {
        let mut missing = Channel::all(asked);
        if client.writer.channels.is_some() {
            self.0.extend(missing.iter().map(|it| (*it as u32, *it)));
            client.writer.piece(self.0[0].0, &[]).await;
            return Some(());
        }
        while !missing.is_empty() {
            match client.next().await? {
                Event::Open(stream, headers) => {
                    let name = headers.get(spdy::STREAM_TYPE);
                    let index = missing.iter().position(|it| Some(it.name()) == name);
                    self.0.extend(index.map(|it| (stream, missing.remove(it))));
                    client.answer(stream, index.is_some()).await;
                }
                event if early.len() < MAX_EARLY => early.push(event),
                _ => return None,
            }
        }
        Some(())
    }

    fn channel(&self, stream: u32) -> Option<Channel> {
        self.0.iter().find(|it| it.0 == stream).map(|it| it.1)
    }

    async fn write(&self, writer: &Writer, channel: Channel, data: &[u8]) {
        if let Some((stream, _)) = self.0.iter().find(|it| it.1 == channel) {
            writer.data(*stream, data).await;
        }
    }

    /// The status, or `None` if the client has gone.
    async fn run(
        &self,
        client: &mut Client,
        Session { mut input, mut output }: Session,
        asked: Streams,
        early: Vec<Event>,
    ) -> Option<Value> {
        let writer = client.writer.clone();
        let mut send_output = pin!(async {
            loop {
                let (channel, data) = match output.next().await {
                    Some(SessionOutput::Stdout(data)) => (Channel::Stdout, data),
                    Some(SessionOutput::Stderr(data)) => (Channel::Stderr, data),
                    Some(SessionOutput::Exited(code)) => return remote_command::exit(code),
                    Some(SessionOutput::Failed(why)) => return remote_command::failure(&why),
                    None => return remote_command::failure(remote_command::NO_STATUS),
                };
                self.write(&writer, channel, &data).await;
            }
        });
        // A sink that has failed must not be used again. The output tells why it did.
        let mut takes_input = true;
        let take_input = async {
            let (mut early, mut size_text) = (early.into_iter(), Vec::new());
            loop {
                let event = match early.next() {
                    Some(event) => event,
                    None => client.next().await?,
                };
                for item in self.inputs(client, event, &mut size_text).await? {
                    takes_input =
                        takes_input && writer.unless_gone(input.send(item)).await?.is_ok();
                }
            }
        };
        let _gone: Option<()> = tokio::select! {
            status = &mut send_output => return Some(status),
            gone = take_input => gone,
        };
        // Before version 5, a client that copies a file in has no other way to end it.
        let cannot_end_input = writer.channels.is_some_and(|it| it.version < 5);
        if cannot_end_input && client.has_closed && takes_input && asked.stdin && !asked.tty {
            let rest = async { tokio::join!(input.send(SessionInput::CloseStdin), send_output) };
            let _late = timeout(GRACE, rest).await;
        }
        None
    }

    /// What an event means for the process. `None` if the client wants no more of its output.
    async fn inputs(
        &self,
        client: &mut Client,
        event: Event,
        size_text: &mut Vec<u8>,
    ) -> Option<Vec<SessionInput>> {
        let (Event::Open(stream, _)
        | Event::Data(stream, _)
        | Event::End(stream)
        | Event::Reset(stream)) = event;
        Some(match (event, self.channel(stream)) {
            (Event::Open(..), _) => {
                client.answer(stream, false).await;
                Vec::new()
            }
            (Event::Data(_, data), Some(Channel::Stdin)) => vec![SessionInput::Stdin(data)],
            (_, Some(Channel::Stdin)) => vec![SessionInput::CloseStdin],
            (Event::Data(_, data), Some(Channel::Resize)) => sizes(size_text, &data),
            (Event::Reset(_), Some(Channel::Stdout | Channel::Status)) => return None,
            _ => Vec::new(),
        })
    }
}

/// The sizes that `data` completes. They are flat JSON objects, which frames may split anywhere.
fn sizes(text: &mut Vec<u8>, data: &[u8]) -> Vec<SessionInput> {
    let size = |byte: &u8| {
        text.extend((text.len() < MAX_SIZE_TEXT).then_some(byte.to_ascii_lowercase()));
        let text = (*byte == b'}').then(|| mem::take(text))?;
        let size: Value = serde_json::from_slice(&text).ok()?;
        let number = |name: &str| size[name].as_u64()?.try_into().ok();
        Some(SessionInput::Resize { width: number("width")?, height: number("height")? })
    };
    data.iter().filter_map(size).collect()
}
