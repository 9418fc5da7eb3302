use std::process::ExitCode;

fn main() -> ExitCode {
    st_replication_patcher::run()
}
