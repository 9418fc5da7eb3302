//! Statements that create or drop something other than a table.

use protocol::Statement;

use super::cursor::{SessionContext, TokenReader};
use crate::lexer::{Lexer, Token};
use crate::table::TableName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectChange {
    pub creates: bool,
    pub objects: Objects,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Objects {
    Schema(String),
    /// With their keyword, such as `TRIGGER`.
    Programs(&'static str, Vec<TableName>),
    Accounts(Vec<Account>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub user: String,
    pub host: String,
}

const PROGRAMS: [&str; 5] = ["VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"];

/// `None` for any other statement, and for a name that is not certain.
pub fn object_change(statement: &Statement<'_>) -> Option<ObjectChange> {
    recognise(statement.text, statement.schema, statement.sql_mode)
}

fn recognise(text: &[u8], default_schema: &str, sql_mode: u64) -> Option<ObjectChange> {
    let tokens: Vec<Token> = Lexer::new(text, sql_mode).collect();
    let session = SessionContext {
        default_schema,
        charset: None,
    };
    let mut cursor = TokenReader::new(&tokens, &session);
    let creates = cursor.eat("CREATE");
    (creates || cursor.eat("DROP")).then_some(())?;
    cursor.eat_all(&["OR", "REPLACE"]);
    if cursor.sees_any(&["DEFINER", "ALGORITHM", "SQL", "AGGREGATE"]) {
        cursor.until(|at| at.sees_any(&PROGRAMS));
    }
    let keyword = cursor.next()?;
    cursor.eat_condition();
    let objects = if keyword.is_any(&["DATABASE", "SCHEMA"]) {
        Objects::Schema(cursor.name()?)
    } else if keyword.is("USER") {
        let mut list = cursor.until(|mut at| at.eat_all(&["DEFAULT", "ROLE"]));
        Objects::Accounts(
            std::iter::from_fn(|| list.item())
                .map(account)
                .collect::<Option<_>>()?,
        )
    } else {
        let kind = PROGRAMS.into_iter().find(|kind| keyword.is(kind))?;
        let names = match creates {
            true => vec![cursor.table()?],
            false => (std::iter::from_fn(|| cursor.item()).map(|mut it| it.table()))
                .collect::<Option<_>>()?,
        };
        Objects::Programs(kind, names)
    };
    Some(ObjectChange { creates, objects })
}

fn account(mut item: TokenReader<'_>) -> Option<Account> {
    let part = |item: &mut TokenReader<'_>| match item.next()? {
        Token::Text(text) if text.iter().any(|byte| b"\\'\"".contains(byte)) => None,
        Token::Text(text) => String::from_utf8(text.to_vec()).ok(),
        token if token.is("CURRENT_USER") => None,
        token => item.session.name(token),
    };
    let user = part(&mut item)?;
    let host = match item.eat_symbol(b'@') {
        true => part(&mut item)?.to_lowercase(),
        false => "%".to_owned(),
    };
    // An unquoted host with dots in it is several tokens.
    matches!(item.next(), None | Some(Token::Word(_))).then_some(Account { user, host })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects(text: &str) -> Option<Objects> {
        recognise(text.as_bytes(), "d", 0).map(|it| it.objects)
    }

    #[test]
    fn an_account_is_read_whole_or_not_at_all() {
        let account = |user: &str, host: &str| Account {
            user: user.into(),
            host: host.into(),
        };
        assert_eq!(
            objects("CREATE USER a IDENTIFIED BY 'x,y', 'b'@'H.example' DEFAULT ROLE r, s"),
            Some(Objects::Accounts(vec![
                account("a", "%"),
                account("b", "h.example")
            ]))
        );
        for unclear in [
            "DROP USER a@10.0.0.1",
            "DROP USER 'a''b'",
            "DROP USER CURRENT_USER",
            "ALTER USER a",
        ] {
            assert_eq!(objects(unclear), None, "{unclear}");
        }
    }

    #[test]
    fn a_program_is_named_after_its_definer() {
        assert_eq!(
            objects(
                "CREATE DEFINER=`view`@`%` TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET @a=1, @b=2"
            ),
            Some(Objects::Programs("TRIGGER", vec![TableName::new("d", "g")]))
        );
        let views = vec![TableName::new("d", "a"), TableName::new("e", "b")];
        assert_eq!(
            objects("DROP VIEW a, e.b"),
            Some(Objects::Programs("VIEW", views))
        );
        assert_eq!(objects("CREATE TABLE event (id INT)"), None);
    }
}
