//! One module per subcommand, and what those that repair have in common.

pub mod check;
pub mod decode;
mod options;
pub mod packaging;
pub mod proxy;
pub mod repair;
pub mod session;
pub mod undo;
