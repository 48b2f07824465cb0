//! Compiles the plugins' messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = std::fs::read_dir("proto")?.map(|entry| Ok(entry?.path()));
    let descriptors = protox::compile(files.collect::<std::io::Result<Vec<_>>>()?, ["proto"])?;
    // No `Debug`: some messages hold secrets.
    prost_build::Config::new().btree_map(["."]).skip_debug(["."]).compile_fds(descriptors)?;
    Ok(())
}
