//! `.mylogin.cnf`, the option file that `mysql_config_editor` writes.
//!
//! | Bytes | Meaning |
//! |---|---|
//! | 4 | zero |
//! | 20 | the key, folded by XOR into 16 bytes |
//! | 4 + n, repeated | a length, and one line in AES-128-ECB with PKCS#7 padding |

use aes::Aes128;
use aes::cipher::{BlockCipherDecrypt, KeyInit};

const BLOCK: usize = 16;

pub fn is_obfuscated(file: &[u8]) -> bool {
    file.starts_with(&[0; 4])
}

/// The file's text, unless it is damaged.
pub fn reveal(file: &[u8]) -> Option<Vec<u8>> {
    let mut key = [0; BLOCK];
    for (index, byte) in file.get(4..24)?.iter().enumerate() {
        key[index % BLOCK] ^= byte;
    }
    let cipher = Aes128::new(&key.into());
    let mut rest = &file[24..];
    let mut text = Vec::new();
    while !rest.is_empty() {
        let (length, tail) = rest.split_first_chunk()?;
        let (line, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        rest = tail;
        let (blocks @ [_, ..], []) = line.as_chunks::<BLOCK>() else {
            return None;
        };
        for block in blocks {
            let mut block = (*block).into();
            cipher.decrypt_block(&mut block);
            text.extend_from_slice(&block);
        }
        let padding = usize::from(*text.last()?);
        if !(1..=BLOCK).contains(&padding) {
            return None;
        }
        text.truncate(text.len() - padding);
    }
    Some(text)
}
