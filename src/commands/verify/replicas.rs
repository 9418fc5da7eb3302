//! `--local`, which only this command takes several times.

use clap::{ArgMatches, Command, Error};

use crate::settings::Dsn;

/// Every value of the option that [`ConnectionArgs`](crate::settings::ConnectionArgs) declares. That
/// takes the values away, so this must be the earlier field.
#[derive(Clone, Debug)]
pub struct Replicas(pub Vec<Dsn>);

impl clap::FromArgMatches for Replicas {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = matches.get_many("local").into_iter().flatten();
        Ok(Self(given.cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl clap::Args for Replicas {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
