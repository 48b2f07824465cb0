//! Has the linker put the functions that a running node uses side by side.
//!
//! Scattered, they keep nearly all of the binary resident. See "Memory" in docs/reference/performance.md.

use std::{collections::HashSet, env, fs, io, path::Path};

const LIST: &str = "link/hot-functions.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={LIST}");
    let variable = |name| env::var(name).unwrap_or_default();
    // mold and gold cannot read the script, so a linker that the user chose is left alone.
    let has_usual_linker = variable("TARGET") == "x86_64-unknown-linux-gnu"
        && variable("RUSTC_LINKER").is_empty()
        && !["fuse-ld", "ld-path", "linker"]
            .iter()
            .any(|flag| variable("CARGO_ENCODED_RUSTFLAGS").contains(flag));
    if variable("PROFILE") != "release" || !has_usual_linker {
        return Ok(());
    }

    let list = fs::read_to_string(LIST)?;
    let names = Vec::from_iter(list.lines().filter(|line| !line.starts_with('#')));
    // A name ends in a hash, which changes with the compiler and the dependencies. Without it, the
    // name still fits its function, but also the unused copies that are made for other types.
    let mut seen = HashSet::new();
    let stems = names.iter().filter_map(|name| Some(name.rsplit_once("17h")?.0));
    let stems = stems.filter(|stem| seen.insert(*stem)).map(|stem| format!("{stem}17h*"));
    let patterns = names.iter().map(|name| name.to_string()).chain(stems);
    let sections: String =
        patterns.map(|it| format!("    *(.text.{it} .text.unlikely.{it})\n")).collect();
    let script = Path::new(&variable("OUT_DIR")).join("order.ld");
    let text = format!("SECTIONS {{\n  .text.hot : {{\n{sections}  }}\n}} INSERT BEFORE .text;\n");
    fs::write(&script, text)?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
