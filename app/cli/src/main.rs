fn main() -> std::process::ExitCode {
    hopscope::main()
}
