//! A server's own account of what the program asked of it. A write that was rolled back shows too.

use sandbox::Server;

const WRITES: [&str; 13] = [
    "INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "BINLOG", "TRUNCATE", "CREATE", "ALTER",
    "DROP", "RENAME", "CHANGE", "RESET",
];

pub fn start(server: &Server) {
    server.drift(
        "TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1",
    );
}

/// The beginnings of the statements that a user has run since the last call. It must have left.
pub fn take_statements(server: &Server, user: &str) -> Vec<String> {
    server.lines(format!(
        "SET sql_log_bin = 0;
         SELECT LEFT(argument, 200) FROM mysql.general_log
         WHERE user_host LIKE '%[{user}]%' AND command_type IN ('Query', 'Execute');
         TRUNCATE mysql.general_log"
    ))
}

pub fn is_write(statements: &str) -> bool {
    statements.split(';').any(|statement| {
        let verb = statement.split_whitespace().next().unwrap_or_default();
        WRITES.iter().any(|write| verb.eq_ignore_ascii_case(write))
    })
}
