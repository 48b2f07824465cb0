//! Compiles the CRI messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["cri.proto"], ["proto"])?;
    // No `Debug`: some messages hold passwords and environments.
    prost_build::Config::new().btree_map(["."]).skip_debug(["."]).compile_fds(descriptors)?;
    Ok(())
}
