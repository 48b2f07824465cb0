#![doc = include_str!("../README.md")]

pub mod empty_flag;
mod flags;
mod root_dir;
mod settings;
mod version;

pub use flags::{Flags, OciFlags, PodsSocketFlags, RuntimeKind, VersionFlag};
pub use root_dir::{RootDirError, private_dir, resolve_root_dir};
pub use settings::{KernelSettings, LockFile, Problems, ServerSettings, ServiceSettings, Settings};
pub use version::KUBELET_VERSION;
