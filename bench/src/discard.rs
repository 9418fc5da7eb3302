//! A replica that throws its bytes away: no reader of a dump can be faster.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use sandbox::Server;

/// An account with no password, which spares this client every login plugin.
pub const USER: &str = "discard";

/// Long passwords, protocol 4.1, its login, and login plugins.
const CAPABILITIES: u32 = 0x0008_8201;
const COM_QUERY: u8 = 3;
const COM_BINLOG_DUMP: u8 = 18;
/// End at the end of the log, and on MariaDB send annotations too.
const DUMP_FLAGS: [u16; 2] = [1, 3];

pub fn create_account(server: &Server) {
    server.drift(format!(
        "CREATE USER {USER}; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {USER}"
    ));
}

/// Dumps from the start of `file` to the end of the log over plain TCP, and gives the seconds that
/// took. It fails unless at least `expected_bytes` came.
pub fn dump(server: &Server, file: &str, expected_bytes: u64) -> Result<f64> {
    let started = Instant::now();
    let mut stream = TcpStream::connect(("127.0.0.1", server.port()))?;
    stream.set_nodelay(true)?;
    receive(&mut stream)?;
    let capabilities = CAPABILITIES.to_le_bytes();
    let plugin: &[u8] = if server.version().is_modern_mysql() {
        b"caching_sha2_password\0"
    } else {
        b"mysql_native_password\0"
    };
    send(
        &mut stream,
        1,
        &[
            &capabilities,
            &[0, 0, 0, 64, 63],
            &[0; 23],
            USER.as_bytes(),
            &[0, 0],
            plugin,
        ],
    )?;
    expect_ok(&mut stream)?;
    let settings = b"SET @master_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4";
    send(&mut stream, 0, &[&[COM_QUERY], settings])?;
    expect_ok(&mut stream)?;
    let (offset, server_id) = (4u32.to_le_bytes(), 4_000_000_000u32.to_le_bytes());
    let flags = DUMP_FLAGS[usize::from(server.version().is_mariadb())].to_le_bytes();
    send(
        &mut stream,
        0,
        &[
            &[COM_BINLOG_DUMP],
            &offset,
            &flags,
            &server_id,
            file.as_bytes(),
        ],
    )?;

    // The server hangs up after a dump.
    let (mut buffer, mut received) = (vec![0; 256 * 1024], 0);
    while let length @ 1.. = stream.read(&mut buffer)? {
        received += length as u64;
    }
    ensure!(
        received >= expected_bytes,
        "the dump ended after {received} of {expected_bytes} bytes"
    );
    Ok(started.elapsed().as_secs_f64())
}

fn send(stream: &mut TcpStream, sequence: u8, parts: &[&[u8]]) -> Result<()> {
    let payload = parts.concat();
    let header = (payload.len() as u32 | u32::from(sequence) << 24).to_le_bytes();
    Ok(stream.write_all(&[&header[..], &payload].concat())?)
}

fn receive(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut header = [0; 4];
    stream.read_exact(&mut header)?;
    let mut payload = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
    stream.read_exact(&mut payload)?;
    Ok(payload)
}

fn expect_ok(stream: &mut TcpStream) -> Result<()> {
    let answer = receive(stream)?;
    ensure!(
        answer.first() == Some(&0),
        "the server answered {}",
        answer.escape_ascii()
    );
    Ok(())
}
