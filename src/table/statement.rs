//! A statement and its values, and the checks on cells that go into SQL as text.

use mysql_async::Value;

use crate::connection::{Sql, SqlError};

/// What a parameter costs in a packet besides its bytes: type, NULL bit and length.
const PARAMETER_OVERHEAD: usize = 12;

/// How strings travel to the server.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Strings {
    #[default]
    Bound,
    /// Long ones go ahead in user variables, for a row that does not fit in one packet.
    Staged,
    /// In hex, for a statement that is not prepared.
    Inline,
}

#[derive(Default)]
pub struct Statement {
    text: String,
    values: Vec<Value>,
    value_bytes: usize,
    strings: Strings,
    staged: Vec<Vec<u8>>,
}

impl Statement {
    const STAGED_FROM_BYTES: usize = 1024;

    pub fn new(strings: Strings) -> Self {
        Self {
            strings,
            ..Self::default()
        }
    }

    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Puts a comma before each item of a list but the first.
    pub fn separate(&mut self, index: usize) {
        if index > 0 {
            self.text.push(',');
        }
    }

    pub fn bind(&mut self, value: Value) {
        self.text.push('?');
        self.value_bytes += PARAMETER_OVERHEAD;
        self.values.push(value);
    }

    pub fn bind_bytes(&mut self, bytes: &[u8]) {
        match self.strings {
            Strings::Inline => self.push(&format!("x'{}'", hex::encode(bytes))),
            Strings::Staged if bytes.len() >= Self::STAGED_FROM_BYTES => {
                self.push(&variable(self.staged.len()));
                self.staged.push(bytes.to_vec());
            }
            Strings::Bound | Strings::Staged => {
                self.value_bytes += bytes.len();
                self.bind(Value::Bytes(bytes.to_vec()));
            }
        }
    }

    /// Appends a part that staged nothing.
    pub fn append(&mut self, part: Statement) {
        self.text.push_str(&part.text);
        self.values.extend(part.values);
        self.value_bytes += part.value_bytes;
    }

    pub fn parameters(&self) -> usize {
        self.values.len()
    }

    /// The most that the server must hold at once: the text, the parameters or a staged value.
    pub fn size(&self) -> usize {
        let sent = self.text.len().max(self.value_bytes) + PARAMETER_OVERHEAD;
        self.staged.iter().map(Vec::len).fold(sent, usize::max)
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub async fn execute(self, sql: &mut Sql) -> Result<(), SqlError> {
        let variables = self.staged.len();
        for (index, value) in self.staged.into_iter().enumerate() {
            let name = variable(index);
            sql.run(&format!("SET {name}=x''")).await?;
            let append = format!("SET {name}=CONCAT({name},?)");
            for piece in value.chunks(sql.max_packet() / 2) {
                sql.execute(&append, vec![piece.into()]).await?;
            }
        }
        sql.execute(&self.text, self.values).await?;
        for index in 0..variables {
            sql.run(&format!("SET {}=NULL", variable(index))).await?;
        }
        Ok(())
    }
}

fn variable(index: usize) -> String {
    format!("@st_patcher_value_{index}")
}

/// The cell as text, if it is a plain decimal number.
pub fn decimal_text(cell: &[u8]) -> Option<&str> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let text = str::from_utf8(cell).ok()?;
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    unsigned.splitn(2, '.').all(is_digits).then_some(text)
}

/// The cell as text, if it has only the characters of a date or a time.
pub fn temporal_text(cell: &[u8]) -> Option<&str> {
    let allowed = |byte: &u8| byte.is_ascii_digit() || b"-:. ".contains(byte);
    str::from_utf8(cell)
        .ok()
        .filter(|_| cell.iter().all(allowed))
}

/// The value of a FLOAT or DOUBLE cell. Every float is a double too.
pub fn double_of(cell: &[u8]) -> Option<f64> {
    let number = match cell.try_into() {
        Ok(bytes) => f32::from_le_bytes(bytes).into(),
        Err(_) => f64::from_le_bytes(cell.try_into().ok()?),
    };
    f64::is_finite(number).then_some(number)
}
