//! Runs a command in a container to its end, for probes and hooks.

use std::time::Duration;

use pod_manager::runtime::{ExecOutput, RuntimeError};

use crate::{
    client::{Client, whole_seconds},
    cri,
    processes::Census,
    stragglers,
};

#[derive(Default)]
pub(crate) struct Execs {
    census: Census,
}

impl Execs {
    pub(crate) async fn run(
        &self,
        client: &Client,
        id: &str,
        command: &[String],
        timeout: Option<Duration>,
    ) -> Result<ExecOutput, RuntimeError> {
        let seconds = timeout.map_or(0, |timeout| whole_seconds(timeout).max(1));
        let request = cri::ExecSyncRequest {
            container_id: id.to_owned(),
            cmd: command.to_vec(),
            timeout: seconds,
        };
        let call = client.call_with::<cri::ExecSyncResponse>("ExecSync", request, timeout);
        let reply = match seconds.unsigned_abs() {
            0 => call.await,
            limit => {
                stragglers::kill_after(Duration::from_secs(limit), id, &self.census, call).await
            }
        }?;
        let mut result = ExecOutput::default();
        (result.exit_code, result.output) =
            (reply.exit_code, [reply.stdout, reply.stderr].concat());
        Ok(result)
    }
}
