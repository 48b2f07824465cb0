//! The agent as a system service: its installation, its health port, its log, and what it tells systemd.

mod install;
mod running;
