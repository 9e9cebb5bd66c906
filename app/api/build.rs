//! Cargo sees changes to embedded files by itself, but not a new file.

fn main() {
    println!("cargo::rerun-if-changed=web");
}
