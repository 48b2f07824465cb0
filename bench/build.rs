//! Compiles runtime-cri's messages, for the floor's own client.

const FOLDER: &str = "../crates/runtime-cri/proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    prost_build::compile_fds(protox::compile(["cri.proto"], [FOLDER])?)?;
    Ok(())
}
