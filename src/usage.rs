//! Adds the way out to a usage error, and keeps passwords out of it.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::settings::hide_passwords;

/// What a user of the `mysql` client or of Percona Toolkit types from habit.
const CLIENT_OPTIONS: [&str; 9] = [
    "-u",
    "-p",
    "-P",
    "-S",
    "--user",
    "--password",
    "--host",
    "--port",
    "--socket",
];

const DSN_TIP: &str = "name the replica with --local h=HOST,P=PORT,u=USER and its source with \
                       --upstream; add --ask-pass for the passwords, and quote a DSN that \
                       contains a space";

pub fn explain(error: clap::Error, command: &clap::Command, arguments: &[String]) -> clap::Error {
    let mut error = hide_passwords(error);
    let context = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand | ErrorKind::ArgumentConflict => {
            ContextKind::InvalidSubcommand
        }
        _ => return error,
    };
    let Some(ContextValue::String(word)) = error.get(context).cloned() else {
        return error;
    };
    // After an option, clap takes any stray word for a subcommand.
    let is_subcommand = command.find_subcommand(&word).is_some();
    let tip = if is_subcommand && error.kind() == ErrorKind::ArgumentConflict {
        format!("put the options after '{word}'")
    } else if may_be_password(&word, arguments) {
        error.insert(context, ContextValue::String("...".to_owned()));
        DSN_TIP.to_owned()
    } else if CLIENT_OPTIONS.contains(&&*word) || word.contains('=') {
        DSN_TIP.to_owned()
    } else {
        return error;
    };
    let tips = ContextValue::StyledStrs(vec![StyledStr::from(tip)]);
    error.insert(ContextKind::Suggested, tips);
    error
}

/// A URL's login, a value given to `--ask-pass`, or the rest of a password that holds a space.
fn may_be_password(word: &str, arguments: &[String]) -> bool {
    let takes_password = |before: &str| before == "--ask-pass" || before.contains("p=");
    let follows_password = arguments
        .windows(2)
        .any(|pair| pair[1] == word && takes_password(&pair[0]));
    !word.starts_with('-') && (word.contains('@') || follows_password)
}
