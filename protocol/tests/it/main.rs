//! The codec on its own, with logs built by hand. The tool's tests run it against real servers.

mod bad_input;
mod framing;
mod log;
mod memory;
mod pieces;
mod positions;
mod round_trip;
mod transactions;
mod values;
