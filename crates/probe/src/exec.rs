//! Commands, as probes and as hooks.

use std::time::Duration;

use k8s_openapi::api::core::v1::ExecAction;
use podwright_core::{duration::go_format, pod::items};
use podwright_runtime::RuntimeError;

use crate::{HandlerError, Outcome, ProbeVariables, Target, excerpt};

/// A program may quote its arguments in any encoding, so they cannot be blanked out.
const WITHHELD: &str = "the message is withheld, since the command holds a value from a Secret";

/// How an exec probe is made.
#[derive(Clone, Copy)]
pub struct ExecSettings<'a> {
    /// `None` stands for the values that are written in the container's `env`.
    pub variables: Option<&'a ProbeVariables>,
    /// If not, a command is still killed at its time-out, but that counts neither way.
    pub enforces_timeout: bool,
}

pub(super) async fn probe(
    action: &ExecAction,
    target: &Target<'_>,
    limit: Duration,
    settings: ExecSettings<'_>,
) -> Outcome {
    let written = items(&action.command);
    let variables = match settings.variables {
        Some(variables) => variables,
        None => &ProbeVariables::literal(written, target.container),
    };
    let command = match variables.expand(written) {
        Ok(command) => command,
        Err(error) => return Outcome::Error(error.to_string()),
    };
    let screen = |text| if variables.may_hold_secret { WITHHELD.to_owned() } else { text };
    match target.runtime.exec(target.container_id, &command, Some(limit)).await {
        Ok(done) if done.exit_code == 0 => Outcome::Success,
        Ok(done) if done.output.is_empty() => Outcome::Failure(String::new()),
        Ok(done) => Outcome::Failure(screen(excerpt(&done.output))),
        Err(RuntimeError::TimedOut(_)) => {
            let (line, limit) = (written.join(" "), go_format(limit));
            let why = format!("command timed out: {line:?} timed out after {limit}");
            if settings.enforces_timeout { Outcome::Failure(why) } else { Outcome::Error(why) }
        }
        Err(RuntimeError::Unavailable(why)) => Outcome::Error(why),
        Err(error) => Outcome::Error(screen(error.to_string())),
    }
}

pub(super) async fn hook(action: &ExecAction, target: &Target<'_>) -> Result<(), HandlerError> {
    let (name, command) = (&target.container.name, items(&action.command));
    let line = command.join(" ");
    let (error, output) = match target.runtime.exec(target.container_id, command, None).await {
        Ok(done) if done.exit_code == 0 => return Ok(()),
        Ok(done) => {
            (format!("command '{line}' exited with {}", done.exit_code), excerpt(&done.output))
        }
        // A hook has no time-out, so it is the runtime that was late.
        Err(RuntimeError::Unavailable(why) | RuntimeError::TimedOut(why)) => {
            return Err(HandlerError::Unavailable(why));
        }
        Err(error) => (error.to_string(), String::new()),
    };
    Err(HandlerError::Failed(format!(
        "Exec lifecycle hook ([{line}]) for Container {name:?} failed - \
         error: {error}, message: {output:?}"
    )))
}
