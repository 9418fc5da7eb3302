use crate::EventType;
use crate::cursor::Cursor;

/// The file id, the file name's place in the text and the duplicate handling of `LOAD DATA`.
const LOAD_DATA_FIELDS: usize = 13;

/// A logged SQL statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statement<'a> {
    /// The session's default schema, or empty.
    pub schema: &'a str,
    /// In the client's character set.
    pub text: &'a [u8],
    pub sql_mode: u64,
    /// The id of a collation that names the client's character set.
    pub client_collation: Option<u16>,
    /// The error that the statement met on the source, or 0.
    pub error_code: u16,
    /// It only announces an `ALTER`, or calls one off. With `binlog_alter_two_phase`, MariaDB logs
    /// the same text at the start and again at the commit or rollback.
    pub is_uncommitted_alter: bool,
}

/// A statement event cut into its parts, which is all that `BEGIN` needs.
pub(crate) struct Parts<'a> {
    error_code: u16,
    variables: &'a [u8],
    schema: &'a [u8],
    pub text: &'a [u8],
}

impl<'a> Parts<'a> {
    /// ```text
    /// 4  thread id      1  schema length      2  variables' length      n  schema, then a 0
    /// 4  duration       2  error code         n  session variables      n  text
    /// ```
    #[inline]
    pub fn split(event_type: EventType, data: &'a [u8]) -> Option<Self> {
        let mut input = Cursor(data);
        input.take(8)?;
        let (schema_length, error_code) = (input.u8()?, input.u16()?);
        let variables_length = input.u16()?;
        if event_type == EventType::EXECUTE_LOAD_QUERY {
            input.take(LOAD_DATA_FIELDS)?;
        }
        let variables = input.take(variables_length.into())?;
        let schema = input.take(schema_length.into())?;
        input.u8()?;
        Some(Self {
            error_code,
            variables,
            schema,
            text: input.0,
        })
    }
}

impl<'a> Statement<'a> {
    pub(crate) fn parse(event_type: EventType, data: &'a [u8]) -> Option<Self> {
        let parts = Parts::split(event_type, data)?;
        let mut statement = Self {
            schema: str::from_utf8(parts.schema).ok()?,
            text: parts.text,
            sql_mode: 0,
            client_collation: None,
            error_code: parts.error_code,
            is_uncommitted_alter: false,
        };
        statement.read_variables(Cursor(parts.variables))?;
        Some(statement)
    }

    /// Variables carry no length, but every server writes the ones we need before any newer one.
    fn read_variables(&mut self, mut input: Cursor<'_>) -> Option<()> {
        const FLAGS: u8 = 0;
        const SQL_MODE: u8 = 1;
        const AUTO_INCREMENT: u8 = 3;
        const CHARSETS: u8 = 4;
        const CATALOG: u8 = 6;
        loop {
            match input.u8() {
                Some(FLAGS | AUTO_INCREMENT) => _ = input.u32()?,
                Some(SQL_MODE) => self.sql_mode = input.u64()?,
                Some(CATALOG) => _ = input.prefixed(1)?,
                Some(CHARSETS) => {
                    self.client_collation = Some(input.u16()?);
                    self.is_uncommitted_alter = is_uncommitted_alter(input) == Some(true);
                    return Some(());
                }
                _ => return Some(()),
            }
        }
    }
}

/// Looks for MariaDB's GTID flags in what follows the client's collation.
fn is_uncommitted_alter(mut input: Cursor<'_>) -> Option<bool> {
    const TIME_ZONE: u8 = 5;
    const LOCALE: u8 = 7;
    const SCHEMA_CHARSET: u8 = 8;
    const UPDATED_TABLES: u8 = 9;
    const INVOKER: u8 = 11;
    const MICROSECONDS: u8 = 128;
    const XID: u8 = 129;
    const GTID_FLAGS: u8 = 130;
    const DEFAULT_COLLATIONS: u8 = 131;
    const STARTS_ALTER: u8 = 2;
    const ROLLS_ALTER_BACK: u8 = 8;
    // The connection's collation and the server's.
    input.take(4)?;
    loop {
        match input.u8()? {
            TIME_ZONE => input.prefixed(1)?,
            LOCALE | SCHEMA_CHARSET => input.take(2)?,
            UPDATED_TABLES | XID => input.take(8)?,
            INVOKER => {
                input.prefixed(1)?;
                input.prefixed(1)?
            }
            MICROSECONDS => input.take(3)?,
            DEFAULT_COLLATIONS => {
                let pairs = input.u8()?;
                input.take(4 * usize::from(pairs))?
            }
            GTID_FLAGS => return Some(input.u8()? & (STARTS_ALTER | ROLLS_ALTER_BACK) != 0),
            _ => return None,
        };
    }
}
