pub mod check;
//! One module per subcommand, and what those that repair have in common.

mod options;
pub mod repair;
mod session;
