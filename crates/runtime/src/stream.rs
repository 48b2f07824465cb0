//! What a client asks of an interactive session.

/// An interactive session.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamRequest {
    /// A new process in a container.
    #[non_exhaustive]
    Exec {
        /// The container's ID.
        container: String,
        /// The program and its arguments.
        command: Vec<String>,
        /// What to connect.
        streams: Streams,
    },
    /// A container's first process.
    #[non_exhaustive]
    Attach {
        /// The container's ID.
        container: String,
        /// What to connect.
        streams: Streams,
    },
    /// Ports in a sandbox.
    #[non_exhaustive]
    PortForward {
        /// The sandbox's ID.
        sandbox: String,
        /// The ports, where the client names them in advance.
        ports: Vec<u16>,
    },
}

impl StreamRequest {
    /// An [`Exec`](Self::Exec).
    pub fn exec(container: String, command: Vec<String>, streams: Streams) -> Self {
        Self::Exec { container, command, streams }
    }

    /// An [`Attach`](Self::Attach).
    pub fn attach(container: String, streams: Streams) -> Self {
        Self::Attach { container, streams }
    }

    /// A [`PortForward`](Self::PortForward).
    pub fn port_forward(sandbox: String, ports: Vec<u16>) -> Self {
        Self::PortForward { sandbox, ports }
    }
}

/// The standard streams of a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streams {
    /// Standard input.
    pub stdin: bool,
    /// Standard output.
    pub stdout: bool,
    /// Standard error.
    pub stderr: bool,
    /// Whether they are a terminal.
    pub tty: bool,
}
