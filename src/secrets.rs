//! Keeps passwords and their hashes out of the text that servers hand us.
//!
//! Servers quote statements as they were typed. Where a secret ends depends on the character set
//! and the SQL mode, and a quotation may be cut short, so all that follows its start is hidden.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// Stands in for what was taken out.
pub const HIDDEN: &str = " (the rest is hidden)";

/// A secret may begin where one of the groups ends.
static SIGNS: LazyLock<Regex> = LazyLock::new(|| {
    let signs = r#"(?xi-u)
          (identified) (?: \s | /\* | \# | -- )
        | (set \s+ password)
        | (password | passwd | pwd | authentication_string | secret) `? \s* (?: = | \( | /\* )
        | (?: ^ | [^'"\w] ) (password) ['"]
        | (password) \s+ ['"]
        | ((?: en | de ) crypt \s* \()
        | ((?: into | update ) \s+ `? mysql `? \. `? (?: user | global_priv | servers | slave_master_info )) \b
        | ((?: mysql | mariadb ) ://)
        | (://) [^\s/:@]* : \S* @
        | () (?: \* [0-9a-f]{40} | \$A\$[0-9a-f]{3}\$ )"#;
    Regex::new(signs).expect("the pattern is valid")
});

/// For a message that quotes an argument, which may be a DSN that was given to the wrong option.
pub fn without_dsn_passwords(message: &str) -> String {
    static PASSWORD: LazyLock<regex::Regex> = LazyLock::new(|| {
        regex::Regex::new(r",p=(?:\\,|[^,\s])*|\bp=(?:\\,|[^,\s])*,").expect("the pattern is valid")
    });
    let hide = |found: &regex::Captures| {
        if found[0].starts_with(',') {
            ",p=..."
        } else {
            "p=...,"
        }
    };
    PASSWORD.replace_all(message, hide).into_owned()
}

/// Where a secret may begin in a statement or a message.
pub fn start_in(text: &[u8]) -> Option<usize> {
    let groups = SIGNS.captures_at(text, SIGNS.find(text)?.start())?;
    let sign = groups.iter().skip(1).flatten().next()?;
    Some(sign.end())
}

/// Whether this column of one of the server's own tables holds a password or its hash.
pub fn is_secret_column(schema: &str, column: &str) -> bool {
    const COLUMNS: [&str; 6] = [
        "authentication_string",
        "Password",
        "User_password",
        "User_attributes",
        "Priv",
        "Options",
    ];
    schema == "mysql" && COLUMNS.iter().any(|name| name.eq_ignore_ascii_case(column))
}

/// A server's error message, fit to be shown. Table names and binlog positions stay.
pub fn redact(message: &str) -> String {
    const ROWS_ENDING: &str = ", Error_code: ";
    let of_statement = start_in_quoted_statement(message);
    // Between the table and the code, the error of a rows event quotes values of the row.
    let table = message.find(" event on table ");
    let values = table
        .filter(|&table| of_statement.is_none_or(|start| table < start))
        .and_then(|table| Some(table + message[table..].find("; ")?));
    let (from, until) = match (values, message.rfind(ROWS_ENDING)) {
        (Some(from), Some(until)) if from < until && of_statement.is_none() => (from, until),
        _ => (0, message.len()),
    };
    let signalled = start_in(&message.as_bytes()[from..until]).map(|at| from + at);
    match signalled.into_iter().chain(of_statement).min() {
        Some(start) => [message[..start].trim_end(), HIDDEN, &message[until..]].concat(),
        None => message.to_owned(),
    }
}

/// Any string in a failed statement may be a secret, whatever the column is called, and a syntax
/// error quotes the statement from the middle.
fn start_in_quoted_statement(message: &str) -> Option<usize> {
    let after = |words: &str| message.find(words).map(|at| at + words.len());
    let statement = after(". Query: '")?;
    let string = message[statement..].find(['\'', '"']);
    let string = string.map(|at| statement + at);
    let near = after(" near ").filter(|&near| near < statement);
    near.or(string.filter(|&at| at + 1 < message.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "hunter2";

    #[test]
    fn every_way_to_write_a_password_is_cut_before_it() {
        for statement in [
            "CREATE USER a@b IDENTIFIED BY 'hunter2'",
            "grant all on *.* to a identified/**/by\n\"hunter2\"",
            "ALTER USER a /*!50700IDENTIFIED WITH x AS 0xhunter2 */",
            "SET PASSWORD FOR a = 'hunter2'",
            "CHANGE MASTER TO MASTER_PASSWORD = 'hunter2'",
            "CREATE SERVER s FOREIGN DATA WRAPPER mysql OPTIONS (PASSWORD'hunter2')",
            "CREATE TABLE f (a INT) ENGINE=FEDERATED CONNECTION='mysql://u:hunter2@h/d/t'",
            "CREATE TABLE f (a INT) ENGINE=SPIDER COMMENT='password  \"hunter2\"'",
            "CREATE TABLE f (a INT) ENGINE=CONNECT CONNECTION='DSN=x;PWD=hunter2'",
            "CREATE TABLE f (a INT) ENGINE=CONNECT CONNECTION='mongodb://u:hunter2@h'",
            "INSERT INTO `mysql`.`servers` VALUES ('s', 'h', 'd', 'u', 'hunter2')",
            "UPDATE user SET `authentication_string` = 'hunter2'",
            "INSERT INTO t VALUES (AES_ENCRYPT('a', 'hunter2'))",
            "INSERT INTO user VALUES ('*0123456789ABCDEF0123456789ABCDEF01234567hunter2')",
        ] {
            let start = start_in(statement.as_bytes()).expect(statement);
            assert!(!statement[..start].contains(SECRET), "{statement}");
            assert!(!redact(statement).contains(SECRET), "{statement}");
        }
    }

    #[test]
    fn a_failed_statement_is_shown_up_to_its_first_string() {
        let failed = |error: &str, statement: &str| {
            redact(&format!(
                "Error '{error}' on query. Default database: 'd'. Query: '{statement}'"
            ))
        };
        let shown = failed("Table is full", "INSERT INTO logins VALUES ('hunter2')");
        assert!(shown.ends_with("INTO logins VALUES ( (the rest is hidden)"));
        let shown = failed(
            "Bad syntax near ''hunter2' é' at line 1",
            "SET x 'hunter2' é",
        );
        assert_eq!(shown, "Error 'Bad syntax near (the rest is hidden)");
        let imitation = "SELECT 'hunter2 event on table t; x, Error_code: hunter2'";
        assert!(!failed("x", imitation).contains(SECRET));
        assert!(failed("Duplicate column", "ALTER TABLE t ADD c INT").ends_with("ADD c INT'"));
    }

    #[test]
    fn a_rows_error_keeps_its_table_and_position() {
        let error = |value: &str| {
            format!(
                "Could not execute Write_rows event on table d.pwd=; Duplicate entry '{value}, \
                 Error_code: 1062; handler error HA_ERR_FOUND_DUPP_KEY; the event's master log \
                 bin.000004, end_log_pos 570"
            )
        };
        assert_eq!(
            redact(&error("mysql://u:hunter2@h' for key 'url'")),
            error("mysql:// (the rest is hidden)")
        );
    }

    #[test]
    fn a_message_that_only_speaks_of_passwords_stays_whole() {
        for message in [
            "Access denied for user 'a'@'b' (using password: YES)",
            "Authentication plugin 'caching_sha2_password' reported error: it needs TLS",
            "Unknown column 'password' in 'field list'",
            "Your password has expired. See https://example.com:443/help",
        ] {
            assert_eq!(redact(message), message);
        }
    }
}
