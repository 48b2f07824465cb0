//! `/logs`: the node's own log files, and its journal.

mod files;
mod journal;
mod query;
#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc};

use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use tokio::task::spawn_blocking;

use self::{files::Found, journal::Journal, query::Query};
use crate::reply::{self, Problem, Response};

pub(crate) struct NodeLogs {
    folder: Arc<Path>,
    /// `None` if queries are turned off.
    journal: Option<Journal>,
}

impl NodeLogs {
    pub(crate) fn new(folder: &Path, answers_queries: bool) -> Self {
        Self { folder: folder.into(), journal: answers_queries.then(|| Journal::new("journalctl")) }
    }

    /// `path` is what follows `/logs`.
    pub(crate) async fn answer(&self, path: &str, query: &str) -> Result<Response, Problem> {
        let Some(query) = Query::parse(query)? else {
            let decoded = percent_decode_str(path).decode_utf8();
            let path = decoded.map_err(|_| Problem::bad_request("the path is not UTF-8"))?;
            return match self.find(&path).await? {
                Found::File(file) => Ok(reply::streamed(reply::TEXT, files::pieces(file))),
                Found::Folder(names) => Ok(reply::whole(reply::HTML, files::index(&path, &names))),
            };
        };
        let Some(journal) = &self.journal else {
            return Err(Problem::not_allowed("log queries are disabled; see enableSystemLogQuery"));
        };
        if !matches!(path, "" | "/") {
            let message = "path not allowed in query mode".into();
            return Err(Problem(StatusCode::NOT_ACCEPTABLE, message));
        }
        let units = journal.units_among(&query.names).await?;
        let mut parts = Vec::new();
        for name in query.names.iter().filter(|name| !units.contains(name)) {
            if !query.options.is_empty() {
                let message =
                    format!("{name:?} is not in the journal, and a file takes no options");
                return Err(Problem::bad_request(message));
            }
            parts.push(files::pieces(self.file_of(name).await?).boxed());
        }
        if !units.is_empty() {
            parts.insert(0, journal.read(&units, &query.options)?.boxed());
        }
        Ok(reply::streamed(reply::TEXT, stream::iter(parts).flatten()))
    }

    /// The places where a service that does not use the journal may log.
    async fn file_of(&self, name: &str) -> Result<std::fs::File, Problem> {
        for path in [name.to_owned(), format!("{name}.log"), format!("{name}/{name}.log")] {
            if let Ok(Found::File(file)) = self.find(&path).await {
                return Ok(file);
            }
        }
        Err(Problem::not_found(format!("log not found for {name:?}")))
    }

    async fn find(&self, path: &str) -> Result<Found, Problem> {
        let (folder, path) = (self.folder.clone(), path.to_owned());
        let found = spawn_blocking(move || files::find(&folder, &path)).await;
        found.map_err(|error| Problem::internal(error.to_string()))?
    }
}
