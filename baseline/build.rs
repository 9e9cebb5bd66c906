//! Compiles the BPF programs, which the crate embeds, and has libelf linked statically where it can be.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    println!("cargo:rerun-if-changed=bpf");
    println!("cargo:rerun-if-env-changed=CLANG");
    for program in ["collector", "redirect"] {
        compile(program, &out);
    }
    prefer_static_libelf(&out);
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn compile(program: &str, out: &Path) {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".to_owned());
    let status = Command::new(&clang)
        // Version 3 has the atomic instructions. The maps are described by the debug information.
        .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-Wall", "-Werror", "-fno-strict-aliasing", "-c"])
        .arg(format!("-I{}", variable("DEP_BPF_INCLUDE")))
        // Where Debian keeps asm/types.h.
        .arg(format!("-I/usr/include/{}-linux-gnu", variable("CARGO_CFG_TARGET_ARCH")))
        .arg("-fdebug-compilation-dir=.")
        .arg(format!("bpf/{program}.bpf.c"))
        .arg("-o")
        .arg(out.join(format!("{program}.o")))
        .status()
        .unwrap_or_else(|error| panic!("cannot run {clang}, which compiles the XDP programs: {error}"));
    assert!(status.success(), "{clang} could not compile bpf/{program}.bpf.c");
}

/// libbpf-sys asks the linker for `-lelf`. A linker script of that name, found first, answers with the archive.
fn prefer_static_libelf(out: &Path) {
    let Ok(folder) = pkg_config::get_variable("libelf", "libdir") else { return };
    let archive = Path::new(&folder).join("libelf.a");
    let probe = pkg_config::Config::new().statik(true).cargo_metadata(false).probe("libelf");
    let Some(libelf) = probe.ok().filter(|_| archive.exists()) else { return };
    let needs: String =
        libelf.libs.iter().filter(|name| *name != "elf").map(|name| format!(" -l{name}")).collect();
    fs::write(out.join("libelf.so"), format!("GROUP(\"{}\"{needs})\n", archive.display()))
        .expect("cannot write to OUT_DIR");
    println!("cargo:rustc-link-search=native={}", out.display());
}
