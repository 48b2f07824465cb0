//! A container whose first process has started.

use std::{cell::RefCell, time::Duration};

use podwright_runtime::SessionOutput;
use rustix::process::Pid;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};

use super::{child::Input, children::Children, container::Options};

/// How long an attached client that takes no output may hold up the container.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Running<'a, C> {
    pub(super) container: &'a C,
    pub(super) children: &'a Children,
    pub(super) options: Options,
    pub(super) first: Pid,
    pub(super) input: Input,
    /// The commands that have timed out, and still run.
    pub(super) reprieved: watch::Sender<Vec<Vec<String>>>,
    /// `None` once the first process has ended.
    pub(super) attached: RefCell<Option<Vec<mpsc::Sender<SessionOutput>>>>,
}

impl<C> Running<'_, C> {
    /// Only the first process gets it. The others are killed once that ends.
    pub(super) fn signal(&self, signal: i32) {
        self.children.signal(self.first, signal);
    }

    /// Nothing may start after this, since nothing would kill or reap it.
    pub(super) fn has_ended(&self) -> bool {
        !self.children.has(self.first)
    }

    /// The output from now on, which ends with the first process.
    pub(super) fn attach(&self) -> mpsc::Receiver<SessionOutput> {
        let (sender, receiver) = mpsc::channel(4);
        if let Some(clients) = &mut *self.attached.borrow_mut() {
            clients.retain(|client| !client.is_closed());
            clients.push(sender);
        }
        receiver
    }

    /// Gives some output to each attached client.
    pub(super) async fn share(&self, output: &SessionOutput) {
        let clients = self.attached.borrow().clone();
        for client in clients.into_iter().flatten() {
            if !matches!(timeout(CLIENT_PATIENCE, client.send(output.clone())).await, Ok(Ok(()))) {
                let mut attached = self.attached.borrow_mut();
                attached.iter_mut().for_each(|all| all.retain(|it| !it.same_channel(&client)));
            }
        }
    }
}
