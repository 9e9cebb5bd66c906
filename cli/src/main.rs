use std::process::ExitCode;

fn main() -> ExitCode {
    hopscope::main()
}
