#![doc = include_str!("../README.md")]

mod authority;
mod client;
mod listener;
mod raw;
mod server;

pub use client::{Client, Error, Method, channel, exchange};
pub use listener::{accept, listen};
pub use server::{Call, Replies, serve, streaming, unary};
pub use tonic::{Code, Status};
