//! The process that keeps a container's log, streams and exit code while its agent is away.
