//! The limit for any decoder that reads a file and checks it: one CRC over all of its bytes.

use std::io::{self, Read};

fn main() -> io::Result<()> {
    let (mut file, mut buffer) = (peers::input(), vec![0; 128 * 1024]);
    let mut hasher = crc32fast::Hasher::new();
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    println!("{:08x}", hasher.finalize());
    Ok(())
}
