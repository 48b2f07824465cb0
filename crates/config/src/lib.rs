#![doc = include_str!("../README.md")]

pub mod empty_flag;
mod flags;
mod root_dir;
mod settings;

pub use flags::{Flags, PodsSocketFlags, RuntimeKind};
pub use root_dir::{RootDirError, private_dir, resolve_root_dir};
pub use settings::{
    KUBELET_VERSION, KernelSettings, Problems, ServerSettings, ServiceSettings, Settings,
};
