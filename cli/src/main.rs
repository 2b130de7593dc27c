//! The `tilefeed` command.

fn main() -> std::process::ExitCode {
    tilefeed_cli::run(std::env::args_os()).into()
}
