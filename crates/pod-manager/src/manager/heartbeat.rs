//! Shows that the manager's loop still turns.

use tokio::sync::mpsc;

/// Asks a manager for a sign of life, as a watchdog needs. It costs nothing between questions.
#[derive(Clone, Debug)]
pub struct Heartbeat(mpsc::Sender<()>);

impl Heartbeat {
    pub(super) fn new() -> (Self, mpsc::Receiver<()>) {
        let (asks, asked) = mpsc::channel(1);
        (Self(asks), asked)
    }

    /// Waits for the next turn of the manager's loop, which goes on while the runtime or a source
    /// is away. False if the manager has ended.
    pub async fn check(&self) -> bool {
        // There is room again only when the manager has taken the question.
        self.0.send(()).await.is_ok() && self.0.reserve().await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_check_passes_only_if_the_question_is_taken() {
        let (heartbeat, mut asked) = Heartbeat::new();
        assert_eq!(tokio::join!(heartbeat.check(), asked.recv()), (true, Some(())));
        assert!(tokio::time::timeout(Duration::from_secs(60), heartbeat.check()).await.is_err());
        drop(asked);
        assert!(!heartbeat.check().await);
    }
}
