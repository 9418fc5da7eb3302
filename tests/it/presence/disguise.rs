//! A relay that makes a real server look like one that we cannot run.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use sandbox::{Account, Relay, Server};

/// Changes a packet, given whether it goes to the server and its sequence number.
type Edit = dyn Fn(bool, u8, &mut Vec<u8>) + Send + Sync;

pub struct Disguise {
    port: u16,
    /// It takes the offer of TLS out of the greeting.
    _relay: Relay,
}

impl Disguise {
    /// Greets with this version, as a proxy does.
    pub fn greeting(server: &Server, version: &'static str) -> Self {
        Self::new(server, move |to_server, sequence, payload| {
            if let (false, 0, [10, rest @ ..]) = (to_server, sequence, &payload[..]) {
                let length = rest.iter().position(|&byte| byte == 0).unwrap();
                payload.splice(1..=length, version.bytes());
            }
        })
    }

    /// Shows this variable. For MariaDB.
    pub fn variable(server: &Server, name: &'static str, value: &'static str) -> Self {
        let variables = move |scope| {
            format!(
                "SELECT * FROM (SELECT LOWER(VARIABLE_NAME) AS Variable_name, VARIABLE_VALUE \
             FROM information_schema.{scope}_VARIABLES WHERE LOWER(VARIABLE_NAME) <> '{name}' \
             UNION ALL SELECT '{name}', '{value}') AS variables WHERE"
            )
        };
        Self::new(server, move |to_server, _, payload| {
            for scope in ["GLOBAL", "SESSION"] {
                let question = format!("\x03SHOW {scope} VARIABLES WHERE");
                if to_server && payload.starts_with(question.as_bytes()) {
                    payload.splice(1..question.len(), variables(scope).bytes());
                }
            }
        })
    }

    /// Gives this type to each binlog event that holds the text.
    pub fn event_type(server: &Server, text: &'static str, event_type: u8) -> Self {
        Self::new(server, move |to_server, _, payload| {
            if let (false, [0, event @ ..]) = (to_server, &mut payload[..])
                && let Some((body, checksum)) = event.split_last_chunk_mut()
                && *checksum == crc32fast::hash(body).to_le_bytes()
                && body
                    .windows(text.len())
                    .any(|bytes| bytes == text.as_bytes())
            {
                body[4] = event_type;
                *checksum = crc32fast::hash(body).to_le_bytes();
            }
        })
    }

    pub fn new(
        server: &Server,
        edit: impl Fn(bool, u8, &mut Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        let relay = Relay::to(server);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, target) = (listener.local_addr().unwrap().port(), relay.port());
        let edit: Arc<Edit> = Arc::new(edit);
        thread::spawn(move || -> io::Result<()> {
            for client in listener.incoming() {
                let ends = [client?, TcpStream::connect((Ipv4Addr::LOCALHOST, target))?];
                for (from, to) in [(0, 1), (1, 0)] {
                    let (to_server, edit) = (to == 1, edit.clone());
                    let (from, to) = (ends[from].try_clone()?, ends[to].try_clone()?);
                    thread::spawn(move || {
                        let _ = pump(&from, &to, |sequence, payload| {
                            edit(to_server, sequence, payload)
                        });
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
            Ok(())
        });
        Self {
            port,
            _relay: relay,
        }
    }

    pub fn dsn(&self) -> String {
        self.dsn_of(sandbox::ADMIN)
    }

    pub fn dsn_of(&self, account: Account) -> String {
        account.dsn(self.port)
    }
}

fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    edit: impl Fn(u8, &mut Vec<u8>),
) -> io::Result<()> {
    to.set_nodelay(true)?;
    loop {
        let mut header = [0; 4];
        from.read_exact(&mut header)?;
        let sequence = std::mem::take(&mut header[3]);
        let mut payload = vec![0; u32::from_le_bytes(header) as usize];
        from.read_exact(&mut payload)?;
        edit(sequence, &mut payload);
        header = (payload.len() as u32).to_le_bytes();
        header[3] = sequence;
        to.write_all(&[&header[..], &payload].concat())?;
    }
}
